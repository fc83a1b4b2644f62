//! How long all cores need to read some memory once, by several loops; the least is the read limit.
//!
//! `read-limit BYTES` fills the memory and prints the loops' names. It then runs the loop that
//! each line of its input names, and prints the milliseconds. It shares no code with cellcube.

use std::hint::black_box;
use std::io;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Instant;

use memmap2::MmapMut;
use pulp::Arch;

/// Threads take pieces of this many words as they come free: 4 MB.
const PIECE_WORDS: usize = 512_000;
const LINE_WORDS: usize = 8;
const VECTOR_LENGTH: usize = 500;

type Loop = fn(&[u64]) -> u64;

const LOOPS: [(&str, Loop); 8] = [
    ("1-stream", read::<1, 0>),
    ("2-streams", read::<2, 0>),
    ("4-streams", read::<4, 0>),
    ("8-streams", read::<8, 0>),
    ("1-stream-prefetch", read::<1, 512>),
    ("4-streams-prefetch", read::<4, 256>),
    ("8-streams-prefetch", read::<8, 128>),
    ("vector-sum", vector_sum),
];

fn main() -> io::Result<()> {
    let bytes = std::env::args().nth(1).and_then(|bytes| bytes.parse::<usize>().ok());
    let bytes = bytes.ok_or(io::Error::other("usage: read-limit BYTES"))?;
    let mut memory = MmapMut::map_anon(bytes.next_multiple_of(2 << 20))?;
    #[cfg(target_os = "linux")]
    let _ = memory.advise(memmap2::Advice::HugePage);
    let words = &mut bytemuck::cast_slice_mut::<u8, u64>(&mut memory)[..bytes / 8];
    words.iter_mut().zip(1..).for_each(|(word, n)| *word = f64::from(n % 1000).to_bits());

    println!("{}", LOOPS.map(|(name, _)| name).join(" "));
    for line in io::stdin().lines() {
        let line = line?;
        let found = LOOPS.iter().find(|(name, _)| *name == line.trim());
        let (_, run) = found.ok_or(io::Error::other(format!("no loop is named {line}")))?;
        let start = Instant::now();
        on_all_cores(words, *run)?;
        println!("{}", start.elapsed().as_secs_f64() * 1e3);
    }
    Ok(())
}

fn on_all_cores(words: &[u64], run: Loop) -> io::Result<()> {
    let (next, threads) = (AtomicUsize::new(0), std::thread::available_parallelism()?.get());
    let work = || {
        while let Some(piece) = words.chunks(PIECE_WORDS).nth(next.fetch_add(1, Ordering::Relaxed))
        {
            black_box(run(piece));
        }
    };
    std::thread::scope(|scope| {
        (1..threads).for_each(|_| _ = scope.spawn(work));
        work();
    });
    Ok(())
}

/// Reads `STREAMS` parts of the piece side by side, asking for each line `AHEAD` words early.
fn read<const STREAMS: usize, const AHEAD: usize>(piece: &[u64]) -> u64 {
    Arch::new().dispatch(
        #[inline(always)]
        || {
            let (lines, odd_words) = piece.as_chunks::<LINE_WORDS>();
            let each = lines.len() / STREAMS;
            let streams: [_; STREAMS] = std::array::from_fn(|s| &lines[s * each..][..each]);
            let mut sums = [0_u64; LINE_WORDS];
            for index in 0..each {
                for line in streams.map(|stream| &stream[index]) {
                    if AHEAD > 0 {
                        prefetch(line.as_ptr().wrapping_add(AHEAD));
                    }
                    sums.iter_mut().zip(line).for_each(|(sum, word)| *sum ^= word);
                }
                // Otherwise the compiler may vectorise across lines, with slow gathers.
                black_box(());
            }
            let rest = lines[STREAMS * each..].as_flattened().iter().chain(odd_words);
            sums.iter().chain(rest).fold(0, |all, word| all ^ word)
        },
    )
}

fn vector_sum(piece: &[u64]) -> u64 {
    Arch::new().dispatch(
        #[inline(always)]
        || {
            let mut total = [0.0; VECTOR_LENGTH];
            for vector in piece.chunks(VECTOR_LENGTH) {
                total.iter_mut().zip(vector).for_each(|(sum, &word)| *sum += f64::from_bits(word));
            }
            total.iter().sum::<f64>().to_bits()
        },
    )
}

#[inline(always)]
#[allow(unsafe_code, unused_variables)]
fn prefetch(address: *const u64) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 CPU has this hint, and it does not fault on any address.
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(address.cast());
    }
}
