//! Keeps the tables of recent versions in memory, so that a report run again needs no rebuild.
//!
//! A table shares most of its segments with the one before it, so only the rest count.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use cellcube_store::{AddedId, Version};

use crate::catalog::TableInfo;
use crate::snapshot::Snapshot;
use crate::table::Table;

const UNUSED_FOR: Duration = Duration::from_secs(120);
/// Counting bytes visits every segment of every table, which is too slow to do for each correction.
const COUNTED_EVERY: Duration = Duration::from_millis(250);
/// Of the versions that nobody has read, one is kept for each stretch of this length.
const UNREAD_EVERY: Duration = Duration::from_secs(5);
const MAX_KEPT: usize = 64;
/// Past tables may take this much beside the current ones, or as much as those if that is more,
/// but never more than the budget.
const LEAST_BYTES: usize = 1 << 30;

#[derive(Default)]
pub(crate) struct Recent {
    /// The most recently used comes last.
    tables: Vec<Kept>,
    current: HashMap<String, Arc<Table>>,
    /// Without rows, by the number of their last commit.
    outlines: Vec<Snapshot>,
    counted: Option<Instant>,
    unread_kept: Option<Instant>,
}

struct Kept {
    table: Arc<Table>,
    /// It is known to be the same at every version from the one to the other.
    versions: (Version, Version),
    used: Instant,
}

impl Recent {
    pub fn outline(&self, commit: AddedId) -> Option<&Snapshot> {
        self.outlines.iter().find(|outline| outline.last_commit == commit)
    }

    pub fn table(&self, info: &TableInfo, at: &Version) -> Option<Arc<Table>> {
        let fits = |kept: &&Kept| {
            let (own, (first, last)) = (&kept.table.info, &kept.versions);
            own.schema.id == info.schema.id
                && match info.declared {
                    None => own.last_commit == info.last_commit,
                    Some(_) => first.is_within(at) && at.is_within(last),
                }
        };
        self.tables.iter().find(fits).map(|kept| kept.table.clone())
    }

    /// Notes a current snapshot that no user has asked for. A stream of corrections makes hundreds
    /// a second, which must not push out those that were read.
    pub fn pass(&mut self, snapshot: &Snapshot) {
        let is_new =
            |(name, table)| self.current.get(name).is_none_or(|known| !Arc::ptr_eq(known, table));
        if snapshot.loaded.iter().any(is_new)
            && self.unread_kept.is_none_or(|then| then.elapsed() >= UNREAD_EVERY)
        {
            self.unread_kept = Some(Instant::now());
            return self.remember(snapshot);
        }
        self.current.extend(snapshot.loaded.clone());
        self.current.retain(|name, _| snapshot.tables.contains_key(name));
    }

    /// The tables as the last to ask found them.
    pub fn current(&self) -> Vec<Arc<Table>> {
        self.current.values().cloned().collect()
    }

    pub fn forget(&mut self, table: &str) {
        self.current.remove(table);
    }

    pub fn expire(&mut self) -> Vec<Arc<Table>> {
        let expired = self.tables.extract_if(.., |kept| kept.used.elapsed() >= UNUSED_FOR);
        expired.map(|kept| kept.table).collect()
    }

    pub fn remember(&mut self, snapshot: &Snapshot) {
        if self.outline(snapshot.last_commit).is_none() {
            self.outlines.drain(..self.outlines.len().saturating_sub(MAX_KEPT - 1));
            self.outlines.push(Snapshot { loaded: HashMap::new(), ..snapshot.clone() });
        }
        let (before, version, used) = (self.tables.len(), &snapshot.version, Instant::now());
        for (name, table) in &snapshot.loaded {
            let known = self.tables.iter().position(|kept| Arc::ptr_eq(&kept.table, table));
            let versions = match known.map(|place| self.tables.remove(place).versions) {
                Some((first, last)) if version.is_within(&last) => (first, last),
                Some((first, _)) => (first, version.clone()),
                None => (version.clone(), version.clone()),
            };
            self.tables.push(Kept { table: table.clone(), versions, used });
            if !snapshot.past {
                self.current.insert(name.clone(), table.clone());
            }
        }
        if !snapshot.past {
            self.current.retain(|name, _| snapshot.tables.contains_key(name));
        }
        let grown = self.tables.len() > before;
        self.expire();
        self.tables.drain(..self.tables.len().saturating_sub(MAX_KEPT));
        if grown && (snapshot.past || self.counted.is_none_or(|then| used - then >= COUNTED_EVERY))
        {
            self.counted = Some(used);
            self.trim();
        }
    }

    fn trim(&mut self) {
        let mut seen = HashSet::new();
        let mut new_bytes = |table: &Table| -> usize {
            let unseen = table.open_segments().filter(|live| seen.insert(live.segment.stamp));
            unseen.map(|live| live.segment.bytes()).sum()
        };
        let current: usize = self.current.values().map(|table| new_bytes(table)).sum();
        // A past version can be a little larger than the present one.
        let budget = self.tables.last().map_or(0, |kept| kept.table.memory().limits().budget_bytes);
        let mut room = LEAST_BYTES.max(current + current / 4).min(budget);
        let fits = |kept: &&Kept| {
            room.checked_sub(new_bytes(&kept.table)).map(|left| room = left).is_some()
        };
        let kept = self.tables.iter().rev().take_while(fits).count();
        self.tables.drain(..self.tables.len() - kept);
    }
}
