//! Opens a store, reads what has been committed, and clears away what never will be.

use std::collections::HashMap;
use std::fs::{self, File};
use std::ops::ControlFlow;
use std::path::{Path, PathBuf};

use crate::backend::{Backend, BatchState, Durability, Result, Span};
use crate::batch::Batch;
use crate::cell::{AddedId, BatchId, Cell, CellView, Digest, RowKey};
use crate::commit::{COMMIT_COLUMN, Commit, MAIN_BRANCH, Version};
use crate::error::StoreError;
use crate::shard::ShardMap;
use crate::sqlite::Sqlite;

pub struct Store {
    /// Home comes first.
    pub(crate) databases: Vec<Box<dyn Backend>>,
    pub(crate) map: ShardMap,
}

/// A commit, with the catalog cells that were written with it.
#[derive(Clone, Debug)]
pub struct LogEntry {
    pub commit: Commit,
    pub catalog: Vec<Cell>,
}

impl Store {
    pub fn open(folder: &Path) -> Result<Self> {
        let missing = || StoreError::Missing(folder.to_owned());
        let home = Sqlite::open(&database_path(folder, 0))?.ok_or_else(missing)?;
        let map = rmp_serde::from_slice(&home.shard_map()?).ok().filter(ShardMap::is_whole);
        let map = map.ok_or_else(|| StoreError::Damaged("its shard map cannot be read".into()))?;
        let mut databases: Vec<Box<dyn Backend>> = vec![Box::new(home)];
        for number in 1..map.databases {
            let path = database_path(folder, number);
            let lost = || StoreError::Damaged(format!("{} is missing", path.display()));
            databases.push(Box::new(Sqlite::open(&path)?.ok_or_else(lost)?));
        }
        Ok(Self { databases, map })
    }

    /// Opens the store in `folder`, or makes one there with its shards spread over `databases`.
    pub fn open_or_create(folder: &Path, databases: usize) -> Result<Self> {
        match Self::open(folder) {
            Err(StoreError::Missing(_)) => {}
            other => return other,
        }
        fs::create_dir_all(folder).map_err(StoreError::io(folder))?;
        let lock = File::create(folder.join("create.lock")).map_err(StoreError::io(folder))?;
        lock.lock().map_err(StoreError::io(folder))?;
        if Sqlite::open(&database_path(folder, 0))?.is_none() {
            let map = ShardMap::even(databases);
            let body = rmp_serde::to_vec_named(&map).expect("a shard map is plain data");
            // Home comes last: once it exists, so does the whole store.
            for number in (0..databases).rev() {
                let map = (number == 0).then_some((map.epoch, &body[..]));
                Sqlite::create(&database_path(folder, number), map)?;
            }
            // SQLite syncs the folder's entries, but not the entry of the folder itself.
            #[cfg(unix)]
            File::open(folder.join(".."))
                .and_then(|parent| parent.sync_all())
                .map_err(StoreError::io(folder))?;
        }
        Self::open(folder)
    }

