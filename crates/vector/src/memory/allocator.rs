//! Places vectors in blocks. Each thread has an allocator for each block size, and takes a lock
//! only to begin a block.
//!
//! The vectors of one column of a segment must lie end to end, so they are placed as one run. A long
//! run has a block to itself. Short ones, of any field and length, share a block a few times their
//! size: runs of like size live about as long.

use std::cell::RefCell;
use std::sync::{Arc, Weak};

use super::block::Block;
use super::{Extent, Memory, Result, page_bytes};

const SMALLEST_SHARED_BYTES: usize = 128 << 10;
const LONGEST_SHORT_RUN_BYTES: usize = 1 << 20;
/// A shared block holds at least this many runs.
const SHARERS: usize = 8;
/// With each so many blocks the smallest doubles, so that a terabyte takes about 15,000 mappings.
const BLOCKS_PER_DOUBLING: usize = 1024;

/// What decides which blocks a run may go to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Lane {
    pub block_bytes: usize,
    /// It is bound for a file, and shares no block with what is not.
    pub swapped: bool,
}

struct Allocator {
    memory: Weak<Memory>,
    lane: Lane,
    /// It goes as soon as its extents have.
    block: Weak<Block>,
}

thread_local! {
    static ALLOCATORS: RefCell<Vec<Allocator>> = const { RefCell::new(Vec::new()) };
}

impl Drop for Allocator {
    fn drop(&mut self) {
        self.block.upgrade().into_iter().for_each(|block| block.seal());
    }
}

impl Memory {
    /// Copies `bytes` into this thread's block of exactly the lane's size, or into a new one if
    /// they do not fit. They are aligned as their length is, up to a cache line.
    pub fn place(self: &Arc<Self>, bytes: &[u8], lane: Lane) -> Result<Extent> {
        let align = 1 << bytes.len().trailing_zeros().min(6);
        let append = |block: Arc<Block>| {
            let start = block.region().append(bytes, align, lane.block_bytes.max(bytes.len()))?;
            Some(block.extent(start..start + bytes.len()))
        };
        let is_own = |own: &Allocator| own.lane == lane && own.memory.as_ptr() == Arc::as_ptr(self);
        ALLOCATORS.with_borrow_mut(|all| {
            let open = all.iter().find(|own| is_own(own)).and_then(|own| own.block.upgrade());
            if let Some(extent) = open.and_then(append) {
                return Ok(extent);
            }
            all.retain(|own| !is_own(own) && own.block.strong_count() > 0);
            let block = Block::open(self, lane.block_bytes.max(bytes.len()))?;
            all.push(Allocator {
                memory: Arc::downgrade(self),
                lane,
                block: Arc::downgrade(&block),
            });
            Ok(append(block).expect("a new block takes it"))
        })
    }

    /// Copies a whole run into a block of the size that suits it.
    pub fn keep(self: &Arc<Self>, bytes: &[u8], lane: Lane) -> Result<Extent> {
        if bytes.len() > self.longest_short_run(lane) {
            let block = Block::open(self, bytes.len())?;
            block.region().append(bytes, 1, usize::MAX).expect("it was made for them");
            block.seal();
            return Ok(block.extent(0..bytes.len()));
        }
        let mut sizes =
            std::iter::successors(Some(SMALLEST_SHARED_BYTES), |size| Some(size * SHARERS));
        let suited = sizes.find(|size| size / SHARERS >= bytes.len()).expect("the sizes go on");
        let block_bytes = suited.min(lane.block_bytes).max(self.least_block_bytes());
        self.place(bytes, Lane { block_bytes, ..lane })
    }

    /// Whether so many bytes of a file deserve a mapping, or had better be copied.
    pub fn is_worth_mapping(&self, bytes: usize) -> bool {
        bytes >= SMALLEST_SHARED_BYTES.max(self.least_block_bytes() / SHARERS)
    }

    fn longest_short_run(&self, lane: Lane) -> usize {
        (lane.block_bytes / 2).min(LONGEST_SHORT_RUN_BYTES).max(self.least_block_bytes() / SHARERS)
    }

    fn least_block_bytes(&self) -> usize {
        match self.block_count.load(std::sync::atomic::Ordering::Relaxed) / BLOCKS_PER_DOUBLING {
            0 => page_bytes(),
            doublings => SMALLEST_SHARED_BYTES << doublings.min(13),
        }
    }
}

/// A run whose length is not yet known. It moves to a block of its own once it is long.
#[derive(Debug)]
pub struct ExtentBuilder {
    memory: Arc<Memory>,
    lane: Lane,
    short: Vec<u8>,
    longest_short_bytes: usize,
    block: Option<Arc<Block>>,
}

impl ExtentBuilder {
    pub fn new(memory: &Arc<Memory>, lane: Lane) -> Self {
        let longest_short_bytes = memory.longest_short_run(lane);
        Self { memory: memory.clone(), lane, short: Vec::new(), longest_short_bytes, block: None }
    }

    pub fn append(&mut self, bytes: &[u8]) -> Result<()> {
        let append = |block: &Block, bytes: &[u8]| block.region().append(bytes, 1, usize::MAX);
        let so_far = match &self.block {
            Some(block) if append(block, bytes).is_some() => return Ok(()),
            Some(block) => block.region().bytes(),
            None if self.short.len() + bytes.len() > self.longest_short_bytes => &self.short,
            None => {
                self.short.extend_from_slice(bytes);
                return Ok(());
            }
        };
        let needed = so_far.len() + bytes.len();
        let size = if needed <= self.lane.block_bytes { self.lane.block_bytes } else { 2 * needed };
        let block = Block::open(&self.memory, size)?;
        append(&block, so_far).and(append(&block, bytes)).expect("it was made for them");
        (self.short, self.block) = (Vec::new(), Some(block));
        Ok(())
    }

    pub fn finish(self) -> Result<Extent> {
        let Some(block) = self.block else { return self.memory.keep(&self.short, self.lane) };
        block.seal();
        let bytes = block.bytes();
        Ok(block.extent(0..bytes))
    }
}
