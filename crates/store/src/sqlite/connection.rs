//! Opens, creates and pools the connections to one SQLite file.

use std::ops::Deref;
use std::path::{Path, PathBuf};
use std::time::Duration;

use parking_lot::{FairMutex, Mutex};
use rusqlite::config::DbConfig;
use rusqlite::ffi::SQLITE_IOERR_SHMSIZE;
use rusqlite::{Connection, ErrorCode, OpenFlags};

use super::checkpoint::{Checkpointer, LOG_BYTES};
use super::spare::Spare;
use crate::FORMAT;
use crate::backend::Result;
use crate::error::{StoreError, invalid};
use crate::store::Faults;

const APPLICATION_ID: u32 = u32::from_be_bytes(*b"cube");
/// Several rows with 500 scenarios fit on a page, with no overflow pages to chase.
pub(super) const PAGE_BYTES: u32 = 32 << 10;
const LOCK_WAIT_MILLIS: i32 = 120_000;
const IDLE_CONNECTIONS: usize = 32;
const CACHED_STATEMENTS: usize = 64;

pub struct Sqlite {
    pub(super) path: PathBuf,
    /// This process's writers take turns. At SQLite's own lock, a busy one would starve the rest.
    pub(super) writing: FairMutex<()>,
    faults: Option<Faults>,
    checkpointer: Checkpointer,
    idle: Mutex<Vec<Connection>>,
    /// Last, so that it is dropped after the connections.
    spare: Option<Spare>,
}

impl Sqlite {
    /// `None` if the file is missing, or its creation never finished.
    pub fn open(path: &Path, faults: Option<Faults>) -> Result<Option<Self>> {
        let opened = match Self::try_open(path, faults.clone()) {
            Err(StoreError::Full(_)) if Spare::give_up(path) => Self::try_open(path, faults),
            other => other,
        };
        Ok(opened?.map(|mut database| {
            database.spare = Some(Spare::keep(path));
            database
        }))
    }

    fn try_open(path: &Path, faults: Option<Faults>) -> Result<Option<Self>> {
        if !path.try_exists().map_err(StoreError::io(path))? {
            return Ok(None);
        }
        let database = Self {
            path: path.to_owned(),
            writing: FairMutex::default(),
            faults,
            checkpointer: Checkpointer::default(),
            idle: Mutex::default(),
            spare: None,
        };
        let unmerged = path.with_extension("sqlite-wal").metadata().is_ok_and(|wal| wal.len() > 0);
        let (application, format, tables): (u32, u32, u32) = database.with(|connection| {
            let header = connection.query_row(
                "SELECT *, (SELECT count(*) FROM sqlite_schema)
                 FROM pragma_application_id, pragma_user_version",
                [],
                |row| row.try_into(),
            )?;
            if !matches!(header, (APPLICATION_ID, ..=FORMAT, _)) {
                // Closing would otherwise copy the log into a file that is not ours to change.
                connection.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, unmerged)?;
            }
            Ok(header)
        })?;
        match (application, format) {
            (0, 0) if tables == 0 => Ok(None),
            (APPLICATION_ID, ..=FORMAT) => Ok(Some(database)),
            (APPLICATION_ID, found) => Err(StoreError::NewerFormat { path: database.path, found }),
            _ => Err(StoreError::Foreign(database.path)),
        }
    }

    /// Makes the database unless it exists. Home is given a shard map and its epoch.
    pub fn create(path: &Path, shard_map: Option<(u64, &[u8])>) -> Result<()> {
        if Self::open(path, None)?.is_some() {
            return Ok(());
        }
        let create = || {
            let mut connection = connect(path, OpenFlags::SQLITE_OPEN_CREATE)?;
            connection.pragma_update(None, "page_size", PAGE_BYTES)?;
            connection.pragma_update(None, "journal_mode", "WAL")?;
            let transaction = connection.transaction()?;
            transaction.execute_batch(include_str!("schema.sql"))?;
            if let Some(row) = shard_map {
                transaction.execute("INSERT INTO shard_maps VALUES (?, ?)", row)?;
            }
            transaction.pragma_update(None, "application_id", APPLICATION_ID)?;
            transaction.pragma_update(None, "user_version", FORMAT)?;
            transaction.commit()
        };
        create().map_err(|error| explain(path, error))
    }

    pub(super) fn take(&self) -> Result<Pooled<'_>> {
        let idle = self.idle.lock().pop();
        let connection = idle.map_or_else(|| connect(&self.path, OpenFlags::empty()), Ok);
        let connection = connection.map_err(|error| explain(&self.path, error))?;
        Ok(Pooled { database: self, connection: Some(connection) })
    }

    pub(super) fn with<T>(
        &self,
        job: impl FnOnce(&Connection) -> rusqlite::Result<T>,
    ) -> Result<T> {
        self.take()?.run(job)
    }

    /// A connection whose reads all see one state, and take the file's lock only once.
    pub(super) fn view(&self) -> Result<Pooled<'_>> {
        let connection = self.take()?;
        connection.run(|connection| connection.prepare_cached("BEGIN")?.execute([]))?;
        Ok(connection)
    }

    pub(super) fn vacuum_into(&self, path: &Path) -> Result<()> {
        let name = path.to_str().ok_or_else(|| invalid!("the folder's name must be UTF-8"))?;
        let copy = || {
            connect(&self.path, OpenFlags::empty())?.execute("VACUUM INTO ?", [name])?;
            connect(path, OpenFlags::empty())?.pragma_update(None, "journal_mode", "WAL")
        };
        copy().map_err(|error| match explain(path, error) {
            StoreError::Damaged(_) => {
                StoreError::Damaged(format!("{} cannot be read", self.path.display()))
            }
            other => other,
        })
    }

    fn trip(&self) -> Result<()> {
        match &self.faults {
            Some(fails) if fails() => {
                Err(StoreError::io(&self.path)(std::io::Error::other("a test's fault")))
            }
            _ => Ok(()),
        }
    }
}

