//! `CubeAggregate`: filter, group and aggregate in one step, without making batches of the rows.
//!
//! For a plain `GROUP BY` it gives the finished answer. For `ROLLUP` and its kin it gives the
//! partial state of each finest group once for each grouping set, and DataFusion merges those. So
//! it does for a table that is with the workers, whose parts each give their own.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, RecordBatchOptions};
use arrow::datatypes::SchemaRef;
use cellcube_cube::CubeError;
use cellcube_cube::scan::Aggregated;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{Result, Statistics, internal_datafusion_err};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::aggregate::AggregateFunctionExpr;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_plan::aggregates::{
    AggregateExec, AggregateMode, PhysicalGroupBy, evaluate_group_by,
};
use datafusion::physical_plan::empty::EmptyExec;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties};
use futures::{StreamExt, TryFutureExt, TryStreamExt, stream};

use super::detour::Detour;
use super::expr::{Physical, settled};
use super::measure::{Measure, Way, Work};
use super::scan::CubeScan;
use super::{blocking, listed, one_partition};
use crate::aggregates::VectorFolder;
use crate::context::Context;
use crate::error::in_expression;
use crate::workers::Asked;

#[derive(Clone, Debug)]
pub(super) struct CubeAggregate {
    scan: CubeScan,
    work: Work,
    /// Over the scan's outputs.
    calls: Vec<Arc<AggregateFunctionExpr>>,
    /// Over the keys' values, and not the scan's outputs.
    sets: PhysicalGroupBy,
    /// The rollup that answers in place of the scan.
    detour: Option<Detour>,
    /// Whether it gives results, and not partial states.
    finished: bool,
    properties: Arc<PlanProperties>,
}

/// The keys and measures of the aggregate at the foot of a plan, if it runs in the cube.
pub(crate) fn work_of(plan: &Arc<dyn ExecutionPlan>) -> Option<Work> {
    let own = plan.downcast_ref::<CubeAggregate>().map(|step| step.work.clone());
    own.or_else(|| work_of(plan.children().first()?))
}

/// Puts what [`CubeAggregate::alone`] gave on a scan of all of a table's columns.
pub(crate) fn partial_on(
    scan: &CubeScan,
    partial: &dyn ExecutionPlan,
) -> Result<Arc<dyn ExecutionPlan>> {
    let step = partial.downcast_ref().and_then(|partial| CubeAggregate::new(scan, partial));
    Ok(Arc::new(step.ok_or_else(|| internal_datafusion_err!("the cube cannot run a fragment"))?))
}

/// The smallest rollup that can answer, and is built or may be built now.
fn detour(scan: &CubeScan, work: &Work) -> Option<Detour> {
    let (context, table) = (&scan.context, &scan.table);
    let own = context.rollups.get(&table.info.schema.name).filter(|_| table.spread().is_none())?;
    let sized = own.iter().filter_map(|declared| {
        let may_build =
            context.builds_rollups && declared.rollup.needs_building(table, context.snapshot.past);
        let groups = declared.rollup.groups_for(table).or(may_build.then_some(usize::MAX))?;
        Some(((groups, declared.rollup.schema.columns.len()), declared))
    });
    let mut sized: Vec<_> = sized.collect();
    sized.sort_by_key(|&(size, _)| size);
    sized
        .into_iter()
        .find_map(|(_, via)| Detour::new(via, scan.table_schema(), &scan.all_conditions(), work))
}

impl CubeAggregate {
    /// Takes the place of a `partial` aggregate over `scan`, if the cube can run all of it.
    pub fn new(scan: &CubeScan, partial: &AggregateExec) -> Option<Self> {
        let by = partial.group_expr();
        if by.has_grouping_set() && by.expr().is_empty() {
            return None;
        }
        let keys = by.expr().iter().map(|(key, _)| scan.inline(key));
        let column = |((_, name), place): (&(Physical, String), usize)| {
            (Arc::new(Column::new(name, place)) as Physical, name.clone())
        };
        let columns = by.expr().iter().zip(0..).map(column).collect();
        let (nulls, groups) = (by.null_expr().to_vec(), by.groups().to_vec());
        let measures = partial.aggr_expr().iter().zip(partial.filter_expr());
        let measures =
            measures.map(|(function, filter)| Measure::new(scan, function, filter.as_ref()));
        let work =
            Work { keys: keys.collect::<Option<_>>()?, measures: measures.collect::<Option<_>>()? };
        Some(Self {
            scan: scan.clone(),
            detour: detour(scan, &work),
            work,
            calls: partial.aggr_expr().to_vec(),
            sets: PhysicalGroupBy::new(columns, nulls, groups, by.has_grouping_set()),
            finished: false,
            properties: one_partition(partial.schema()),
        })
    }

    /// Takes the place of the final step too, unless there are grouping sets to merge.
    pub fn finished(&self, schema: SchemaRef) -> Option<Self> {
        let can =
            !self.finished && !self.sets.has_grouping_set() && self.scan.table.spread().is_none();
        can.then(|| Self { finished: true, properties: one_partition(schema), ..self.clone() })
    }

    pub fn rebound(&self, context: &Arc<Context>) -> Option<Self> {
        let scan = self
            .scan
            .rebound(context)
            .filter(|own| !self.finished || own.table.spread().is_none())?;
        Some(Self { detour: detour(&scan, &self.work), scan, ..self.clone() })
    }

