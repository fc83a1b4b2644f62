//! All the `unsafe` code there is: mapped memory, trimming the heap, pinning a thread, and a prefetch hint.
//!
//! Invariant: a byte that [`Region::bytes`] has shown keeps its address and its value until the
//! region is dropped, though what lies behind it may change between RAM and a file.
#![allow(unsafe_code)]

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileExt;
use std::sync::atomic::{AtomicU8, AtomicUsize, Ordering};
use std::{ptr, slice};

pub(crate) const HUGE_PAGE_BYTES: usize = 2 << 20;

const OPEN: u8 = 0;
const WRITING: u8 = 1;
const SEALED: u8 = 2;

/// A mapping that is filled from its start, and then sealed.
#[derive(Debug)]
pub(crate) struct Region {
    address: usize,
    /// A multiple of the page.
    mapped_bytes: usize,
    used_bytes: AtomicUsize,
    state: AtomicU8,
    /// Also the lock of those who change what lies behind it.
    in_file: parking_lot::Mutex<bool>,
}

pub fn page_bytes() -> usize {
    // SAFETY: it takes no pointer.
    unsafe { libc::sysconf(libc::_SC_PAGESIZE) as usize }
}

pub(crate) fn machine_bytes() -> usize {
    // SAFETY: it takes no pointer.
    page_bytes().saturating_mul(unsafe { libc::sysconf(libc::_SC_PHYS_PAGES) } as usize)
}

impl Region {
    /// Its pages take no memory until they are written.
    pub fn new(bytes: usize, huge: bool, node: Option<usize>) -> io::Result<Self> {
        let mapped_bytes = bytes.max(1).next_multiple_of(page_bytes());
        let slack = if mapped_bytes >= HUGE_PAGE_BYTES { HUGE_PAGE_BYTES } else { 0 };
        let (access, flags) =
            (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_PRIVATE | libc::MAP_ANON);
        // SAFETY: with no address given, the system touches no mapping that exists.
        let first = mapped(unsafe {
            libc::mmap(ptr::null_mut(), mapped_bytes + slack, access, flags, -1, 0)
        })?;
        let address = first.next_multiple_of(slack.max(1));
        for (start, end) in
            [(first, address), (address + mapped_bytes, first + mapped_bytes + slack)]
        {
            // SAFETY: these are the ends of the mapping just made, and nothing points into them.
            // The system refuses an empty one.
            unsafe { libc::munmap(at(start), end - start) };
        }
        let (used_bytes, state, in_file) = Default::default();
        let region = Self { address, mapped_bytes, used_bytes, state, in_file };
        region.prefer(huge, node);
        Ok(region)
    }

    /// Sealed. `offset` is a multiple of the page, and nobody may change or cut off those bytes.
    pub fn of_file(file: &File, offset: u64, bytes: usize, huge: bool) -> io::Result<Self> {
        if file.metadata()?.len() < offset + bytes as u64 {
            return Err(io::Error::new(io::ErrorKind::UnexpectedEof, "it is cut short"));
        }
        let mut region = Self::new(bytes, false, None)?;
        let (access, flags) = (libc::PROT_READ, libc::MAP_SHARED | libc::MAP_FIXED);
        // SAFETY: it replaces this region alone, of which no byte has been shown.
        mapped(unsafe {
            libc::mmap(
                at(region.address),
                region.mapped_bytes,
                access,
                flags,
                file.as_raw_fd(),
                offset as _,
            )
        })?;
        (region.used_bytes, region.state, region.in_file) =
            (bytes.into(), SEALED.into(), true.into());
        region.prefer(huge, None);
        Ok(region)
    }

    pub fn capacity(&self) -> usize {
        self.mapped_bytes
    }

    pub fn bytes(&self) -> &[u8] {
        // SAFETY: they are mapped while `self` lives, were written before `used_bytes` took them in,
        // and are never written again.
        unsafe {
            slice::from_raw_parts(at(self.address).cast(), self.used_bytes.load(Ordering::Acquire))
        }
    }

