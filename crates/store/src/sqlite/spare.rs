//! Keeps a little of the disk in hand. Even to read, SQLite must make a file of shared memory,
//! which it deletes on closing; without this, a store on a full disk could not be opened.

use std::fs;
use std::path::{Path, PathBuf};

const SPARE_BYTES: usize = 64 << 10;

/// Takes the room when it is made, and again when it is dropped, after the connections.
pub(super) struct Spare(PathBuf);

impl Spare {
    pub fn keep(database: &Path) -> Self {
        let spare = Self(database.with_extension("spare"));
        spare.fill();
        spare
    }

    /// Says whether there was any to give.
    pub fn give_up(database: &Path) -> bool {
        fs::remove_file(database.with_extension("spare")).is_ok()
    }

    fn fill(&self) {
        if !self.0.metadata().is_ok_and(|file| file.len() == SPARE_BYTES as u64) {
            // On a full disk this takes what there is.
            let _ = fs::write(&self.0, vec![1; SPARE_BYTES]);
        }
    }
}

impl Drop for Spare {
    fn drop(&mut self) {
        self.fill();
    }
}
