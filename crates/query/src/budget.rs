//! Holds DataFusion to the cube's memory budget. What it spills goes to files with no name, so that
//! none is left after any exit.

use std::fmt;
use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use arrow::array::{Array, ArrayRef, AsArray};
use bytes::Bytes;
use cellcube_cube::memory::{Memory, MemoryError, Reservation};
use datafusion::common::{DataFusionError, Result};
use datafusion::execution::disk_manager::{DiskManagerBuilder, DiskManagerMode};
use datafusion::execution::memory_pool::{
    MemoryConsumer, MemoryLimit, MemoryPool, MemoryReservation,
};
use datafusion::execution::runtime_env::{RuntimeEnv, RuntimeEnvBuilder};
use datafusion::execution::spill_file::{SpillFile, SpillWriter, TempFileFactory};
use futures::{Stream, stream};

use crate::error::external;

const READ_BYTES: u64 = 256 << 10;

pub(crate) fn environment(memory: &Arc<Memory>) -> Arc<RuntimeEnv> {
    let limits = memory.limits();
    let folder = Folder { path: limits.swap_dir.clone(), budget_bytes: limits.budget_bytes };
    let files = DiskManagerBuilder::default().with_mode(DiskManagerMode::Custom(Arc::new(folder)));
    let pool = Pool {
        held: memory.reservation(),
        limit_bytes: memory.query_bytes(),
        spillers: AtomicUsize::new(0),
    };
    let builder =
        RuntimeEnvBuilder::new().with_disk_manager_builder(files).with_memory_pool(Arc::new(pool));
    builder.build_arc().expect("it has nothing to open")
}

/// What a copy of these rows would take. Their buffers may hold many more.
pub(crate) fn bytes_of(rows: &ArrayRef) -> usize {
    let Some(lists) = rows.as_list_opt::<i32>() else {
        return rows.to_data().get_slice_memory_size().unwrap_or(rows.get_buffer_memory_size());
    };
    let [start, end] = [0, lists.len()].map(|at| lists.value_offsets()[at] as usize);
    4 * lists.len() + bytes_of(&lists.values().slice(start, end - start))
}

#[derive(Debug)]
struct Pool {
    held: Reservation,
    limit_bytes: usize,
    /// How many running steps can spill.
    spillers: AtomicUsize,
}

impl MemoryPool for Pool {
    fn name(&self) -> &str {
        "budget"
    }

    fn register(&self, consumer: &MemoryConsumer) {
        self.spillers.fetch_add(consumer.can_spill().into(), Ordering::Relaxed);
    }

    fn unregister(&self, consumer: &MemoryConsumer) {
        self.spillers.fetch_sub(consumer.can_spill().into(), Ordering::Relaxed);
    }

    fn grow(&self, _: &MemoryReservation, bytes: usize) {
        self.held.force(bytes);
    }

    fn shrink(&self, _: &MemoryReservation, bytes: usize) {
        self.held.shrink(bytes);
    }

    /// A step that can spill gets a share, which leaves room for those that cannot.
    fn try_grow(&self, reservation: &MemoryReservation, bytes: usize) -> Result<()> {
        let share = self.limit_bytes / 4 * 3 / self.spillers.load(Ordering::Relaxed).max(1);
        let grown = match reservation.consumer().can_spill() && reservation.size() + bytes > share {
            true => Err(self.held.memory().refusal()),
            false => self.held.grow(bytes),
        };
        grown.map_err(|error| match error {
            MemoryError::Refused { .. } => DataFusionError::ResourcesExhausted(error.to_string()),
            other => external(other),
        })
    }

    fn reserved(&self) -> usize {
        self.held.bytes()
    }

    fn memory_limit(&self) -> MemoryLimit {
        MemoryLimit::Finite(self.limit_bytes)
    }
}

impl fmt::Display for Pool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

#[derive(Clone)]
struct Folder {
    path: PathBuf,
    budget_bytes: usize,
}

#[derive(Clone)]
struct Spill(Arc<File>, Folder);

impl Folder {
    fn failure(&self, cause: io::Error) -> io::Error {
        io::Error::other(MemoryError::Swap {
            budget_bytes: self.budget_bytes,
            folder: self.path.clone(),
            cause,
        })
    }
}

impl TempFileFactory for Folder {
    fn create_temp_file(&self, _: &str) -> Result<Arc<dyn SpillFile>> {
        let file = tempfile::tempfile_in(&self.path).map_err(|cause| self.failure(cause))?;
        Ok(Arc::new(Spill(Arc::new(file), self.clone())))
    }
}

impl SpillFile for Spill {
    fn size(&self) -> Option<u64> {
        Some(self.0.metadata().ok()?.len())
    }

    fn read_stream(&self) -> Result<Pin<Box<dyn Stream<Item = Result<Bytes>> + Send>>> {
        let (file, mut offset) = (self.0.clone(), 0);
        let next = move || {
            let mut piece = vec![0; READ_BYTES as usize];
            let length = file.read_at(&mut piece, offset)?;
            offset += length as u64;
            piece.truncate(length);
            Ok((length > 0).then(|| piece.into()))
        };
        Ok(Box::pin(stream::iter(std::iter::repeat_with(next).map_while(Result::transpose))))
    }

    fn open_writer(&self) -> Result<Box<dyn SpillWriter>> {
        Ok(Box::new(self.clone()))
    }
}

impl Write for Spill {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        (&*self.0).write(bytes).map_err(|cause| self.1.failure(cause))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl SpillWriter for Spill {
    fn finish(&mut self) -> Result<()> {
        Ok(())
    }
}