    /// Copies `bytes` to the next multiple of `align`, and gives that. `None` if they would pass
    /// `limit`, if it is sealed, or if another thread is writing: it never waits.
    pub fn append(&self, bytes: &[u8], align: usize, limit: usize) -> Option<usize> {
        self.state.compare_exchange(OPEN, WRITING, Ordering::Acquire, Ordering::Relaxed).ok()?;
        let start = self.used_bytes.load(Ordering::Relaxed).next_multiple_of(align);
        let fits = start + bytes.len() <= limit.min(self.mapped_bytes);
        if fits {
            // SAFETY: an open region is in RAM, this thread alone is writing, and the target lies
            // within it, past all that has been shown, and so apart from `bytes`.
            unsafe {
                ptr::copy_nonoverlapping(
                    bytes.as_ptr(),
                    at(self.address + start).cast(),
                    bytes.len(),
                )
            };
            self.used_bytes.store(start + bytes.len(), Ordering::Release);
        }
        self.state.store(OPEN, Ordering::Release);
        fits.then_some(start)
    }

    /// Ends the filling, and gives back the pages that it has not reached. Says whether this call did.
    pub fn seal(&self) -> bool {
        let sealed =
            self.state.compare_exchange(OPEN, SEALED, Ordering::AcqRel, Ordering::Relaxed).is_ok();
        let end = self.bytes().len().next_multiple_of(page_bytes());
        if sealed && end < self.mapped_bytes {
            // SAFETY: those pages have not been shown, and now never will be.
            unsafe {
                libc::madvise(at(self.address + end), self.mapped_bytes - end, libc::MADV_DONTNEED)
            };
        }
        sealed
    }

    pub fn is_sealed(&self) -> bool {
        self.state.load(Ordering::Acquire) == SEALED
    }

    /// Makes it empty and open again, unless it is in a file.
    pub fn reopen(&mut self) -> bool {
        let in_ram = !*self.in_file.get_mut();
        if in_ram {
            (self.used_bytes, self.state) = (0.into(), OPEN.into());
        }
        in_ram
    }

    /// Writes a sealed region to a file, and maps that in its place. `offset` is a multiple of the
    /// page, and nobody may change those bytes while they are mapped.
    pub fn move_to_file(&self, file: &File, offset: u64, huge: bool) -> io::Result<()> {
        assert!(self.is_sealed(), "only a sealed region moves");
        let mut in_file = self.in_file.lock();
        file.write_all_at(self.bytes(), offset)?;
        // What would refuse the mapping does so here, where it does no harm.
        drop(Self::of_file(file, offset, self.bytes().len(), false)?);
        let (access, flags) = (libc::PROT_READ, libc::MAP_SHARED | libc::MAP_FIXED);
        // SAFETY: in one step it replaces this region alone, with the same bytes. They have been
        // written in full and are only read, so a full disk cannot raise SIGBUS.
        replaced(unsafe {
            libc::mmap(
                at(self.address),
                self.mapped_bytes,
                access,
                flags,
                file.as_raw_fd(),
                offset as _,
            )
        });
        *in_file = true;
        self.prefer(huge, None);
        Ok(())
    }

    /// Copies it from its file to RAM. Says whether this system can.
    pub fn move_to_ram(&self, huge: bool, node: Option<usize>) -> io::Result<bool> {
        #[cfg(target_os = "linux")]
        {
            assert!(self.is_sealed(), "only a sealed region moves");
            let (mut in_file, bytes) = (self.in_file.lock(), self.mapped_bytes);
            let copy = Self::new(bytes, huge, node)?;
            copy.append(self.bytes(), 1, bytes).expect("it is as large");
            copy.seal();
            let flags = libc::MREMAP_MAYMOVE | libc::MREMAP_FIXED;
            // SAFETY: in one step it replaces this region alone, with the same bytes. The copy's
            // own address is then free, so the copy is forgotten and not unmapped.
            replaced(unsafe {
                libc::mremap(at(copy.address), bytes, bytes, flags, at(self.address))
            });
            std::mem::forget(copy);
            *in_file = false;
        }
        Ok(cfg!(target_os = "linux"))
    }

