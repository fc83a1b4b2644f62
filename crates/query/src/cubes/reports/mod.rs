//! What a risk desk asks beside figures. Each report works out a few [grids](super::grid), and lays
//! them together on a [`Sheet`].

mod backtest;
mod baseline;
mod changes;
mod compare;
mod limits;
mod pretrade;
mod scenarios;
mod sheet;

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Float64Array};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Float64Type};
use cellcube_cube::model::CubeSpec;
use cellcube_cube::{Snapshot, quoted};
use datafusion::execution::SessionState;
use datafusion::logical_expr::utils::find_aggregate_exprs;
use datafusion::logical_expr::{Expr, ExprSchemable};
use sheet::Sheet;

use super::levels::Level;
use super::query::{Output, check_size};
use super::{Resolved, Result, fault, spec_of};
use crate::context::Context;
use crate::engine::Engine;
use crate::error::QueryError;
use crate::question::{About, Answer, CubeQuery, Options, Report};

/// A snapshot, as a client may see it.
struct Ground {
    state: SessionState,
    context: Arc<Context>,
}

/// A question's levels and rows, in one cube of one snapshot.
struct Side<'a> {
    cube: &'a Resolved<'a>,
    levels: Vec<Level>,
    conditions: Vec<Expr>,
    about: About,
}

impl Engine {
    pub(crate) fn report(
        &self,
        name: &str,
        report: &Report,
        query: &CubeQuery,
        options: &Options,
        mut snapshot: Arc<Snapshot>,
    ) -> std::result::Result<Answer, QueryError> {
        check_size(query)?;
        let spec = spec_of(&snapshot, name)?;
        if let Report::Backtest(against) | Report::BacktestDays(against) = report {
            let other = spec_of(&snapshot, backtest::split(&snapshot, name, against).0)?;
            let tables = BTreeSet::from_iter(spec.tables().chain(other.tables()).cloned());
            if tables.iter().any(|table| !snapshot.loaded.contains_key(table)) {
                let same = Options { at: Some(snapshot.version.to_string()), ..options.clone() };
                snapshot = self.snapshots(&same)?(&tables)?;
            }
        }
        let ground = self.ground(snapshot, options)?;
        let cube = ground.cube(name, &spec, query)?;
        let sheet = match report {
            Report::Changes(from) => self.against(&cube, from, query, options, changes::sheet),
            Report::Compare(from) => self.against(&cube, from, query, options, compare::sheet),
            Report::Limits => limits::sheet(&cube, query),
            Report::Backtest(against) => backtest::sheet(&cube, query, against, false),
            Report::BacktestDays(against) => backtest::sheet(&cube, query, against, true),
            _ => scenarios::sheet(Side::new(&cube, query)?, query, report),
        };
        let (rows, mut about) = sheet?.finish(&cube, query)?;
        cube.tell(&mut about);
        Ok(Answer::whole(rows, ground.context.about(about), None))
    }

    fn ground(&self, snapshot: Arc<Snapshot>, options: &Options) -> Result<Ground> {
        let state = self.state_of(snapshot, options)?;
        Ok(Ground { context: Context::of(&state), state })
    }
}

impl Ground {
    fn cube<'a>(
        &'a self,
        name: &'a str,
        spec: &'a CubeSpec,
        query: &CubeQuery,
    ) -> Result<Resolved<'a>> {
        Resolved::asked(&self.state, &self.context.snapshot, name, spec, &query.parameters)
    }
}

impl<'a> Side<'a> {
    fn new(cube: &'a Resolved<'a>, query: &CubeQuery) -> Result<Self> {
        let levels = cube.grouping(&query.by)?;
        let (conditions, dressing) = cube.members_wanted(query, &levels)?;
        Ok(Self { cube, levels, conditions, about: dressing.about })
    }

    fn sheet(&self, query: &CubeQuery) -> Sheet {
        Sheet::new(self.levels.clone(), query.totals, self.about.clone())
    }
}

impl Resolved<'_> {
    /// The one that is named, or else the cube's first that is a vector, or is made from one.
    fn one_measure(&self, query: &CubeQuery, is_vector: bool) -> Result<Output> {
        let kind = if is_vector { "a vector, such as sum(pnl)" } else { "a number, such as a VaR" };
        let fits = |own: &Output| match is_vector {
            true => self.is_vector(&own.expr),
            false => own.expr.get_type(&self.columns).is_ok_and(|own| own.is_numeric()),
        };
        let mut named = query.measures.iter().flat_map(|list| super::query::items(list));
        match (named.next(), named.next()) {
            (Some(typed), None) => Some(self.output(typed)?).filter(fits).ok_or_else(|| {
                fault!("{} will not do here; name a measure that is {kind}", quoted(typed))
            }),
            (None, _) => {
                // A cube of its own tries them, so that the answer names only the parameters of the one taken.
                let trial = Resolved::new(self.state, self.snapshot, self.name, self.spec)?;
                let has_vector = |own: &Output| {
                    find_aggregate_exprs([&own.expr]).iter().any(|part| self.is_vector(part))
                };
                let mut all =
                    self.measures().into_iter().flat_map(|measure| trial.output(&measure.name));
                let first = all.find(|own| fits(own) && has_vector(own));
                self.output(&first.ok_or_else(|| fault!("name a measure that is {kind}"))?.name)
            }
            _ => Err(fault!("name just one measure, which is {kind}")),
        }
    }
}

/// The conditions that must all hold.
fn parts_of(filter: &[String]) -> Result<Vec<String>> {
    let each = filter
        .iter()
        .filter(|text| !text.trim().is_empty())
        .map(|text| Ok(crate::sql::split_condition(text)?));
    Ok(each.collect::<Result<Vec<_>>>()?.concat())
}

fn floats(numbers: &ArrayRef) -> Result<Float64Array> {
    Ok(cast(numbers, &DataType::Float64)?.as_primitive::<Float64Type>().clone())
}

fn check_no_tags(levels: &[Level]) -> Result<()> {
    match levels.iter().find(|level| level.data_type.is_list()) {
        Some(level) => Err(fault!(
            "`{}` is a list, which puts a row under several members; filter on it instead",
            level.name
        )),
        None => Ok(()),
    }
}
