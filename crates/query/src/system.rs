//! The tables of the schema `system`, which tell of this process.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, RecordBatch, StringArray};
use arrow::util::display::array_value_to_string;
use cellcube_cube::rollup::RollupStatus;
use cellcube_cube::scan::CacheStatus;
use cellcube_cube::{CubeError, Snapshot, Usage, quoted, suggestion};
use datafusion::catalog::{MemTable, MemorySchemaProvider, SchemaProvider};
use datafusion::common::DataFusionError;

use crate::engine::Engine;
use crate::error::QueryError;

pub(crate) const SCHEMA: &str = "system";

type Columns = Vec<(&'static str, ArrayRef)>;

/// Only the `wanted` ones, since a process with no server reads tables and builds rollups to list them.
pub(crate) fn tables<'a>(
    engine: &Engine,
    wanted: impl Iterator<Item = &'a str>,
) -> Result<Arc<dyn SchemaProvider>, QueryError> {
    let schema = MemorySchemaProvider::new();
    for name in wanted.collect::<BTreeSet<_>>() {
        let columns = match name {
            "rollups" => rollups(engine)?,
            "memory" => memory(engine)?,
            "caches" => caches(engine),
            "sources" => sources(engine)?,
            "process" => process(engine),
            _ => {
                let hint = suggestion(name, ["caches", "memory", "process", "rollups", "sources"]);
                return Err(QueryError::Invalid(format!(
                    "there is no system table {}; {hint}",
                    quoted(name)
                )));
            }
        };
        let batch = RecordBatch::try_from_iter(columns).map_err(DataFusionError::from)?;
        schema.register_table(
            name.to_owned(),
            Arc::new(MemTable::try_new(batch.schema(), vec![vec![batch]])?),
        )?;
    }
    Ok(Arc::new(schema))
}

/// Each table, with the engine that keeps it, or with those of this worker's parts.
fn kept<'a>(
    engine: &'a Engine,
    parts: &'a [Arc<Engine>],
    latest: &Snapshot,
    tables: BTreeSet<&'a String>,
) -> Vec<(&'a Engine, &'a String)> {
    let engines = || [engine].into_iter().chain(parts.iter().map(Arc::as_ref));
    let all = tables.into_iter().flat_map(|table| engines().map(move |engine| (engine, table)));
    all.filter(|(engine, table)| engine.keeps(latest, table)).collect()
}

fn of_part(engine: &Engine, name: String) -> String {
    engine
        .cube()
        .part()
        .map(|part| format!("{name} ({part})").trim_start().to_owned())
        .unwrap_or(name)
}

fn rollups(engine: &Engine) -> Result<Columns, QueryError> {
    struct Row {
        name: String,
        table: String,
        keys: Option<String>,
        kept: Option<String>,
        status: RollupStatus,
    }
    if !engine.builds_in_background() {
        engine.build_rollups()?;
    }
    let (outline, mut rows) = (engine.cube().outline()?, Vec::new());
    let (tables, parts) = (outline.model.cubes.values().map(|cube| &cube.table), engine.parts());
    for (engine, table) in kept(engine, &parts, &outline, tables.collect()) {
        // A part's rollups are of its own reading of the model.
        let outline = engine.cube().outline()?;
        for listed in engine.rollups.of(&engine.state, &outline, table).iter() {
            let table = table.clone();
            rows.push(match listed {
                Ok(declared) => {
                    let keys = declared.rollup.schema.columns.iter().map(|column| &*column.name);
                    let (keys, kept) =
                        (Some(Vec::from_iter(keys).join(", ")), Some(declared.kept.join(", ")));
                    Row {
                        name: of_part(engine, declared.name.clone()),
                        table,
                        keys,
                        kept,
                        status: declared.rollup.status(),
                    }
                }
                Err((name, error)) => {
                    let status =
                        RollupStatus { error: Some(error.to_string()), ..RollupStatus::default() };
                    Row { name: name.clone(), table, keys: None, kept: None, status }
                }
            });
        }
    }
    let state = |row: &Row| match row.status {
        RollupStatus { error: Some(_), .. } => "failed",
        RollupStatus { size: None, .. } => "building",
        _ => "ready",
    };
    Ok(vec![
        ("name", texts(rows.iter().map(|row| Some(&*row.name)))),
        ("table_name", texts(rows.iter().map(|row| Some(&*row.table)))),
        ("state", texts(rows.iter().map(|row| Some(state(row))))),
        ("groups", numbers(rows.iter().map(|row| Some(row.status.size?.0)))),
        ("bytes", numbers(rows.iter().map(|row| Some(row.status.size?.1)))),
        ("hits", numbers(rows.iter().map(|row| Some(row.status.hits)))),
        ("keys", texts(rows.iter().map(|row| row.keys.as_deref()))),
        ("aggregates", texts(rows.iter().map(|row| row.kept.as_deref()))),
        ("error", texts(rows.iter().map(|row| row.status.error.as_deref()))),
    ])
}

