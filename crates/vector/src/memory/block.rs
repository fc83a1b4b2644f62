//! A block is one mapping. An extent is a part of one, and keeps it alive.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use parking_lot::Mutex;

use super::swap::Lease;
use super::{Memory, MemoryError, Result};
use crate::raw::Region;

static COLD_BLOCKS: AtomicUsize = AtomicUsize::new(0);

#[derive(Debug)]
pub(super) struct Block {
    pub id: u64,
    /// `None` only while it is dropped.
    region: Option<Region>,
    memory: Arc<Memory>,
    node: Option<usize>,
    /// Of all its extents, and of those that are gone.
    placed_bytes: AtomicUsize,
    dead_bytes: AtomicUsize,
    /// The higher, the later it is cooled.
    pub rank: AtomicUsize,
    cold: AtomicBool,
    place: Mutex<Place>,
}

#[derive(Debug)]
enum Place {
    Filling,
    Ram,
    /// In the swap file, or with `None` in its owner's. With `counted` it may stay mapped in full.
    File {
        _lease: Option<Lease>,
        counted: bool,
    },
}

/// Immutable bytes: a run of vectors, or the other columns of some rows.
#[derive(Debug)]
pub struct Extent {
    pub(super) block: Arc<Block>,
    range: Range<usize>,
}

impl Block {
    /// On the node of the calling thread, if it has one.
    pub fn open(memory: &Arc<Memory>, bytes: usize) -> Result<Arc<Self>> {
        let id = memory.next_id.fetch_add(1, Relaxed);
        let node = memory.nodes.here(id as usize);
        Ok(Self::listed(memory, id, memory.region(bytes, node)?, node))
    }

    fn listed(memory: &Arc<Memory>, id: u64, region: Region, node: Option<usize>) -> Arc<Self> {
        let (placed_bytes, dead_bytes, rank, cold) = Default::default();
        let (region, place) = (Some(region), Mutex::new(Place::Filling));
        let block = Arc::new(Self {
            id,
            region,
            memory: memory.clone(),
            node,
            placed_bytes,
            dead_bytes,
            rank,
            cold,
            place,
        });
        memory.blocks.lock().insert(id, Arc::downgrade(&block));
        memory.block_count.fetch_add(1, Relaxed);
        block
    }

    pub fn region(&self) -> &Region {
        self.region.as_ref().expect("it is not being dropped")
    }

    pub fn bytes(&self) -> usize {
        self.region().bytes().len()
    }

    pub fn extent(self: Arc<Self>, range: Range<usize>) -> Extent {
        self.placed_bytes.fetch_add(range.len(), Relaxed);
        Extent { block: self, range }
    }

    pub fn seal(&self) {
        if self.region().seal() {
            self.put(&mut self.place.lock(), Place::Ram);
        }
    }

    pub fn is_cold(&self) -> bool {
        self.cold.load(Relaxed)
    }

    pub fn can_cool(&self) -> bool {
        self.region().is_sealed() && !self.is_cold()
    }

    pub fn can_warm(&self) -> bool {
        match *self.place.lock() {
            Place::File { counted, .. } => !counted || cfg!(target_os = "linux"),
            _ => false,
        }
    }

    /// Takes it out of the budget: to the swap file, unless it is in a file already.
    pub fn cool(&self) -> Result<()> {
        let (mut place, limits) = (self.place.lock(), &self.memory.limits);
        let failed = |cause| MemoryError::Swap {
            budget_bytes: limits.budget_bytes,
            folder: limits.swap_dir.clone(),
            cause,
        };
        let lease = match &mut *place {
            Place::Filling => return Ok(()),
            Place::File { _lease, .. } => _lease.take(),
            Place::Ram => {
                let lease = self.memory.swap.lease(self.bytes()).map_err(failed)?;
                self.region()
                    .move_to_file(&lease.file, lease.offset, limits.huge_pages)
                    .map_err(failed)?;
                Some(lease)
            }
        };
        self.put(&mut place, Place::File { _lease: lease, counted: false });
        self.region().release();
        Ok(())
    }

