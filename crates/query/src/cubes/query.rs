//! Plans a cube's figures, a level's members, and the rows behind a figure.

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow::datatypes::DataType;
use cellcube_cube::{Snapshot, column_name, quoted};
use datafusion::execution::SessionState;
use datafusion::functions::string::expr_fn::{contains, lower};
use datafusion::functions_aggregate::count::count_all;
use datafusion::logical_expr::utils::conjunction;
use datafusion::logical_expr::{
    Expr, ExprSchemable, LogicalPlan, LogicalPlanBuilder, cast, ident, lit,
};

use super::figures::{Figures, level_column};
use super::formulas::Scope;
use super::levels::Level;
use super::subtotals::{MARKER, Subtotals};
use super::{Dressing, Fault, Part, Resolved, Result, fault, spec_of};
use crate::error::QueryError;
use crate::question::{Asking, CubeQuery, Look};
use crate::{MAX_SQL_BYTES, slicer_rule, sql};

const MAX_LEVELS: usize = 32;
const MAX_ITEMS: usize = 2_000;

/// A column of an answer.
#[derive(Clone)]
pub(super) struct Output {
    pub name: String,
    pub look: Look,
    /// For a measure, it is of aggregates of the table's columns.
    pub expr: Expr,
}

pub(crate) fn plan(
    state: &SessionState,
    snapshot: &Arc<Snapshot>,
    name: &str,
    asking: Asking,
    query: &CubeQuery,
) -> std::result::Result<(LogicalPlan, Dressing), QueryError> {
    let spec = spec_of(snapshot, name)?;
    let cube = Resolved::asked(state, snapshot, name, &spec, &query.parameters)?;
    check_size(query)?;
    let (plan, mut dressing) = match asking {
        Asking::Rows => cube.plan_rows(query)?,
        Asking::Members => cube.plan_members(query)?,
        _ => cube.plan_figures(query, cube.outputs(&query.measures)?)?,
    };
    slicer_rule::check(plan.plan(), snapshot, &cube.added_slicers())?;
    cube.tell(&mut dressing.about);
    dressing.is_fleeting = cube.is_fleeting.get();
    if !query.explain {
        return Ok((plan.build()?, dressing));
    }
    (dressing.subtotals, dressing.about.totals, dressing.about.looks) = (None, false, Vec::new());
    Ok((plan.explain(false, false)?.build()?, dressing))
}

/// Runs a measure over no rows, which finds the mistakes that planning alone lets through.
pub(crate) fn check_measure(cube: &Resolved<'_>, name: &str) -> Result<()> {
    let expr = cube.measure(name)?;
    let run = cube.grid(&[], &[], &[expr]).map(drop);
    cube.grids.set(0);
    run.map_err(Fault::of(Part::Measure(name.to_owned())))
}

pub(super) fn check_size(query: &CubeQuery) -> Result<()> {
    let lists = || [&query.measures, &query.by, &query.order].into_iter().flatten();
    if query.texts().map(String::len).sum::<usize>() > MAX_SQL_BYTES
        || lists().flat_map(|list| items(list)).count() + query.filter.len() > MAX_ITEMS
    {
        return Err(fault!(
            "a question may have {} KiB of text, and name {MAX_ITEMS} things; split it",
            MAX_SQL_BYTES >> 10
        ));
    }
    Ok(())
}

/// Cuts a list at the commas that are outside brackets and quotes.
pub(super) fn items(list: &str) -> impl Iterator<Item = &str> {
    let (mut depth, mut quote) = (0, None);
    let is_end = move |c: char| {
        match (quote, c) {
            (Some(open), _) => quote = (open != c).then_some(open),
            (None, '\'' | '"') => quote = Some(c),
            (None, '(' | '[') => depth += 1,
            (None, ')' | ']') => depth -= 1,
            _ => {}
        }
        c == ',' && depth == 0 && quote.is_none()
    };
    list.split(is_end).map(str::trim).filter(|item| !item.is_empty())
}

