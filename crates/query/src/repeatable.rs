//! Whether a query gives the same answer for as long as its tables and sources stay the same.

use std::ops::ControlFlow;

use datafusion::catalog::cte_worktable::CteWorkTable;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::datasource::source_as_provider;
use datafusion::execution::SessionState;
use datafusion::functions_table::generate_series::GenerateSeriesTable;
use datafusion::logical_expr::{Expr, LogicalPlan, ScalarUDF, Volatility};
use datafusion::sql::parser::Statement;
use datafusion::sql::sqlparser::ast::{self, visit_expressions};

use crate::catalog::CubeTable;
use crate::outside::OutsideTable;
use crate::table_functions::HistoryTable;

pub(crate) fn has(expr: &Expr, test: impl Fn(&Expr) -> bool) -> bool {
    expr.exists(|node| Ok(test(node))).unwrap_or(true)
}

/// Whether it uses `now()`, `random()` or their kin.
pub(crate) fn varies(expr: &Expr) -> bool {
    has(expr, |node| matches!(node, Expr::ScalarFunction(call) if is_varying(&call.func)))
}

fn is_varying(function: &ScalarUDF) -> bool {
    function.signature().volatility != Volatility::Immutable
}

/// Of a plan that is not yet optimised, and so still shows any `now()`.
pub(crate) fn is_plan(written: &LogicalPlan) -> bool {
    let stop_if = |unfit| if unfit { TreeNodeRecursion::Stop } else { TreeNodeRecursion::Continue };
    let walked = written.apply_with_subqueries(|step| match step {
        LogicalPlan::Explain(_) | LogicalPlan::Analyze(_) => Ok(TreeNodeRecursion::Stop),
        LogicalPlan::TableScan(scan) => {
            let table = source_as_provider(&scan.source)?;
            let is_stored = table.is::<CubeTable>() || table.is::<HistoryTable>();
            let is_made = table.is::<GenerateSeriesTable>() || table.is::<CteWorkTable>();
            Ok(stop_if(!(is_stored || is_made || table.is::<OutsideTable>())))
        }
        _ => step.apply_expressions(|expr| Ok(stop_if(varies(expr)))),
    });
    walked.is_ok_and(|end| end != TreeNodeRecursion::Stop)
}

/// The arguments of a table function are worked out as it is planned, so only the text shows them.
pub(crate) fn is_statement(statement: &Statement, state: &SessionState) -> bool {
    let Statement::Statement(statement) = statement else { return false };
    let walked = visit_expressions(statement, |expr| {
        let ast::Expr::Function(call) = expr else { return ControlFlow::Continue(()) };
        let name = call.name.to_string().trim_matches(['"', '`']).to_lowercase();
        match state.scalar_functions().get(&name) {
            Some(function) if is_varying(function) => ControlFlow::Break(()),
            _ => ControlFlow::Continue(()),
        }
    });
    walked.is_continue()
}
