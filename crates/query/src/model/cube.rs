//! A cube as a model writes it, checked against the tables that the model will find.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;
use std::sync::Arc;

use cellcube_cube::model::{
    CubeParameter, CubeSpec, Formula, JoinSpec, LimitsSpec, RatesSpec, SlicerSpec,
};
use cellcube_cube::{Snapshot, column_name, quoted, table_name};
use datafusion::execution::SessionState;
use serde::Deserialize;
use toml::{Spanned, Value};

use super::{Mistake, Result, Text, at, cell_column};
use crate::cubes::{Fault, Part, Resolved, check_measure};
use crate::number_format::NumberFormat;
use crate::rollups;

const MAX_PARTS: usize = 1000;
const MAX_ROLLUPS: usize = 32;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct CubeEntry {
    table: Text,
    title: Option<String>,
    #[serde(default)]
    joins: Vec<JoinEntry>,
    #[serde(default)]
    levels: BTreeMap<Text, Spanned<Value>>,
    #[serde(default)]
    hierarchies: BTreeMap<Text, Vec<Text>>,
    #[serde(default)]
    slicers: Vec<Spanned<Value>>,
    #[serde(default)]
    measures: BTreeMap<Text, Spanned<Value>>,
    #[serde(default)]
    rollups: Vec<Spanned<Vec<Text>>>,
    #[serde(default)]
    parameters: BTreeMap<Text, Spanned<Value>>,
    rates: Option<RatesEntry>,
    limits: Option<LimitsEntry>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct RatesEntry {
    table: Text,
    base: String,
    currency: Option<String>,
    spot: Option<String>,
    moves: Option<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct LimitsEntry {
    table: Text,
    levels: Vec<String>,
    alerts: Option<Text>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct JoinEntry {
    table: Text,
    #[serde(rename = "as")]
    name: Option<Text>,
    on: BTreeMap<String, String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct FormulaEntry {
    expr: String,
    title: Option<String>,
    format: Option<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct SlicerEntry {
    column: String,
    default: Option<Value>,
}

/// Where in the text each part is.
type Places = HashMap<Part, Range<usize>>;

/// `store` has every table, with no rows.
pub(super) fn compile(
    state: &SessionState,
    store: &Arc<Snapshot>,
    name: &Text,
    entry: &CubeEntry,
    warnings: &mut Vec<String>,
) -> Result<CubeSpec> {
    let parts = entry.joins.len()
        + entry.levels.len()
        + entry.measures.len()
        + entry.hierarchies.len()
        + entry.parameters.len();
    if parts > MAX_PARTS || entry.joins.len().max(entry.rollups.len()) > MAX_ROLLUPS {
        let problem = format!(
            "a cube may have {MAX_ROLLUPS} joins, as many rollups, and {MAX_PARTS} named parts"
        );
        return Err(at(name, problem));
    }
    let mut places = Places::from([(Part::Table, entry.table.span())]);
    let written = written(entry, &mut places)?;
    let blame = |near: Range<usize>| {
        let places = &places;
        move |Fault { part, error }: Fault| {
            Mistake(
                part.and_then(|part| places.get(&part).cloned()).unwrap_or(near),
                error.to_string(),
            )
        }
    };

    let lower = name.get_ref().to_lowercase();
    let cube = Resolved::new(state, store, &lower, &written).map_err(blame(name.span()))?;
    for level in &written.levels {
        let span = places[&Part::Level(level.name.clone())].clone();
        if cube.table.info.schema.position(&level.name).is_some() {
            return Err(Mistake(
                span,
                format!("`{}` is a column already; give the level another name", level.name),
            ));
        }
        cube.check_level(&level.name).map_err(blame(span))?;
    }
    if let Some(rates) = &entry.rates {
        cube.check_rates().map_err(blame(rates.table.span()))?;
    }
    if let Some(limits) = &entry.limits {
        cube.check_limits().map_err(blame(limits.table.span()))?;
    }
    for measure in &written.measures {
        check_measure(&cube, &measure.name).map_err(blame(name.span()))?;
    }
    let levels = |typed: &[Text]| -> Result<Vec<String>> {
        let level = |typed: &Text| {
            let level = cube
                .level(typed.get_ref())
                .and_then(|level| level.check_groups().map(|()| level.name));
            level.map_err(blame(typed.span()))
        };
        typed.iter().map(level).collect()
    };
    let (mut hierarchies, mut rollups) = (Vec::new(), Vec::new());
    for (typed, members) in in_order(&entry.hierarchies) {
        let (name, members) = (part_name(typed)?, levels(members)?);
        if members.is_empty() {
            return Err(at(typed, format!("the hierarchy `{name}` is empty; list its levels")));
        }
        if cube.level(&name).is_ok() {
            return Err(at(
                typed,
                format!("`{name}` is a level already; give the hierarchy another name"),
            ));
        }
        hierarchies.push((name, members));
    }
    for rollup in &entry.rollups {
        let members = levels(rollup.get_ref())?;
        rollups::declare(&cube, "", &members).map_err(blame(rollup.span()))?;
        rollups.extend((!rollups.contains(&members)).then_some(members));
    }
    for hidden in cube.hidden_columns() {
        let plain = hidden.rsplit('.').next().unwrap_or_default();
        warnings.push(format!(
            "cube `{lower}`: the name `{plain}` is taken, so write `{hidden}` for the joined column"
        ));
    }
    Ok(CubeSpec { hierarchies, rollups, ..written.clone() })
}

/// For a cube whose tables are still to be made. Like any, it is checked whenever it is used.
pub(super) fn unchecked(entry: &CubeEntry) -> Result<CubeSpec> {
    let levels = |typed: &[Text]| {
        Vec::from_iter(typed.iter().map(|own| own.get_ref().trim().to_lowercase()))
    };
    let hierarchies = in_order(&entry.hierarchies).into_iter();
    let hierarchies = hierarchies.map(|(name, members)| Ok((part_name(name)?, levels(members))));
    Ok(CubeSpec {
        hierarchies: hierarchies.collect::<Result<_>>()?,
        rollups: entry.rollups.iter().map(|rollup| levels(rollup.get_ref())).collect(),
        ..written(entry, &mut Places::new())?
    })
}

/// All that can be read without the tables.
fn written(entry: &CubeEntry, places: &mut Places) -> Result<CubeSpec> {
    let table = |typed: &Text| table_name(typed.get_ref()).map_err(|error| at(typed, error));
    let mut spec =
        CubeSpec { table: table(&entry.table)?, title: entry.title.clone(), ..CubeSpec::default() };
    let mut place = |part: Part, span: Range<usize>| match places.insert(part, span.clone()) {
        Some(_) => Err(Mistake(
            span,
            "this is there twice; remove or rename one (a join with `as`)".to_owned(),
        )),
        None => Ok(()),
    };
    for join in &entry.joins {
        let name = table(join.name.as_ref().unwrap_or(&join.table))?;
        place(Part::Join(name.clone()), join.table.span())?;
        spec.joins.push(JoinSpec {
            name,
            table: table(&join.table)?,
            on: Vec::from_iter(join.on.clone()),
        });
    }
    for typed in &entry.slicers {
        let SlicerEntry { column, default } = long_form(typed, "column")?;
        let default = default.map(|value| value.as_str().map_or(value.to_string(), str::to_owned));
        place(Part::Slicer(column_name(&column)), typed.span())?;
        spec.slicers.push(SlicerSpec { column: column_name(&column), default });
    }
    for (typed, value) in in_order(&entry.parameters) {
        let (value, is_number) = match value.get_ref() {
            Value::String(text) => (text.clone(), false),
            Value::Integer(whole) => (whole.to_string(), true),
            Value::Float(number) if number.is_finite() => (format!("{number:?}"), true),
            Value::Datetime(date) => (date.to_string(), false),
            _ => {
                return Err(at(
                    value,
                    "a parameter's default is a number, a date, or text in quotes",
                ));
            }
        };
        spec.parameters.push(CubeParameter { name: part_name(typed)?, value, is_number });
    }
    if let Some(RatesEntry { table: typed, base, currency, spot, moves }) = &entry.rates {
        let column = |typed: &Option<String>, usual| column_name(typed.as_deref().unwrap_or(usual));
        let (currency, spot) = (column(currency, "currency"), column(spot, "spot"));
        let moves = moves.as_deref().map(column_name);
        spec.rates =
            Some(RatesSpec { table: table(typed)?, currency, spot, moves, base: base.clone() });
    }
    if let Some(LimitsEntry { table: typed, levels, alerts }) = &entry.limits {
        let (levels, alerts) = (
            levels.iter().map(|level| column_name(level)).collect(),
            alerts.as_ref().map(cell_column),
        );
        spec.limits =
            Some(LimitsSpec { table: table(typed)?, levels, alerts: alerts.transpose()? });
    }
    let kinds = [
        (&entry.levels, &mut spec.levels, Part::Level as fn(_) -> _),
        (&entry.measures, &mut spec.measures, Part::Measure),
    ];
    for (entries, formulas, part) in kinds {
        for (typed, value) in in_order(entries) {
            let (name, FormulaEntry { expr, title, format }) =
                (part_name(typed)?, long_form(value, "expr")?);
            format
                .as_ref()
                .map(|text| text.parse::<NumberFormat>())
                .transpose()
                .map_err(|problem| at(typed, problem))?;
            place(part(name.clone()), typed.span())?;
            formulas.push(Formula { name, expr, title, format });
        }
    }
    Ok(spec)
}

/// As the file has them.
fn in_order<T>(entries: &BTreeMap<Text, T>) -> Vec<(&Text, &T)> {
    let mut entries = Vec::from_iter(entries);
    entries.sort_by_key(|(name, _)| name.span().start);
    entries
}

/// A plain string stands for a table with that one `key`.
fn long_form<'de, T: Deserialize<'de>>(typed: &Spanned<Value>, key: &str) -> Result<T> {
    let long = match typed.get_ref() {
        Value::Table(_) => typed.get_ref().clone(),
        short => Value::Table(toml::Table::from_iter([(key.to_owned(), short.clone())])),
    };
    long.try_into().map_err(|error: toml::de::Error| at(typed, error.message()))
}

fn part_name(typed: &Text) -> Result<String> {
    let name = column_name(typed.get_ref());
    if name == typed.get_ref().to_lowercase() && name.starts_with(char::is_alphabetic) {
        return Ok(name);
    }
    let shown = quoted(typed.get_ref());
    Err(at(
        typed,
        format!(
            "{shown} cannot be a name; use letters and digits with `_` between them, and give it a `title`"
        ),
    ))
}
