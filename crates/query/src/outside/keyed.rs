//! A join that asks a source only for the keys that its other side has.
//!
//! It runs the other side first and holds its rows. If those are too many to hold, or have too many
//! keys, it asks for the whole source. Either way the join itself is DataFusion's.

use std::collections::BTreeSet;
use std::fmt;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::util::display::{ArrayFormatter, FormatOptions};
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::common::{JoinType, NullEquality, Result};
use datafusion::config::ConfigOptions;
use datafusion::execution::memory_pool::MemoryConsumer;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::coop::CooperativeExec;
use datafusion::physical_plan::execution_plan::{ChildrenPropertiesMode, ReplaceChildrenOptions};
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::joins::HashJoinExec;
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties};
use futures::{StreamExt, TryFutureExt, TryStreamExt, stream};
use parking_lot::Mutex;

use super::table::OutsideScan;
use super::{Filter, Test};
use crate::budget::bytes_of;
use crate::plan::{Physical, leaf_methods};

type Plan = Arc<dyn ExecutionPlan>;

/// Runs after DataFusion's own rules.
#[derive(Debug)]
pub(crate) struct LookUpKeys;

impl PhysicalOptimizerRule for LookUpKeys {
    fn optimize(&self, plan: Plan, _: &ConfigOptions) -> Result<Plan> {
        let wrap = |node: Plan| match KeyedJoin::new(&node) {
            Some(keyed) => Ok(Transformed::yes(Arc::new(keyed) as Plan)),
            None => Ok(Transformed::no(node)),
        };
        plan.transform_up(wrap).data()
    }

    fn name(&self) -> &str {
        "look_up_keys"
    }

    fn schema_check(&self) -> bool {
        true
    }
}

#[derive(Clone, Debug)]
pub(crate) struct KeyedJoin {
    join: Plan,
    /// Which of its inputs reads the source.
    side: usize,
    scan: OutsideScan,
    column: usize,
    /// Of the other input.
    key: Physical,
}

/// The scan, and its column, of which an output is a copy in rows that are at most filtered.
fn origin(plan: &Plan, output: usize) -> Option<(&OutsideScan, usize)> {
    if let Some(scan) = plan.downcast_ref::<OutsideScan>() {
        return Some((scan, scan.outputs[output]));
    }
    let below = if let Some(filter) = plan.downcast_ref::<FilterExec>() {
        filter.projection().as_ref().map_or(output, |kept| kept[output])
    } else if let Some(projection) = plan.downcast_ref::<ProjectionExec>() {
        projection.expr()[output].expr.downcast_ref::<Column>()?.index()
    } else {
        plan.is::<CooperativeExec>().then_some(output)?
    };
    origin(plan.children().first().filter(|_| plan.fetch().is_none())?, below)
}

impl KeyedJoin {
    fn new(plan: &Plan) -> Option<Self> {
        use JoinType::*;
        let join = plan.downcast_ref::<HashJoinExec>()?;
        (!join.null_aware && join.null_equality == NullEquality::NullEqualsNothing).then_some(())?;
        // Those whose rows count for nothing unless they match.
        let sides: &[usize] = match join.join_type {
            Inner | LeftSemi | RightSemi => &[0, 1],
            Left | LeftAnti | LeftMark => &[1],
            Right | RightAnti | RightMark => &[0],
            Full => &[],
        };
        let way = |side: usize, (left, right): &(Physical, Physical)| {
            let (inputs, keys) = ([&join.left, &join.right], [left, right]);
            let (scan, column) =
                origin(inputs[side], keys[side].downcast_ref::<Column>()?.index())?;
            let (join, key) = (plan.clone(), keys[1 - side].clone());
            scan.takes_keys(column).then(|| Self { join, side, scan: scan.clone(), column, key })
        };
        let ways =
            sides.iter().flat_map(|&side| join.on.iter().rev().filter_map(move |on| way(side, on)));
        ways.max_by_key(|way| {
            let is_given = |filter: &Filter| {
                filter.column == way.column && matches!(filter.test, Test::Among(_))
            };
            let lacks_keys =
                way.scan.needs_keys(way.column) && !way.scan.filters.iter().any(is_given);
            (lacks_keys, way.scan.filters.is_empty())
        })
    }

