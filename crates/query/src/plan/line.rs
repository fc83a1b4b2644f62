//! A plan that is one line of simple steps above an aggregate in the cube, as most that are asked
//! again and again are. It is kept whole, and run on any snapshot, on one thread: planning it anew
//! and waking other threads would take longer than a rollup takes to answer.

use std::cell::Cell;
use std::sync::Arc;

use datafusion::common::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::aggregates::AggregateExec;
use datafusion::physical_plan::coop::CooperativeExec;
use datafusion::physical_plan::execution_plan::{ChildrenPropertiesMode, ReplaceChildrenOptions};
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::limit::{GlobalLimitExec, LocalLimitExec};
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{ExecutionPlan, execute_stream};
use futures::{StreamExt, TryStreamExt, stream};

use super::aggregate::CubeAggregate;
use crate::context::Context;

type Plan = Arc<dyn ExecutionPlan>;

thread_local! {
    /// Whether this thread serves no requests, and is to do the cube's work itself.
    pub(super) static MAY_BLOCK: Cell<bool> = const { Cell::new(false) };
}

/// The plan with fresh state, reading the tables of `context`. `None` unless it is such a line.
pub(crate) fn rebound(plan: &Plan, context: &Arc<Context>) -> Result<Option<Plan>> {
    if let Some(foot) = plan.downcast_ref::<CubeAggregate>() {
        return Ok(foot.rebound(context).map(|foot| Arc::new(foot) as Plan));
    }
    let Some(input) = simple_input(plan) else { return Ok(None) };
    let keep = || ReplaceChildrenOptions::new(ChildrenPropertiesMode::Keep);
    let above = |input| {
        let step = plan.clone().replace_children(vec![input], keep())?;
        if step.is::<SortExec>() { step.reset_state() } else { Ok(step) }
    };
    rebound(input, context)?.map(above).transpose()
}

fn simple_input(step: &Plan) -> Option<&Plan> {
    let is_limit = step.is::<GlobalLimitExec>() || step.is::<LocalLimitExec>();
    let is_plain =
        step.is::<ProjectionExec>() || step.is::<FilterExec>() || step.is::<CooperativeExec>();
    let is_simple = is_limit || is_plain || step.is::<SortExec>() || step.is::<AggregateExec>();
    step.children().pop().filter(|_| is_simple)
}

/// Starts any plan, on a thread that may block. A line's first batches are worked out here.
pub(crate) fn start(plan: Plan, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
    let is_line = std::iter::successors(Some(&plan), |step| simple_input(step))
        .any(|step| step.is::<CubeAggregate>());
    let mut rest = execute_stream(plan, context)?;
    if !is_line {
        return Ok(rest);
    }
    let first = {
        MAY_BLOCK.set(true);
        let _restore = Restore;
        tokio::runtime::Handle::current().block_on(rest.by_ref().take(2).try_collect::<Vec<_>>())?
    };
    let (schema, rest) = (rest.schema(), (first.len() == 2).then_some(rest));
    let all = stream::iter(first).map(Ok).chain(stream::iter(rest).flatten());
    Ok(Box::pin(RecordBatchStreamAdapter::new(schema, all)))
}

struct Restore;

impl Drop for Restore {
    fn drop(&mut self) {
        MAY_BLOCK.set(false);
    }
}
