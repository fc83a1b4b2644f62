//! Plans the SQL of measures, levels and conditions, putting what each name stands for in its place.
//!
//! Outside an aggregate a name is a measure's, and inside one a level's. So `amount = "sum(amount)"`
//! is no cycle.

use std::collections::HashMap;
use std::ops::ControlFlow;

use arrow::datatypes::{DataType, Field, Schema};
use cellcube_cube::model::Formula;
use cellcube_cube::{ColumnType, column_name, quoted, suggestion};
use datafusion::common::DFSchema;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::{Expr, ExprSchemable};
use datafusion::sql::sqlparser::ast::{self, ExprWithAlias, Ident, VisitMut, VisitorMut};

use super::around::{OF_CUBES, has_marker};
use super::levels::Level;
use super::{Fault, Part, Resolved, Result, fault};
use crate::sql;
use crate::types::type_name;

/// Formulas that name each other can double in size at each step.
const MAX_NODES: usize = 10_000;
const MAX_DEPTH: usize = 256;
const MAX_CHAIN: usize = 32;

/// What an expression is of.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Scope {
    Row,
    Group,
}

impl Resolved<'_> {
    /// The model's, or if it has none, the default ones.
    pub fn measures(&self) -> Vec<Formula> {
        if !self.spec.measures.is_empty() {
            return self.spec.measures.clone();
        }
        let measure = |name: String, expr: String| Formula { name, expr, ..Formula::default() };
        let (schema, mut all) =
            (&self.table.info.schema, vec![measure("count".into(), "count(*)".into())]);
        for (id, column) in schema.columns.iter().enumerate() {
            let (name, sum) = (&column.name, format!("sum(\"{}\")", column.name));
            let formulas = match column.kind {
                _ if schema.key.contains(&id) || schema.slicers.contains(&id) => Vec::new(),
                ColumnType::Vector(_) => vec![
                    ("var_99", format!("value_at_risk({sum}, 0.99)")),
                    ("es_97_5", format!("expected_shortfall({sum}, 0.975)")),
                    ("sum", sum),
                ],
                kind if kind.arrow().is_numeric() => ["sum", "avg", "min", "max"]
                    .map(|fold| (fold, format!("{fold}(\"{name}\")")))
                    .into(),
                _ => Vec::new(),
            };
            all.extend(
                formulas.into_iter().map(|(kind, expr)| measure(format!("{name}_{kind}"), expr)),
            );
        }
        all
    }

    pub fn measure(&self, typed: &str) -> Result<Expr> {
        let (name, all) = (column_name(typed), self.measures());
        if let Some(measure) = all.iter().find(|measure| measure.name == name) {
            return self.formula(Part::Measure(name), &measure.expr);
        }
        let hint = match self.simple_level(None, &name) {
            Ok(Some(_)) => format!(
                "it is a level: put it inside an aggregate, as in max({name}), filter on it with `where`, or group by it"
            ),
            _ => suggestion(&name, all.iter().map(|measure| &*measure.name)),
        };
        Err(fault!("the cube `{}` has no measure {}; {hint}", self.name, quoted(typed)))
    }

    pub(super) fn formula(&self, part: Part, text: &str) -> Result<Expr> {
        if let Some(planned) = self.planned.borrow().get(&part) {
            return Ok(planned.clone());
        }
        let open = self.open.borrow().clone();
        if let Some(start) = open.iter().position(|other| *other == part) {
            let names = open[start..].iter().chain([&part]).map(|part| match part {
                Part::Level(name) | Part::Measure(name) => &**name,
                _ => "",
            });
            return Err(fault!(
                "these name each other in a cycle: {}; break it",
                Vec::from_iter(names).join(" -> ")
            ));
        }
        if open.len() == MAX_CHAIN {
            return Err(fault!(
                "formulas may name each other {MAX_CHAIN} deep; write some of them out"
            ));
        }
        self.open.borrow_mut().push(part.clone());
        let scope = if matches!(part, Part::Measure(_)) { Scope::Group } else { Scope::Row };
        let planned = sql::parse_expression(text)
            .map_err(Fault::from)
            .and_then(|parsed| self.plan(parsed, scope));
        self.open.borrow_mut().pop();
        let planned = planned.map_err(Fault::of(part.clone()))?;
        self.planned.borrow_mut().insert(part, planned.clone());
        Ok(planned)
    }

    pub(super) fn condition(&self, text: &str, scope: Scope) -> Result<Expr> {
        self.planned_condition(sql::parse_expression(text)?, scope)
    }

    pub(super) fn planned_condition(&self, parsed: ast::Expr, scope: Scope) -> Result<Expr> {
        let condition = self.plan(parsed.clone(), scope)?;
        match condition.get_type(&self.columns)? {
            DataType::Boolean => Ok(condition),
            other => Err(fault!(
                "{} gives {}; a condition is true or false, as in x = 1",
                quoted(&parsed.to_string()),
                type_name(&other)
            )),
        }
    }

    /// `None` unless `expr` is a name.
    pub(super) fn named_level(&self, expr: &ast::Expr) -> Option<Result<Level>> {
        Some(match path(expr)?[..] {
            [whole] => self.level(whole),
            ref path => self.level_at(path),
        })
    }

    pub(super) fn plan(&self, mut parsed: ast::Expr, scope: Scope) -> Result<Expr> {
        let mut names = Names { cube: self, scope, aggregates: 0, found: HashMap::new(), nodes: 0 };
        if let ControlFlow::Break(fault) = parsed.visit(&mut names) {
            return Err(fault);
        }
        let field = |(name, expr): (&String, &Expr)| {
            Ok(Field::new(name, expr.get_type(&self.columns)?, true))
        };
        let fields = names.found.iter().map(field).collect::<Result<Vec<_>>>()?;
        let (parsed, schema) =
            (ExprWithAlias { expr: parsed, alias: None }, DFSchema::try_from(Schema::new(fields))?);
        let planned = self.state.create_logical_expr_from_sql_expr(parsed, &schema)?;
        let planned = planned.unalias_nested().data;
        let replace = |node: Expr| {
            let named = node.try_as_col().and_then(|column| names.found.get(&column.name));
            Ok(named.cloned().map_or(Transformed::no(node), Transformed::yes))
        };
        let planned = planned.transform_up(replace).data()?;
        if depth(&planned) > MAX_DEPTH {
            return Err(fault!("written out, it nests over {MAX_DEPTH} deep; simplify it"));
        }
        if planned.is_volatile() {
            return Err(fault!(
                "a cube's answer must be the same each time; leave out random() and its like"
            ));
        }
        if has_marker(&planned) {
            self.check_slices(&planned)?;
        }
        Ok(planned)
    }
}