impl Resolved<'_> {
    pub(super) fn outputs(&self, typed: &[String]) -> Result<Vec<Output>> {
        let given = typed.iter().flat_map(|list| items(list)).map(|item| self.output(item));
        let mut outputs = given.collect::<Result<Vec<_>>>()?;
        if outputs.is_empty() {
            outputs = self
                .measures()
                .iter()
                .map(|measure| self.output(&measure.name))
                .collect::<Result<_>>()?;
            outputs.retain(|output| {
                output.expr.get_type(&self.columns).is_ok_and(|own| !own.is_nested())
            });
        }
        Ok(outputs)
    }

    /// A measure by its name or title, or SQL with perhaps a name after it.
    pub(super) fn output(&self, typed: &str) -> Result<Output> {
        let all = self.measures();
        let named = all.iter().find(|measure| measure.name == typed.to_lowercase());
        if let Some(measure) =
            named.or(all.iter().find(|measure| measure.title.as_deref() == Some(typed)))
        {
            let look = look(measure.title.as_ref().unwrap_or(&measure.name), &measure.format);
            return Ok(Output {
                name: measure.name.clone(),
                look,
                expr: self.measure(&measure.name)?,
            });
        }
        let (parsed, alias) = sql::parse_named_expression(typed)?;
        let name = alias.unwrap_or(typed.to_owned());
        Ok(Output { look: look(&name, &None), name, expr: self.plan(parsed, Scope::Group)? })
    }

    /// The levels of `by`.
    pub(super) fn grouping(&self, typed: &[String]) -> Result<Vec<Level>> {
        let levels = self.levels(typed)?;
        levels.iter().try_for_each(Level::check_groups)?;
        if levels.len() > MAX_LEVELS {
            return Err(fault!(
                "a query may have {MAX_LEVELS} levels; ask for the rows themselves"
            ));
        }
        Ok(levels)
    }

    pub(super) fn filtered(&self, conditions: &[Expr]) -> Result<LogicalPlanBuilder> {
        Ok(conjunction(conditions.to_vec())
            .into_iter()
            .try_fold(self.scan()?, LogicalPlanBuilder::filter)?)
    }

    fn plan_members(&self, query: &CubeQuery) -> Result<(LogicalPlanBuilder, Dressing)> {
        if self.levels(&query.by)?.is_empty() {
            return Err(fault!("name the level whose members are wanted"));
        }
        self.plan_figures(
            query,
            vec![Output {
                name: "count".into(),
                look: look("count", &None),
                expr: count_all().unalias(),
            }],
        )
    }

    fn plan_figures(
        &self,
        query: &CubeQuery,
        measures: Vec<Output>,
    ) -> Result<(LogicalPlanBuilder, Dressing)> {
        let levels = self.grouping(&query.by)?;
        let (conditions, mut dressing) = self.members_wanted(query, &levels)?;
        let having = query.having.iter().find(|text| !text.trim().is_empty());
        let having = having.map(|text| self.condition(text, Scope::Group)).transpose()?;
        let mut order = Vec::new();
        for (typed, ascending) in query.order.iter().flat_map(|list| items(list)).map(direction) {
            let level = self
                .level(typed)
                .ok()
                .and_then(|level| levels.iter().position(|own| own.name == level.name));
            let expr = match (level, measures.iter().find(|measure| measure.name == typed)) {
                (Some(place), _) => level_column(place),
                (_, Some(measure)) => measure.expr.clone(),
                _ => self.output(typed)?.expr,
            };
            if expr.get_type(&self.columns).is_ok_and(|own| own.is_nested()) {
                return Err(fault!(
                    "{} is a vector; order by a number, such as its VaR",
                    quoted(typed)
                ));
            }
            order.push((varying(expr, typed)?, ascending));
        }

        let all = measures
            .iter()
            .map(|measure| &measure.expr)
            .chain(&having)
            .chain(order.iter().map(|(expr, _)| expr));
        let figures = Figures::new(self, levels, &conditions, all, query.totals)?;
        let mut kept = having.as_ref().map(|having| figures.restated(having)).transpose()?;
        if let (Some(text), Some(last)) = (&query.search, figures.levels.len().checked_sub(1)) {
            let found =
                contains(lower(cast(level_column(last), DataType::Utf8)), lit(text.to_lowercase()));
            kept = conjunction(kept.into_iter().chain([found]));
        }
        let order = order
            .iter()
            .map(|(expr, ascending)| Ok(figures.restated(expr)?.sort(*ascending, false)));
        let by_levels =
            figures.nesting.iter().map(|&place| Ok(level_column(place).sort(true, false)));
        let order =
            order.chain(by_levels).filter(|_| !query.any_order).collect::<Result<Vec<_>>>()?;

        let mut outputs = Vec::new();
        for (place, level) in figures.levels.iter().enumerate() {
            let from_inside =
                figures.nesting.iter().rev().position(|&own| own == place).map(|at| at + 1);
            let look = Look { totalled_from: from_inside, ..look(&level.title, &level.format) };
            outputs.push(Output { name: level.name.clone(), look, expr: level_column(place) });
        }
        for measure in measures {
            outputs.push(Output { expr: figures.restated(&measure.expr)?, ..measure });
        }
        let mut plan = figures.plan(self.filtered(&conditions)?)?;
        if !query.totals {
            plan = kept.into_iter().try_fold(plan, LogicalPlanBuilder::filter)?;
            return finish(plan, order, query.limit, outputs, dressing);
        }
        let hidden = [(MARKER, ident(MARKER)), ("_kept", kept.unwrap_or(lit(true)))];
        outputs.extend(hidden.map(|(name, expr)| Output {
            name: name.to_owned(),
            look: Look::default(),
            expr,
        }));
        dressing.subtotals = Some(Subtotals { nesting: figures.nesting, limit: query.limit });
        dressing.about.totals = true;
        finish(plan, order, None, outputs, dressing)
    }

    fn plan_rows(&self, query: &CubeQuery) -> Result<(LogicalPlanBuilder, Dressing)> {
        let mut levels = self.levels(&query.by)?;
        if levels.is_empty() {
            levels = self
                .level_names(false)
                .iter()
                .map(|name| self.level(name))
                .collect::<Result<_>>()?;
        }
        let (conditions, dressing) = self.rows_wanted(&query.filter, &[])?;
        let order = query.order.iter().flat_map(|list| items(list)).map(direction).map(
            |(typed, ascending)| {
                Ok(varying(self.plan(sql::parse_expression(typed)?, Scope::Row)?, typed)?
                    .sort(ascending, false))
            },
        );
        let output = |level: Level| Output {
            look: look(&level.title, &level.format),
            name: level.name,
            expr: level.expr,
        };
        let outputs = levels.into_iter().map(output).collect();
        finish(
            self.filtered(&conditions)?,
            order.collect::<Result<_>>()?,
            query.limit,
            outputs,
            dressing,
        )
    }
}

