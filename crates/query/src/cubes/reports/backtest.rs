//! Counts the days on which a realised loss was worse than the VaR of the business date before.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use arrow::array::{
    ArrayRef, AsArray, BooleanArray, Date32Array, Float64Array, Int64Array, StringArray,
    UInt32Array,
};
use arrow::compute::{cast, take_arrays};
use arrow::datatypes::{DataType, Date32Type};
use cellcube_cube::{CubeError, Snapshot};
use cellcube_vector::conventions::traffic_light;
use datafusion::common::ScalarValue;
use datafusion::logical_expr::{Expr, lit};

use super::{Sheet, Side, floats, parts_of};
use crate::cubes::grid::{Grid, United};
use crate::cubes::levels::Level;
use crate::cubes::{Resolved, Result, fault, spec_of};
use crate::functions::Index;
use crate::question::CubeQuery;

const DAYS: usize = 250;
const DAY_BYTES: usize = 256;

/// One measure over time.
struct Series<'a> {
    side: Side<'a>,
    date: Level,
    measure: Expr,
}

/// A day on which there is a result, after the date whose VaR it is held against.
type Day = (i32, i32);
/// A member's VaR and its result, on one day.
type Pair = (Option<f64>, Option<f64>);

/// The cube and the measure of `CUBE.MEASURE`, or of a measure of the cube `own`.
pub(super) fn split<'a>(snapshot: &Snapshot, own: &'a str, against: &'a str) -> (&'a str, &'a str) {
    let is_name = |name: &str| name.trim().chars().all(|c| c.is_alphanumeric() || c == '_');
    match against.split_once('.') {
        Some((cube, measure)) if is_name(cube) => (cube, measure),
        None if is_name(against) && spec_of(snapshot, against).is_ok() => (against, ""),
        _ => (own, against),
    }
}

pub(super) fn sheet(
    cube: &Resolved<'_>,
    query: &CubeQuery,
    against: &str,
    daily: bool,
) -> Result<Sheet> {
    let (name, typed) = split(cube.snapshot, cube.name, against);
    if typed.trim().is_empty() {
        return Err(fault!("name the measure of realised results, as in realised.pnl_sum"));
    }
    let spec = spec_of(cube.snapshot, name)?;
    let is_own = name.trim().eq_ignore_ascii_case(cube.name.trim());
    let other =
        (!is_own).then(|| Resolved::new(cube.state, cube.snapshot, name, &spec)).transpose()?;
    let (other, date) = (other.as_ref().unwrap_or(cube), cube.date_slicer()?);
    let theirs = other
        .level(&date)
        .or_else(|unknown| other.level(&other.date_slicer().map_err(|_| unknown)?))?;
    let result = other.one_measure(
        &CubeQuery { measures: vec![typed.to_owned()], ..CubeQuery::default() },
        false,
    )?;
    let (measure, date) = (cube.one_measure(query, false)?, cube.level(&date)?);
    // Results are of no one set of scenarios.
    let is_of_risk_alone = |text: &String| {
        let names_date = |own: &Expr| own.column_refs() == date.expr.column_refs();
        cube.row_condition(text).is_ok_and(|own| cube.is_of_slicers(&own) && !names_date(&own))
            && other.row_condition(text).is_err()
    };
    let mut of_results = CubeQuery { filter: parts_of(&query.filter)?, ..query.clone() };
    of_results.filter.retain(|text| !is_of_risk_alone(text));
    let (mut risk, mut realised) = (
        Series::new(cube, query, date, measure.expr)?,
        Series::new(other, &of_results, theirs, result.expr)?,
    );
    risk.side.conditions =
        cube.free_of(&risk.side.conditions, std::slice::from_ref(&risk.date.name))?;

    let days = calendar(&risk.dates()?, &realised.dates()?);
    let (Some(&first), Some(&last)) = (days.first(), days.last()) else {
        return Err(fault!(
            "`{name}` has no result after a date that has a VaR; load both, or widen `where`"
        ));
    };
    risk.narrow(first.0, last.0);
    realised.narrow(first.1, last.1);
    if days.len() < DAYS {
        cube.warn(format!(
            "there are only {} days to compare, and the zones are meant for {DAYS}",
            days.len()
        ));
    }
    let mut sheet = risk.side.sheet(query);
    sheet.about.measure = Some(measure.name);
    if daily {
        sheet.name(&["date", "var_date"], None);
        sheet.name(&["var", "realised"], Some(&measure.look));
        sheet.name(&["exception"], None);
    } else {
        sheet.name(&["days", "missing", "exceptions", "zone"], None);
    }
    for depth in sheet.depths() {
        let (vars, results) = (risk.grid(depth)?, realised.grid(depth)?);
        let members = United::of(&vars.keys[..depth], &results.keys[..depth])?;
        vars.held.grow(members.rows * days.len() * DAY_BYTES).map_err(CubeError::from)?;
        let [vars, results] = [by_day(&vars, &members)?, by_day(&results, &members)?];
        let of_member = |member| days.iter().map(move |day| ((member, day.0), (member, day.1)));
        let pairs = (0..members.rows as u32)
            .flat_map(of_member)
            .map(|(then, now)| (vars.get(&then).copied(), results.get(&now).copied()));
        let pairs = Vec::from_iter(pairs);
        if pairs.iter().any(|&pair| exception(pair).is_none()) {
            cube.warn("some days lack a VaR or a result, and count neither way".to_owned());
        }
        if daily {
            let rows =
                UInt32Array::from_iter_values((0..pairs.len()).map(|at| (at / days.len()) as u32));
            sheet.add(take_arrays(&members.keys, &rows, None)?, each_day(&pairs, &days));
        } else {
            sheet.add(members.keys, counted(&pairs, days.len()));
        }
    }
    Ok(sheet)
}

