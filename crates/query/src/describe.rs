//! The types of a query's parameters and columns, found without running it or reading a row.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::ControlFlow;
use std::sync::Arc;

use arrow::datatypes::{DataType, SchemaRef};
use cellcube_cube::{ColumnType, Snapshot};
use datafusion::logical_expr::LogicalPlan;
use datafusion::sql::sqlparser::ast::{
    Expr, FunctionArg, FunctionArgExpr, FunctionArguments, LimitClause, Query, VisitMut, VisitorMut,
};

use crate::engine::Engine;
use crate::error::QueryError;
use crate::question::{Bound, Options};
use crate::sql::{self, Parameter, ParameterType, placeholder};
use crate::types::type_name;

type Result<T> = std::result::Result<T, QueryError>;

/// Each with the place of the argument that is a probability.
const OF_A_SHARE: [(&str, usize); 13] = [
    ("value_at_risk", 1),
    ("expected_shortfall", 1),
    ("quantile", 1),
    ("quantile_index", 1),
    ("percentile_cont", 1),
    ("approx_percentile_cont", 1),
    ("age_weighted_var", 1),
    ("var_contribution", 2),
    ("es_contribution", 2),
    ("component_var", 2),
    ("incremental_var", 2),
    ("worst_window", 2),
    ("worst_window_var", 2),
];

#[derive(Clone, Debug)]
pub struct Description {
    /// By name.
    pub parameters: BTreeMap<String, ParameterType>,
    pub schema: SchemaRef,
}

impl Engine {
    /// A parameter that is not among the `known` takes its type from its place, or else is text. It
    /// plans, and so needs a thread of the runtime.
    pub fn describe(
        &self,
        mut bound: Bound,
        known: BTreeMap<String, ParameterType>,
        store: &Snapshot,
        options: &Options,
    ) -> Result<Description> {
        let hollow = Arc::new(store.hollow());
        let plan = |statement, bound: &Bound| {
            self.plan_statement(statement, bound.is_postgres, options, |_: &BTreeSet<String>| {
                Ok(hollow.clone())
            })
        };
        let samples = |known: &BTreeMap<String, ParameterType>| {
            known.iter().map(|(name, of)| Parameter::sample(name, *of)).collect()
        };
        let mut hints = Hints { known, ..Hints::default() };
        hints.visit(&mut sql::parse_bound(&bound)?);
        if hints.all.iter().any(|name| !hints.known.contains_key(name)) {
            bound.parameters = samples(&hints.known);
            let mut statement = sql::parse_bound(&bound)?;
            hints.visit(&mut statement);
            let found =
                plan(statement, &bound).ok().and_then(|own| own.plan.get_parameter_types().ok());
            for name in hints.all {
                let found =
                    found.as_ref().and_then(|found| found.get(&format!("${name}"))?.as_ref());
                let of =
                    ParameterType { kind: kind_of(found), is_list: hints.lists.contains(&name) };
                hints.known.entry(name).or_insert(of);
            }
        }
        bound.parameters = samples(&hints.known);
        let planned = plan(sql::parse_bound(&bound)?, &bound)?;
        let plan = match planned.plan {
            plan @ (LogicalPlan::Explain(_) | LogicalPlan::DescribeTable(_)) => plan,
            plan => {
                let state = &planned.state;
                state.analyzer().execute_and_check(plan, state.config_options(), |_, _| ())?
            }
        };
        Ok(Description { parameters: hints.known, schema: plan.schema().inner().clone() })
    }
}

fn kind_of(found: Option<&DataType>) -> ColumnType {
    let found = found.and_then(|found| type_name(found).parse().ok());
    found.filter(|kind: &ColumnType| !kind.is_nested()).unwrap_or(ColumnType::Text)
}

/// Finds the parameters, and the types that DataFusion would not.
#[derive(Default)]
struct Hints {
    all: BTreeSet<String>,
    known: BTreeMap<String, ParameterType>,
    lists: BTreeSet<String>,
}

impl Hints {
    fn visit(&mut self, statement: &mut datafusion::sql::parser::Statement) {
        sql::query_of(statement).into_iter().for_each(|query| _ = VisitMut::visit(query, self));
    }

    fn note(&mut self, expr: &Expr, kind: ColumnType) {
        if let Some(name) = placeholder(expr) {
            self.known.entry(name.to_lowercase()).or_insert(ParameterType { kind, is_list: false });
        }
    }
}

impl VisitorMut for Hints {
    type Break = ();

    fn pre_visit_query(&mut self, query: &mut Query) -> ControlFlow<()> {
        if let Some(LimitClause::LimitOffset { limit, offset, .. }) = &query.limit_clause {
            let counts = limit.iter().chain(offset.iter().map(|offset| &offset.value));
            counts.for_each(|count| self.note(count, ColumnType::Int));
        }
        ControlFlow::Continue(())
    }

    fn pre_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<()> {
        self.all.extend(placeholder(expr).map(str::to_lowercase));
        match expr {
            Expr::Function(call) => {
                let name = call.name.to_string().to_lowercase();
                if let Some(&(_, place)) = OF_A_SHARE.iter().find(|own| own.0 == name)
                    && let FunctionArguments::List(list) = &call.args
                    && let Some(FunctionArg::Unnamed(FunctionArgExpr::Expr(share))) =
                        list.args.get(place)
                {
                    self.note(share, ColumnType::Float);
                }
            }
            // As a comparison with one value, it shows the type of the list's items.
            Expr::AnyOp { left, compare_op, right, .. }
            | Expr::AllOp { left, compare_op, right } => {
                if let Some(name) = placeholder(right) {
                    self.lists.insert(name.to_lowercase());
                    let (left, op, right) = (left.clone(), compare_op.clone(), right.clone());
                    *expr = Expr::BinaryOp { left, op, right };
                }
            }
            _ => {}
        }
        ControlFlow::Continue(())
    }
}

pub(crate) fn parameters_of(bound: &Bound) -> Result<BTreeSet<String>> {
    let mut hints = Hints::default();
    hints.visit(&mut sql::parse_bound(bound)?);
    Ok(hints.all)
}
