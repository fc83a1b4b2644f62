//! Keeps a slice's segments few and mostly live, without changing the order of its rows.
//!
//! A segment that is more than half dead is rewritten. Small neighbours are merged once they are
//! of like size, so a row is copied only a logarithmic number of times.

use std::ops::Range;

use arrow::array::UInt32Array;

use super::LiveSegment;
use super::builder::gather;
use super::segment::{Run, Segment, Widths};
use crate::Result;
use crate::schema::ColumnType;

struct Group {
    range: Range<usize>,
    live_rows: usize,
    widths: Widths,
    rewrite: bool,
}

impl Group {
    fn is_small(&self) -> bool {
        self.widths.is_small(self.live_rows)
    }
}

/// Which runs of the segments, given with their live rows, should each become one.
pub(super) fn plan<'a>(segments: impl Iterator<Item = (&'a Segment, usize)>) -> Vec<Range<usize>> {
    let mut groups: Vec<Group> = Vec::new();
    for (index, (segment, live_rows)) in segments.enumerate() {
        let rewrite = live_rows * 2 < segment.rows();
        let mut last =
            Group { range: index..index + 1, live_rows, widths: segment.widths(), rewrite };
        while let Some(earlier) = groups.pop_if(|earlier| {
            earlier.is_small()
                && last.is_small()
                && earlier.live_rows <= 2 * last.live_rows
                && last.widths.admit(&earlier.widths.0, earlier.live_rows + last.live_rows)
        }) {
            last.range.start = earlier.range.start;
            last.live_rows += earlier.live_rows;
            last.rewrite = true;
        }
        groups.push(last);
    }
    groups.into_iter().filter(|group| group.rewrite).map(|group| group.range).collect()
}

/// One segment of the live rows of several.
pub(super) fn merge(kinds: &[ColumnType], old: &[LiveSegment]) -> Result<Segment> {
    let mut runs: Vec<Run> = Vec::new();
    let mut parts = Vec::new();
    for part @ LiveSegment { segment, live, .. } in old {
        for (cell, ordinal) in part.origins() {
            match runs.last_mut() {
                Some(run) if run.cell == cell && run.first_ordinal + run.rows == ordinal => {
                    run.rows += 1;
                }
                _ => runs.push(Run { cell, first_ordinal: ordinal, rows: 1 }),
            }
        }
        parts.push((&segment.columns[..], UInt32Array::from_iter_values(live.set_indices_u32())));
    }
    runs.shrink_to_fit();
    Ok(Segment::new(gather(kinds, &parts)?, runs))
}
