//! A cell, `(row_key, column, ref_key) → body`, and the numbers that name it.

use serde::{Deserialize, Serialize};
use twox_hash::XxHash3_64;

pub type RowKey = uuid::Uuid;

/// A cell's place in its database's log. The store assigns it; within a shard it only ever rises.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub struct AddedId(pub u64);

/// Names the cells of one load. It is random, so that a loader needs nobody's leave to begin.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct BatchId(pub u64);

impl BatchId {
    pub(crate) fn random() -> Self {
        // Both halves hold a few fixed bits. The shift keeps the id within a signed SQL integer.
        let (high, low) = uuid::Uuid::new_v4().as_u64_pair();
        Self((high ^ low) >> 1)
    }
}

/// A hash of a body. It tells a changed row from an unchanged one in a load's counts, and decides
/// nothing about what is stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Digest(pub i64);

impl Digest {
    pub fn of(body: &[u8]) -> Self {
        Self(XxHash3_64::oneshot(body).cast_signed())
    }
}

/// A cell to be written. The store gives it its `ref_key`: its batch's id, or its own added id.
#[derive(Clone, Debug)]
pub struct NewCell {
    pub row_key: RowKey,
    pub column: &'static str,
    /// `None` makes a tombstone.
    pub body: Option<Vec<u8>>,
}

impl NewCell {
    pub(crate) fn stored_bytes(&self) -> usize {
        const OVERHEAD_BYTES: usize = 64;
        OVERHEAD_BYTES + self.body.as_ref().map_or(0, Vec::len)
    }
}

/// A stored cell that belongs to no batch.
#[derive(Clone, Debug)]
pub struct Cell {
    pub added_id: AddedId,
    pub row_key: RowKey,
    pub column: String,
    pub body: Option<Vec<u8>>,
}

/// A stored cell of a batch, borrowed from the database.
#[derive(Clone, Copy, Debug)]
pub struct CellView<'a> {
    pub row_key: RowKey,
    pub column: &'a str,
    pub body: Option<&'a [u8]>,
}
