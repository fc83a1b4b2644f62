//! Copies an embedded store into an empty cluster.
//!
//! Its log becomes the start of home's, with each cell placed as if its shard had been moved. So its
//! versions, tags and cursors mean the same in the cluster.

use std::collections::BTreeMap;
use std::ops::ControlFlow;

use ::mysql::Value;

use super::Cluster;
use super::mysql::{PINNED, Stored};
use crate::backend::{Amount, Appended, Pick, Result, Shards, Span, Transaction, prefixed};
use crate::cell::{AddedId, Digest, Origin, now, stored_bytes};
use crate::error::{StoreError, invalid};
use crate::log::PAGE_BYTES;
use crate::records::{self, encode};
use crate::shard::{Move, ShardMap};
use crate::store::Store;
use crate::version::{Position, Version};

const BATCHES_AT_ONCE: usize = 10_000;

/// What has been read, and waits for a transaction.
struct Carrier<'a> {
    cluster: &'a Cluster,
    map: &'a ShardMap,
    cells: BTreeMap<usize, Vec<Stored>>,
    batches: Vec<[Value; 3]>,
    bytes: usize,
    time: i64,
    progress: &'a mut dyn FnMut(u64),
}

impl Cluster {
    pub(super) fn check_not_importing(&self) -> Result<()> {
        match self.map().is_importing {
            true => Err(StoreError::Unavailable(
                "a store is being copied into the cluster; if that has stopped, run `cellcube cluster import` again".to_owned(),
            )),
            false => Ok(()),
        }
    }

    /// Gives the version that was copied. `progress` is told of cells as they arrive.
    pub fn import(&self, source: &Store, progress: &mut dyn FnMut(u64)) -> Result<Version> {
        if source.cluster().is_some() || source.databases.len() > 1 {
            return Err(invalid!("only an embedded store can be copied in; name its folder"));
        }
        let map = self.reserve()?;
        // Read before the version, so that no offset lies beyond it.
        let mut kept = Vec::new();
        for kind in records::LASTING {
            source.home().records()?.range(&prefixed(&[kind]), false, &mut |key, body| {
                kept.push((key.to_vec(), body.to_vec()));
                ControlFlow::Continue(())
            })?;
        }
        let version = source.version()?;
        let Position { epoch, added_id: last } = version.positions[0];
        let (cells, batches) = Default::default();
        let mut carrier =
            Carrier { cluster: self, map: &map, cells, batches, bytes: 0, time: now(), progress };
        carrier.copy(source, last)?;
        let time = carrier.time;

        for set in 1..map.databases {
            let mut write = self.fenced(&map, set)?;
            (write.head.added_id, write.head.created_at) =
                (last.0.max(write.head.added_id), time + 1);
            self.secure(set, &write.finish()?)?;
        }
        let mut home = self.fenced(&map, 0)?;
        home.begin_epoch()?;
        let epochs = source.home().epochs()?.into_iter().chain([(epoch, last)]);
        home.link()?.insert(
            "REPLACE INTO epochs",
            "",
            epochs.map(|(own, end)| [own.into(), end.0.into()]),
        )?;
        kept.iter().try_for_each(|(key, body)| home.set(key, Some(body)))?;
        (home.head.added_id, home.head.created_at) = (last.0, time);
        self.publish_in(home, &map, |new| {
            let moved = |to| Move {
                shards: map.shards_of(to).collect(),
                from: 0,
                to,
                last,
                epoch: map.epoch,
            };
            (new.moves, new.is_importing) = ((1..map.databases).map(moved).collect(), false);
        })?;
        Ok(version)
    }

    /// Stops all other work, and clears away what an earlier try has left.
    fn reserve(&self) -> Result<ShardMap> {
        self.head(0, self.patience())?;
        let before = self.map();
        let taken = || {
            invalid!(
                "the cluster has cells of its own, or shards on the move; copy a store into a new one"
            )
        };
        let is_empty =
            |set| Ok(before.is_importing || self.head(set, self.patience())?.added_id == 0);
        let all_empty = || {
            (0..before.databases)
                .try_fold(true, |all, set| Ok::<_, StoreError>(all && is_empty(set)?))
        };
        if before.goal.is_some() || !all_empty()? {
            return Err(taken());
        }
        let map = self.publish(&before, |map| map.is_importing = true)?;
        (0..map.databases).try_for_each(|set| self.fenced(&map, set)?.finish().map(drop))?;
        if !all_empty()? {
            self.publish(&map, |map| map.is_importing = false)?;
            return Err(taken());
        }
        (0..map.databases)
            .try_for_each(|set| self.clear(&map, set, &Vec::from_iter(0..=PINNED)))?;
        let mut home = self.fenced(&map, 0)?;
        home.link()?.run("DELETE FROM batches")?;
        home.finish().map(|_| map)
    }
}

impl Carrier<'_> {
    fn copy(&mut self, source: &Store, last: AddedId) -> Result<()> {
        let (pick, mut after) = (Pick { columns: Vec::new(), shards: Shards::All }, AddedId(0));
        while after < last {
            let cells;
            (cells, after) = source.home().scan(
                &pick,
                (after, last),
                Amount { cells: 10_000, bytes: PAGE_BYTES },
            )?;
            for cell in cells {
                let (row_key, column, body) = (cell.row_key, &*cell.column, cell.body.as_deref());
                let (origin, digest) =
                    (Some(cell.origin).filter(|&own| own != Origin::Catalog), body.map(Digest::of));
                let own = Appended { row_key, column, ref_key: cell.ref_key, origin, body, digest };
                self.take(Stored::new(&own, None, (0, cell.added_id), cell.created_at))?;
            }
        }
        source.each_commit_anywhere(&[], (AddedId(0), last), |entry| {
            let (state, time) =
                (entry.commit.batch_state(entry.commit.version.commit_number()), entry.commit.time);
            for &batch in entry.commit.tables.iter().flat_map(|change| &change.batches) {
                let spans = source.spans(batch)?;
                self.batches.push([
                    batch.0.into(),
                    state.code().into(),
                    encode(&Span::listed(&spans)).into(),
                ]);
                for span in &spans {
                    source.read(span, |cell| {
                        let (row_key, column, body, digest) =
                            (cell.row_key, cell.column, cell.body, cell.digest);
                        let own = Appended {
                            row_key,
                            column,
                            ref_key: batch.0,
                            origin: None,
                            body,
                            digest,
                        };
                        self.take(Stored::new(&own, Some(batch), (0, cell.added_id), time))
                    })?;
                }
            }
            Ok::<_, StoreError>(())
        })?;
        self.send()
    }

    fn take(&mut self, cell: Stored) -> Result<()> {
        let set = if cell.shard == PINNED { 0 } else { self.map.database_of(cell.row_key) };
        (self.bytes, self.time) =
            (self.bytes + stored_bytes(cell.body.as_deref()), self.time.max(cell.created_at));
        self.cells.entry(set).or_default().push(cell);
        if self.bytes >= PAGE_BYTES || self.batches.len() >= BATCHES_AT_ONCE {
            self.send()
        } else {
            Ok(())
        }
    }

    fn send(&mut self) -> Result<()> {
        self.cells.entry(0).or_default();
        for (set, cells) in std::mem::take(&mut self.cells) {
            let (mut write, count) = (self.cluster.fenced(self.map, set)?, cells.len());
            Stored::write(&mut *write.link()?, cells)?;
            // Home comes first, and takes them all.
            write.link()?.insert("INSERT INTO batches", "", self.batches.drain(..))?;
            write.finish()?;
            (self.progress)(count as u64);
        }
        self.bytes = 0;
        Ok(())
    }
}
