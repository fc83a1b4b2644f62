//! Feeds and jobs, as the model keeps them. A secret stays `${NAME}` here.

use serde::{Deserialize, Serialize};

use super::{Model, Schedule, Spelling};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct FeedSpec {
    pub into: String,
    /// For a folder on this machine, its whole path.
    pub url: String,
    pub kind: FeedKind,
    pub loading: Loading,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum FeedKind {
    Folder(FolderSpec),
    Nats(StreamSpec),
    Postgres(SyncSpec),
    Mysql(SyncSpec),
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct FolderSpec {
    /// How long a file must have stood still.
    pub settle_ms: u64,
    /// A file is complete only beside one with this after its name.
    pub marker: Option<String>,
    /// It names each row's file. With none, `replace` says what a file takes the place of.
    pub file_column: Option<String>,
    pub parks_rows: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct StreamSpec {
    pub subject: String,
    /// A column for the time at which the stream took each message.
    pub received: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct SyncSpec {
    /// The parts of the table's name.
    pub table: Vec<String>,
    /// For full copies. With none, it follows the database's log.
    pub schedule: Option<Schedule>,
    pub publication: Option<String>,
}

/// As the flags of `load` of the same names.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Loading {
    pub key: Vec<String>,
    pub slicers: Vec<String>,
    pub types: Vec<(String, String)>,
    pub ignore: Vec<String>,
    pub set: Vec<(String, String)>,
    pub filter: Option<String>,
    pub replace: Option<String>,
    pub vectors: Vec<String>,
    pub scenario: Option<(String, String)>,
    pub wide: Vec<(String, String)>,
    pub transpose: bool,
    pub labels: Vec<String>,
    pub missing_is_zero: bool,
    pub spelling: Spelling,
    pub encoding: Option<String>,
    pub sheet: Option<String>,
    pub add_columns: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct JobSpec {
    pub into: String,
    pub sql: String,
    /// Whether it or `replace` uses `$date`, `$start` or `$end`, so that each period needs a run.
    pub uses_period: bool,
    /// Whether that is more than `$date`, which ends at midnight wherever the period does.
    pub uses_instants: bool,
    pub loading: Loading,
    /// The tables whose feeds and jobs go first. Never its own, nor a source.
    pub inputs: Vec<String>,
    /// Those of them that must cover a period, or with no schedule those whose changes make it run.
    pub after: Vec<String>,
    pub schedule: Option<Schedule>,
    /// The first period is the first to start then or later, in microseconds since 1970.
    pub since: Option<i64>,
    /// From the end of a period, or from its last run, to a run.
    pub delay_ms: u64,
    pub retries: u32,
    /// Before the first retry. It then doubles.
    pub retry_ms: u64,
}

/// What its progress and its notes are kept under.
pub fn feed_task(name: &str) -> String {
    format!("feed {name}")
}

pub fn job_task(name: &str) -> String {
    format!("job {name}")
}

impl Model {
    /// Whether a feed or a job fills this table.
    pub fn fills(&self, table: &str) -> bool {
        self.feeds.values().any(|feed| feed.into == table)
            || self.jobs.values().any(|job| job.into == table)
    }

    pub(crate) fn tasks(&self) -> impl Iterator<Item = String> {
        let feeds = self.feeds.keys().map(|name| feed_task(name));
        feeds.chain(self.jobs.keys().map(|name| job_task(name)))
    }
}