fn memory(engine: &Engine) -> Result<Columns, QueryError> {
    let mut rows = Vec::new();
    let (outline, parts) = (engine.cube().outline()?, engine.parts());
    for (engine, name) in kept(engine, &parts, &outline, outline.tables.keys().collect()) {
        let table = match engine.cube().current(name) {
            // That is when these figures are needed most.
            Err(CubeError::Memory(_)) => {
                rows.push((
                    name.clone(),
                    None,
                    None,
                    Usage { state: "no room", ..Usage::default() },
                ));
                continue;
            }
            store => store?.loaded.remove(name),
        };
        let Some(table) = table else { continue };
        let (schema, values) = (&table.info.schema, table.info.slicer_values()?);
        let slice = |place: usize| {
            let value = |(name, values): (&str, &ArrayRef)| {
                Ok(format!("{name}={}", array_value_to_string(values, place)?))
            };
            let parts = schema.names(&schema.slicers).into_iter().zip(&values).map(value);
            parts.collect::<Result<Vec<_>, DataFusionError>>().map(|parts| parts.join(", "))
        };
        let slices =
            table.info.slices.keys().enumerate().map(|(place, key)| Ok((key, slice(place)?)));
        let slices = slices.collect::<Result<HashMap<_, _>, QueryError>>()?;
        let named = |usage: Usage| {
            (
                name.clone(),
                slices.get(&usage.slice).map(|own| of_part(engine, own.clone())),
                Some(schema.columns[usage.column].name.clone()),
                usage,
            )
        };
        rows.extend(table.usage().into_iter().map(named));
    }
    let figures = |figure: fn(&Usage) -> u64| numbers(rows.iter().map(|row| Some(figure(&row.3))));
    Ok(vec![
        ("table_name", texts(rows.iter().map(|row| Some(&*row.0)))),
        ("slice", texts(rows.iter().map(|row| row.1.as_deref()))),
        ("column_name", texts(rows.iter().map(|row| row.2.as_deref()))),
        ("state", texts(rows.iter().map(|row| Some(row.3.state)))),
        ("rows", figures(|usage| usage.rows)),
        ("live_bytes", figures(|usage| usage.live_bytes)),
        ("garbage_bytes", figures(|usage| usage.garbage_bytes)),
        ("bitmap_bytes", figures(|usage| usage.bitmap_bytes)),
        ("resident_bytes", figures(|own| own.live_bytes + own.garbage_bytes - own.swapped_bytes)),
        ("swapped_bytes", figures(|usage| usage.swapped_bytes)),
    ])
}

fn process(engine: &Engine) -> Columns {
    let (status, bytes) =
        (engine.cube().memory().status(), |own: usize| numbers([Some(own as u64)]));
    vec![
        ("budget_bytes", bytes(status.budget_bytes)),
        ("resident_bytes", numbers([status.resident_bytes.map(|own| own as u64)])),
        ("blocks", bytes(status.blocks)),
        ("block_bytes", bytes(status.block_bytes)),
        ("swap_bytes", numbers([Some(status.swap_bytes)])),
        ("query_bytes", bytes(status.query_bytes)),
    ]
}

fn caches(engine: &Engine) -> Columns {
    let all = engine.caches();
    let figures = |of: fn(&CacheStatus) -> Option<u64>| numbers(all.iter().map(|(_, own)| of(own)));
    vec![
        ("name", texts(all.iter().map(|(name, _)| Some(*name)))),
        ("entries", figures(|own| Some(own.entries))),
        ("bytes", figures(|own| (own.budget_bytes > 0).then_some(own.bytes))),
        ("budget_bytes", figures(|own| (own.budget_bytes > 0).then_some(own.budget_bytes))),
        ("hits", figures(|own| Some(own.hits))),
        ("misses", figures(|own| Some(own.misses))),
    ]
}

fn sources(engine: &Engine) -> Result<Columns, QueryError> {
    let model = engine.cube().model()?;
    let all = Vec::from_iter(model.sources.keys().map(|name| engine.source_status(name)));
    Ok(vec![
        ("name", texts(model.sources.keys().map(|name| Some(&**name)))),
        ("breaker", texts(all.iter().map(|own| Some(if own.is_open { "open" } else { "closed" })))),
        ("calls", numbers(all.iter().map(|own| Some(own.calls)))),
        ("failures", numbers(all.iter().map(|own| Some(own.failures)))),
        ("last_error", texts(all.iter().map(|own| own.last_error.as_deref()))),
    ])
}

fn texts<'a>(values: impl IntoIterator<Item = Option<&'a str>>) -> ArrayRef {
    Arc::new(StringArray::from_iter(values))
}

fn numbers(values: impl IntoIterator<Item = Option<u64>>) -> ArrayRef {
    Arc::new(Int64Array::from_iter(values.into_iter().map(|value| value.map(u64::cast_signed))))
}
