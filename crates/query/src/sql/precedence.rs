//! The parser gives `IS DISTINCT FROM` all that follows it, so `a IS DISTINCT FROM b AND c` would
//! compare `a` with `b AND c`. Brackets stay in the tree, which tells such a reading from a meant one.

use datafusion::sql::sqlparser::ast::BinaryOperator::{And, Or};
use datafusion::sql::sqlparser::ast::{Expr, UnaryOperator, Value};

/// Lifts an `AND` or an `OR` out of the last operand of something that binds more tightly. Those
/// within `expr` have been put right already.
pub(super) fn put_right(expr: &mut Expr) {
    let (last, only_or) = match expr {
        Expr::IsDistinctFrom(_, last)
        | Expr::IsNotDistinctFrom(_, last)
        | Expr::UnaryOp { op: UnaryOperator::Not, expr: last } => (last, false),
        Expr::BinaryOp { op: And, right, .. } => (right, true),
        _ => return,
    };
    let take = |place: &mut Expr| std::mem::replace(place, Expr::value(Value::Null));
    match take(last) {
        Expr::BinaryOp { left, op, right } if op == Or || (op == And && !only_or) => {
            *last = left;
            put_right(expr);
            *expr = Expr::BinaryOp { left: Box::new(take(expr)), op, right };
        }
        other => **last = other,
    }
}