    async fn start(self, task: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let mut inputs = Vec::from_iter(self.join.children().into_iter().cloned());
        let other = &inputs[1 - self.side];
        let held = MemoryConsumer::new("look-up").register(task.memory_pool());
        let (mut rest, mut seen) = (other.execute(0, task.clone())?.fuse(), Vec::new());
        let mut keys = Some(BTreeSet::new());
        while let Some(known) = &mut keys
            && let Some(batch) = rest.try_next().await?
        {
            self.add_keys(&batch, known)?;
            let has_room = match held.try_grow(batch.columns().iter().map(bytes_of).sum()) {
                grown if self.scan.needs_keys(self.column) => grown.map(|()| true)?,
                grown => grown.is_ok() && held.size() < self.scan.query_bytes() / 4,
            };
            seen.push(batch);
            keys.take_if(|known| !has_room || known.len() > self.scan.most_keys());
        }

        let again = stream::iter(seen).map(move |batch| {
            held.shrink(held.size().min(batch.columns().iter().map(bytes_of).sum()));
            Ok(batch)
        });
        let rows = Box::pin(RecordBatchStreamAdapter::new(other.schema(), again.chain(rest)));
        let properties = other.properties().clone();
        inputs[1 - self.side] = Arc::new(Started { properties, rows: Mutex::new(Some(rows)) });
        let mut scan = self.scan;
        let among = |keys| Filter { column: self.column, test: Test::Among(Vec::from_iter(keys)) };
        scan.filters.extend(keys.map(among));
        let put = |node: Plan| match node.is::<OutsideScan>() {
            true => Ok(Transformed::yes(Arc::new(scan.clone()) as Plan)),
            false => Ok(Transformed::no(node)),
        };
        inputs[self.side] = inputs[self.side].clone().transform_up(put).data()?;
        let keep = ReplaceChildrenOptions::new(ChildrenPropertiesMode::Keep);
        self.join.replace_children(inputs, keep)?.execute(0, task)
    }

    fn add_keys(&self, batch: &RecordBatch, known: &mut BTreeSet<String>) -> Result<()> {
        let keys = self.key.evaluate(batch)?.into_array(batch.num_rows())?;
        let (values, mut text) =
            (ArrayFormatter::try_new(&keys, &FormatOptions::new())?, String::new());
        for row in (0..keys.len()).filter(|&row| keys.is_valid(row)) {
            text.clear();
            values.value(row).write(&mut text)?;
            if !known.contains(&text) {
                known.insert(text.clone());
            }
        }
        Ok(())
    }
}

impl ExecutionPlan for KeyedJoin {
    fn name(&self) -> &str {
        "LookUpKeys"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        self.join.properties()
    }

    fn children(&self) -> Vec<&Plan> {
        vec![&self.join]
    }

    fn with_new_children(self: Arc<Self>, mut children: Vec<Plan>) -> Result<Plan> {
        let join = children.remove(0);
        Ok(Self::new(&join).map_or(join, |keyed| Arc::new(keyed) as Plan))
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Physical) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn execute(&self, _: usize, task: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let rows = self.clone().start(task).try_flatten_stream();
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), rows)))
    }
}

impl DisplayAs for KeyedJoin {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.name(), self.key)
    }
}

/// An input that is already running.
struct Started {
    properties: Arc<PlanProperties>,
    rows: Mutex<Option<SendableRecordBatchStream>>,
}

impl ExecutionPlan for Started {
    leaf_methods!("Started");

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Physical) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn execute(&self, _: usize, _: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        Ok(self.rows.lock().take().expect("a join runs each input once"))
    }
}

impl DisplayAs for Started {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl fmt::Debug for Started {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}
