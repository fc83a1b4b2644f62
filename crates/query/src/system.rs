//! `system.rollups` and `system.caches`, which tell of this process.

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, RecordBatch, StringArray};
use cellcube_cube::rollup::RollupStatus;
use cellcube_cube::{quoted, suggestion};
use datafusion::catalog::{MemTable, MemorySchemaProvider, SchemaProvider};
use datafusion::common::DataFusionError;

use crate::engine::Engine;
use crate::error::QueryError;

pub(crate) const SCHEMA: &str = "system";

type Columns = Vec<(&'static str, ArrayRef)>;

/// Only the `wanted` ones, since a process with no server builds the rollups in order to list them.
pub(crate) fn tables<'a>(
    engine: &Engine,
    wanted: impl Iterator<Item = &'a str>,
) -> Result<Arc<dyn SchemaProvider>, QueryError> {
    let schema = MemorySchemaProvider::new();
    for name in wanted.collect::<BTreeSet<_>>() {
        let columns = match name {
            "rollups" => rollups(engine)?,
            "caches" => caches(engine),
            _ => {
                let hint = suggestion(name, ["caches", "rollups"]);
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
    for table in outline.model.cubes.values().map(|cube| &cube.table).collect::<BTreeSet<_>>() {
        for listed in engine.rollups.of(&engine.state, &outline, table).iter() {
            let table = table.clone();
            rows.push(match listed {
                Ok(declared) => {
                    let keys = declared.rollup.schema.columns.iter().map(|column| &*column.name);
                    let (keys, kept) =
                        (Some(Vec::from_iter(keys).join(", ")), Some(declared.kept.join(", ")));
                    Row {
                        name: declared.name.clone(),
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

fn caches(engine: &Engine) -> Columns {
    let both = [engine.partials.status(), engine.plans.status()];
    vec![
        ("name", texts([Some("partials"), Some("plans")])),
        ("entries", numbers(both.map(|cache| Some(cache.entries)))),
        ("bytes", numbers([Some(both[0].bytes), None])),
        ("budget_bytes", numbers([Some(both[0].budget_bytes), None])),
        ("hits", numbers(both.map(|cache| Some(cache.hits)))),
        ("misses", numbers(both.map(|cache| Some(cache.misses)))),
    ]
}

fn texts<'a>(values: impl IntoIterator<Item = Option<&'a str>>) -> ArrayRef {
    Arc::new(StringArray::from_iter(values))
}

fn numbers(values: impl IntoIterator<Item = Option<u64>>) -> ArrayRef {
    Arc::new(Int64Array::from_iter(values.into_iter().map(|value| value.map(u64::cast_signed))))
}
