//! Shows that a loader is alive by a lock on a file, which the system releases if it dies.

use std::fs::{self, File, TryLockError};
use std::path::PathBuf;

use crate::backend::{Hold, Result};
use crate::error::StoreError;

struct LockedFile {
    path: PathBuf,
    _file: File,
}

pub(super) fn try_hold(path: PathBuf) -> Result<Option<Hold>> {
    let file = File::create(&path).map_err(StoreError::io(&path))?;
    match file.try_lock() {
        Ok(()) => Ok(Some(Box::new(LockedFile { path, _file: file }))),
        Err(TryLockError::WouldBlock) => Ok(None),
        Err(TryLockError::Error(error)) => Err(StoreError::io(path)(error)),
    }
}

impl Drop for LockedFile {
    fn drop(&mut self) {
        // A file left behind is empty, and means nothing without its lock.
        let _ = fs::remove_file(&self.path);
    }
}
