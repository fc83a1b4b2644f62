//! What can be told of a planned measure without running it.

use datafusion::logical_expr::{BinaryExpr, Expr, Operator};

use super::around::Way;
use crate::repeatable::has;

fn has_rows(expr: &Expr) -> bool {
    has(expr, |node| matches!(node, Expr::AggregateFunction(_)))
}

/// Whether a member's value is the sum of those of the members under it. It errs toward no.
pub(super) fn adds_up(expr: &Expr) -> bool {
    match (expr, Way::of(expr)) {
        (_, Some((Way::Slice(_) | Way::SumOver(_) | Way::Convert, inner))) => adds_up(&inner[0]),
        (Expr::AggregateFunction(call), _) => call.func.name() == "sum" && !call.params.distinct,
        (Expr::ScalarFunction(call), None) => match (call.name(), &call.args[..]) {
            ("add" | "subtract", [left, right]) => adds_up(left) && adds_up(right),
            ("multiply", [left, right]) if !has_rows(left) => adds_up(right),
            ("multiply" | "divide" | "negate" | "array_slice", [first, rest @ ..]) => {
                adds_up(first) && !rest.iter().any(has_rows)
            }
            ("array_between", [first, ..]) => adds_up(first),
            _ => false,
        },
        _ => false,
    }
}

/// Whether it makes sense to count a member with no rows as zero. A mean, an extreme or a ratio of no
/// rows is unknown.
pub(super) fn is_zero_without_rows(expr: &Expr) -> bool {
    !has(expr, |node| match node {
        Expr::AggregateFunction(call) => {
            !["sum", "sum_across", "count"].contains(&call.func.name())
        }
        Expr::BinaryExpr(BinaryExpr { op: Operator::Divide, right, .. }) => has_rows(right),
        Expr::ScalarFunction(call) if call.name() == "divide" => has_rows(&call.args[1]),
        _ => false,
    })
}

/// Whether a figure depends on rows that are not under its own member, in its own slice.
pub(super) fn looks_around(expr: &Expr) -> bool {
    has(expr, |node| {
        matches!(
            Way::of(node),
            Some((Way::Parent | Way::GrandTotal | Way::Previous | Way::Slice(_), _))
        )
    })
}