fn path(name: &ast::Expr) -> Option<Vec<&str>> {
    match name {
        ast::Expr::Identifier(name) => Some(vec![&name.value]),
        ast::Expr::CompoundIdentifier(path) => Some(path.iter().map(|name| &*name.value).collect()),
        _ => None,
    }
}

/// Gives every name in an expression a spelling of its own, and finds what it stands for.
struct Names<'a> {
    cube: &'a Resolved<'a>,
    scope: Scope,
    /// How many the visit is within.
    aggregates: usize,
    found: HashMap<String, Expr>,
    nodes: usize,
}

impl Names<'_> {
    fn is_aggregate(&self, expr: &ast::Expr) -> bool {
        let known = self.cube.state.aggregate_functions();
        matches!(expr, ast::Expr::Function(call) if known.contains_key(&call.name.to_string().to_lowercase()))
    }

    fn enter(&mut self, expr: &mut ast::Expr) -> Result<()> {
        let is_of_rows = self.scope == Scope::Row || self.aggregates > 0;
        let own = match (&*expr, sql::placeholder(expr)) {
            (_, Some(name)) => Some(self.cube.parameters.literal(name)?),
            (ast::Expr::Function(call), _) => {
                self.check_call(call, is_of_rows && self.is_aggregate(expr))?;
                self.cube.call_of_cube(call, is_of_rows)?
            }
            _ if is_of_rows => self.cube.test_of_tags(expr)?,
            _ => None,
        };
        let (spelling, meaning) = match (own, path(expr).map(|path| path.join("."))) {
            (Some(own), _) => (format!("[part {}]", self.found.len()), own),
            (_, Some(name)) if is_of_rows => {
                let level = self.cube.named_level(expr).expect("it is a name");
                level
                    .map(|level| (level.name, level.expr))
                    .map_err(|fault| self.explained(fault, &name, expr))?
            }
            (_, Some(name)) => (format!("[{}]", column_name(&name)), self.cube.measure(&name)?),
            (None, None) => {
                self.aggregates += usize::from(self.is_aggregate(expr));
                return Ok(());
            }
        };
        let _ = meaning.apply(|node| {
            self.nodes += usize::from(node.try_as_col().is_none());
            Ok(TreeNodeRecursion::Continue)
        });
        if self.nodes > MAX_NODES {
            return Err(fault!("written out, it has over {MAX_NODES} parts; simplify it"));
        }
        *expr = ast::Expr::Identifier(Ident::with_quote('"', &spelling));
        self.found.insert(spelling, meaning);
        Ok(())
    }

    fn check_call(&self, call: &ast::Function, is_misplaced: bool) -> Result<()> {
        let (state, name) = (self.cube.state, call.name.to_string().to_lowercase());
        let known = state.scalar_functions().keys().chain(state.aggregate_functions().keys());
        let known = known.chain(state.higher_order_functions().keys()).map(String::as_str);
        let mut known = known.chain(OF_CUBES.map(|own| own.0));
        Err(match is_misplaced {
            _ if call.over.is_some() || ["grouping", "unnest"].contains(&&*name) => {
                fault!("a cube takes no window function, `grouping` or `unnest`; use SQL for those")
            }
            true if self.aggregates > 0 => {
                fault!("`{name}` is inside another aggregate; take it out")
            }
            true => fault!(
                "`{name}` is an aggregate, and no row has one; it goes in a measure, or in `having`"
            ),
            false if known.clone().any(|own| own == name) => return Ok(()),
            false => {
                let hint =
                    Some(suggestion(&name, known.by_ref())).filter(|hint| hint.ends_with('?'));
                fault!(
                    "there is no function {}; {}",
                    quoted(&name),
                    hint.as_deref().unwrap_or("check its spelling")
                )
            }
        })
    }

    fn explained(&self, fault: Fault, typed: &str, expr: &ast::Expr) -> Fault {
        let name = column_name(typed);
        let is_measure = self.cube.measures().iter().any(|measure| measure.name == name);
        match expr {
            _ if fault.part.is_some() => fault,
            _ if is_measure && self.aggregates > 0 => {
                fault!("`{name}` is a measure, and so cannot be aggregated again")
            }
            _ if is_measure => {
                fault!("`{name}` is a measure, and no row has one; filter on it with `having`")
            }
            ast::Expr::Identifier(Ident { quote_style: Some('"'), .. }) => {
                fault!("{}\nDouble quotes make a name; text goes in single ones.", fault.error)
            }
            _ => fault,
        }
    }
}

impl VisitorMut for Names<'_> {
    type Break = Fault;

    fn pre_visit_expr(&mut self, expr: &mut ast::Expr) -> ControlFlow<Fault> {
        self.enter(expr).err().map_or(ControlFlow::Continue(()), ControlFlow::Break)
    }

    fn post_visit_expr(&mut self, expr: &mut ast::Expr) -> ControlFlow<Fault> {
        self.aggregates -= usize::from(self.is_aggregate(expr));
        ControlFlow::Continue(())
    }
}

fn depth(expr: &Expr) -> usize {
    let mut deepest = 0;
    let _ = expr.apply_children(|child| {
        deepest = deepest.max(depth(child));
        Ok(TreeNodeRecursion::Continue)
    });
    deepest + 1
}
