//! Where a table's bytes lie: in blocks, each in RAM or in a mapped file, within one budget.
//!
//! A block moves between the two at the same address, so whoever reads it need not know. A block is
//! *cold* if the budget has no room for it. It is then read through a small [`window`].

mod allocator;
mod block;
mod nodes;
mod reservation;
mod swap;
mod system;
mod window;

use std::collections::HashMap;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Weak};

pub use allocator::{ExtentBuilder, Lane};
use block::Block;
pub use block::Extent;
pub use nodes::{Nodes, Topology};
use parking_lot::Mutex;
pub use reservation::Reservation;
use swap::Swap;
pub use system::{Resident, format_bytes, parse_bytes};
use window::Window;

use crate::raw::Region;
pub use crate::raw::page_bytes;

/// The program itself takes about a third of this.
pub const LEAST_BUDGET_BYTES: usize = 192 << 20;
pub const LARGEST_BLOCK_BYTES: usize = 32 << 20;
/// What the program's own pages come to, once queries have run.
const CODE_BYTES: usize = 48 << 20;
const MOST_SPARE_BYTES: usize = 256 << 20;

#[derive(Clone, Debug)]
pub struct Limits {
    pub budget_bytes: usize,
    /// Whether the budget is for the whole process, as the system measures it, or for blocks alone.
    pub whole_process: bool,
    pub swap_dir: PathBuf,
    pub huge_pages: bool,
    pub topology: Topology,
}

#[derive(Debug, thiserror::Error)]
pub enum MemoryError {
    /// Ask for less.
    #[error(
        "the query needs more memory than the budget of {} leaves for it; \
         ask for fewer rows or groups, or raise --memory", format_bytes(*.budget_bytes)
    )]
    Refused { budget_bytes: usize },
    /// Attend to the machine.
    #[error(
        "the memory budget of {} is used up, and nothing can be swapped to {}: {cause}; \
         make room there, choose another --swap-dir, or raise --memory",
        format_bytes(*.budget_bytes), .folder.display()
    )]
    Swap { budget_bytes: usize, folder: PathBuf, cause: io::Error },
    #[error("the system gives no more memory: {0}; lower --memory, so that data is swapped sooner")]
    System(io::Error),
}

type Result<T> = std::result::Result<T, MemoryError>;

#[derive(Debug)]
pub struct Memory {
    limits: Limits,
    nodes: Nodes,
    blocks: Mutex<HashMap<u64, Weak<Block>>>,
    block_count: AtomicUsize,
    next_id: AtomicU64,
    /// Of sealed blocks in RAM, and of those in files that are not cold.
    ram_bytes: AtomicUsize,
    mapped_bytes: AtomicUsize,
    reserved_bytes: AtomicUsize,
    /// The regions of blocks that have just gone. Filling one again spares the system clearing it.
    spare: Mutex<Vec<(Region, Option<usize>)>>,
    /// What the process had in RAM beside blocks when its heap was last trimmed.
    trimmed_bytes: AtomicUsize,
    swap: Arc<Swap>,
    window: Window,
    /// Held while blocks are chosen and moved out.
    evicting: Mutex<()>,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct MemoryStatus {
    pub budget_bytes: usize,
    /// As the system counts it, mapped pages included.
    pub resident_bytes: Option<usize>,
    pub blocks: usize,
    /// Of the blocks that are not cold.
    pub block_bytes: usize,
    pub swap_bytes: u64,
    pub query_bytes: usize,
}

impl Limits {
    /// Two thirds of what the machine, or the process's cgroup, has.
    pub fn of_machine(swap_dir: &Path) -> Self {
        Self {
            budget_bytes: (system::total_bytes() / 3 * 2).max(LEAST_BUDGET_BYTES),
            whole_process: true,
            swap_dir: swap_dir.to_owned(),
            huge_pages: true,
            topology: Topology::of_machine(),
        }
    }
}

impl Memory {
    pub fn new(limits: Limits) -> Arc<Self> {
        Arc::new(Self {
            nodes: Nodes::new(&limits.topology),
            swap: Arc::new(Swap::new(&limits.swap_dir)),
            limits,
            blocks: Mutex::default(),
            block_count: AtomicUsize::default(),
            next_id: AtomicU64::default(),
            ram_bytes: AtomicUsize::default(),
            mapped_bytes: AtomicUsize::default(),
            reserved_bytes: AtomicUsize::default(),
            spare: Mutex::default(),
            trimmed_bytes: AtomicUsize::default(),
            window: Window::default(),
            evicting: Mutex::default(),
        })
    }

    pub fn limits(&self) -> &Limits {
        &self.limits
    }

    pub fn nodes(&self) -> &Nodes {
        &self.nodes
    }

    /// The size of a block of such vectors where none is set: large enough to make few mappings and
    /// long scans, and small enough that moving one changes little of the budget.
    pub fn block_bytes(&self, vector_bytes: usize) -> usize {
        let bytes = (self.limits.budget_bytes / 64).max(1 << 20).max(16 * vector_bytes);
        bytes.next_power_of_two().min(LARGEST_BLOCK_BYTES)
    }

    /// How many jobs that each hold some tens of megabytes may be under way at once.
    pub fn jobs(&self) -> usize {
        (self.limits.budget_bytes >> 28).clamp(1, 2 * rayon::current_num_threads())
    }

