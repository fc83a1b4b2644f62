//! One store, opened in this process.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use cellcube_cube::{Cube, table_name};
use cellcube_ingest::{LoadOptions, Progress};
use cellcube_query::Engine;
use cellcube_store::{Counts, Store};
use tokio::runtime::{Handle, Runtime};

use crate::{Answer, Error};

/// A store and its tables. Its methods block, and any number of threads may call them. Other
/// processes may use the same store meanwhile.
pub struct Database {
    engine: Arc<Engine>,
    /// `None` only while it is dropped.
    runtime: Option<Runtime>,
}

/// What a load did.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct LoadReport {
    /// Names the state of the store just after the load.
    pub version: String,
    /// Rows with a new key, or all rows if the table has no key.
    pub added: u64,
    /// Rows that took the place of another with the same key.
    pub changed: u64,
    /// Rows that were there already, exactly so.
    pub unchanged: u64,
    /// Stored rows that [`LoadOptions::replace`] took away.
    pub removed: u64,
    /// Warnings, none of which stopped the load.
    pub notes: Vec<String>,
}

impl Database {
    /// Opens the store in `folder`, which must exist.
    pub fn open(folder: impl AsRef<Path>) -> Result<Self, Error> {
        Self::new(Store::open(folder.as_ref())?)
    }

    /// Opens the store in `folder`, or makes an empty one there.
    pub fn open_or_create(folder: impl AsRef<Path>) -> Result<Self, Error> {
        Self::new(Store::open_or_create(folder.as_ref(), 1)?)
    }

    fn new(store: Store) -> Result<Self, Error> {
        let engine = Arc::new(Engine::new(Arc::new(Cube::new(store))));
        Ok(Self { engine, runtime: Some(cellcube_query::runtime()?) })
    }

    /// Loads CSV or Parquet files, all or nothing, making the table if need be. When it returns,
    /// the load is on disk and every later query sees it.
    pub fn load(
        &self,
        table: &str,
        files: &[impl AsRef<Path>],
        options: &LoadOptions,
    ) -> Result<LoadReport, Error> {
        let files: Vec<PathBuf> = files.iter().map(|file| file.as_ref().to_owned()).collect();
        self.load_watched(table, &files, options, &|_, _, _| ())
    }

    #[doc(hidden)]
    pub fn load_watched(
        &self,
        table: &str,
        files: &[PathBuf],
        options: &LoadOptions,
        progress: Progress<'_>,
    ) -> Result<LoadReport, Error> {
        let report = cellcube_ingest::load(&self.engine, table, files, options, progress)?;
        let Counts { added, changed, unchanged, removed } = report.counts;
        Ok(LoadReport {
            version: report.version,
            added,
            changed,
            unchanged,
            removed,
            notes: report.notes,
        })
    }

    /// Starts a query, which reads one version of the store however long it runs.
    pub fn sql(&self, query: &str) -> Result<Answer<'_>, Error> {
        Answer::start(self, query)
    }

    /// The names of the tables, in order.
    pub fn tables(&self) -> Result<Vec<String>, Error> {
        Ok(self.engine.cube().outline()?.tables.keys().cloned().collect())
    }

    /// Removes a table, and gives the version without it. Its name is then free for a new one.
    pub fn drop_table(&self, table: &str) -> Result<String, Error> {
        Ok(self.engine.cube().drop_table(&table_name(table)?)?.to_string())
    }

    #[doc(hidden)]
    pub fn internals(&self) -> (&Arc<Engine>, &Handle) {
        (&self.engine, self.runtime.as_ref().expect("not being dropped").handle())
    }
}

impl Drop for Database {
    fn drop(&mut self) {
        // Waiting for its threads would panic where the caller is itself asynchronous.
        self.runtime.take().into_iter().for_each(Runtime::shutdown_background);
    }
}