    pub fn begin(&self) -> Batch<'_> {
        Batch::new(self)
    }

    /// The commits on main since `version`, each with its cells of the `catalog` columns.
    pub fn log(&self, catalog: &[&str], since: &Version) -> Result<Vec<LogEntry>> {
        let columns = [catalog, &[COMMIT_COLUMN]].concat();
        let (mut entries, mut cells) = (Vec::new(), Vec::new());
        for cell in self.home().log(&columns, since.commit_number())? {
            if cell.column != COMMIT_COLUMN {
                cells.push(cell);
                continue;
            }
            let commit: Commit = rmp_serde::from_slice(&cell.body.unwrap_or_default())
                .map_err(|e| StoreError::Damaged(format!("commit {}: {e}", cell.added_id.0)))?;
            let catalog = std::mem::take(&mut cells);
            if commit.branch.as_deref().is_none_or(|branch| branch == MAIN_BRANCH) {
                entries.push(LogEntry { commit, catalog });
            }
        }
        if let Some(latest) = entries.last() {
            self.check_reached(&latest.commit.version)?;
        }
        Ok(entries)
    }

    /// A database put back from an older copy would otherwise show half of a load.
    fn check_reached(&self, version: &Version) -> Result<()> {
        for (number, (database, named)) in self.databases.iter().zip(&version.positions).enumerate()
        {
            if database.position()?.added_id < named.added_id {
                return Err(StoreError::Damaged(format!(
                    "database {number} has lost cells that version {version} holds"
                )));
            }
        }
        Ok(())
    }

    /// Where the cells of a batch lie.
    pub fn spans(&self, batch: BatchId) -> Result<Vec<Span>> {
        let mut all = Vec::new();
        for (database, backend) in self.databases.iter().enumerate() {
            all.extend(backend.spans(batch)?.into_iter().map(|span| Span { database, ..span }));
        }
        Ok(all)
    }

    /// Visits the cells of a span in the order in which they were written.
    pub fn read<E: From<StoreError>>(
        &self,
        span: &Span,
        mut visit: impl FnMut(CellView<'_>) -> std::result::Result<(), E>,
    ) -> std::result::Result<(), E> {
        let (mut outcome, mut cells) = (Ok(()), 0);
        self.databases[span.database].read(span, &mut |cell| {
            cells += 1;
            outcome = visit(cell);
            if outcome.is_ok() { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
        })?;
        outcome?;
        let (first, last) = (span.first.0, span.last.0);
        if cells != last - first + 1 {
            let cause = format!("some of the cells {first} to {last} are missing");
            return Err(StoreError::Damaged(cause).into());
        }
        Ok(())
    }

    /// For each key, the digest of its current loaded cell in `column` at `version`; `None` if it
    /// has none, or a tombstone. Sorted keys are found fastest.
    pub fn digests(
        &self,
        column: &str,
        keys: &[RowKey],
        version: &Version,
    ) -> Result<Vec<Option<Digest>>> {
        let mut commits = HashMap::new();
        let mut latest = vec![(AddedId::default(), None); keys.len()];
        let mut failure = None;
        for (number, database) in self.databases.iter().enumerate() {
            let all = keys.iter().copied().enumerate();
            let mut here = all.filter(|&(_, key)| self.map.database_of(key) == number);
            database.look_up(column, &mut here, &mut |index, batch, digest| {
                let state = commits.entry(batch).or_insert_with(|| {
                    self.home().batch_state(batch).unwrap_or_else(|error| {
                        failure = Some(error);
                        None
                    })
                });
                if let Some(BatchState::Committed(commit)) = *state
                    && commit <= version.commit_number()
                    && commit > latest[index].0
                {
                    latest[index] = (commit, digest);
                }
            })?;
        }
        failure.map_or_else(|| Ok(latest.into_iter().map(|(_, digest)| digest).collect()), Err)
    }

    /// Aborts every batch whose loader has died, and deletes its cells. Says how many there were.
    pub fn sweep(&self) -> Result<usize> {
        let mut swept = 0;
        for batch in self.home().unfinished_batches()? {
            // A loader takes its hold under this lock too, so none is caught halfway.
            let lock = self.home().begin(Durability::Staged)?;
            let hold = self.home().hold(batch)?;
            drop(lock);
            if hold.is_some() {
                swept += usize::from(self.discard(batch)?);
            }
        }
        Ok(swept)
    }

    /// Aborts a batch, unless it has committed: the two compete for its one row in home.
    pub fn abort(&self, batch: BatchId) -> Result<bool> {
        let mut transaction = self.home().begin(Durability::Durable)?;
        transaction.move_batch(batch, Some(BatchState::Open), Some(BatchState::Aborted))?;
        transaction.commit()?;
        Ok(self.home().batch_state(batch)? == Some(BatchState::Aborted))
    }

    /// The caller holds the batch, so no cell of it can arrive after the last is deleted.
    pub(crate) fn discard(&self, batch: BatchId) -> Result<bool> {
        if !self.abort(batch)? {
            return Ok(false);
        }
        for span in self.spans(batch)? {
            let mut transaction = self.databases[span.database].begin(Durability::Durable)?;
            transaction.erase(&span)?;
            transaction.commit()?;
        }
        let mut transaction = self.home().begin(Durability::Staged)?;
        transaction.move_batch(batch, Some(BatchState::Aborted), None)?;
        transaction.commit()?;
        Ok(true)
    }

    pub(crate) fn home(&self) -> &dyn Backend {
        &*self.databases[0]
    }
}

fn database_path(folder: &Path, number: usize) -> PathBuf {
    folder.join(format!("cells-{number}.sqlite"))
}
