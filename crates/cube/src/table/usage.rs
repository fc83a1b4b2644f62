//! What a table takes in memory.

use super::Table;
use crate::catalog::SliceKey;

/// Of one column in one slice.
#[derive(Clone, Debug, Default)]
pub struct Usage {
    pub slice: SliceKey,
    pub column: usize,
    /// `hot`, `cold` or `closed`.
    pub state: &'static str,
    pub rows: u64,
    pub live_bytes: u64,
    /// What the rows that have been replaced or deleted still take, until compaction.
    pub garbage_bytes: u64,
    pub bitmap_bytes: u64,
    /// Of the live and the garbage bytes, those in a file. The rest are in RAM.
    pub swapped_bytes: u64,
}

impl Usage {
    /// Each row of a segment is taken to have an equal share of it.
    fn add(&mut self, bytes: usize, (live_rows, rows): (usize, usize), in_file: bool) {
        let live_bytes = bytes * live_rows / rows;
        self.rows += live_rows as u64;
        self.live_bytes += live_bytes as u64;
        self.garbage_bytes += (bytes - live_bytes) as u64;
        self.swapped_bytes += if in_file { bytes as u64 } else { 0 };
    }
}

impl Table {
    /// It opens no slice.
    pub fn usage(&self) -> Vec<Usage> {
        let mut all = Vec::new();
        for (key, slice) in &self.slices {
            let (open, saved) = (slice.peek(), slice.saved());
            let state = match open {
                None => "closed",
                Some(_) if slice.heat.is_cold() => "cold",
                Some(_) => "hot",
            };
            for column in 0..self.info.schema.columns.len() {
                let mut usage = Usage { slice: key.clone(), column, state, ..Usage::default() };
                for part in open.iter().flat_map(|open| open.parts.iter()) {
                    let in_file = part.segment.extent(column).is_some_and(|own| own.is_in_file());
                    usage.add(
                        part.segment.column_bytes(column),
                        (part.live_rows, part.live.len()),
                        in_file,
                    );
                    usage.bitmap_bytes += part.segment.bitmap_bytes(column) as u64;
                }
                for part in
                    saved.iter().filter(|_| open.is_none()).flat_map(|saved| &saved.segments)
                {
                    usage.add(part.column_bytes[column], (part.live_rows, part.rows), true);
                }
                all.push(usage);
            }
        }
        all
    }
}
