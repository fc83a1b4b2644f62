//! Blocks: many vectors of one type and length, end to end in one allocation.
//!
//! A small block is on the heap. A large one is a mapping of its own, which asks for huge pages
//! and goes back to the system the moment it is dropped. Its unwritten pages take no memory.

use std::io;

use memmap2::MmapMut;

const HUGE_PAGE_BYTES: usize = 2 << 20;

/// Immutable bytes, aligned for any element.
#[derive(Debug)]
pub struct Block {
    memory: Memory,
    used_bytes: usize,
}

#[derive(Debug)]
enum Memory {
    Heap(Vec<u64>),
    Mapped(MmapMut),
}

impl AsRef<[u8]> for Block {
    fn as_ref(&self) -> &[u8] {
        let bytes = match &self.memory {
            Memory::Heap(words) => bytemuck::cast_slice(words),
            Memory::Mapped(map) => &map[..],
        };
        &bytes[..self.used_bytes]
    }
}

#[derive(Debug)]
pub struct BlockBuilder {
    block: Block,
    capacity_bytes: usize,
}

impl BlockBuilder {
    /// A block that will hold at most `capacity_bytes`.
    pub fn new(capacity_bytes: usize) -> Self {
        Self { block: Block { memory: Memory::Heap(Vec::new()), used_bytes: 0 }, capacity_bytes }
    }

    /// Appends `bytes` zeros, for the caller to fill. Fails if the system has no memory to give.
    pub fn append(&mut self, bytes: usize) -> io::Result<&mut [u8]> {
        let start = self.block.used_bytes;
        let end = start + bytes;
        assert!(end <= self.capacity_bytes, "a block is never filled past its capacity");
        if matches!(self.block.memory, Memory::Heap(_)) && end > HUGE_PAGE_BYTES {
            let mut map = MmapMut::map_anon(self.capacity_bytes.next_multiple_of(HUGE_PAGE_BYTES))?;
            // A system without huge pages refuses the advice, and works all the same.
            #[cfg(target_os = "linux")]
            let _ = map.advise(memmap2::Advice::HugePage);
            map[..start].copy_from_slice(self.block.as_ref());
            self.block.memory = Memory::Mapped(map);
        }
        self.block.used_bytes = end;
        let all = match &mut self.block.memory {
            Memory::Heap(words) => {
                words.resize(end.div_ceil(size_of::<u64>()), 0);
                bytemuck::cast_slice_mut(words)
            }
            Memory::Mapped(map) => &mut map[..],
        };
        Ok(&mut all[start..end])
    }

    pub fn finish(mut self) -> Block {
        if let Memory::Heap(words) = &mut self.block.memory {
            words.shrink_to_fit();
        }
        self.block
    }
}
