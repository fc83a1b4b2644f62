//! DataFusion lets a query be stopped only where it reads its tables. A join can make billions of
//! pairs between two such reads, so each is made to stop too.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field};
use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::logical_expr::{ColumnarValue, Volatility, create_udf};
use datafusion::physical_expr::ScalarFunctionExpr;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::coop::CooperativeExec;
use datafusion::physical_plan::joins::utils::JoinFilter;
use datafusion::physical_plan::joins::{
    CrossJoinExec, HashJoinExec, NestedLoopJoinExec, NestedLoopJoinExecBuilder,
};

use crate::context::Context;
use crate::error::external;
use crate::outside::KeyedJoin;

type Plan = Arc<dyn ExecutionPlan>;

pub(crate) fn stoppable(plan: Plan, context: &Context) -> Result<Plan> {
    let heeding = |filter: Option<&JoinFilter>| filter.map(|filter| heeding(filter, context));
    let is_join = |step: &&Plan| {
        step.is::<HashJoinExec>()
            || step.is::<NestedLoopJoinExec>()
            || step.is::<CrossJoinExec>()
            || step.is::<KeyedJoin>()
    };
    let one = |step: Plan| {
        let step: Plan = if let Some(join) = step.downcast_ref::<HashJoinExec>() {
            join.builder().with_filter(heeding(join.filter())).build_exec()?
        } else if let Some(join) = step.downcast_ref::<NestedLoopJoinExec>() {
            Arc::new(
                NestedLoopJoinExecBuilder::from(join)
                    .with_filter(heeding(join.filter()))
                    .build()?,
            )
        } else {
            step
        };
        // The input of a keyed join is its own join, which has to stay bare.
        if step.is::<KeyedJoin>() || !step.children().iter().any(is_join) {
            return Ok(Transformed::new_transformed(step.clone(), is_join(&&step)));
        }
        let yielding = |input: Plan| match is_join(&&input) {
            true => Ok(Transformed::yes(Arc::new(CooperativeExec::new(input)) as Plan)),
            false => Ok(Transformed::no(input)),
        };
        step.map_children(yielding)
    };
    plan.transform_up(one).data()
}

/// A join whose filter lets nothing through gives no batch, after which it could yield.
fn heeding(filter: &JoinFilter, context: &Context) -> JoinFilter {
    let (stop, truth) = (context.stop.clone(), DataType::Boolean);
    let pass =
        move |given: &[ColumnarValue]| stop.check().map(|()| given[0].clone()).map_err(external);
    let function = create_udf(
        "unless_stopped",
        vec![truth.clone()],
        truth.clone(),
        Volatility::Volatile,
        Arc::new(pass),
    );
    let test = ScalarFunctionExpr::new(
        "unless_stopped",
        Arc::new(function),
        vec![filter.expression().clone()],
        Arc::new(Field::new("", truth, true)),
        context.config.clone(),
    );
    JoinFilter::new(Arc::new(test), filter.column_indices().to_vec(), filter.schema().clone())
}
