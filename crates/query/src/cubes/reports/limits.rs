//! The limits that are in force on a business date, and how much of each is used.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, Float64Array, UInt32Array};
use arrow::compute::take_arrays;
use arrow::datatypes::DataType;
use cellcube_cube::ColumnType;
use cellcube_cube::model::{CubeSpec, LimitsSpec};
use datafusion::logical_expr::{Expr, ExprSchemable, cast, ident, lit};

use super::{Sheet, check_no_tags, floats, parts_of};
use crate::cubes::grid::{Grid, United};
use crate::cubes::levels::Level;
use crate::cubes::query::look;
use crate::cubes::{Fault, Part, Resolved, Result, fault, table_of};
use crate::functions::shown;
use crate::question::CubeQuery;

const MEASURE: &str = "measure";
const AMOUNT: &str = "amount";
const VALIDITY: [&str; 2] = ["valid_from", "valid_to"];
const ADDED: [&str; 3] = ["value", "used", "breached"];

impl Resolved<'_> {
    fn limits(&self) -> Result<&LimitsSpec> {
        self.spec.limits.as_ref().ok_or_else(|| {
            fault!("the cube `{}` has no `limits`; name their table in the model", self.name)
        })
    }

    /// Gives their levels.
    pub fn check_limits(&self) -> Result<Vec<Level>> {
        let LimitsSpec { table, levels, .. } = self.limits()?;
        let schema = &table_of(self.snapshot, table)?.info.schema;
        let kind = |name: &str| schema.position(name).map(|id| schema.columns[id].kind);
        if schema.key.is_empty()
            || kind(MEASURE) != Some(ColumnType::Text)
            || !kind(AMOUNT).is_some_and(|own| own.arrow().is_numeric())
        {
            return Err(fault!(
                "`{table}` must have a key, a `{MEASURE}` that is text, and an `{AMOUNT}` that is a number; load it so"
            ));
        }
        if let Some(taken) = ADDED.iter().find(|name| kind(name).is_some()) {
            return Err(fault!(
                "`{table}` has a column `{taken}`, which the report adds itself; load it with --ignore {taken}"
            ));
        }
        if VALIDITY.iter().any(|name| kind(name).is_some()) {
            self.date_slicer()?;
        }
        let level = |name: &String| {
            let level = self.level(name)?;
            match kind(name) {
                Some(kind) if kind.arrow() == level.data_type && !kind.is_nested() => Ok(level),
                _ => Err(fault!(
                    "`{table}` needs a column `{name}` of the level's type, {}",
                    crate::type_name(&level.data_type)
                )),
            }
        };
        let levels = levels.iter().map(level).collect::<Result<Vec<_>>>()?;
        check_no_tags(&levels).map(|()| levels)
    }

    /// All their columns.
    fn limits_in_force(&self, conditions: &[Expr]) -> Result<(Vec<String>, Grid)> {
        let plain = CubeSpec { table: self.limits()?.table.clone(), ..CubeSpec::default() };
        let limits = Resolved::new(self.state, self.snapshot, &plain.table, &plain)?;
        let names = Vec::from_iter(
            limits.table.info.schema.columns.iter().map(|column| column.name.clone()),
        );
        let mut valid = Vec::new();
        for (end, holds) in VALIDITY
            .into_iter()
            .zip([Expr::lt_eq, Expr::gt_eq])
            .filter(|(end, _)| names.iter().any(|own| own == end))
        {
            let date = self.date_slicer()?;
            let [day] = &self.values_within(&date, conditions)?[..] else {
                return Err(fault!(
                    "limits are of one `{date}` that has rows; fix it with `where`"
                ));
            };
            let [end, day] = [ident(end), lit(day.clone())].map(|own| cast(own, DataType::Date32));
            valid.push(end.clone().is_null().or(holds(end, day)));
        }
        Ok((names, limits.run(limits.filtered(&valid)?, 0)?))
    }
}