/// A connection that goes back to its pool, with any open transaction undone.
pub(super) struct Pooled<'a> {
    database: &'a Sqlite,
    connection: Option<Connection>,
}

impl Pooled<'_> {
    pub fn run<T>(&self, job: impl FnOnce(&Connection) -> rusqlite::Result<T>) -> Result<T> {
        self.database.trip()?;
        job(self).map_err(|error| explain(&self.database.path, error))
    }

    pub fn commit(&self) -> Result<()> {
        self.run(|connection| connection.prepare_cached("COMMIT")?.execute([]))?;
        self.database.checkpointer.after_commit(self, &self.database.path);
        // A commit can take effect and still be reported as failed.
        self.database.trip()
    }
}

impl Deref for Pooled<'_> {
    type Target = Connection;

    fn deref(&self) -> &Connection {
        self.connection.as_ref().expect("it is taken only on drop")
    }
}

impl Drop for Pooled<'_> {
    fn drop(&mut self) {
        if self.is_autocommit()
            || self.prepare_cached("ROLLBACK").and_then(|mut undo| undo.execute([])).is_ok()
        {
            let mut idle = self.database.idle.lock();
            if idle.len() < IDLE_CONNECTIONS {
                idle.extend(self.connection.take());
            }
        }
    }
}

pub(super) fn connect(path: &Path, extra: OpenFlags) -> rusqlite::Result<Connection> {
    let flags = OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX | extra;
    // The bundled SQLite would read a relative path that starts with `file:` as a URI.
    let mut connection = Connection::open_with_flags(Path::new(".").join(path), flags)?;
    connection.set_prepared_statement_cache_capacity(CACHED_STATEMENTS);
    // SQLite's own handler backs off to 100 ms, and would miss the gaps in a large load.
    connection.busy_handler(Some(|tries| {
        std::thread::sleep(Duration::from_millis(1));
        tries < LOCK_WAIT_MILLIS
    }))?;
    // `fullfsync` makes a sync reach the disk on macOS, and does nothing elsewhere.
    connection.execute_batch("PRAGMA fullfsync = ON; PRAGMA wal_autocheckpoint = 0")?;
    connection.pragma_update(None, "journal_size_limit", LOG_BYTES + LOG_BYTES / 4)?;
    Ok(connection)
}

fn explain(path: &Path, error: rusqlite::Error) -> StoreError {
    if let rusqlite::Error::FromSqlConversionFailure(_, _, inner) = &error {
        let damaged = || StoreError::Damaged(format!("{}: {inner}", path.display()));
        return inner.downcast_ref().cloned().unwrap_or_else(damaged);
    }
    if error.sqlite_error().is_some_and(|error| error.extended_code.get() == SQLITE_IOERR_SHMSIZE) {
        return StoreError::Full(path.to_owned());
    }
    let remedy = match error.sqlite_error_code() {
        Some(ErrorCode::NotADatabase) => return StoreError::Foreign(path.to_owned()),
        Some(ErrorCode::DatabaseCorrupt) => {
            return StoreError::Damaged(format!("{}: {error}", path.display()));
        }
        Some(ErrorCode::DiskFull) => return StoreError::Full(path.to_owned()),
        Some(ErrorCode::DatabaseBusy) => "another process has held it for minutes; try again",
        _ => "check the disk and the room on it, and your right to write to the store's folder",
    };
    StoreError::Storage { path: path.to_owned(), cause: error.to_string(), remedy }
}