    /// If it is in a file, takes its pages out of the process until they are read again.
    pub fn release(&self) {
        if let Some(_in_file) = self.in_file.try_lock().filter(|in_file| **in_file) {
            // SAFETY: the pages of a shared mapping of a file come back as they were. The lock
            // keeps it one; RAM would come back as zeros.
            unsafe { libc::madvise(at(self.address), self.mapped_bytes, libc::MADV_DONTNEED) };
        }
    }

    /// A system without huge pages, or without that node, refuses, and works all the same.
    #[cfg_attr(not(target_os = "linux"), allow(unused_variables))]
    fn prefer(&self, huge: bool, node: Option<usize>) {
        #[cfg(target_os = "linux")]
        {
            const MPOL_PREFERRED: usize = 1;
            if huge && self.mapped_bytes >= HUGE_PAGE_BYTES {
                // SAFETY: this advice changes no byte.
                unsafe { libc::madvise(at(self.address), self.mapped_bytes, libc::MADV_HUGEPAGE) };
            }
            if let Some(mask) = node.and_then(|node| 1_u64.checked_shl(node as u32)) {
                // SAFETY: it changes no byte, and reads one bit fewer than it is told of, from `mask`.
                unsafe {
                    libc::syscall(
                        libc::SYS_mbind,
                        self.address,
                        self.mapped_bytes,
                        MPOL_PREFERRED,
                        &raw const mask,
                        65_usize,
                        0_usize,
                    )
                };
            }
        }
    }
}

impl Drop for Region {
    fn drop(&mut self) {
        // SAFETY: the mapping is this region's, and no borrow of it outlives the region.
        unsafe { libc::munmap(at(self.address), self.mapped_bytes) };
    }
}

fn at(address: usize) -> *mut libc::c_void {
    ptr::with_exposed_provenance_mut(address)
}

fn mapped(result: *mut libc::c_void) -> io::Result<usize> {
    if result == libc::MAP_FAILED {
        Err(io::Error::last_os_error())
    } else {
        Ok(result.expose_provenance())
    }
}

/// A replacement that fails may leave a hole where readers hold bytes. The log has them all.
fn replaced(result: *mut libc::c_void) {
    if let Err(error) = mapped(result) {
        eprintln!("error: the system refused to move a block of memory: {error}");
        std::process::abort();
    }
}

/// Has the allocators give back what has been freed. Left alone, an idle one keeps it for good.
pub(crate) fn trim_heap() {
    // SAFETY: it takes no pointer, and leaves what is allocated alone.
    unsafe { libmimalloc_sys::mi_collect(true) };
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    // SAFETY: likewise.
    unsafe {
        libc::malloc_trim(0)
    };
}

/// Lets this thread run on these processors alone, if the system agrees.
#[cfg_attr(not(target_os = "linux"), allow(unused_variables))]
pub(crate) fn pin(cpus: &[usize]) {
    #[cfg(target_os = "linux")]
    {
        let mut mask = vec![0_u64; cpus.iter().max().map_or(0, |last| last / 64 + 1)];
        cpus.iter().for_each(|cpu| mask[cpu / 64] |= 1 << (cpu % 64));
        // SAFETY: it reads as many bytes of `mask` as it is told that there are.
        unsafe {
            libc::syscall(
                libc::SYS_sched_setaffinity,
                0_usize,
                size_of_val(&mask[..]),
                mask.as_ptr(),
            )
        };
    }
}

/// Asks for the cache line at `address`. A loop that reads one row at a time cannot otherwise keep
/// enough loads in flight; docs/benchmarks.md gives what this hint earns.
#[inline(always)]
pub(crate) fn prefetch<T>(address: *const T) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: the instruction needs SSE, which every x86-64 CPU has. It is only a hint: it reads
    // nothing into the program and does not fault, whatever the address.
    unsafe {
        use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
        _mm_prefetch::<_MM_HINT_T0>(address.cast());
    }
    #[cfg(not(target_arch = "x86_64"))]
    let _ = address;
}
