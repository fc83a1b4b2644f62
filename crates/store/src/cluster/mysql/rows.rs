//! The head of a log, and a cell, as their tables hold them.

use mysql::{Row, Value};

use super::link::{Link, typed};
use crate::backend::{Appended, Result};
use crate::cell::{AddedId, BatchId, Cell, CellView, Digest, Origin, RowKey};
use crate::error::StoreError;
use crate::shard::{SHARDS, Shard};
use crate::version::Position;

pub const HEAD: &str = "SELECT id, epoch, added_id, created_at, ticks, ticked_at, map_epoch, term, \
                        drained FROM log_head";
/// The columns that [`Stored::all`] reads. The body is last.
pub const CELL: &str =
    "log_id, added_id, shard, row_key, col, ref_key, batched, replaces, created_at, digest, body";
/// In place of a shard, for a cell of the catalog.
pub const PINNED: u16 = SHARDS as u16;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Head {
    pub id: u64,
    pub epoch: u64,
    pub added_id: u64,
    pub created_at: i64,
    pub ticks: u64,
    pub ticked_at: i64,
    pub map_epoch: u64,
    pub term: i64,
    pub drained: bool,
}

impl Head {
    pub fn of(rows: Vec<Row>) -> Result<Self> {
        let lost = || StoreError::Damaged("a set has lost the head of its log".to_owned());
        let (id, epoch, added_id, created_at, ticks, ticked_at, map_epoch, term, drained) =
            typed(rows)?.pop().ok_or_else(lost)?;
        Ok(Self { id, epoch, added_id, created_at, ticks, ticked_at, map_epoch, term, drained })
    }

    pub fn position(&self) -> Position {
        Position { epoch: self.epoch, added_id: AddedId(self.added_id) }
    }

    /// Whether it has all that an earlier one of the same epoch had.
    pub fn has_reached(&self, other: &Self) -> bool {
        self.epoch == other.epoch && self.ticks >= other.ticks
    }
}

#[derive(Debug)]
pub struct Stored {
    pub log: usize,
    pub added_id: AddedId,
    pub shard: u16,
    pub row_key: RowKey,
    pub column: String,
    pub ref_key: u64,
    pub batched: bool,
    pub replaces: Option<i64>,
    pub created_at: i64,
    pub digest: Option<Digest>,
    pub body: Option<Vec<u8>>,
}

impl Stored {
    pub fn new(
        cell: &Appended<'_>,
        batch: Option<BatchId>,
        (log, added_id): (usize, AddedId),
        created_at: i64,
    ) -> Self {
        let is_pinned = batch.is_none() && cell.origin.is_none();
        Self {
            log,
            added_id,
            shard: if is_pinned { PINNED } else { Shard::of(cell.row_key).0 },
            row_key: cell.row_key,
            column: cell.column.to_owned(),
            ref_key: cell.ref_key,
            batched: batch.is_some(),
            replaces: cell.origin.and_then(Origin::replaces),
            created_at,
            digest: cell.digest,
            body: cell.body.map(<[u8]>::to_vec),
        }
    }

    pub fn all(rows: Vec<Row>) -> Result<Vec<Self>> {
        let one = |row| {
            let (log, id, shard, key, column, ref_key, batched, replaces, created_at, digest, body) =
                row;
            Self {
                log,
                added_id: AddedId(id),
                shard,
                row_key: RowKey::from_bytes(key),
                column,
                ref_key,
                batched,
                replaces,
                created_at,
                digest: Option::map(digest, Digest),
                body,
            }
        };
        Ok(typed(rows)?.into_iter().map(one).collect())
    }

    pub fn write(link: &mut Link, cells: impl IntoIterator<Item = Self>) -> Result<()> {
        let row = |cell: Self| -> [Value; 12] {
            [
                cell.body.as_ref().map_or(0, Vec::len).into(),
                cell.log.into(),
                cell.added_id.0.into(),
                cell.shard.into(),
                cell.row_key.as_bytes()[..].into(),
                cell.column.into(),
                cell.ref_key.into(),
                cell.batched.into(),
                cell.replaces.into(),
                cell.created_at.into(),
                cell.digest.map(|digest| digest.0).into(),
                cell.body.into(),
            ]
        };
        link.insert(&format!("INSERT INTO cells (bytes, {CELL})"), "", cells.into_iter().map(row))
    }

    /// Checks the body against its digest.
    pub fn view(&self) -> Result<CellView<'_>> {
        let Self { added_id, row_key, digest, .. } = *self;
        let body = self.body.as_deref();
        if body.map(Digest::of) != digest {
            return Err(StoreError::Damaged(format!(
                "{} does not match its checksum",
                self.name()
            )));
        }
        Ok(CellView { added_id, row_key, column: &self.column, body, digest })
    }

    pub fn into_cell(self) -> Result<Cell> {
        self.view()?;
        let Self { added_id, row_key, column, ref_key, created_at, body, replaces, .. } = self;
        let origin = Origin::replacing(replaces);
        Ok(Cell { added_id, row_key, column, ref_key, created_at, body, origin })
    }

    pub fn name(&self) -> String {
        format!("cell {}/{} (added_id {})", self.row_key, self.column, self.added_id.0)
    }
}
