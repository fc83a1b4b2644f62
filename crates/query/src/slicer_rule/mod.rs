//! The slicer rule: vectors of two slices are never folded together unasked.
//!
//! Tomorrow's window has the same length as today's, shifted by a day, so no check of lengths
//! would notice. The check reads the plan as written, and never the rows: a query that passes
//! today cannot begin to mix dates tomorrow, it can only begin to be refused.
//!
//! Every value that flows through the plan gets a number. A filter or a join teaches us that some
//! values are fixed, or follow from others ([`facts`]). A column of vectors carries the slicers
//! that it comes from ([`origins`]), and an aggregate of it needs each of them to follow from what
//! is fixed or grouped by.

mod facts;
mod origins;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use arrow::util::display::array_value_to_string;
use cellcube_cube::Snapshot;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{DFSchema, JoinType, Result, plan_err};
use datafusion::datasource::source_as_provider;
use datafusion::logical_expr::expr::{AggregateFunction, WindowFunction};
use datafusion::logical_expr::utils::grouping_set_to_exprlist;
use datafusion::logical_expr::{
    Aggregate, AggregateUDF, Distinct, Expr, GroupingSet, Join, LogicalPlan, TableScan,
    WindowFunctionDefinition,
};
use facts::{Facts, Scope, has_one_row};

use crate::aggregates::{Custom, Folding, SUM_ACROSS};
use crate::catalog::CubeTable;
use crate::error::external;
use crate::functions::vector_element;
use crate::table_functions::HistoryTable;

/// `added` are more columns that count as slicers, in a plan that reads one table.
pub(crate) fn check(plan: &LogicalPlan, snapshot: &Snapshot, added: &[usize]) -> Result<()> {
    if !added.is_empty() || snapshot.tables.values().any(|table| !table.schema.slicers.is_empty()) {
        Lineage { added: added.to_vec(), ..Lineage::default() }.visit(plan)?;
    }
    Ok(())
}

type Value = usize;
type Slicers = BTreeSet<Value>;

#[derive(Clone, Debug)]
struct Column {
    value: Value,
    /// Empty unless it holds vectors.
    slicers: Slicers,
}

#[derive(Clone)]
struct Slicer {
    name: String,
    /// Why vectors would be mixed if it were left open, and what to do.
    cause: String,
}

#[derive(Default)]
struct Lineage {
    added: Vec<usize>,
    values: Value,
    facts: Facts,
    slicers: BTreeMap<Value, Slicer>,
    /// The slicers of each subquery's first column, by the address of its plan.
    subqueries: HashMap<usize, Slicers>,
}

