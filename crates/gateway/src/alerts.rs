//! Watches the cubes' limits, and puts a cell whenever one is breached or cleared. A trigger on those
//! cells delivers them.
//!
//! A limit's last cell says how it stood, and a bookmark says how far the log has been looked through. So
//! a restart repeats no alert, and misses none of what happened meanwhile.

use std::collections::HashMap;
use std::error::Error;

use arrow::array::RecordBatch;
use cellcube_cube::model::CubeSpec;
use cellcube_cube::{Mark, Snapshot};
use cellcube_query::{CubeQuery, Engine, Options, Question, Report};
use cellcube_store::{Body, Hold, Put, StoreError, Version};
use futures::executor::block_on_stream;
use serde_json::{Map, Value, json};
use uuid::Uuid;

use crate::format::json::values;

/// Up to so many waiting commits are looked at one by one. Of more, only the outcome is.
const EACH_COMMIT: usize = 64;
/// Frozen: the row key of a limit's alerts derives from it.
const NAMESPACE: Uuid = Uuid::from_bytes(*b"cellcube.limits.");

type Result<T> = std::result::Result<T, Box<dyn Error>>;

/// By cube, the last writes to its tables that have been looked at; and the right to look, which one
/// server has at a time.
#[derive(Default)]
pub(crate) struct Watch(HashMap<String, Vec<Mark>>, Option<Hold>);

impl Watch {
    /// It needs the runtime, and a thread that may block. One cube's failure stops no other.
    pub fn step(&mut self, engine: &Engine) -> Result<()> {
        let (latest, mut outcome) = (engine.cube().outline()?, Ok(()));
        let is_wanted = latest.model.cubes.values().any(|spec| column_of(spec).is_some());
        self.1.take_if(|hold| !is_wanted || !hold.is_held());
        if is_wanted && self.1.is_none() {
            self.1 = engine.cube().store().hold_task("limits")?;
        }
        if self.1.is_none() {
            return outcome;
        }
        self.0.retain(|name, _| latest.model.cubes.contains_key(name));
        for (name, spec) in latest.model.cubes.iter().filter(|(_, spec)| column_of(spec).is_some())
        {
            let marks = latest.marks(&Vec::from_iter(spec.tables().cloned()))?;
            if self.0.get(name) != Some(&marks) {
                match catch_up(engine, name, &latest) {
                    Ok(()) => _ = self.0.insert(name.clone(), marks),
                    Err(error) => outcome = Err(format!("cube `{name}`: {error}").into()),
                }
            }
        }
        outcome
    }
}

fn column_of(spec: &CubeSpec) -> Option<&str> {
    spec.limits.as_ref()?.alerts.as_deref()
}

fn catch_up(engine: &Engine, name: &str, latest: &Snapshot) -> Result<()> {
    let (store, bookmark) = (engine.cube().store(), format!("limits of {name}"));
    if let Some(seen) = store.bookmark(&bookmark)? {
        let tables = latest.model.cubes[name].tables().filter_map(|table| latest.tables.get(table));
        let (ids, mut waiting) = (Vec::from_iter(tables.map(|info| info.schema.id)), Vec::new());
        let listed = store.each_commit(
            &[],
            (seen.commit_number(), latest.version.commit_number()),
            |entry| {
                waiting.extend(
                    entry
                        .commit
                        .tables
                        .iter()
                        .any(|change| ids.contains(&change.table))
                        .then_some(entry.commit.version),
                );
                if waiting.len() > EACH_COMMIT {
                    Err(None)
                } else {
                    Ok::<_, Option<StoreError>>(())
                }
            },
        );
        waiting.pop();
        match listed {
            Err(Some(error)) => return Err(error.into()),
            Err(None) => {}
            // A past version may have a fault that has since been mended, such as a missing rate.
            Ok(()) => waiting.iter().for_each(|version| _ = look(engine, name, latest, version)),
        }
    }
    look(engine, name, latest, &latest.version)?;
    Ok(store.set_bookmark(&bookmark, &latest.version)?)
}

fn look(engine: &Engine, name: &str, latest: &Snapshot, version: &Version) -> Result<()> {
    let (store, spec) = (engine.cube().store(), &latest.model.cubes[name]);
    let (column, table) = (
        column_of(spec).expect("it is watched"),
        &spec.limits.as_ref().expect("it is watched").table,
    );
    let question = Question::Report(name.to_owned(), Report::Limits, CubeQuery::default());
    let answer =
        engine.start(question, &Options { at: Some(version.to_string()), ..Options::default() })?;
    let (schema, ref_key, now) =
        (&latest.info(table)?.schema, version.commit_number().0, store.version()?);
    let mut puts = Vec::new();
    for batch in block_on_stream(answer.batches) {
        for mut limit in objects(&batch?)? {
            let key = Value::from_iter(
                schema.names(&schema.key).into_iter().map(|name| limit.get(name).cloned()),
            );
            let row_key = Uuid::new_v5(&NAMESPACE, json!([name, key]).to_string().as_bytes());
            let last = store.latest(row_key, column, &now)?;
            let told = last
                .as_ref()
                .and_then(|cell| cell.body.as_deref())
                .map(Body::unpack)
                .transpose()?;
            let was_breached = told.is_some_and(|body| body["breached"] == true);
            if limit["breached"] == !was_breached && last.is_none_or(|cell| cell.ref_key < ref_key)
            {
                let slicers = Value::from_iter(answer.about.slicers.clone());
                limit.extend(
                    [
                        ("cube", json!(name)),
                        ("slicers", slicers),
                        ("version", json!(version.to_string())),
                    ]
                    .map(|(name, value)| (name.to_owned(), value)),
                );
                puts.push(Put::new(
                    row_key,
                    column,
                    ref_key,
                    Some(Body::from_value(&limit.into())?),
                )?);
            }
        }
    }
    // A conflict means that another server has told of the same.
    puts.into_iter().try_for_each(|put| store.put(vec![put]).map(drop))?;
    Ok(())
}

fn objects(batch: &RecordBatch) -> Result<Vec<Map<String, Value>>> {
    let (mut all, mut text) = (vec![Map::new(); batch.num_rows()], Vec::new());
    for (field, array) in batch.schema_ref().fields().iter().zip(batch.columns()) {
        let mut column = values(field, array)?;
        for (row, object) in all.iter_mut().enumerate() {
            text.clear();
            if column.is_null(row) {
                text.extend(b"null")
            } else {
                column.encode(row, &mut text)
            }
            object.insert(field.name().clone(), serde_json::from_slice(&text)?);
        }
    }
    Ok(all)
}
