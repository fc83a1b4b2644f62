//! Folds the filters, projections, joins and aggregates that sit on a table into the cube's own steps.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::config::ConfigOptions;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::aggregates::{AggregateExec, AggregateMode};
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::projection::ProjectionExec;

use super::aggregate::CubeAggregate;
use super::scan::CubeScan;

type Plan = Arc<dyn ExecutionPlan>;

/// Runs before DataFusion's own rules, while the plan is as the planner wrote it.
#[derive(Debug)]
pub(crate) struct IntoCube;

impl PhysicalOptimizerRule for IntoCube {
    fn optimize(&self, plan: Plan, _: &ConfigOptions) -> Result<Plan> {
        let fold = |node: Plan| Ok(absorb(&*node).map_or(Transformed::no(node), Transformed::yes));
        plan.transform_up(fold).data()
    }

    fn name(&self) -> &str {
        "into_cube"
    }

    fn schema_check(&self) -> bool {
        true
    }
}

/// `None` leaves the step to DataFusion.
fn absorb(node: &dyn ExecutionPlan) -> Option<Plan> {
    if let Some(join) = node.downcast_ref() {
        return Some(Arc::new(super::join::looked_up(join)?));
    }
    let [input] = node.children()[..] else { return None };
    let aggregate = node.downcast_ref::<AggregateExec>();
    if let Some(partial) = input.downcast_ref::<CubeAggregate>() {
        let last = aggregate.filter(|step| *step.mode() == AggregateMode::Final)?;
        return Some(Arc::new(partial.finished(last.schema())?));
    }
    let scan = input.downcast_ref::<CubeScan>()?;
    if let Some(filter) = node.downcast_ref::<FilterExec>().filter(|_| node.fetch().is_none()) {
        let scan = scan.filtered(filter.predicate())?;
        let kept = filter.projection().as_ref().map(|columns| scan.keeping(columns, node.schema()));
        return Some(Arc::new(kept.unwrap_or(scan)));
    }
    if let Some(projection) = node.downcast_ref::<ProjectionExec>() {
        let outputs = projection.expr().iter().map(|output| &output.expr);
        return Some(Arc::new(scan.projected(outputs, node.schema())?));
    }
    let partial = aggregate.filter(|step| *step.mode() == AggregateMode::Partial)?;
    Some(Arc::new(CubeAggregate::new(scan, partial)?))
}
