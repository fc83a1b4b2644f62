//! The swap file. A process has one, and it has no name, so nothing is left of it after any exit.

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;

use super::page_bytes;
use crate::raw::HUGE_PAGE_BYTES;

#[derive(Debug)]
pub(super) struct Swap {
    folder: PathBuf,
    state: Mutex<State>,
}

#[derive(Debug, Default)]
struct State {
    /// Made when it is first needed.
    file: Option<Arc<File>>,
    /// The start and the end of each part that is in use.
    used: BTreeMap<u64, u64>,
}

/// A part of the file, whose space on the disk is reserved until it is dropped.
#[derive(Debug)]
pub(super) struct Lease {
    swap: Arc<Swap>,
    pub file: Arc<File>,
    pub offset: u64,
    bytes: u64,
}

impl Swap {
    pub fn new(folder: &Path) -> Self {
        Self { folder: folder.to_owned(), state: Mutex::default() }
    }

    pub fn used_bytes(&self) -> u64 {
        self.state.lock().used.iter().map(|(start, end)| end - start).sum()
    }

    pub fn lease(self: &Arc<Self>, bytes: usize) -> io::Result<Lease> {
        let align = if bytes >= HUGE_PAGE_BYTES { HUGE_PAGE_BYTES } else { page_bytes() } as u64;
        let bytes = bytes.max(1).next_multiple_of(page_bytes()) as u64;
        let lease = {
            let State { file, used } = &mut *self.state.lock();
            let file = match file {
                Some(file) => file.clone(),
                None => file.insert(Arc::new(tempfile::tempfile_in(&self.folder)?)).clone(),
            };
            let mut offset = 0;
            for (&start, &end) in used.iter() {
                if offset + bytes <= start {
                    break;
                }
                offset = end.next_multiple_of(align);
            }
            used.insert(offset, offset + bytes);
            Lease { swap: self.clone(), file, offset, bytes }
        };
        // Where space cannot be reserved, the write that follows finds a full disk just as well.
        #[cfg(target_os = "linux")]
        match rustix::fs::fallocate(
            &*lease.file,
            rustix::fs::FallocateFlags::empty(),
            lease.offset,
            bytes,
        ) {
            Err(rustix::io::Errno::OPNOTSUPP) => {}
            other => other?,
        }
        Ok(lease)
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        // If the disk cannot have the space back, the next lease still can.
        #[cfg(target_os = "linux")]
        {
            use rustix::fs::{FallocateFlags, fallocate};
            let hole = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
            let _ = fallocate(&*self.file, hole, self.offset, self.bytes);
        }
        self.swap.state.lock().used.remove(&self.offset);
    }
}