    /// Its partial step as DataFusion's own, over no rows of the table, in which form it can travel.
    fn alone(&self) -> Result<Arc<dyn ExecutionPlan>> {
        let unfit = || internal_datafusion_err!("an aggregate cannot be restated");
        let named =
            |(key, (_, name)): (&Physical, &(Physical, String))| Ok((settled(key)?, name.clone()));
        let keys = self.work.keys.iter().zip(self.sets.expr()).map(named).collect::<Result<_>>()?;
        let (nulls, groups) = (self.sets.null_expr().to_vec(), self.sets.groups().to_vec());
        let sets = PhysicalGroupBy::new(keys, nulls, groups, self.sets.has_grouping_set());
        let call = |call: &Arc<AggregateFunctionExpr>| {
            let inlined = |own: Physical| settled(&self.scan.inline(&own).ok_or_else(unfit)?);
            let arguments = call.expressions().into_iter().map(inlined).collect::<Result<_>>()?;
            call.with_new_expressions(arguments, Vec::new()).map(Arc::new).ok_or_else(unfit)
        };
        let calls = self.calls.iter().map(call).collect::<Result<_>>()?;
        let filters =
            self.work.measures.iter().map(|own| own.filter.as_ref().map(settled).transpose());
        let (filters, schema) = (filters.collect::<Result<_>>()?, self.scan.table_schema());
        let input = Arc::new(EmptyExec::new(schema.clone()));
        Ok(Arc::new(AggregateExec::try_new(
            AggregateMode::Partial,
            sets,
            calls,
            filters,
            input,
            schema.clone(),
        )?))
    }

    /// A rollup that fails on some row leaves it to the scan, which may not need that row.
    fn gather(&self) -> Result<Aggregated, CubeError> {
        let (context, table) = (&self.scan.context, &self.scan.table);
        if let Some(detour) = &self.detour {
            let (rollup, route) = (&detour.via.rollup, detour.route().map_err(in_expression)?);
            if context.builds_rollups {
                // A rollup takes in the slices that are open.
                self.scan.start_whole().map_err(in_expression)?;
                if rollup.groups_for(table).is_none() {
                    rollup.build(table, context.snapshot.past);
                }
                rollup.follow(table);
            }
            if let Some(answer) = rollup.answer(table, &route, self.finished) {
                return answer;
            }
        }
        let aggregation = self.work.compile(self.scan.table_schema()).map_err(in_expression)?;
        let scan = self.scan.start().map_err(in_expression)?;
        aggregation.run(&scan, context.partials.as_deref(), self.finished)
    }

    fn batches(
        &self,
        all: &Aggregated,
        groups: Range<usize>,
    ) -> Result<Vec<RecordBatch>, CubeError> {
        let cut = |arrays: &[ArrayRef]| -> Vec<ArrayRef> {
            arrays.iter().map(|array| array.slice(groups.start, groups.len())).collect()
        };
        let (mut values, mut accumulated, mut in_place) = (Vec::new(), all.accumulated.iter(), 0);
        for measure in &self.work.measures {
            let Way::InPlace { fold, element, .. } = measure.way else {
                values.extend(cut(accumulated.next().expect("one for each such measure")));
                continue;
            };
            let totals = all.totals(in_place, groups.clone())?;
            in_place += 1;
            let folder = VectorFolder { fold, element };
            match self.finished {
                true => values.push(folder.finish_each(&totals).map_err(in_expression)?),
                false => values.extend(folder.export_each(&totals)),
            }
        }

        let mut sets = vec![cut(&all.keys)];
        if self.sets.has_grouping_set() {
            let keys = RecordBatch::try_from_iter(sets.remove(0).into_iter().map(|key| ("", key)))?;
            sets = evaluate_group_by(&self.sets, &keys).map_err(in_expression)?;
        }
        let options = RecordBatchOptions::new().with_row_count(Some(groups.len()));
        let mut batches = Vec::new();
        for (set, mut columns) in sets.into_iter().enumerate() {
            if !all.hollow || self.sets.groups()[set].iter().all(|&left_out| left_out) {
                columns.extend_from_slice(&values);
                batches.push(RecordBatch::try_new_with_options(self.schema(), columns, &options)?);
            }
        }
        Ok(batches)
    }
}

impl ExecutionPlan for CubeAggregate {
    super::leaf_methods!("CubeAggregate");

    fn apply_expressions(
        &self,
        visit: &mut dyn FnMut(&Physical) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        self.scan.apply_expressions(visit)
    }

    fn partition_statistics(&self, _: Option<usize>) -> Result<Arc<Statistics>> {
        Ok(Arc::new(self.scan.estimate(&self.schema())))
    }

    fn execute(&self, _: usize, _: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let this = self.clone();
        if self.scan.table.spread().is_some() {
            return Ok(self.scan.ask(self.schema(), move |_| this.alone().map(Asked::States)));
        }
        let gathered = blocking(move || Ok(Arc::new((this.gather()?, this))));
        let batches = gathered.map_ok(|shared| {
            let (groups, step) = (shared.0.groups, shared.0.batch_groups());
            let jobs = stream::iter((0..groups).step_by(step)).then(move |start| {
                let shared = shared.clone();
                blocking(move || shared.1.batches(&shared.0, start..groups.min(start + step)))
            });
            jobs.map_ok(|batches| stream::iter(batches).map(Ok)).try_flatten()
        });
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), batches.try_flatten_stream())))
    }
}

impl DisplayAs for CubeAggregate {
    fn fmt_as(&self, style: DisplayFormatType, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let names = |in_place: bool| {
            let chosen = self.work.measures.iter().filter(|m| m.is_in_place() == in_place);
            listed(chosen.map(|measure| &measure.name))
        };
        let mut parts = self.scan.source();
        parts.insert(1, ("rollup", listed(self.detour.iter().map(|detour| &detour.via.name))));
        parts.push(("by", listed(self.sets.expr().iter().map(|(_, name)| name))));
        parts.extend([("in_place", names(true)), ("accumulated", names(false))]);
        super::explain(self.name(), &parts, style, f)
    }
}
