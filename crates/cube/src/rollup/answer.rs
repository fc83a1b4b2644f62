//! Answers an aggregate from the roots of a rollup's groups.

use std::ops::Range;
use std::sync::Arc;

use super::Rollup;
use super::summary::Summary;
use super::tree::Node;
use crate::Result;
use crate::catalog::SliceKey;
use crate::scan::{Aggregated, Aggregation, Collector, Expr, Scan, Selection, passing};
use crate::table::Table;

/// The segments of groups that one core takes at a time.
const RUN_SEGMENTS: usize = 16;

/// An aggregate of a table, put in terms of one of its rollups.
#[derive(Clone, Debug)]
pub struct Route {
    /// These, and the aggregation's keys and filters, are of the rollup's columns.
    pub conditions: Vec<Expr>,
    pub aggregation: Aggregation,
    /// For each accumulated measure.
    pub accumulated: Vec<Source>,
    /// For each measure of vectors, the place of the rollup's own.
    pub vectors: Vec<usize>,
}

#[derive(Clone, Copy, Debug)]
pub enum Source {
    /// The place of the rollup's own measure.
    Stored(usize),
    /// Its arguments are of the rollup's columns, and it takes no notice of repeated values.
    Keys,
}

impl Route {
    /// `None` if the summary lacks a slice that is wanted.
    pub(super) fn answer(
        &self,
        rollup: &Rollup,
        table: &Table,
        summary: &Summary,
        finished: bool,
    ) -> Result<Option<Aggregated>> {
        let open = |keys: &[&_]| {
            Ok(keys
                .iter()
                .map(|&key| Some(summary.slices.get::<SliceKey>(key)?.keys.clone()))
                .collect())
        };
        let Some(scan) = Scan::over(table, &rollup.schema, &self.conditions, open)? else {
            return Ok(None);
        };
        let slices = Vec::from_iter(scan.keys.iter().map(|key| &summary.slices[key]));
        let work = |run: &Range<usize>| {
            let mut collector = Collector::new(&self.aggregation)?;
            for index in run.clone() {
                let (slice, chunk) = scan.place(index);
                let selection = scan.select(index)?;
                if !selection.is_empty() {
                    self.add(rollup, &slices[slice].roots[chunk], selection, &mut collector)?;
                }
            }
            Ok((collector.finish()?.0.map(Arc::new), Vec::new()))
        };
        let firsts = (0..scan.segments()).step_by(RUN_SEGMENTS);
        let runs: Vec<_> =
            firsts.map(|first| first..scan.segments().min(first + RUN_SEGMENTS)).collect();
        self.aggregation.merge_runs(&scan, &runs, work, finished).map(Some)
    }

    fn add(
        &self,
        rollup: &Rollup,
        roots: &[Option<Arc<Node>>],
        selection: Selection,
        collector: &mut Collector<'_>,
    ) -> Result<()> {
        let grouped = collector.enter(selection)?;
        let (selection, groups, count) =
            (&grouped.selection, grouped.of_rows(), collector.groups.count());
        let counted = |filter: &Option<Expr>| -> Result<(Vec<&Node>, Vec<usize>)> {
            let (kept, groups) = match filter {
                Some(filter) => passing(filter, selection, &groups)?,
                None => (selection.clone(), groups.clone()),
            };
            let root =
                |&row: &u32| roots[row as usize].as_deref().expect("a live group has a tree");
            Ok((kept.rows.values().iter().map(root).collect(), groups))
        };

        let mut unfiltered = None;
        let measures = self.aggregation.accumulated.iter().zip(&self.accumulated);
        for ((measure, source), running) in measures.zip(&mut collector.accumulators) {
            let Source::Stored(own) = *source else {
                measure.feed(&mut **running, selection, &groups, count)?;
                continue;
            };
            let (nodes, groups) = counted(&measure.filter)?;
            let states = match unfiltered.take_if(|_| measure.filter.is_none()) {
                Some(states) => states,
                None => rollup.folder.states(nodes.into_iter())?,
            };
            running.merge(&states[own], &groups, count)?;
            unfiltered = unfiltered.or(measure.filter.is_none().then_some(states));
        }
        let measures = self.aggregation.vectors.iter().zip(&self.vectors);
        for ((measure, &own), sums) in measures.zip(&mut collector.sums) {
            let (nodes, groups) = counted(&measure.filter)?;
            let totals = nodes.into_iter().map(|node| node.partial().totals[own].clone());
            sums.extend(groups.into_iter().zip(totals));
        }
        Ok(())
    }
}
