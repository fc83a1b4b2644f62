//! Which shard a row belongs to, and which database holds a shard.
//!
//! A cell is named by the log that it was written to and its added id there. A move changes only
//! where a shard's cells lie and which log takes its new ones, so versions and cursors outlive it.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use serde::{Deserialize, Serialize};
use twox_hash::XxHash3_64;

use crate::cell::{AddedId, RowKey};

pub const SHARDS: u64 = 4096;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Shard(pub u16);

impl Shard {
    /// Frozen: stored cells are found by it.
    pub fn of(row_key: RowKey) -> Self {
        Self::of_bytes(row_key.as_bytes())
    }

    pub(crate) fn of_bytes(key: &[u8]) -> Self {
        Self((XxHash3_64::oneshot(key) % SHARDS) as u16)
    }

    pub(crate) fn alone(self) -> Range<u16> {
        self.0..self.0 + 1
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct ShardMap {
    pub epoch: u64,
    pub databases: usize,
    /// For each shard, its database. Database 0 is home.
    pub owners: Vec<u16>,
    /// In a cluster, the name of each database's set, and the first epoch of its log.
    pub sets: Vec<(String, u64)>,
    /// All that have taken effect, oldest first.
    pub moves: Vec<Move>,
    pub underway: Option<(Move, Stage)>,
    /// The owners that moves are still to bring about.
    pub goal: Option<Vec<u16>>,
    /// While an embedded store is copied in, nothing else is read or written.
    pub is_importing: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Move {
    /// In order.
    pub shards: Vec<u16>,
    pub from: usize,
    pub to: usize,
    /// The position of the source's log, which has no later cell of these shards.
    pub last: AddedId,
    /// Of the map in which it took effect.
    pub epoch: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Stage {
    /// The target has copies that nobody reads.
    Copying,
    /// The same, and the shards take no writes.
    Closed,
    /// The target owns them, and the source has copies that nobody reads.
    Clearing,
}

impl ShardMap {
    pub fn even(databases: usize) -> Self {
        let owners = (0..SHARDS as usize).map(|shard| (shard % databases) as u16).collect();
        Self { epoch: 1, databases, owners, ..Self::default() }
    }

    /// `None` unless it is whole.
    pub fn decode(body: &[u8]) -> Option<Self> {
        rmp_serde::from_slice(body).ok().filter(|map: &Self| {
            map.owners.len() as u64 == SHARDS
                && map.owners.iter().all(|&owner| usize::from(owner) < map.databases)
        })
    }

    pub fn database_of(&self, row_key: RowKey) -> usize {
        self.owner(Shard::of(row_key))
    }

    pub fn owner(&self, shard: Shard) -> usize {
        self.owners[usize::from(shard.0)].into()
    }

    pub fn shards_of(&self, database: usize) -> impl Iterator<Item = u16> {
        (0..SHARDS as u16).filter(move |&shard| self.owner(Shard(shard)) == database)
    }

    /// For each database that gets any, its items, in their order.
    pub fn share_out<T>(
        &self,
        items: impl IntoIterator<Item = T>,
        row_key: impl Fn(&T) -> RowKey,
    ) -> BTreeMap<usize, Vec<T>> {
        let mut shares = BTreeMap::<_, Vec<T>>::new();
        for item in items {
            shares.entry(self.database_of(row_key(&item))).or_default().push(item);
        }
        shares
    }

    /// The log to which one of a row's cells was written. Added ids rise within a shard, across moves.
    pub fn log_of(&self, row_key: RowKey, added_id: AddedId) -> usize {
        let shard = Shard::of(row_key);
        let later = self.moves.iter().find(|own| added_id <= own.last && own.has(shard));
        later.map_or(self.owner(shard), |own| own.from)
    }

    pub fn has_logged(&self, log: usize, shard: Shard) -> bool {
        self.owner(shard) == log || self.moves.iter().any(|own| own.from == log && own.has(shard))
    }

    /// The databases in which the cells of a log may lie that come after an id.
    pub fn holders(&self, log: usize, after: AddedId) -> BTreeSet<usize> {
        let gone = self.moves.iter().filter(|own| own.from == log && own.last > after);
        let shards = gone.flat_map(|own| &own.shards);
        shards.map(|&shard| self.owner(Shard(shard))).chain([log]).collect()
    }

    /// The shards of which a database may have cells that it does not own.
    pub fn strays(&self, database: usize) -> &[u16] {
        match &self.underway {
            Some((own, Stage::Clearing)) if own.from == database => &own.shards,
            Some((own, Stage::Copying | Stage::Closed)) if own.to == database => &own.shards,
            _ => &[],
        }
    }

    /// Whether a database whose head has this epoch lacks its share of some move.
    pub fn has_outrun(&self, database: usize, epoch: u64) -> bool {
        let clearing = self.underway.as_ref().map(|(own, _)| own.epoch);
        let mut own = self.moves.iter().filter(|own| [own.from, own.to].contains(&database));
        // Both hear of a move's own map only while the source is cleared.
        own.any(|own| epoch + u64::from(clearing == Some(own.epoch)) < own.epoch)
    }

    /// The move whose shards take no writes.
    pub fn closed(&self) -> Option<&Move> {
        self.underway.as_ref().filter(|(_, stage)| *stage == Stage::Closed).map(|(own, _)| own)
    }

    pub fn takes(&self, database: usize, row_key: RowKey) -> bool {
        let shard = Shard::of(row_key);
        self.owner(shard) == database && self.closed().is_none_or(|own| !own.has(shard))
    }
}

impl Move {
    fn has(&self, shard: Shard) -> bool {
        self.shards.binary_search(&shard.0).is_ok()
    }
}
