//! The commit record, which makes a load visible.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;
use uuid::Uuid;

use crate::backend::{BatchState, Result, Versions};
use crate::cell::{AddedId, BatchId, Cell, Origin, RowKey};
use crate::error::StoreError;
use crate::version::Version;

pub(crate) const COMMIT_COLUMN: &str = "$commit";

/// Stored as a map by field name. A missing field takes its default and an unknown one is
/// skipped, so that fields can be added without a new format.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Commit {
    /// Microseconds since 1970, UTC. Set by the store, and never less than an earlier commit's.
    pub time: i64,
    /// What made the commit: `load`, `update`, `delete`, `revert`, `drop`, `apply`, `tag`,
    /// `branch`, `token`, `feed`, `job` or `demo`.
    pub source: String,
    /// The first few files that a load read, as it was given their names.
    pub files: Vec<String>,
    pub author: Option<String>,
    pub message: Option<String>,
    /// `None` means main.
    pub branch: Option<String>,
    pub tables: Vec<TableChange>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub advance: Option<Advance>,
    /// Set by the store. Home's position is this record's own added id.
    pub version: Version,
}

/// How far a feed or a job has come with a commit.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Advance {
    pub task: String,
    pub table: Uuid,
    /// Those with other names stay, unless they are of another table.
    pub positions: BTreeMap<String, String>,
    pub parked: u64,
}

/// What a commit did to one table.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct TableChange {
    pub table: Uuid,
    pub schema_version: u32,
    pub batches: Vec<BatchId>,
    /// Every slice in which a row came or went, so that a reader of others can skip the batches.
    pub slices: Vec<ByteBuf>,
    pub counts: Counts,
}

/// What a load did, in rows.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Counts {
    pub added: u64,
    pub changed: u64,
    pub unchanged: u64,
    pub removed: u64,
    /// Bad rows that it left out.
    pub rejected: u64,
}

impl Commit {
    pub(crate) fn decode(cell: &Cell) -> Result<Self> {
        rmp_serde::from_slice(cell.body.as_deref().unwrap_or_default())
            .map_err(|error| StoreError::Damaged(format!("commit {}: {error}", cell.added_id.0)))
    }

    pub fn is_on_main(&self) -> bool {
        self.branch.is_none()
    }

    pub(crate) fn batch_state(&self, number: AddedId) -> BatchState {
        if self.is_on_main() { BatchState::Committed(number) } else { BatchState::Branched(number) }
    }
}

impl TableChange {
    pub(crate) fn origin(&self) -> Origin {
        Origin::Loaded { table: self.table, schema_version: self.schema_version }
    }
}

/// The commit records up to a number, the latest first.
pub(crate) fn commits_up_to(number: u64) -> Versions<'static> {
    Versions {
        row_key: RowKey::nil(),
        column: COMMIT_COLUMN,
        ref_keys: 0..=number,
        descending: true,
    }
}
