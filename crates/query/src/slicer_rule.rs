//! The slicer rule: vectors of two slices are never folded together unasked.
//!
//! Tomorrow's window has the same length as today's, shifted by a day, so no check of lengths
//! would notice. The check reads the plan as written, and never the rows: a query that passes
//! today cannot begin to mix dates tomorrow, it can only begin to be refused.
//!
//! Every value that flows through the plan gets a number. A filter or a join teaches us that some
//! values are fixed, or follow from others. A column of vectors carries the slicers along which
//! it varies, and an aggregate of it needs each to follow from what is fixed or grouped by.

use std::collections::{BTreeMap, BTreeSet};

use arrow::datatypes::{DataType, FieldRef};
use arrow::util::display::array_value_to_string;
use cellcube_cube::Snapshot;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::common::{DFSchema, JoinType, Result, ScalarValue, plan_err};
use datafusion::datasource::source_as_provider;
use datafusion::logical_expr::expr::{AggregateFunction, WindowFunction};
use datafusion::logical_expr::utils::{grouping_set_to_exprlist, split_conjunction};
use datafusion::logical_expr::{
    Aggregate, AggregateUDF, Distinct, Expr, ExprSchemable, GroupingSet, Join, LogicalPlan,
    Operator, TableScan, WindowFunctionDefinition,
};

use crate::aggregates::{Folding, SUM_ACROSS};
use crate::catalog::CubeTable;
use crate::error::external;
use crate::functions::vector_element;

pub(crate) fn check(plan: &LogicalPlan, snapshot: &Snapshot) -> Result<()> {
    if snapshot.loaded.values().any(|table| table.info.slices.len() > 1) {
        Lineage::default().visit(plan)?;
    }
    Ok(())
}

type Value = usize;

#[derive(Clone, Debug)]
struct Column {
    value: Value,
    /// For vectors: the slicers in which two rows may differ.
    varies: BTreeSet<Value>,
}

#[derive(Clone, Default)]
struct Facts {
    fixed: BTreeSet<Value>,
    /// Rows that agree in the first agree in the second.
    follows: Vec<(Value, Value)>,
}

impl Facts {
    fn known(&self, given: impl IntoIterator<Item = Value>) -> BTreeSet<Value> {
        let mut known: BTreeSet<_> = self.fixed.iter().copied().chain(given).collect();
        while let Some(&(_, next)) =
            self.follows.iter().find(|(from, to)| known.contains(from) && !known.contains(to))
        {
            known.insert(next);
        }
        known
    }
}

/// The columns that an expression can name.
struct Scope<'a> {
    schema: &'a DFSchema,
    columns: &'a [Column],
}

