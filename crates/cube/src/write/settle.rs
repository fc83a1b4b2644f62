//! Squares a load with the table as it stands at the commit.
//!
//! The work is done once before the commit lock is taken. Under the lock it is done again only
//! if another commit has touched the table in between.

use std::collections::BTreeSet;
use std::sync::Arc;

use cellcube_store::{AddedId, BatchId, Commit, Counts, Settlement, TableChange, Version};

use super::Load;
use super::replace::Removal;
use crate::catalog::{TableInfo, shape_cell, table_cell};
use crate::schema::TableSchema;
use crate::{CubeError, Result};

pub(super) struct Settler<'a> {
    load: Load<'a>,
    batch: BatchId,
    /// With the table's latest commit when it was made.
    prepared: Option<(Option<AddedId>, Settlement)>,
    /// The version at which it was made.
    seen: Version,
}

impl<'a> Settler<'a> {
    pub fn new(load: Load<'a>, batch: BatchId) -> Self {
        Self { load, batch, prepared: None, seen: Version::default() }
    }

    pub fn finish(mut self) -> Result<Settlement> {
        self.prepare()?;
        Ok(self.prepared.expect("just prepared").1)
    }

    /// The commit and the version that it was settled at, if the load only writes its own rows, so
    /// that no other such load can change what it does unless it has one of their keys.
    pub fn plain(&self) -> Option<(&Commit, &Version)> {
        let (_, Settlement { commit, cells, catalog }) = self.prepared.as_ref()?;
        let is_alone = self.load.replacement.is_none() && !self.load.options.sole_source;
        (is_alone && cells.is_empty() && catalog.is_empty()).then_some((commit, &self.seen))
    }

    pub fn prepare(&mut self) -> Result<()> {
        let load = &mut self.load;
        let (store, catalog) = (load.cube.store(), load.cube.catalog()?);
        if catalog.table_id(&load.schema.name) != load.schema.id {
            return Err(load.conflict("dropped"));
        }
        let current = catalog.tables.get(&load.schema.name).cloned();
        if current.as_ref().is_some_and(|table| table.declared.is_some()) {
            catalog.outline(&load.cube.home).loaded_info(&load.schema.name)?;
        }
        let last_commit = current.as_ref().map(|table| table.last_commit);
        if self.prepared.as_ref().is_some_and(|(seen, _)| *seen == last_commit) {
            return Ok(());
        }
        let version = catalog.version.clone();
        drop(catalog);

        let schema = load.schema_after(current.as_ref())?;
        let mut counts = Counts { added: load.rows, ..Counts::default() };
        let mut removal = Removal::default();
        if let Some(current) = current.as_ref().filter(|table| table.rows > 0) {
            if !schema.key.is_empty() {
                counts = load.keys.count(store, &version)?;
            }
            if let Some(replacement) = &mut load.replacement {
                let info = TableInfo { schema: Arc::new(schema.clone()), ..current.clone() };
                removal = replacement.removal(load.cube, &info, &load.keys)?;
                counts.removed = removal.rows;
            }
        }

        let mut catalog = Vec::new();
        if current.as_ref().is_none_or(|table| table.schema.version != schema.version) {
            catalog.push(table_cell(&schema.name, Some(&schema)));
        }
        let slices: BTreeSet<_> = load.slices.keys().chain(&removal.touched).collect();
        for &slice in &slices {
            let before = current.as_ref().and_then(|table| table.slices.get(slice));
            let remaining = before.filter(|_| !removal.cleared.contains(slice));
            let after = match load.slices.get(slice) {
                Some(lineup) => Some(lineup.settle(&schema, remaining)?),
                None => remaining.cloned(),
            };
            if after.as_ref() != before {
                catalog.push(shape_cell(schema.id, slice, after));
            }
        }

        let change = TableChange {
            table: schema.id,
            schema_version: schema.version,
            batches: vec![self.batch],
            slices: slices.into_iter().cloned().collect(),
            counts,
        };
        let (source, message) = (load.options.source.clone(), load.options.message.clone());
        let files = load.options.files.clone();
        let author = load.options.author.clone();
        let commit =
            Commit { source, files, message, author, tables: vec![change], ..Commit::default() };
        self.prepared = Some((last_commit, Settlement { commit, cells: removal.cells, catalog }));
        self.seen = version;
        Ok(())
    }
}

impl Load<'_> {
    fn schema_after(&self, current: Option<&TableInfo>) -> Result<TableSchema> {
        let Some(current) = current else { return Ok(self.schema.clone()) };
        if self.options.sole_source && current.sole_source.as_ref() != Some(&self.options.source) {
            return Err(self.conflict("wrote to"));
        }
        // A replacement's condition was compiled for this load's types, and fits no others.
        let usable = |merged: &TableSchema| {
            self.replacement.is_none() || merged.kinds() == self.schema.kinds()
        };
        let merged = current.schema.merged(&self.schema).filter(usable);
        let mut merged = merged.ok_or_else(|| self.conflict("made or changed the columns of"))?;
        merged.version += u32::from(merged != *current.schema);
        Ok(merged)
    }

    fn conflict(&self, what: &'static str) -> CubeError {
        CubeError::Conflict { table: self.schema.name.clone(), what }
    }
}
