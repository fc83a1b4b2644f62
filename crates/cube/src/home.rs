//! What all the tables of a cube share, and need in order to open a slice long after they were made.

use std::collections::BTreeSet;
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use cellcube_store::{AddedId, Store, TableChange};
use cellcube_vector::memory::Memory;
use parking_lot::Mutex;

use crate::catalog::TableInfo;
use crate::checkpoint::LARGE_BYTES;
use crate::spread::Part;
use crate::{CubeError, Result};

const MAX_NOTICES: usize = 100;

pub(crate) struct Home {
    pub store: Store,
    pub memory: Arc<Memory>,
    /// With `None`, its tables are whole.
    pub part: Option<Part>,
    /// Rows are read again from the log by one thread at a time, which bounds their memory and
    /// shares the work.
    pub rebuilding: Mutex<()>,
    /// Warnings for whoever runs the process.
    pub notices: Mutex<Vec<String>>,
    /// The tables whose checkpoints have failed, and are to be written again. The catalog has no name.
    pub damaged: Mutex<BTreeSet<String>>,
    /// Rises whenever a slice opens, closes, or turns hot or cold.
    arrangement: AtomicU64,
}

impl Home {
    pub fn new(store: Store, memory: Arc<Memory>, part: Option<Part>) -> Self {
        let (rebuilding, notices, damaged, arrangement) = Default::default();
        Self { store, memory, part, rebuilding, notices, damaged, arrangement }
    }

    pub fn warn(&self, notice: String) {
        let mut notices = self.notices.lock();
        if notices.len() < MAX_NOTICES && !notices.contains(&notice) {
            notices.push(notice);
        }
    }

    pub fn arrangement(&self) -> u64 {
        self.arrangement.load(Ordering::Acquire)
    }

    pub fn note_arrangement(&self) {
        self.arrangement.fetch_add(1, Ordering::Release);
    }

    /// Whether these changes are enough to deserve a checkpoint.
    pub fn is_large(&self, changes: &[TableChange]) -> Result<bool> {
        let mut bytes = 0;
        for &batch in changes.iter().flat_map(|change| &change.batches) {
            bytes += self.store.spans(batch)?.iter().map(|span| span.bytes).sum::<usize>();
            if bytes >= LARGE_BYTES {
                break;
            }
        }
        Ok(bytes >= LARGE_BYTES)
    }

    /// What was committed to a table after `since`, up to the state of `info`, from the log.
    pub fn logged(&self, info: &TableInfo, since: AddedId) -> Result<Vec<TableChange>> {
        let mut changes = Vec::new();
        self.store.each_commit(&[], (since, info.last_commit), |entry| {
            changes.extend(
                entry.commit.tables.into_iter().filter(|change| change.table == info.schema.id),
            );
            Ok::<_, CubeError>(())
        })?;
        Ok(changes)
    }
}

impl fmt::Debug for Home {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.store.folder().fmt(f)
    }
}
