//! A table in memory: for each slice, immutable segments and a bitmap of the rows still live.
//!
//! A correction adds a row to a new segment and clears the old row's bit in a copy of its bitmap,
//! so a snapshot shares everything else with the one before it, and never changes.

mod builder;
mod compaction;
mod declared;
mod follower;
mod history;
mod reader;
mod segment;

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::buffer::BooleanBuffer;
pub(crate) use builder::{gather, seal_scalars};
use cellcube_store::RowKey;
pub use declared::Misfit;
pub(crate) use follower::Follower;
pub use history::History;
pub(crate) use segment::{SEGMENT_ROWS, Segment};

use crate::catalog::{SliceKey, TableInfo};

#[derive(Debug)]
pub struct Table {
    pub info: TableInfo,
    /// Every segment here has at least one live row.
    pub(crate) slices: BTreeMap<SliceKey, Vec<LiveSegment>>,
}

impl Table {
    pub fn segments(&self) -> impl Iterator<Item = &LiveSegment> {
        self.slices.values().flatten()
    }
}

#[derive(Clone, Debug)]
pub struct LiveSegment {
    pub(crate) segment: Arc<Segment>,
    pub(crate) live: BooleanBuffer,
}

impl LiveSegment {
    /// The cell of each live row, and its ordinal there.
    pub(crate) fn origins(&self) -> impl Iterator<Item = (RowKey, u32)> {
        self.segment.origins().zip(&self.live).filter_map(|(origin, live)| live.then_some(origin))
    }
}