    pub fn status(&self) -> MemoryStatus {
        MemoryStatus {
            budget_bytes: self.limits.budget_bytes,
            resident_bytes: Resident::now().map(|own| own.ram_bytes + own.file_bytes),
            blocks: self.block_count.load(Relaxed),
            block_bytes: self.held_bytes(),
            swap_bytes: self.swap.used_bytes(),
            query_bytes: self.reserved_bytes.load(Relaxed),
        }
    }

    /// What blocks may take now, beside all else that the process holds or may soon need.
    pub fn room_bytes(&self) -> usize {
        let (budget, reserved) = (self.limits.budget_bytes, self.reserved_bytes.load(Relaxed));
        let others = self.heap_bytes().map_or(0, |heap| CODE_BYTES + heap);
        budget.saturating_sub(others + self.window_bytes() + reserved.max(self.standing_bytes()))
    }

    /// Brings the process back within the budget, as far as blocks can.
    pub fn settle(&self) -> Result<()> {
        self.sweep();
        self.make_room(0, usize::MAX).map(drop)
    }

    /// Gives back all memory that is kept only to be used again.
    pub fn trim(&self) {
        self.drop_spares();
        if self.limits.whole_process {
            crate::raw::trim_heap();
            self.trimmed_bytes.store(self.heap_bytes().unwrap_or(0), Relaxed);
        }
    }

    /// Gives back the memory that is kept for new blocks.
    pub fn drop_spares(&self) {
        let spare = std::mem::take(&mut *self.spare.lock());
        drop(spare);
    }

    /// Says which extents are wanted in RAM, the most wanted first, and which in files even if there
    /// is room. All others give way to the former. Moves a few blocks, and says whether more may be due.
    pub fn arrange(&self, hot: &[&Extent], cold: &[&Extent]) -> Result<bool> {
        {
            let _turn = self.evicting.lock();
            self.all_blocks().iter().for_each(|block| block.rank.store(0, Relaxed));
            hot.iter().rev().zip(1..).for_each(|(own, rank)| own.block.rank.store(rank, Relaxed));
        }
        let mut moved_bytes = 0;
        let unwanted = cold
            .iter()
            .map(|own| &own.block)
            .filter(|block| block.rank.load(Relaxed) == 0 && block.can_cool());
        for block in
            unwanted.chain(hot.iter().map(|own| &own.block).filter(|block| block.can_warm()))
        {
            // With no margin, a block at the edge would come and go with each small query.
            let needed =
                if block.is_cold() { block.bytes() + self.standing_bytes() / 4 } else { 0 };
            match block.rank.load(Relaxed) {
                0 => block.cool()?,
                rank if self.make_room(needed, rank)? => block.warm()?,
                _ => break,
            }
            moved_bytes += block.bytes();
            if moved_bytes >= 4 * LARGEST_BLOCK_BYTES {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Cools blocks ranked `below` this, the lowest and oldest first, until `bytes` more would fit.
    /// Says whether they do.
    fn make_room(&self, bytes: usize, below: usize) -> Result<bool> {
        if self.has_room(bytes) {
            return Ok(true);
        }
        self.drop_spares();
        let untrimmed = self.trimmed_bytes.load(Relaxed) + self.standing_bytes() / 2;
        if below == usize::MAX && self.heap_bytes().is_some_and(|heap| heap > untrimmed) {
            self.trim();
        }
        let _turn = self.evicting.lock();
        let mut blocks = self.all_blocks();
        blocks.retain(|block| block.can_cool() && block.rank.load(Relaxed) < below);
        blocks.sort_by_key(|block| (block.rank.load(Relaxed), block.id));
        for block in blocks {
            if self.has_room(bytes) {
                break;
            }
            block.cool()?;
        }
        Ok(self.has_room(bytes))
    }

    fn has_room(&self, bytes: usize) -> bool {
        self.held_bytes() + bytes <= self.room_bytes()
    }

    fn held_bytes(&self) -> usize {
        self.ram_bytes.load(Relaxed) + self.mapped_bytes.load(Relaxed)
    }

    /// Kept free, so that ordinary queries and the blocks being filled push nothing out.
    fn standing_bytes(&self) -> usize {
        self.limits.budget_bytes / 12
    }

    /// What the process has in RAM beside blocks.
    fn heap_bytes(&self) -> Option<usize> {
        Some(self.measure()?.ram_bytes.saturating_sub(self.ram_bytes.load(Relaxed)))
    }

    fn measure(&self) -> Option<Resident> {
        self.limits.whole_process.then(Resident::now)?
    }

    fn all_blocks(&self) -> Vec<Arc<Block>> {
        self.blocks.lock().values().filter_map(Weak::upgrade).collect()
    }

    fn region(&self, bytes: usize, node: Option<usize>) -> Result<Region> {
        let capacity = bytes.next_multiple_of(page_bytes());
        let mut spare = self.spare.lock();
        if let Some(at) =
            spare.iter().position(|(own, on)| (own.capacity(), *on) == (capacity, node))
        {
            return Ok(spare.remove(at).0);
        }
        drop(spare);
        self.make_room(bytes, usize::MAX)?;
        Region::new(bytes, self.limits.huge_pages, self.nodes.number(node))
            .map_err(MemoryError::System)
    }

    fn recycle(&self, mut region: Region, node: Option<usize>) {
        let most = (self.limits.budget_bytes / 64).min(MOST_SPARE_BYTES);
        let mut spare = self.spare.lock();
        let bytes: usize = spare.iter().map(|(own, _)| own.capacity()).sum();
        if bytes + region.capacity() <= most && spare.len() < 64 && region.reopen() {
            spare.push((region, node));
        }
    }
}
