//! The commit record, which makes a load visible, and the version that it brings about.

use std::fmt;

use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;
use uuid::Uuid;

use crate::cell::{AddedId, BatchId};

pub(crate) const COMMIT_COLUMN: &str = "$commit";
pub(crate) const MAIN_BRANCH: &str = "main";

/// Stored as a map by field name. A missing field takes its default and an unknown one is
/// skipped, so that fields can be added without a new format.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Commit {
    /// Microseconds since 1970, UTC. Set by the store, and never less than an earlier commit's.
    pub time: i64,
    /// What made the commit: `load`, `demo` or `drop`.
    pub source: String,
    pub author: Option<String>,
    pub message: Option<String>,
    /// `None` means main.
    pub branch: Option<String>,
    pub tables: Vec<TableChange>,
    /// Set by the store. Home's position is this record's own added id.
    pub version: Version,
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
}

/// Names one state of the whole store. Its text is opaque to users.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Version {
    pub map_epoch: u64,
    /// One for each database, home first. Empty before the first commit.
    pub positions: Vec<Position>,
}

/// How far one database's log had come.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Position {
    /// Tells this log from another that a restore has put in its place.
    pub epoch: u64,
    pub added_id: AddedId,
}

impl Version {
    /// The number of the latest commit in this version. Commits are ordered by it.
    pub fn commit_number(&self) -> AddedId {
        self.positions.first().map(|home| home.added_id).unwrap_or_default()
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.map_epoch)?;
        self.positions.iter().try_for_each(|at| write!(f, "-{}.{}", at.epoch, at.added_id.0))
    }
}
