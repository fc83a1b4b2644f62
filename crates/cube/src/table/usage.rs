//! What a table takes in memory.

use arrow::array::Array;

use super::Table;
use crate::catalog::SliceKey;

/// Of one column in one slice.
#[derive(Clone, Debug)]
pub struct Usage {
    pub slice: SliceKey,
    pub column: usize,
    pub rows: u64,
    pub live_bytes: u64,
    /// What the rows that have been replaced or deleted still take, until compaction.
    pub garbage_bytes: u64,
    pub bitmap_bytes: u64,
}

impl Table {
    /// Each row of a segment is taken to have an equal share of it.
    pub fn usage(&self) -> Vec<Usage> {
        let mut all = Vec::new();
        for (slice, parts) in &self.slices {
            for column in 0..self.info.schema.columns.len() {
                let slice = slice.clone();
                let mut usage = Usage {
                    slice,
                    column,
                    rows: 0,
                    live_bytes: 0,
                    garbage_bytes: 0,
                    bitmap_bytes: 0,
                };
                for part in parts.iter() {
                    let bytes =
                        part.segment.columns[column].to_data().get_slice_memory_size().unwrap_or(0);
                    let live_bytes = bytes * part.live_rows / part.live.len();
                    usage.rows += part.live_rows as u64;
                    usage.live_bytes += live_bytes as u64;
                    usage.garbage_bytes += (bytes - live_bytes) as u64;
                    usage.bitmap_bytes += part.segment.bitmap_bytes(column) as u64;
                }
                all.push(usage);
            }
        }
        all
    }
}
