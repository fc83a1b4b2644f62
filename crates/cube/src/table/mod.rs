//! A table in memory: for each slice, immutable segments and a bitmap of the rows still live.
//!
//! A correction adds a row to a new segment and clears the old row's bit in a copy of its bitmap,
//! so a snapshot shares everything else with the one before it, and never changes.

mod attribute;
mod builder;
mod compaction;
mod declared;
mod follower;
mod history;
mod parts;
mod reader;
mod reference;
mod segment;
mod serials;
mod usage;

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use arrow::buffer::BooleanBuffer;
pub(crate) use attribute::{Attribute, Bitmaps, bitmap, every_row, wholes};
pub use attribute::{Key, KeyRange};
pub(crate) use builder::{gather, pick, seal_scalars};
use cellcube_store::RowKey;
pub(crate) use compaction::Compaction;
pub use compaction::GARBAGE_FACTOR;
pub use declared::Misfit;
pub(crate) use follower::Follower;
pub use history::History;
use parking_lot::Mutex;
pub use reference::{Matching, Reference};
pub(crate) use segment::{SEGMENT_ROWS, Segment};
pub(crate) use serials::{Serial, Serials};
pub use usage::Usage;

use crate::catalog::{SliceKey, TableInfo};

#[derive(Debug)]
pub struct Table {
    pub info: TableInfo,
    /// Differs between any two tables of this process, and is greater for the one made later.
    pub stamp: u64,
    /// Tables of one lineage give a row the same serial.
    pub(crate) lineage: u64,
    /// Every segment here has at least one live row.
    pub(crate) slices: BTreeMap<SliceKey, Slice>,
    references: Mutex<HashMap<Matching, Arc<Reference>>>,
}

/// A slice's segments, oldest first.
pub(crate) type Slice = Arc<[LiveSegment]>;

impl Table {
    pub fn empty(info: TableInfo) -> Self {
        Self::new(info, next_stamp(), BTreeMap::new())
    }

    fn new(info: TableInfo, lineage: u64, slices: BTreeMap<SliceKey, Slice>) -> Self {
        Self { info, stamp: next_stamp(), lineage, slices, references: Mutex::default() }
    }

    pub fn segments(&self) -> impl Iterator<Item = &LiveSegment> {
        self.slices.values().flat_map(|slice| slice.iter())
    }
}

#[derive(Clone, Debug)]
pub struct LiveSegment {
    pub(crate) segment: Arc<Segment>,
    pub(crate) live: BooleanBuffer,
    pub(crate) live_rows: usize,
    pub(crate) serials: Serials,
    /// Names this segment with these rows live.
    pub(crate) stamp: u64,
}

impl LiveSegment {
    pub(crate) fn new(segment: Arc<Segment>, live: BooleanBuffer, serials: Serials) -> Self {
        Self { segment, live_rows: live.count_set_bits(), live, serials, stamp: next_stamp() }
    }

    /// The cell of each live row, and its ordinal there.
    pub(crate) fn origins(&self) -> impl Iterator<Item = (RowKey, u32)> {
        self.segment.origins().zip(&self.live).filter_map(|(origin, live)| live.then_some(origin))
    }

    pub(crate) fn live_serials(&self) -> impl Iterator<Item = Serial> {
        self.live.set_indices().map(|row| self.serials.of(row))
    }
}

fn next_stamp() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(0);
    NEXT.fetch_add(1, Ordering::Relaxed)
}