fn finish(
    mut plan: LogicalPlanBuilder,
    mut order: Vec<datafusion::logical_expr::SortExpr>,
    limit: Option<usize>,
    mut outputs: Vec<Output>,
    mut dressing: Dressing,
) -> Result<(LogicalPlanBuilder, Dressing)> {
    let mut names = BTreeSet::new();
    if let Some(twice) = outputs.iter().find(|output| !names.insert(&output.name)) {
        let example = column_name(&twice.name);
        return Err(fault!(
            "two columns would be named {}; leave one out, or write `{example} AS other`",
            quoted(&twice.name)
        ));
    }
    if outputs.is_empty() {
        return Err(fault!("all of the cube's measures are vectors; name the one that is wanted"));
    }
    if !order.is_empty() {
        // All is worked out first, so that the sort holds no vector that the answer does not.
        let mut columns = Vec::new();
        for expr in outputs
            .iter_mut()
            .map(|own| &mut own.expr)
            .chain(order.iter_mut().map(|own| &mut own.expr))
        {
            let place = columns.iter().position(|own| own == expr).unwrap_or(columns.len());
            columns.extend((place == columns.len()).then(|| expr.clone()));
            *expr = ident(format!("_shown{place}"));
        }
        let columns =
            columns.into_iter().enumerate().map(|(place, own)| own.alias(format!("_shown{place}")));
        plan = plan.project(columns)?.sort(order)?;
    }
    if let Some(limit) = limit {
        plan = plan.limit(0, Some(limit.min(i64::MAX as usize)))?;
    }
    dressing.about.looks = outputs.iter().map(|output| output.look.clone()).collect();
    Ok((plan.project(outputs.into_iter().map(|output| output.expr.alias(output.name)))?, dressing))
}

pub(super) fn look(title: &str, format: &Option<String>) -> Look {
    Look {
        title: title.to_owned(),
        format: format.as_ref().and_then(|text| text.parse().ok()),
        totalled_from: None,
    }
}

fn varying(order: Expr, typed: &str) -> Result<Expr> {
    match order.as_literal() {
        Some(_) => {
            Err(fault!("{} is a constant; order by a name, and not by a position", quoted(typed)))
        }
        None => Ok(order),
    }
}

/// What to order by, and whether it ascends.
pub(super) fn direction(typed: &str) -> (&str, bool) {
    let (rest, word) = typed.rsplit_once([' ', ':']).unwrap_or((typed, ""));
    match (&*word.to_lowercase(), typed.strip_prefix('-')) {
        ("asc", _) => (rest.trim(), true),
        ("desc", _) => (rest.trim(), false),
        (_, Some(name)) if !name.contains([' ', '+', '-']) => (name, false),
        _ => (typed, true),
    }
}
