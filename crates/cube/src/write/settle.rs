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
use crate::snapshot::Snapshot;
use crate::{CubeError, Result};

pub(super) struct Settler<'a> {
    load: Load<'a>,
    batch: BatchId,
    rejected: u64,
    /// With the table's latest commit when it was made.
    prepared: Option<(Option<AddedId>, Settlement)>,
    /// The version at which it was made.
    seen: Version,
}

impl<'a> Settler<'a> {
    pub fn new(load: Load<'a>, batch: BatchId, rejected: u64) -> Self {
        Self { load, batch, rejected, prepared: None, seen: Version::default() }
    }

    pub fn finish(mut self) -> Result<Settlement> {
        self.prepare()?;
        Ok(self.prepared.expect("just prepared").1)
    }

    /// The commit and the version that it was settled at, if the load only writes its own rows, so
    /// that no other such load can change what it does unless it has one of their keys.
    pub fn plain(&self) -> Option<(&Commit, &Version)> {
        let (_, Settlement { commit, cells, catalog }) = self.prepared.as_ref()?;
        let is_alone = self.load.replacement.is_none()
            && self.load.removed.is_empty()
            && !self.load.options.sole_source
            && self.load.branch.is_none();
        (is_alone && cells.is_empty() && catalog.is_empty()).then_some((commit, &self.seen))
    }

    pub fn prepare(&mut self) -> Result<()> {
        let load = &mut self.load;
        let now = load.standing()?;
        let current = now.tables.get(&load.schema.name).cloned();
        let last_commit = current.as_ref().map(|table| table.last_commit);
        if self.prepared.as_ref().is_some_and(|(seen, _)| *seen == last_commit) {
            return Ok(());
        }

        let schema = load.schema_after(current.as_ref())?;
        let mut counts = Counts { added: load.rows, ..Counts::default() };
        let mut removal = Removal::default();
        let mut overwritten = last_commit.unwrap_or_default();
        if let Some(current) = current.as_ref().filter(|table| table.rows > 0) {
            if !schema.key.is_empty() {
                let last;
                (counts, last) = load.keys.count(load.cube.store(), &now)?;
                overwritten = if load.replacement.is_some() { overwritten } else { last };
            }
            if let Some(replacement) = &mut load.replacement {
                let info = TableInfo { schema: Arc::new(schema.clone()), ..current.clone() };
                let branch = load.branch.as_ref().map(|branch| &*branch.name);
                removal = replacement.removal(load.cube, &info, branch, &load.keys)?;
            } else if !load.removed.is_empty() {
                removal = load.removal_by_key(&now)?;
            }
        }
        (counts.removed, counts.rejected) = (removal.rows, self.rejected);
        match &load.options.rewrites {
            Some(read) if overwritten > read.commit_number() => {
                return Err(load.conflict("wrote to"));
            }
            Some(_) if counts.added != counts.removed => {
                return Err(CubeError::Invalid(
                    "a row would take the key of another, which would be lost; delete that one first".to_owned(),
                ));
            }
            _ => {}
        }

        let mut catalog = Vec::new();
        if current.as_ref().is_none_or(|table| table.schema.version != schema.version) {
            catalog.push(table_cell(&schema.name, Some(&schema)));
        }
        let slices: BTreeSet<_> = load.slices.keys().chain(&removal.touched).collect();
        for &slice in &slices {
            let before = current.as_ref().and_then(|table| table.slices.get(slice));
            // Rewritten rows keep their scenarios, though none of the old ones remains.
            let is_rewritten = load.options.rewrites.is_some() && load.slices.contains_key(slice);
            let remaining = before.filter(|_| is_rewritten || !removal.cleared.contains(slice));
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
        let (author, branch) =
            (load.options.author.clone(), load.branch.as_ref().map(|own| own.name.clone()));
        let commit = Commit {
            source,
            files,
            message,
            author,
            branch,
            tables: vec![change],
            ..Commit::default()
        };
        self.prepared = Some((last_commit, Settlement { commit, cells: removal.cells, catalog }));
        self.seen = now.version;
        Ok(())
    }
}

impl Load<'_> {
    /// Main or its branch, as that stands, with no rows.
    fn standing(&self) -> Result<Snapshot> {
        let name = &self.schema.name;
        if let Some(branch) = &self.branch {
            let now = self.cube.snapshot_on(&BTreeSet::new(), None, Some(&branch.name))?;
            let same = now.branch.as_ref().filter(|own| own.made == branch.made);
            same.ok_or_else(|| self.conflict("deleted the branch of"))?.check_room()?;
            return self.check_types(&now.tables[name].schema, "a branch").map(|()| now);
        }
        let catalog = self.cube.catalog()?;
        if catalog.table_id(name) != self.schema.id {
            return Err(self.conflict("dropped"));
        }
        let now = catalog.outline(&self.cube.home);
        if now.tables.get(name).is_some_and(|table| table.declared.is_some()) {
            now.loaded_info(name)?;
        }
        Ok(now)
    }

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
