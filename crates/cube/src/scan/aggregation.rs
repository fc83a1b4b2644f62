//! Cuts a scan into runs of segments, aggregates them side by side, and merges their partials.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use arrow::datatypes::DataType;

use super::group_segment;
use super::partials::{CacheUse, PartialCache};
use super::{Accumulated, Aggregated, Collector, Expr, Grouped, Partial, Scan, VectorMeasure};
use crate::Result;

/// A slice is cut into about this many runs, so that a correction spoils little of it.
const RUNS_PER_SLICE: usize = 32;
/// The most segments in a run.
const LONGEST_RUN: usize = 16;
/// A cached run of vectors has about this many rows for each group, or its totals would be a burden.
const ROWS_PER_GROUP: usize = 24;
/// With fewer rows than this for each group, its vectors are left to be summed group by group.
const LEAST_ROWS_PER_GROUP: usize = 8;
/// So few rows of a segment are copied out, to be grouped along with those of the others.
const FEW_ROWS: usize = 64;
/// Totals this small are never a burden.
const SMALL_BYTES: usize = 256 << 10;

#[derive(Clone, Debug, Default)]
pub struct Aggregation {
    /// With their types.
    pub keys: Vec<(Expr, DataType)>,
    pub accumulated: Vec<Accumulated>,
    pub vectors: Vec<VectorMeasure>,
}

/// What a run gives: its partial, unless it has no group, and rows whose vectors that lacks.
type Outcome = (Option<Arc<Partial>>, Vec<Grouped>);

impl Aggregation {
    /// With `finished` the accumulated measures give their results, and otherwise their states.
    pub fn run(
        &self,
        scan: &Scan,
        cache: Option<&PartialCache>,
        finished: bool,
    ) -> Result<Aggregated> {
        let cache = cache.map(|cache| CacheUse::new(cache, self.signature()));
        let least = match cache {
            _ if self.vectors.is_empty() => 1,
            Some(_) => self.least_run(scan)?,
            // The vectors are summed afterwards, so short runs would only number the groups more often.
            None => LONGEST_RUN / 2,
        };
        let scalars = self.scalar_columns(scan);
        let work = |run: &Range<usize>| {
            let key = cache.as_ref().and_then(|cache| cache.key(scan, run.clone()));
            if let Some(found) = cache.as_ref().zip(key.as_ref()).and_then(|(c, key)| c.get(key)) {
                return Ok((found, Vec::new()));
            }
            let mut collector = Collector::new(self)?;
            let mut few = Vec::new();
            for selection in scan.select_each(run.clone()) {
                match selection? {
                    rows if rows.len() <= FEW_ROWS && scalars.is_some() && run.len() > 1 => {
                        few.push(rows)
                    }
                    rows => collector.add(rows)?,
                }
            }
            scalars.iter().try_for_each(|columns| collector.add_together(&few, columns))?;
            if key.is_some() && self.is_worth_summing(&collector) {
                collector.sum(&scan.memory)?;
            }
            let (partial, unsummed) = collector.finish()?;
            let partial = partial.map(Arc::new);
            if let Some((cache, key)) = cache.as_ref().zip(key).filter(|_| unsummed.is_empty()) {
                cache.put(key, partial.clone());
            }
            Ok((partial, unsummed))
        };
        self.merge_runs(scan, &runs(scan, least), work, finished)
    }

