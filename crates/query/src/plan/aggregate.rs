//! `CubeAggregate`: filter, group and aggregate in one step, without making batches of the rows.
//!
//! For a plain `GROUP BY` it gives the finished answer. For `ROLLUP` and its kin it gives the
//! partial state of each finest group once for each grouping set, and DataFusion merges those.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, RecordBatchOptions, new_null_array};
use arrow::datatypes::{DataType, SchemaRef};
use cellcube_cube::CubeError;
use cellcube_cube::scan::{Expr, Grouped, Groups, Members};
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{Result, Statistics};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::EmitTo;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_plan::aggregates::{AggregateExec, PhysicalGroupBy, evaluate_group_by};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties};
use futures::{StreamExt, TryFutureExt, TryStreamExt, stream};

use super::expr::Physical;
use super::measure::{Accumulated, Measure, Way, typed};
use super::scan::CubeScan;
use super::{blocking, listed, one_partition};
use crate::aggregates::{Folder, VectorFolder};
use crate::error::in_expression;

#[derive(Clone, Debug)]
pub(super) struct CubeAggregate {
    scan: CubeScan,
    keys: Vec<(Expr, DataType)>,
    /// Over the keys' values, and not the scan's outputs.
    sets: PhysicalGroupBy,
    measures: Vec<Measure>,
    /// Whether it gives results, and not partial states.
    finished: bool,
    properties: Arc<PlanProperties>,
}

/// What is known of all groups before any vector is summed.
struct Gathered {
    groups: usize,
    /// No row passed the filter: the one group stands for the grand total of nothing.
    hollow: bool,
    keys: Vec<ArrayRef>,
    /// The columns of each accumulated measure.
    accumulated: Vec<Vec<ArrayRef>>,
    members: Members,
}

impl CubeAggregate {
    /// Takes the place of a `partial` aggregate over `scan`, if the cube can run all of it.
    pub fn new(scan: &CubeScan, partial: &AggregateExec) -> Option<Self> {
        let by = partial.group_expr();
        if by.has_grouping_set() && by.expr().is_empty() {
            return None;
        }
        let keys = by.expr().iter().map(|(key, _)| typed(scan, &scan.inline(key)?));
        let column = |((_, name), place): (&(Physical, String), usize)| {
            (Arc::new(Column::new(name, place)) as Physical, name.clone())
        };
        let columns = by.expr().iter().zip(0..).map(column).collect();
        let (nulls, groups) = (by.null_expr().to_vec(), by.groups().to_vec());
        let measures = partial.aggr_expr().iter().zip(partial.filter_expr());
        let measures =
            measures.map(|(function, filter)| Measure::new(scan, function, filter.as_ref()));
        Some(Self {
            scan: scan.clone(),
            keys: keys.collect::<Option<_>>()?,
            sets: PhysicalGroupBy::new(columns, nulls, groups, by.has_grouping_set()),
            measures: measures.collect::<Option<_>>()?,
            finished: false,
            properties: one_partition(partial.schema()),
        })
    }

    /// Takes the place of the final step too, unless there are grouping sets to merge.
    pub fn finished(&self, schema: SchemaRef) -> Option<Self> {
        let can = !self.finished && !self.sets.has_grouping_set();
        can.then(|| Self { finished: true, properties: one_partition(schema), ..self.clone() })
    }

    fn gather(&self) -> Result<Gathered, CubeError> {
        let (mut in_place, mut others) = (Vec::new(), Vec::<&Accumulated>::new());
        for measure in &self.measures {
            match &measure.way {
                Way::InPlace(measure) => in_place.push(measure.clone()),
                Way::Accumulated(measure) => others.push(measure),
            }
        }
        let accumulators = others.iter().map(|measure| measure.accumulator(1));
        let mut accumulators = accumulators.collect::<Result<Vec<_>>>().map_err(in_expression)?;
        let mut segments = Vec::new();
        let partial =
            |grouped: &Grouped| others.iter().map(|other| other.partial(grouped)).collect();
        let merge = |grouped: Grouped, states: Vec<Vec<ArrayRef>>, groups| {
            for (accumulator, state) in accumulators.iter_mut().zip(states) {
                accumulator.merge_batch(&state, &grouped.numbers, groups).map_err(in_expression)?;
            }
            segments.extend((!in_place.is_empty()).then_some(grouped));
            Ok(())
        };
        let scan = self.scan.start().map_err(in_expression)?;
        let found = Groups::find(&scan, &self.keys, partial, merge)?;

        let (hollow, groups) = (found.count() == 0, found.count().max(1));
        let nulls = || self.keys.iter().map(|(_, kind)| new_null_array(kind, 1)).collect();
        let keys = if hollow { nulls() } else { found.keys()? };
        let accumulated = accumulators.iter_mut().map(|accumulator| match self.finished {
            true => accumulator.evaluate(EmitTo::All).map(|array| vec![array]),
            false => accumulator.state(EmitTo::All),
        });
        let accumulated = accumulated.collect::<Result<_>>().map_err(in_expression)?;
        let members = Members::new(in_place, segments, groups)?;
        Ok(Gathered { groups, hollow, keys, accumulated, members })
    }

    fn batches(&self, all: &Gathered, groups: Range<usize>) -> Result<Vec<RecordBatch>, CubeError> {
        let cut = |arrays: &[ArrayRef]| -> Vec<ArrayRef> {
            arrays.iter().map(|array| array.slice(groups.start, groups.len())).collect()
        };
        let (mut values, mut accumulated, mut in_place) = (Vec::new(), all.accumulated.iter(), 0);
        for measure in &self.measures {
            let Way::InPlace(measure) = &measure.way else {
                values.extend(cut(accumulated.next().expect("one for each such measure")));
                continue;
            };
            let totals = all.members.totals(in_place, groups.clone())?;
            in_place += 1;
            let folder = VectorFolder { fold: measure.fold, element: measure.element };
            match self.finished {
                true => values.push(folder.finish(&totals).map_err(in_expression)?),
                false => values.extend(folder.export(&totals)),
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
        let gathered = blocking(move || Ok(Arc::new((this.gather()?, this))));
        let batches = gathered.map_ok(|shared| {
            let (groups, step) = (shared.0.groups, shared.0.members.batch_groups());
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
            let chosen =
                self.measures.iter().filter(|m| matches!(m.way, Way::InPlace(_)) == in_place);
            listed(chosen.map(|measure| &measure.name))
        };
        let mut parts = self.scan.source();
        parts.push(("by", listed(self.sets.expr().iter().map(|(_, name)| name))));
        parts.extend([("in_place", names(true)), ("accumulated", names(false))]);
        super::explain(self.name(), &parts, style, f)
    }
}