/// A filter chooses the slice, and among the limits. It never leaves rows out of a limit's use.
pub(super) fn sheet(cube: &Resolved<'_>, query: &CubeQuery) -> Result<Sheet> {
    let spec = cube.limits()?;
    let levels = cube.check_limits().map_err(Fault::of(Part::Limits))?;
    let is_of_slice =
        |text: &String| cube.row_condition(text).is_ok_and(|own| cube.is_of_slicers(&own));
    let (slice, having): (Vec<_>, Vec<_>) =
        parts_of(&query.filter)?.into_iter().partition(is_of_slice);
    let (conditions, dressing) = cube.rows_wanted(&slice, &[])?;
    let mut sheet = Sheet::new(Vec::new(), false, dressing.about);
    (sheet.having, sheet.order) = (having, Some("-used"));
    if cube.visible(&cube.spec.table).is_some() {
        cube.warn("this role sees only some rows, and each limit's use is of those".to_owned());
    }

    let (names, limits) = cube.limits_in_force(&conditions)?;
    let column = |name: &str| {
        &limits.values[names.iter().position(|own| own == name).expect("it was checked")]
    };
    let (members, measures) = (
        Vec::from_iter(spec.levels.iter().map(|name| column(name))),
        column(MEASURE).as_string::<i32>(),
    );
    // By the levels that they name, and then by their measure.
    let mut alike: BTreeMap<Vec<usize>, BTreeMap<&str, Vec<u32>>> = BTreeMap::new();
    for row in 0..limits.rows {
        let named = (0..members.len()).filter(|&level| members[level].is_valid(row)).collect();
        alike
            .entry(named)
            .or_default()
            .entry(measures.value(row).trim())
            .or_default()
            .push(row as u32);
    }
    // `None` where it has no rows, and `Some(None)` where its measure is null.
    let (mut values, mut formats) = (vec![None; limits.rows], Vec::new());
    for (named, by_measure) in alike {
        let mut exprs = Vec::new();
        for &name in by_measure.keys() {
            let expr = cube.measure(name).map_err(|own| {
                fault!("a row of `{}` cannot be checked: {}", spec.table, own.error)
            })?;
            if !expr.get_type(&cube.columns)?.is_numeric() {
                return Err(fault!(
                    "`{}` has a limit on `{name}`, which is no number; name a measure that is",
                    spec.table
                ));
            }
            formats.extend(
                cube.measures()
                    .into_iter()
                    .find(|own| own.name == cellcube_cube::column_name(name))
                    .map(|own| own.format),
            );
            exprs.push(expr);
        }
        let grid = cube.grid(
            &Vec::from_iter(named.iter().map(|&level| levels[level].clone())),
            &conditions,
            &exprs,
        )?;
        for (rows, figures) in by_measure.into_values().zip(&grid.values) {
            let keys = Vec::from_iter(named.iter().map(|&level| members[level].clone()));
            let keys = take_arrays(&keys, &UInt32Array::from(rows.clone()), None)?;
            let (found, figures) =
                (grid.find(&United { keys: keys.clone(), rows: rows.len() })?, floats(figures)?);
            for (&row, at) in rows.iter().zip(&found) {
                let figure =
                    |at: u32| figures.is_valid(at as usize).then(|| figures.value(at as usize));
                values[row as usize] = at.map(figure);
            }
            if let Some(lost) = found.iter().position(|at| at.is_none()) {
                let others = found.null_count() - 1;
                let more = if others > 0 { format!(" and {others} more") } else { String::new() };
                cube.warn(format!("no row is under the limit for {}{more}", shown(&keys, lost)));
            }
        }
    }

    let amounts = floats(column(AMOUNT))?;
    if amounts.null_count() > 0 {
        return Err(fault!(
            "a row of `{}` has no `{AMOUNT}`; give it one, or delete it",
            spec.table
        ));
    }
    if let Some(row) = values.iter().position(|value| *value == Some(None)) {
        let limit = shown(
            &Vec::from_iter(
                members.iter().map(|&own| own.clone()).chain([column(MEASURE).clone()]),
            ),
            row,
        );
        cube.warn(format!(
            "a limit cannot be checked, as its measure is null; the first is that for {limit}"
        ));
    }
    let each = || values.iter().zip(amounts.values());
    let used = each().map(|(value, &amount)| Some(usage(value.flatten()?, amount).0));
    let breached = each()
        .map(|(value, &amount)| value.map_or(Some(false), |value| Some(usage(value?, amount).1)));
    let added: [ArrayRef; 3] = [
        Arc::new(values.iter().map(|value| value.flatten()).collect::<Float64Array>()),
        Arc::new(used.collect::<Float64Array>()),
        Arc::new(breached.collect::<BooleanArray>()),
    ];
    formats.dedup();
    let amount = look("", &if let [only] = &formats[..] { only.clone() } else { None });
    names.iter().for_each(|name| sheet.name(&[name], (name == AMOUNT).then_some(&amount)));
    sheet.name(&ADDED[..1], Some(&amount));
    sheet.name(&ADDED[1..], Some(&look("", &Some("0%".to_owned()))));
    sheet.add(Vec::new(), [&limits.values[..], &added].concat());
    Ok(sheet)
}

/// The share that is used, and whether that is a breach. A negative amount is a floor. Any other bounds
/// the size, so that a limit on VaR holds with whichever sign it was written.
fn usage(value: f64, amount: f64) -> (f64, bool) {
    let size = if amount < 0.0 { -value } else { value.abs() };
    (if size == 0.0 { 0.0 } else { size / amount.abs() }, size > amount.abs() || size.is_nan())
}