    pub(crate) fn merge_runs(
        &self,
        scan: &Scan,
        runs: &[Range<usize>],
        work: impl Fn(&Range<usize>) -> Result<Outcome> + Sync,
        finished: bool,
    ) -> Result<Aggregated> {
        let (memory, mut all) = (&scan.memory, Collector::new(self)?);
        let (held, mut rest, mut most) =
            (memory.reservation(), runs, 32 * rayon::current_num_threads());
        let node = |run: &Range<usize>| scan.segment(run.start).segment.node();
        while !rest.is_empty() {
            // Partials wait to be merged until they are too large, and the runs after them are put off.
            let (waiting, is_full) = (memory.reservation(), AtomicBool::new(false));
            let attempt = |run: &Range<usize>| {
                (run == &rest[0] || !is_full.load(Relaxed)).then(|| {
                    let outcome = work(run)?;
                    waiting.force(outcome.0.as_ref().map_or(0, |partial| partial.bytes()));
                    is_full.fetch_or(waiting.bytes() > memory.query_bytes() / 4, Relaxed);
                    Ok::<_, crate::CubeError>(outcome)
                })
            };
            // Collected apart from their errors, so that the error reported is always the first.
            let outcomes = memory.nodes().map(&rest[..most.min(rest.len())], node, attempt);
            if is_full.into_inner() {
                most = rayon::current_num_threads();
            }
            for outcome in outcomes.into_iter().map_while(|outcome| outcome) {
                if let (Some(partial), unsummed) = outcome? {
                    all.merge(&partial, unsummed)?;
                    held.reach(all.bytes())?;
                }
                rest = &rest[1..];
            }
        }
        all.conclude(finished, memory, held)
    }

    pub(crate) fn signature(&self) -> String {
        let keys: Vec<_> = self.keys.iter().map(|(key, _)| key.signature()).collect();
        let accumulated: Vec<_> = self.accumulated.iter().map(Accumulated::signature).collect();
        let vectors: Vec<_> = self.vectors.iter().map(VectorMeasure::signature).collect();
        format!("{:?}", (keys, accumulated, vectors))
    }

    /// The columns that it reads, unless one holds vectors.
    fn scalar_columns(&self, scan: &Scan) -> Option<BTreeSet<usize>> {
        let keys = self.keys.iter().flat_map(|(key, _)| key.columns());
        let all = BTreeSet::from_iter(
            keys.chain(self.accumulated.iter().flat_map(Accumulated::columns)).copied(),
        );
        let is_scalar = |&id: &usize| scan.schema.columns[id].kind.element().is_none();
        (self.vectors.is_empty() && all.iter().all(is_scalar)).then_some(all)
    }

    /// How many segments make a run worth caching, to judge by the groups in the first.
    fn least_run(&self, scan: &Scan) -> Result<usize> {
        if self.keys.is_empty() || scan.segments() < 2 {
            return Ok(1);
        }
        let sample = scan.select(0)?;
        if self.row_bytes(&sample) * sample.len() <= SMALL_BYTES {
            return Ok(1);
        }
        let groups = group_segment(&sample, &self.keys)?.1[0].len();
        Ok((groups * ROWS_PER_GROUP).div_ceil(sample.len()).next_power_of_two().min(LONGEST_RUN))
    }

    fn is_worth_summing(&self, collector: &Collector<'_>) -> bool {
        let Some(first) = collector.unsummed.first() else { return false };
        let rows: usize = collector.unsummed.iter().map(|grouped| grouped.codes.len()).sum();
        let groups = collector.groups.count();
        groups * LEAST_ROWS_PER_GROUP <= rows
            || groups * self.row_bytes(&first.selection) <= SMALL_BYTES
    }

    fn row_bytes(&self, of: &super::Selection) -> usize {
        self.vectors.iter().map(|measure| of.segment.vector_bytes(measure.column)).sum()
    }
}

/// Runs are counted from the start of their slice, so that new rows change only the last. Small
/// segments, which come and go with every correction, share none with large ones.
fn runs(scan: &Scan, least: usize) -> Vec<Range<usize>> {
    let (mut runs, mut start) = (Vec::new(), 0);
    for slice in &scan.slices {
        let settled =
            slice.iter().rposition(|part| !part.segment.is_small()).map_or(0, |at| at + 1);
        let length = ((1 << slice.len().ilog2()) / RUNS_PER_SLICE).clamp(least, LONGEST_RUN);
        for part in [start..start + settled, start + settled..start + slice.len()] {
            let firsts = part.clone().step_by(length);
            runs.extend(firsts.map(|first| first..part.end.min(first + length)));
        }
        start += slice.len();
    }
    runs
}
