//! Shows that a process is at work by a lock on a file, which the system releases if it dies.

use std::fs::{self, File, TryLockError};
use std::path::{Path, PathBuf};

use crate::backend::{Held, Hold, Holding, Result};
use crate::cell::BatchId;
use crate::error::StoreError;

struct LockedFile {
    path: PathBuf,
    _file: File,
}

/// The batches that have such a file beside `database`.
pub(super) fn listed(database: &Path) -> Result<Vec<BatchId>> {
    let folder = Path::new(".").join(database.with_file_name(""));
    let batch = |file: fs::DirEntry| {
        let name = file.file_name().into_string().ok()?;
        name.strip_prefix("load-")?.strip_suffix(".lock")?.parse().ok().map(BatchId)
    };
    Ok(fs::read_dir(&folder)
        .map_err(StoreError::io(&folder))?
        .flatten()
        .filter_map(batch)
        .collect())
}

pub(super) fn try_hold(database: &Path, what: Held<'_>) -> Result<Option<Hold>> {
    let path = database.with_file_name(what.name() + ".lock");
    let file = File::create(&path).map_err(StoreError::io(&path))?;
    match file.try_lock() {
        // Its file stays: if it went, two rivals could each lock one of that name.
        Ok(()) if !matches!(what, Held::Batch(_)) => Ok(Some(Box::new(file))),
        Ok(()) => Ok(Some(Box::new(LockedFile { path, _file: file }))),
        Err(TryLockError::WouldBlock) => Ok(None),
        Err(TryLockError::Error(error)) => Err(StoreError::io(path)(error)),
    }
}

impl Holding for File {}

impl Holding for LockedFile {}

impl Drop for LockedFile {
    fn drop(&mut self) {
        // A file left behind is empty, and means nothing without its lock.
        let _ = fs::remove_file(&self.path);
    }
}
