//! Finds the vector behind a measure, so that a client can show a figure's scenarios.

use std::ops::ControlFlow;

use cellcube_cube::column_name;
use datafusion::logical_expr::Expr;
use datafusion::logical_expr::utils::find_aggregate_exprs;
use datafusion::sql::sqlparser::ast::{self, FunctionArguments, visit_expressions};
use serde::Serialize;

use super::Resolved;
use super::formulas::Scope;
use super::nature::adds_up;
use crate::sql;

/// The vector that a measure is, or is made from.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct CubeRisk {
    /// A measure's name, or SQL.
    pub vector: String,
    /// `value_at_risk` or `expected_shortfall`, if the measure is just that of the vector.
    pub function: Option<String>,
    /// That function's further arguments, as SQL.
    pub arguments: Vec<String>,
    /// Whether the vector is known to be the sum of its members', so that their contributions add up.
    pub adds_up: bool,
}

const STATISTICS: [&str; 2] = ["value_at_risk", "expected_shortfall"];
/// What is inside these is of other rows than the figure's own.
const OF_OTHER_ROWS: [&str; 5] = ["parent", "grand_total", "previous", "filtered", "sum_over"];

impl Resolved<'_> {
    pub(super) fn behind(&self, measure: &str) -> Option<CubeRisk> {
        let planned = self.measure(measure).ok()?;
        if self.is_vector(&planned) {
            return Some(made_from(measure.to_owned(), &planned));
        }
        find_aggregate_exprs([&planned]).iter().find(|part| self.is_vector(part))?;
        let formula = self.measures().into_iter().find(|own| own.name == measure)?;
        let parsed = sql::parse_expression(&formula.expr).ok()?;
        let risk = visit_expressions(&parsed, |part| self.look_at(part)).break_value()??;
        Some(match (&parsed, call(&parsed)) {
            (ast::Expr::Identifier(_), _) => risk,
            (_, Some((name, arguments)))
                if STATISTICS.contains(&&*name) && arguments.first() == Some(&risk.vector) =>
            {
                CubeRisk { function: Some(name), arguments: arguments[1..].to_vec(), ..risk }
            }
            _ => CubeRisk { function: None, arguments: Vec::new(), ..risk },
        })
    }

    /// It stops at the first part that is a vector, or that names a measure which has one.
    fn look_at(&self, part: &ast::Expr) -> ControlFlow<Option<CubeRisk>> {
        if let Ok(planned) = self.plan(part.clone(), Scope::Group)
            && self.is_vector(&planned)
        {
            return ControlFlow::Break(Some(made_from(part.to_string(), &planned)));
        }
        let is_elsewhere = |name: &str| {
            OF_OTHER_ROWS.contains(&name) || self.state.aggregate_functions().contains_key(name)
        };
        match (part, call(part)) {
            (_, Some((name, _))) if is_elsewhere(&name) => ControlFlow::Break(None),
            (ast::Expr::Identifier(name), _) => match self.behind(&column_name(&name.value)) {
                None => ControlFlow::Continue(()),
                found => ControlFlow::Break(found),
            },
            _ => ControlFlow::Continue(()),
        }
    }
}

fn made_from(vector: String, planned: &Expr) -> CubeRisk {
    CubeRisk { vector, function: None, arguments: Vec::new(), adds_up: adds_up(planned) }
}

/// A function's name, and its arguments.
fn call(expr: &ast::Expr) -> Option<(String, Vec<String>)> {
    let ast::Expr::Function(ast::Function { name, args: FunctionArguments::List(list), .. }) = expr
    else {
        return None;
    };
    Some((name.to_string().to_lowercase(), list.args.iter().map(ToString::to_string).collect()))
}