impl Scope<'_> {
    fn named<'a>(&'a self, expr: &'a Expr) -> impl Iterator<Item = &'a Column> {
        let places = expr.column_refs().into_iter();
        places.filter_map(|name| self.columns.get(self.schema.maybe_index_of_column(name)?))
    }

    /// The value that `expr` is, perhaps under another name or in a type that loses nothing.
    fn value(&self, expr: &Expr) -> Option<Value> {
        match expr {
            Expr::Column(_) => self.named(expr).next().map(|column| column.value),
            Expr::Alias(alias) => self.value(&alias.expr),
            Expr::Cast(cast) => {
                let (from, to) = (cast.expr.get_type(self.schema).ok()?, cast.field.data_type());
                let widens = from == DataType::Date32 && matches!(to, DataType::Timestamp(..));
                self.value(&cast.expr).filter(|_| from == *to || to.is_string() || widens)
            }
            _ => None,
        }
    }

    fn is_constant(&self, expr: &Expr, facts: &Facts) -> bool {
        let known = facts.known([]);
        let per_row = |node: &Expr| {
            Ok(match node {
                Expr::ScalarSubquery(subquery) => !subquery.outer_ref_columns.is_empty(),
                other => other.is_volatile_node(),
            })
        };
        self.named(expr).all(|column| known.contains(&column.value))
            && !expr.exists(per_row).unwrap_or(true)
    }

    /// Notes what holds in rows that meet `condition`, about the values that it `binds`.
    fn learn(&self, condition: &Expr, binds: &dyn Fn(Value) -> bool, facts: &mut Facts) {
        let mut equate = |left: &Expr, right: &Expr| {
            for (from, to) in [(left, right), (right, left)] {
                match (self.value(from), self.value(to).filter(|&to| binds(to))) {
                    (Some(from), Some(to)) => facts.follows.push((from, to)),
                    (None, Some(to)) if self.is_constant(from, facts) => _ = facts.fixed.insert(to),
                    _ => {}
                }
            }
        };
        let one_value = Expr::Literal(ScalarValue::Null, None);
        for part in split_conjunction(condition) {
            match part {
                Expr::BinaryExpr(binary)
                    if matches!(binary.op, Operator::Eq | Operator::IsNotDistinctFrom) =>
                {
                    equate(&binary.left, &binary.right);
                }
                Expr::InList(test) if !test.negated && test.list.len() == 1 => {
                    equate(&test.expr, &test.list[0]);
                }
                Expr::Between(range) if !range.negated && range.low == range.high => {
                    equate(&range.expr, &range.low);
                }
                Expr::InSubquery(test)
                    if !test.negated
                        && test.subquery.outer_ref_columns.is_empty()
                        && has_one_row(&test.subquery.subquery) =>
                {
                    equate(&test.expr, &one_value);
                }
                Expr::Column(_) => equate(part, &one_value),
                Expr::Not(flag) => equate(flag, &one_value),
                _ => {}
            }
        }
    }

    /// The slicers along which `expr` varies. A `CASE` with one vector in it may fix some.
    fn varies(&self, expr: &Expr, facts: &Facts) -> BTreeSet<Value> {
        let mut varies: BTreeSet<_> = self.named(expr).flat_map(|c| c.varies.clone()).collect();
        if let Expr::Case(case) = expr.clone().unalias()
            && let [(when, _)] = &case.when_then_expr[..]
            && case.else_expr.is_none_or(|other| self.named(&other).all(|c| c.varies.is_empty()))
        {
            let condition =
                case.expr.map_or(*when.clone(), |subject| Expr::eq(*subject, *when.clone()));
            varies = self.left_open(varies, &condition, facts);
        }
        varies
    }

    fn left_open(&self, varies: BTreeSet<Value>, by: &Expr, facts: &Facts) -> BTreeSet<Value> {
        let mut facts = facts.clone();
        self.learn(by, &|_| true, &mut facts);
        &varies - &facts.known([])
    }
}

fn has_one_row(plan: &LogicalPlan) -> bool {
    plan.max_rows().is_some_and(|rows| rows <= 1)
}

#[derive(Default)]
struct Lineage {
    values: Value,
    facts: Facts,
    /// The slicers that have several values, each with the error that it would cause.
    slicers: BTreeMap<Value, String>,
}

impl Lineage {
    fn fresh(&mut self, varies: BTreeSet<Value>) -> Column {
        self.values += 1;
        Column { value: self.values, varies }
    }