impl<'a> Series<'a> {
    fn new(cube: &'a Resolved<'a>, query: &CubeQuery, date: Level, measure: Expr) -> Result<Self> {
        let levels = cube.grouping(&query.by)?;
        if date.data_type != DataType::Date32
            || levels.iter().any(|level| level.expr.column_refs() == date.expr.column_refs())
        {
            return Err(fault!(
                "a backtest runs over `{}`, which must be a date, and left out of `by`",
                date.name
            ));
        }
        let (conditions, dressing) =
            cube.rows_wanted(&query.filter, &[&levels[..], std::slice::from_ref(&date)].concat())?;
        Ok(Self { side: Side { cube, levels, conditions, about: dressing.about }, date, measure })
    }

    /// Those on which any member has rows.
    fn dates(&self) -> Result<BTreeSet<i32>> {
        let Side { cube, conditions, .. } = &self.side;
        if self.date.expr.try_as_col().is_none() || !cube.is_of_slicers(&self.date.expr) {
            let grid = cube.grid(std::slice::from_ref(&self.date), conditions, &[])?;
            return Ok(grid.keys[0].as_primitive::<Date32Type>().iter().flatten().collect());
        }
        let day = |date| if let ScalarValue::Date32(day) = date { day } else { None };
        Ok(cube.values_within(&self.date.name, conditions)?.into_iter().filter_map(day).collect())
    }

    fn narrow(&mut self, first: i32, last: i32) {
        let [first, last] = [first, last].map(|day| lit(ScalarValue::Date32(Some(day))));
        self.side
            .conditions
            .extend([self.date.expr.clone().gt_eq(first), self.date.expr.clone().lt_eq(last)]);
    }

    /// Its last key is the date.
    fn grid(&self, depth: usize) -> Result<Grid> {
        let Side { cube, levels, conditions, .. } = &self.side;
        cube.grid(
            &[&levels[..depth], std::slice::from_ref(&self.date)].concat(),
            conditions,
            std::slice::from_ref(&self.measure),
        )
    }
}

/// A date that either side has is a business date, so a gap on one never pairs a result with an old VaR.
fn calendar(risk: &BTreeSet<i32>, realised: &BTreeSet<i32>) -> Vec<Day> {
    let (Some(start), Some(first), Some(last)) = (risk.first(), realised.first(), realised.last())
    else {
        return Vec::new();
    };
    let all = Vec::from_iter(risk.union(realised).copied());
    let days = all
        .windows(2)
        .map(|two| (two[0], two[1]))
        .filter(|(before, day)| before >= start && (first..=last).contains(&day));
    let days = Vec::from_iter(days);
    days[days.len().saturating_sub(DAYS)..].to_vec()
}

fn by_day(grid: &Grid, members: &United) -> Result<HashMap<(u32, i32), f64>> {
    let (dates, keys) = grid.keys.split_last().expect("it has the date");
    let (dates, rows) =
        (cast(dates, &DataType::Date32)?, Index::new(&members.keys)?.find(keys, grid.rows)?);
    let values = floats(&grid.values[0])?;
    let all = rows.iter().zip(dates.as_primitive::<Date32Type>()).zip(&values);
    Ok(all
        .filter_map(|((member, date), value)| {
            Some(((member?, date?), value.filter(|own| !own.is_nan())?))
        })
        .collect())
}

fn exception((var, result): Pair) -> Option<bool> {
    Some(result? < var?)
}

fn each_day(pairs: &[Pair], days: &[Day]) -> Vec<ArrayRef> {
    let dates = |of: fn(&Day) -> i32| {
        Arc::new(Date32Array::from_iter_values(days.iter().map(of).cycle().take(pairs.len())))
    };
    let amounts =
        |of: fn(&Pair) -> Option<f64>| Arc::new(Float64Array::from_iter(pairs.iter().map(of)));
    let exceptions = Arc::new(BooleanArray::from_iter(pairs.iter().map(|&pair| exception(pair))));
    vec![
        dates(|day| day.1),
        dates(|day| day.0),
        amounts(|pair| pair.0),
        amounts(|pair| pair.1),
        exceptions,
    ]
}

/// A member with no day to compare has no zone.
fn counted(pairs: &[Pair], days: usize) -> Vec<ArrayRef> {
    let count = |wanted: fn(Option<bool>) -> bool| {
        Int64Array::from_iter_values(
            pairs
                .chunks(days)
                .map(|own| own.iter().filter(|&&pair| wanted(exception(pair))).count() as i64),
        )
    };
    let [compared, missing, exceptions] =
        [count(|own| own.is_some()), count(|own| own.is_none()), count(|own| own == Some(true))];
    let zones = compared
        .values()
        .iter()
        .zip(exceptions.values())
        .map(|(&days, &count)| (days > 0).then(|| traffic_light(count as u64)));
    let zones = StringArray::from_iter(zones);
    vec![Arc::new(compared), Arc::new(missing), Arc::new(exceptions), Arc::new(zones)]
}
