//! A list of text is tested as its members are: `tags = 'new'` holds where any of them is that.
//! A null list is one with no tags.

use cellcube_cube::ColumnType;
use datafusion::common::ScalarValue;
use datafusion::functions_nested::expr_fn::{array_has, array_has_any, cardinality, make_array};
use datafusion::logical_expr::{Expr, lit, not};
use datafusion::sql::sqlparser::ast::{self, BinaryOperator};

use super::formulas::Scope;
use super::{Resolved, Result};

impl Resolved<'_> {
    /// What `test` means, if it is one of tags.
    pub(super) fn test_of_tags(&self, test: &ast::Expr) -> Result<Option<Expr>> {
        let (subject, sought, negated): (_, Option<Vec<&ast::Expr>>, _) = match test {
            ast::Expr::BinaryOp {
                left,
                op: op @ (BinaryOperator::Eq | BinaryOperator::NotEq),
                right,
            } => {
                let (subject, other) =
                    if self.tags(right).is_some() { (right, left) } else { (left, right) };
                (subject, Some(vec![other]), *op == BinaryOperator::NotEq)
            }
            ast::Expr::InList { expr, list, negated } => {
                (expr, Some(list.iter().collect()), *negated)
            }
            ast::Expr::IsNull(subject) => (subject, None, true),
            ast::Expr::IsNotNull(subject) => (subject, None, false),
            _ => return Ok(None),
        };
        let Some(tags) = self.tags(subject) else { return Ok(None) };
        let sought = sought
            .map(|all| all.into_iter().map(|tag| self.plan(tag.clone(), Scope::Row)).collect());
        let sought: Option<Vec<Expr>> = sought.transpose()?;
        let has = match sought {
            None => cardinality(tags.clone()).gt(lit(0_u64)),
            Some(mut all) => {
                let nulls = all
                    .extract_if(.., |tag| tag.as_literal().is_some_and(ScalarValue::is_null))
                    .count();
                let has = match &all[..] {
                    [] => lit(false),
                    [only] => array_has(tags.clone(), only.clone()),
                    _ => array_has_any(tags.clone(), make_array(all)),
                };
                if nulls > 0 { has.or(lit(ScalarValue::Boolean(None))) } else { has }
            }
        };
        let holds = tags.is_not_null().and(has);
        Ok(Some(if negated { not(holds) } else { holds }))
    }

    fn tags(&self, name: &ast::Expr) -> Option<Expr> {
        let level = self.named_level(name)?.ok()?;
        (level.data_type == ColumnType::List.arrow()).then_some(level.expr)
    }
}