    fn visit(&mut self, plan: &LogicalPlan) -> Result<Vec<Column>> {
        plan.apply_subqueries(|subquery| {
            self.visit(subquery).map(|_| TreeNodeRecursion::Continue)
        })?;
        let inputs = plan.inputs().into_iter().map(|input| self.visit(input));
        let inputs = inputs.collect::<Result<Vec<_>>>()?;
        let all = inputs.concat();
        let schema = plan.inputs().first().map_or(plan.schema(), |input| input.schema()).clone();
        let scope = Scope { schema: &schema, columns: &all };
        let columns = match plan {
            LogicalPlan::TableScan(scan) => self.scan(scan)?,
            LogicalPlan::Filter(filter) => {
                scope.learn(&filter.predicate, &|_| true, &mut self.facts);
                all.clone()
            }
            LogicalPlan::Projection(step) => self.computed(&scope, &step.expr),
            LogicalPlan::Distinct(Distinct::On(step)) => self.computed(&scope, &step.select_expr),
            LogicalPlan::Join(join) => self.join(join, &inputs[0], &inputs[1])?,
            LogicalPlan::Aggregate(aggregate) => self.aggregate(aggregate, &scope)?,
            LogicalPlan::Window(window) => {
                let added = window.window_expr.iter().map(|call| self.fold(&scope, call, &[]));
                [all.clone(), added.collect::<Result<_>>()?].concat()
            }
            LogicalPlan::Union(_) | LogicalPlan::RecursiveQuery(_) => self.union(&inputs),
            LogicalPlan::Unnest(unnest) => {
                let unnested = |at: usize| unnest.list_type_columns.iter().any(|list| list.0 == at);
                let column = |&at: &usize| match unnested(at) {
                    true => self.fresh(all[at].varies.clone()),
                    false => all[at].clone(),
                };
                unnest.dependency_indices.iter().map(column).collect()
            }
            _ if all.len() == plan.schema().fields().len() => all.clone(),
            _ => plan.schema().fields().iter().map(|_| self.fresh(BTreeSet::new())).collect(),
        };
        let one_row = has_one_row(plan);
        let settle = |(mut column, field): (Column, &FieldRef)| {
            if one_row || !field.data_type().is_nested() {
                column.varies.clear();
            }
            self.facts.fixed.extend(one_row.then_some(column.value));
            column
        };
        Ok(columns.into_iter().zip(plan.schema().fields()).map(settle).collect())
    }

    fn scan(&mut self, scan: &TableScan) -> Result<Vec<Column>> {
        let fields = scan.projected_schema.fields().iter();
        let mut columns: Vec<_> = fields.map(|_| self.fresh(BTreeSet::new())).collect();
        let provider = source_as_provider(&scan.source).ok();
        let table = provider.and_then(|table| table.downcast_ref::<CubeTable>()?.rows.clone());
        let Some(info) = table.as_ref().map(|table| &table.info) else { return Ok(columns) };
        let mut varies = BTreeSet::new();
        for (&id, values) in info.schema.slicers.iter().zip(info.slicer_values().map_err(external)?)
        {
            let texts = (0..values.len()).map(|row| array_value_to_string(&values, row));
            let texts = texts.collect::<Result<BTreeSet<_>, _>>()?;
            if let (2.., Some(last)) = (texts.len(), texts.last()) {
                let (table, slicer) = (&info.schema.name, &info.schema.columns[id].name);
                let message = format!(
                    "would mix vectors of different scenarios, since `{table}` holds {} values of \
                     its slicer `{slicer}`; fix it with WHERE {slicer} = '{}', group by it \
                     (outside any ROLLUP), or write {SUM_ACROSS} to add them by position",
                    texts.len(),
                    last.replace('\'', "''"),
                );
                self.slicers.insert(columns[id].value, message);
                varies.insert(columns[id].value);
            }
        }
        for (column, stored) in columns.iter_mut().zip(&info.schema.columns) {
            column.varies = stored.kind.element().map(|_| varies.clone()).unwrap_or_default();
        }
        Ok(columns)
    }

