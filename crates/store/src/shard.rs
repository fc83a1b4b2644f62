//! Which shard a row belongs to, and which database holds a shard.

use serde::{Deserialize, Serialize};
use twox_hash::XxHash3_64;

use crate::cell::RowKey;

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
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct ShardMap {
    pub epoch: u64,
    pub databases: usize,
    /// For each shard, its database. Database 0 is home.
    pub owners: Vec<u16>,
}

impl ShardMap {
    pub fn even(databases: usize) -> Self {
        let owners = (0..SHARDS as usize).map(|shard| (shard % databases) as u16).collect();
        Self { epoch: 1, databases, owners }
    }

    pub fn is_whole(&self) -> bool {
        self.owners.len() as u64 == SHARDS
            && self.owners.iter().all(|&owner| usize::from(owner) < self.databases)
    }

    pub fn database_of(&self, row_key: RowKey) -> usize {
        self.owner(Shard::of(row_key))
    }

    pub fn owner(&self, shard: Shard) -> usize {
        self.owners[usize::from(shard.0)].into()
    }
}
