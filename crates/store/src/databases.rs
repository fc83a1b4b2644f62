//! All of a store's databases, home first, and which of them holds what.

use std::ops::Deref;
use std::sync::Arc;
use std::time::Instant;

use crate::backend::{Backend, Result, Span};
use crate::cell::{BatchId, RowKey};
use crate::cluster::{Cluster, Freshness};
use crate::shard::ShardMap;
use crate::version::{Position, Version};

pub(crate) struct Databases {
    /// A cluster has one for each set that it may come to have.
    all: Vec<Box<dyn Backend>>,
    layout: Layout,
}

enum Layout {
    Embedded(Arc<ShardMap>),
    Cluster(Arc<Cluster>, Freshness),
}

impl Databases {
    pub fn embedded(all: Vec<Box<dyn Backend>>, map: ShardMap) -> Self {
        Self { all, layout: Layout::Embedded(Arc::new(map)) }
    }

    pub fn of_cluster(cluster: Arc<Cluster>, freshness: Freshness) -> Self {
        Self { all: cluster.logs(freshness), layout: Layout::Cluster(cluster, freshness) }
    }

    pub fn cluster(&self) -> Option<&Arc<Cluster>> {
        if let Layout::Cluster(cluster, _) = &self.layout { Some(cluster) } else { None }
    }

    /// The newest that this process has seen. Any call to a database may bring a newer one.
    pub fn map(&self) -> Arc<ShardMap> {
        match &self.layout {
            Layout::Embedded(map) => map.clone(),
            Layout::Cluster(cluster, _) => cluster.map(),
        }
    }

    /// The same, once it has no closed shards.
    pub fn open_map(&self) -> Result<Arc<ShardMap>> {
        self.cluster().map_or_else(|| Ok(self.map()), |cluster| cluster.open_map())
    }

    /// Reads again if the map changed meanwhile, since cells may have left where it looked.
    pub fn under_map<T>(&self, mut read: impl FnMut(&ShardMap) -> Result<T>) -> Result<T> {
        match &self.layout {
            Layout::Embedded(map) => read(map),
            Layout::Cluster(cluster, _) => cluster.under_map(read),
        }
    }

    pub fn at_row<T>(
        &self,
        row_key: RowKey,
        mut read: impl FnMut(&dyn Backend) -> Result<T>,
    ) -> Result<T> {
        self.under_map(|map| read(&*self.all[map.database_of(row_key)]))
    }

    pub fn version(&self) -> Result<Version> {
        match &self.layout {
            Layout::Cluster(cluster, freshness) => cluster.version(*freshness),
            Layout::Embedded(map) => {
                let positions = self.iter().map(|own| own.position()).collect::<Result<_>>()?;
                Ok(Version { map_epoch: map.epoch, positions })
            }
        }
    }

    /// One that this process has read, if it was after `time`. Only a cluster remembers any.
    pub fn version_since(&self, time: Option<Instant>) -> Option<Version> {
        self.cluster()?.version_since(time)
    }

    /// Gives a version of the time before a set was added a position for that set too.
    pub fn widen(&self, version: &mut Version) {
        let map = self.map();
        let added = map.sets.iter().skip(version.positions.len());
        version.positions.extend(added.map(|&(_, epoch)| Position::start(epoch)));
    }

    pub fn spans(&self, batch: BatchId) -> Result<Vec<Span>> {
        if let Some(listed) = self[0].listed_spans(batch)? {
            return Ok(listed);
        }
        let mut all = Vec::new();
        for (database, backend) in self.iter().enumerate() {
            all.extend(backend.spans(batch)?.into_iter().map(|span| Span { database, ..span }));
        }
        Ok(all)
    }
}

impl Deref for Databases {
    type Target = [Box<dyn Backend>];

    fn deref(&self) -> &Self::Target {
        match &self.layout {
            Layout::Embedded(_) => &self.all,
            Layout::Cluster(cluster, _) => &self.all[..cluster.map().databases],
        }
    }
}