    /// Brings it into RAM. The caller has made room.
    pub fn warm(self: &Arc<Self>) -> Result<()> {
        self.touch();
        let mut place = self.place.lock();
        if let Place::File { _lease, .. } = &mut *place {
            let (huge, node) = (self.memory.limits.huge_pages, self.memory.nodes.number(self.node));
            let warm = match self.region().move_to_ram(huge, node).map_err(MemoryError::System)? {
                true => Place::Ram,
                false => Place::File { _lease: _lease.take(), counted: true },
            };
            self.put(&mut place, warm);
        }
        Ok(())
    }

    fn touch(self: &Arc<Self>) {
        if self.is_cold() {
            self.memory.enter_window(self);
        }
    }

    /// Keeps the counts in step.
    fn put(&self, place: &mut Place, new: Place) {
        let count = |place: &Place| match place {
            Place::Filling => None,
            Place::Ram => Some((&self.memory.ram_bytes, self.bytes())),
            Place::File { counted: true, .. } => Some((&self.memory.mapped_bytes, self.bytes())),
            Place::File { counted: false, .. } => Some((&COLD_BLOCKS, 1)),
        };
        count(&new).into_iter().for_each(|(sum, own)| _ = sum.fetch_add(own, Relaxed));
        count(place).into_iter().for_each(|(sum, own)| _ = sum.fetch_sub(own, Relaxed));
        self.cold.store(matches!(new, Place::File { counted: false, .. }), Relaxed);
        if self.is_cold() {
            self.memory.window.largest_bytes.fetch_max(self.bytes(), Relaxed);
        }
        *place = new;
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        self.memory.blocks.lock().remove(&self.id);
        self.memory.block_count.fetch_sub(1, Relaxed);
        self.put(&mut self.place.lock(), Place::Filling);
        self.region.take().into_iter().for_each(|region| self.memory.recycle(region, self.node));
    }
}

impl Memory {
    /// Maps some bytes of a file that nobody will change. `offset` is a multiple of the page.
    pub fn map(self: &Arc<Self>, file: &File, offset: u64, bytes: usize) -> io::Result<Extent> {
        let (id, region) = (
            self.next_id.fetch_add(1, Relaxed),
            Region::of_file(file, offset, bytes, self.limits.huge_pages)?,
        );
        let block = Block::listed(self, id, region, self.nodes.here(id as usize));
        block.put(
            &mut block.place.lock(),
            Place::File { _lease: None, counted: self.has_room(bytes) },
        );
        Ok(block.extent(0..bytes))
    }
}

impl Extent {
    /// Whether any in the process is. Asking this first spares a reader several cache misses.
    #[inline]
    pub fn any_is_cold() -> bool {
        COLD_BLOCKS.load(Relaxed) > 0
    }

    /// Call it near the time of reading. It keeps the pages of cold blocks within the budget.
    pub fn touch(&self) {
        self.block.touch();
    }

    pub fn is_cold(&self) -> bool {
        self.block.is_cold()
    }

    pub fn is_in_file(&self) -> bool {
        matches!(*self.block.place.lock(), Place::File { .. })
    }

    /// Its place among the [`super::Nodes`], if there are several.
    pub fn node(&self) -> Option<usize> {
        self.block.node
    }

    pub fn shares_block_with(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.block, &other.block)
    }

    /// Whether its block is sealed, and more than this share of it is garbage.
    pub fn is_stranded(&self, garbage_factor: f64) -> bool {
        let Block { placed_bytes, dead_bytes, .. } = &*self.block;
        let most = garbage_factor * placed_bytes.load(Relaxed) as f64;
        dead_bytes.load(Relaxed) as f64 > most && self.block.region().is_sealed()
    }
}

impl AsRef<[u8]> for Extent {
    fn as_ref(&self) -> &[u8] {
        &self.block.region().bytes()[self.range.clone()]
    }
}

impl Drop for Extent {
    fn drop(&mut self) {
        self.block.dead_bytes.fetch_add(self.range.len(), Relaxed);
    }
}
