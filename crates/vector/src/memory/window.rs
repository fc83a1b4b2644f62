//! The cold blocks that were read last. The pages of any other are taken out of the process, so a
//! scan of any length adds only so much to its resident memory.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use super::block::Block;
use super::{CODE_BYTES, Memory};

#[derive(Debug, Default)]
pub(super) struct Window {
    /// With their sizes, the latest last.
    blocks: Mutex<VecDeque<(Weak<Block>, usize)>>,
    /// Of any block that has been cold.
    pub largest_bytes: AtomicUsize,
}

impl Memory {
    /// What the pages of cold blocks may take: a block for each core, and two more.
    pub(super) fn window_bytes(&self) -> usize {
        let blocks = rayon::current_num_threads() + 2;
        (blocks * self.window.largest_bytes.load(Relaxed)).min(self.limits.budget_bytes / 3)
    }

    pub(super) fn enter_window(&self, block: &Arc<Block>) {
        // A reader may still be in the block that leaves, so room is left for one.
        let room = self.window_bytes().saturating_sub(self.window.largest_bytes.load(Relaxed));
        let mut blocks = self.window.blocks.lock();
        if let Some(at) = blocks.iter().rposition(|(own, _)| own.as_ptr() == Arc::as_ptr(block)) {
            let entry = blocks.remove(at);
            return blocks.extend(entry);
        }
        let mut bytes = block.bytes() + blocks.iter().map(|(_, bytes)| bytes).sum::<usize>();
        let mut leaving = Vec::new();
        while let Some((oldest, own_bytes)) = blocks.pop_front_if(|_| bytes > room) {
            bytes -= own_bytes;
            leaving.push(oldest);
        }
        blocks.push_back((Arc::downgrade(block), block.bytes()));
        drop(blocks);
        let leaving = leaving.iter().filter_map(Weak::upgrade);
        leaving.filter(|block| block.is_cold()).for_each(|block| block.region().release());
        self.sweep();
    }

    /// Catches the pages that were read long after their block was touched.
    pub(super) fn sweep(&self) {
        let allowed = CODE_BYTES + self.mapped_bytes.load(Relaxed) + self.window_bytes();
        if self.window_bytes() > 0 && self.measure().is_some_and(|now| now.file_bytes > allowed) {
            let cold = self.all_blocks().into_iter().filter(|block| block.is_cold());
            cold.for_each(|block| block.region().release());
        }
    }
}