    fn computed<'a>(
        &mut self,
        scope: &Scope<'_>,
        exprs: impl IntoIterator<Item = &'a Expr>,
    ) -> Vec<Column> {
        let column = |expr: &Expr| {
            let fresh = self.fresh(scope.varies(expr, &self.facts));
            let value = scope.value(expr).unwrap_or(fresh.value);
            if scope.is_constant(expr, &self.facts) {
                self.facts.fixed.insert(value);
            }
            Column { value, ..fresh }
        };
        exprs.into_iter().map(column).collect()
    }

    fn join(&mut self, join: &Join, left: &[Column], right: &[Column]) -> Result<Vec<Column>> {
        use JoinType::*;
        let both = [left, right].concat();
        // The condition says nothing of a side whose rows are kept without meeting it.
        let bound = match join.join_type {
            Inner | LeftSemi | RightSemi => &both[..],
            Left => right,
            Right => left,
            _ => &[],
        };
        let schema = join.left.schema().join(join.right.schema()).unwrap_or(DFSchema::empty());
        let scope = Scope { schema: &schema, columns: &both };
        let pairs = join.on.iter().map(|(left, right)| left.clone().eq(right.clone()));
        for condition in pairs.chain(join.filter.clone()) {
            let binds = |value| bound.iter().any(|column| column.value == value);
            scope.learn(&condition, &binds, &mut self.facts);
        }
        let mut columns = match join.join_type {
            RightSemi | RightAnti | RightMark => right.to_vec(),
            LeftSemi | LeftAnti | LeftMark => left.to_vec(),
            _ => both.clone(),
        };
        columns.resize_with(join.schema.fields().len(), || self.fresh(BTreeSet::new()));
        Ok(columns)
    }

    /// Each branch keeps its own slicers, which follow from the column that they share.
    fn union(&mut self, branches: &[Vec<Column>]) -> Vec<Column> {
        let column = |place: usize| {
            let sources = || branches.iter().filter_map(|branch| branch.get(place));
            let column = self.fresh(sources().flat_map(|source| source.varies.clone()).collect());
            self.facts.follows.extend(sources().map(|source| (column.value, source.value)));
            column
        };
        (0..branches[0].len()).map(column).collect()
    }

    fn aggregate(&mut self, aggregate: &Aggregate, scope: &Scope<'_>) -> Result<Vec<Column>> {
        let keys = grouping_set_to_exprlist(&aggregate.group_expr)?;
        // A subtotal leaves keys out, so only those in every grouping set count.
        let in_every_set = |key: &&Expr| match &aggregate.group_expr[..] {
            [Expr::GroupingSet(GroupingSet::GroupingSets(sets))] => {
                sets.iter().all(|set| set.contains(key))
            }
            [Expr::GroupingSet(_)] => false,
            _ => true,
        };
        let always: Vec<&Expr> = keys.iter().copied().filter(in_every_set).collect();
        let folds = aggregate.aggr_expr.iter().map(|call| self.fold(scope, call, &always));
        let folds = folds.collect::<Result<Vec<_>>>()?;
        let mut columns = self.computed(scope, keys);
        columns.resize_with(aggregate.group_expr_len()?, || self.fresh(BTreeSet::new()));
        Ok([columns, folds].concat())
    }

    /// Checks one call of an aggregate or a window function, over rows that agree in `keys`.
    fn fold(&mut self, scope: &Scope<'_>, call: &Expr, keys: &[&Expr]) -> Result<Column> {
        let call = call.clone().unalias_nested().data;
        let mut keys = keys.to_vec();
        let (function, arguments, filter): (Option<&AggregateUDF>, _, _) = match &call {
            Expr::AggregateFunction(AggregateFunction { func, params }) => {
                (Some(func), &params.args, &params.filter)
            }
            Expr::WindowFunction(window) => {
                let WindowFunction { fun, params } = &**window;
                keys.extend(&params.partition_by);
                let function = match fun {
                    WindowFunctionDefinition::AggregateUDF(function) => Some(&**function),
                    WindowFunctionDefinition::WindowUDF(_) => None,
                };
                (function, &params.args, &params.filter)
            }
            _ => return Ok(self.fresh(scope.varies(&call, &self.facts))),
        };
        let mut varies = arguments.iter().flat_map(|a| scope.varies(a, &self.facts)).collect();
        if let Some(filter) = filter {
            varies = scope.left_open(varies, filter, &self.facts);
        }
        let of_vectors = call.get_type(scope.schema).is_ok_and(|t| vector_element(&t).is_some());
        if let Some(function) = function.filter(|f| of_vectors && Folding::of(f).is_some()) {
            let known = self.facts.known(keys.iter().filter_map(|key| scope.value(key)));
            match varies.difference(&known).next() {
                Some(_) if function.name() == SUM_ACROSS => varies = &varies & &known,
                Some(open) => return plan_err!("{} {}", function.name(), self.slicers[open]),
                None => {}
            }
        }
        Ok(self.fresh(varies))
    }
}