impl Lineage {
    fn fresh(&mut self, slicers: Slicers) -> Column {
        self.values += 1;
        Column { value: self.values, slicers }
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
            LogicalPlan::Join(join) => self.join(join, &inputs[0], &inputs[1]),
            LogicalPlan::Aggregate(aggregate) => self.aggregate(aggregate, &scope)?,
            LogicalPlan::Window(window) => {
                let added = window.window_expr.iter().map(|call| self.fold(&scope, call, &[]));
                [all.clone(), added.collect::<Result<_>>()?].concat()
            }
            LogicalPlan::Union(_) | LogicalPlan::RecursiveQuery(_) => self.union(&inputs),
            LogicalPlan::Unnest(unnest) => {
                let unnested = |at: usize| unnest.list_type_columns.iter().any(|list| list.0 == at);
                let column = |&at: &usize| match unnested(at) {
                    true => self.fresh(all[at].slicers.clone()),
                    false => all[at].clone(),
                };
                unnest.dependency_indices.iter().map(column).collect()
            }
            LogicalPlan::Subquery(step) => {
                let slicers = all.first().map(|column| column.slicers.clone()).unwrap_or_default();
                self.subqueries.insert(Arc::as_ptr(&step.subquery).addr(), slicers);
                all.clone()
            }
            _ if all.len() == plan.schema().fields().len() => all.clone(),
            _ => plan.schema().fields().iter().map(|_| self.fresh(Slicers::new())).collect(),
        };
        if has_one_row(plan) {
            for (column, field) in columns.iter().zip(plan.schema().fields()) {
                // One row can hold a list of vectors, each of another slice.
                let slicers =
                    column.slicers.iter().filter(|_| vector_element(field.data_type()).is_some());
                slicers.chain([&column.value]).for_each(|&value| self.facts.fix_somehow(value));
            }
        }
        Ok(columns)
    }

    fn scan(&mut self, scan: &TableScan) -> Result<Vec<Column>> {
        let fields = scan.projected_schema.fields().iter();
        let mut columns: Vec<_> = fields.map(|_| self.fresh(Slicers::new())).collect();
        let Ok(provider) = source_as_provider(&scan.source) else { return Ok(columns) };
        let rows = provider.downcast_ref::<CubeTable>().map(|table| &table.info);
        let history = provider.downcast_ref::<HistoryTable>().map(|table| &table.info);
        let Some(info) = rows.or(history) else { return Ok(columns) };
        let mut slicers = Slicers::new();
        for (&id, values) in info.schema.slicers.iter().zip(info.slicer_values().map_err(external)?)
        {
            let texts = (0..values.len()).map(|row| array_value_to_string(&values, row));
            let texts = texts.collect::<Result<BTreeSet<_>, _>>()?;
            let (table, name) = (&info.schema.name, info.schema.columns[id].name.clone());
            let value = columns[id].value;
            let holds = match (history, texts.last()) {
                (Some(_), _) => format!("the history of `{table}` may hold several"),
                (None, None) => continue,
                (None, Some(last)) => {
                    self.facts.fixed.extend((texts.len() == 1).then(|| (value, last.clone())));
                    format!("`{table}` holds {}", texts.len())
                }
            };
            let cause = format!(
                "{holds} values of its slicer `{name}`; \
                 fix it with WHERE {name} = '{}', group by it (outside any ROLLUP)",
                texts.last().map_or("...".to_owned(), |last| last.replace('\'', "''")),
            );
            self.slicers.insert(value, Slicer { name, cause });
            slicers.insert(value);
        }
        for &id in self.added.iter().filter(|id| !info.schema.slicers.contains(id)) {
            let name = info.schema.columns[id].name.clone();
            let cause = format!(
                "`{name}` is a slicer of the cube; fix it with {name} = '...', group by it"
            );
            self.slicers.insert(columns[id].value, Slicer { name, cause });
            slicers.insert(columns[id].value);
        }
        for (column, stored) in columns.iter_mut().zip(&info.schema.columns) {
            column.slicers = stored.kind.element().map(|_| slicers.clone()).unwrap_or_default();
        }
        Ok(columns)
    }

    fn computed<'a>(
        &mut self,
        scope: &Scope<'_>,
        exprs: impl IntoIterator<Item = &'a Expr>,
    ) -> Vec<Column> {
        let column = |expr: &Expr| {
            let slicers = self.slicers_of(scope, expr);
            if let Some(value) = scope.value(expr) {
                return Column { value, slicers };
            }
            let column = self.fresh(slicers);
            self.facts.fixed.extend(scope.pin(expr, &self.facts).map(|pin| (column.value, pin)));
            column
        };
        exprs.into_iter().map(column).collect()
    }

    fn join(&mut self, join: &Join, left: &[Column], right: &[Column]) -> Vec<Column> {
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
        columns.resize_with(join.schema.fields().len(), || self.fresh(Slicers::new()));
        columns
    }

    /// Each branch keeps its own slicers, which follow from the column that they share.
    fn union(&mut self, branches: &[Vec<Column>]) -> Vec<Column> {
        let width = branches.iter().map(Vec::len).min().unwrap_or(0);
        let sources = |place: usize| branches.iter().map(move |branch| &branch[place]);
        let (mut columns, mut choices) = (Vec::new(), Vec::new());
        for place in 0..width {
            let (slicers, choice) =
                self.one_of(&Vec::from_iter(sources(place).map(|s| s.slicers.clone())));
            let column = self.fresh(slicers);
            self.facts.follows.extend(sources(place).map(|source| (column.value, source.value)));
            columns.push(column);
            choices.extend(choice.map(|choice| (place, choice)));
        }

        // A column settles the choice if every two branches that it could confuse are of one slice.
        let known = self.facts.known([]);
        for (vectors, choice) in choices {
            let signatures: Vec<_> = sources(vectors).map(|s| self.signature(&s.slicers)).collect();
            for (place, column) in columns.iter().enumerate() {
                let slicer = |branch: usize| {
                    let value = branches[branch][place].value;
                    branches[branch][vectors]
                        .slicers
                        .contains(&value)
                        .then(|| &self.slicers[&value].name)
                };
                let parts = |a: usize, b: usize| {
                    let mut differences = signatures[a].symmetric_difference(&signatures[b]);
                    let pins = [a, b].map(|branch| known.get(&branches[branch][place].value));
                    let labels_differ = matches!(pins, [Some(x), Some(y)] if x != y);
                    differences.all(|(name, _)| slicer(a) == Some(name) && slicer(b) == Some(name))
                        || labels_differ
                };
                if (0..branches.len()).all(|a| (0..a).all(|b| parts(a, b))) {
                    self.facts.follows.push((column.value, choice));
                }
            }
        }
        columns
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
        columns.resize_with(aggregate.group_expr_len()?, || self.fresh(Slicers::new()));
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
            _ => return Ok(self.computed(scope, [&call]).remove(0)),
        };
        let mut slicers =
            arguments.iter().flat_map(|argument| self.slicers_of(scope, argument)).collect();
        if let Some(filter) = filter {
            slicers = self.narrowed(scope, &slicers, filter);
        }
        let known = self.facts.known(keys.iter().filter_map(|key| scope.value(key)));
        let (mut slicers, open): (Slicers, Slicers) =
            slicers.iter().partition(|s| known.contains_key(s));
        let folds = |function: &&AggregateUDF| {
            Folding::of(function).is_some() || function.inner().is::<Custom>()
        };
        match (function.filter(folds), open.first()) {
            (Some(function), Some(open)) if function.name() != SUM_ACROSS => {
                let (name, cause) = (function.name(), &self.slicers[open].cause);
                return plan_err!(
                    "{name} would mix vectors of different scenarios, since {cause}, \
                     or write {SUM_ACROSS} to add them by position"
                );
            }
            (Some(_), _) => {}
            // Such as `lag`: the vector may be of another slice than the row that it ends up in.
            (None, _) => slicers.extend(open.into_iter().map(|slicer| self.copy_of(slicer))),
        }
        Ok(self.fresh(slicers))
    }
}
