//! The model: tables over cells, indexes and triggers. It is one cell, and so has versions.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use cellcube_store::{Commit, Settlement, Version};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::catalog::{Catalog, encode, model_cell};
use crate::cube::Cube;
use crate::field::Field;
use crate::schema::{Column, ColumnType, TableSchema};
use crate::{CubeError, Result};

/// The first column of a table over cells.
pub const ROW_KEY: &str = "row_key";

/// What is stored is checked and complete, so that reading it needs no parser and no default.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Model {
    /// The file, as it was applied.
    pub text: String,
    pub tables: BTreeMap<String, Arc<Declared>>,
    pub indexes: BTreeMap<String, IndexSpec>,
    pub triggers: BTreeMap<String, TriggerSpec>,
}

/// A table with a row for each row key whose first source has a current cell.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Declared {
    /// Each names another column.
    pub sources: Vec<Source>,
    /// Names of fields.
    pub slicers: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Source {
    pub column: String,
    pub fields: Vec<Field>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct IndexSpec {
    pub over: Indexed,
    /// The first is the shard key. None is nested.
    pub fields: Vec<Field>,
    /// They are copied as they are, whatever their type.
    pub copy: Vec<Field>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Indexed {
    Column(String),
    Table(String),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TriggerSpec {
    pub columns: Vec<String>,
    pub tables: Vec<String>,
    pub webhook: Option<Webhook>,
    pub from_beginning: bool,
    pub batch: usize,
    pub attempts: u32,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Webhook {
    pub url: String,
    /// The environment variable that holds the secret, which is itself never stored.
    pub secret_env: String,
}

#[derive(Clone, Debug)]
pub struct Applied {
    /// Such as "add index trips_by_driver".
    pub changes: Vec<String>,
    pub version: Version,
}

impl Declared {
    pub(crate) fn fields(&self) -> impl Iterator<Item = &Field> {
        self.sources.iter().flat_map(|source| &source.fields)
    }

    /// Its id changes with the declaration, so that no row read under another is kept.
    pub(crate) fn schema(&self, name: &str) -> TableSchema {
        let column = |name: &str, title, kind| Column {
            name: name.to_owned(),
            title,
            kind,
            exceeds_f64: false,
        };
        let mut columns = vec![column(ROW_KEY, ROW_KEY.to_owned(), ColumnType::Text)];
        for Source { column: source, fields } in &self.sources {
            let title = |field: &Field| format!("{source}.{}", field.path.join("."));
            columns
                .extend(fields.iter().map(|field| column(&field.name, title(field), field.kind)));
        }
        let place = |slicer: &String| columns.iter().position(|column| column.name == *slicer);
        let slicers: Vec<usize> = self.slicers.iter().filter_map(place).collect();
        let (id, key) =
            (Uuid::new_v5(&Uuid::nil(), &encode(&(name, self))), [&[0], &slicers[..]].concat());
        TableSchema { id, name: name.to_owned(), version: 1, columns, key, slicers }
    }
}

impl Cube {
    pub fn model(&self) -> Result<Arc<Model>> {
        Ok(self.catalog()?.model.clone())
    }

    /// Puts a model in place of the stored one. The same model again makes no new version.
    pub fn apply(&self, model: &Model, message: Option<String>, dry_run: bool) -> Result<Applied> {
        let catalog = self.catalog()?;
        let mut changes = model.changes_from(&catalog)?;
        if dry_run || *model == *catalog.model {
            return Ok(Applied { changes, version: catalog.version.clone() });
        }
        drop(catalog);
        let commit = self.store().begin().commit(|| {
            changes = model.changes_from(&*self.catalog()?)?;
            let message =
                message.or_else(|| Some(changes.join(", ")).filter(|all| !all.is_empty()));
            let commit = Commit { source: "apply".to_owned(), message, ..Commit::default() };
            Ok::<_, CubeError>(Settlement {
                commit,
                catalog: vec![model_cell(model)],
                cells: Vec::new(),
            })
        })?;
        Ok(Applied { changes, version: commit.version })
    }
}

impl Model {
    fn changes_from(&self, catalog: &Catalog) -> Result<Vec<String>> {
        let is_loaded =
            |name: &&String| catalog.tables.get(*name).is_some_and(|t| t.declared.is_none());
        if let Some(name) = self.tables.keys().find(is_loaded) {
            return Err(CubeError::Invalid(format!(
                "the model declares `{name}`, which is a loaded table; choose another name, or drop that one"
            )));
        }
        let old = &catalog.model;
        let tables = differences("table", &old.tables, &self.tables);
        let indexes = differences("index", &old.indexes, &self.indexes);
        Ok([tables, indexes, differences("trigger", &old.triggers, &self.triggers)].concat())
    }
}

fn differences<T: PartialEq>(
    kind: &str,
    old: &BTreeMap<String, T>,
    new: &BTreeMap<String, T>,
) -> Vec<String> {
    let difference = |name: &String| {
        let verb = match (old.get(name), new.get(name)) {
            (None, _) => "add",
            (_, None) => "remove",
            (old, new) => (old != new).then_some("change")?,
        };
        Some(format!("{verb} {kind} {name}"))
    };
    BTreeSet::from_iter(old.keys().chain(new.keys())).into_iter().filter_map(difference).collect()
}
