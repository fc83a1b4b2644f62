//! Follows the log, and gives each query one immutable view of it.
//!
//! A table is read into memory when it is first asked for. Each has its own lock, so taking in a
//! large load holds up only the queries that must see it.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use cellcube_store::{Commit, Settlement, Store, Version};
use parking_lot::{Mutex, MutexGuard};

use crate::catalog::{Catalog, TableInfo, table_cell};
use crate::names::suggestion;
use crate::table::{Follower, Table};
use crate::{CubeError, Result};

pub struct Cube {
    store: Store,
    catalog: Mutex<Catalog>,
    followers: Mutex<HashMap<String, Arc<Mutex<Option<Follower>>>>>,
}

/// The whole store at one version, with the rows of the tables that were asked for.
#[derive(Clone, Debug)]
pub struct Snapshot {
    pub version: Version,
    pub tables: Arc<BTreeMap<String, TableInfo>>,
    pub loaded: HashMap<String, Arc<Table>>,
}

impl Snapshot {
    pub fn info(&self, name: &str) -> Result<&TableInfo> {
        find(&self.tables, name)
    }
}

impl Cube {
    pub fn new(store: Store) -> Self {
        Self { store, catalog: Mutex::default(), followers: Mutex::default() }
    }

    pub fn store(&self) -> &Store {
        &self.store
    }

    /// Holds every commit that was acknowledged before the call. Unknown names are passed over.
    pub fn snapshot(&self, wanted: &BTreeSet<String>) -> Result<Snapshot> {
        let known = self.catalog()?.tables.clone();
        let slots: Vec<_> = {
            let mut followers = self.followers.lock();
            followers.retain(|name, _| known.contains_key(name));
            let names = wanted.iter().filter(|name| known.contains_key(*name));
            names.map(|name| (name, followers.entry(name.clone()).or_default().clone())).collect()
        };
        // Locked in name order, and before the version is chosen, so that none can pass it.
        let mut locked: Vec<_> = slots.iter().map(|(name, slot)| (*name, slot.lock())).collect();

        let catalog = self.catalog()?;
        let (version, tables) = (catalog.version.clone(), catalog.tables.clone());
        if wanted.iter().any(|name| tables.contains_key(name) != known.contains_key(name)) {
            drop((catalog, locked));
            return self.snapshot(wanted);
        }
        let mut work = Vec::new();
        for (name, slot) in &mut locked {
            let info = &tables[*name];
            // Taken out of its slot, so that one which fails halfway is not used again.
            let follower = slot.take().filter(|follower| follower.fits(&info.schema));
            let follower = follower.unwrap_or_else(|| Follower::new(&info.schema, |_| true));
            let changes = catalog.changes_since(info.schema.id, follower.last_commit());
            work.push((*name, slot, follower, changes));
        }
        drop(catalog);

        let mut loaded = HashMap::new();
        for (name, slot, mut follower, changes) in work {
            loaded.insert(name.clone(), follower.advance(&self.store, &tables[name], &changes)?);
            **slot = Some(follower);
        }
        Ok(Snapshot { version, tables, loaded })
    }

    /// The catalog alone, with no rows.
    pub fn outline(&self) -> Result<Snapshot> {
        self.snapshot(&BTreeSet::new())
    }

    /// Brings every table into memory, up to date.
    pub fn refresh(&self) -> Result<()> {
        let names = self.outline()?.tables;
        names.keys().try_for_each(|name| self.snapshot(&BTreeSet::from([name.clone()])).map(drop))
    }

    /// Takes a table out of the catalog. Its cells stay in the log, as all history does.
    pub fn drop_table(&self, name: &str) -> Result<Version> {
        let commit = self.store.begin().commit(|| {
            find(&self.catalog()?.tables, name)?;
            let commit = Commit { source: "drop".to_owned(), ..Commit::default() };
            let catalog = vec![table_cell(name, None)];
            Ok::<_, CubeError>(Settlement { commit, catalog, ..Settlement::default() })
        })?;
        Ok(commit.version)
    }

    /// The catalog, caught up with the log.
    pub(crate) fn catalog(&self) -> Result<MutexGuard<'_, Catalog>> {
        let mut catalog = self.catalog.lock();
        catalog.catch_up(&self.store)?;
        Ok(catalog)
    }
}

fn find<'a>(tables: &'a BTreeMap<String, TableInfo>, name: &str) -> Result<&'a TableInfo> {
    tables.get(name).ok_or_else(|| CubeError::NoTable {
        name: name.to_owned(),
        hint: suggestion(name, tables.keys().map(String::as_str)),
    })
}
