//! Places vectors of 500 `f64`, one at a time, and prints the gigabytes a second of one thread and
//! of two, as JSON.
//!
//! Each thread fills 96 MiB of blocks, which is more than a cache holds, lets them go, and starts
//! again. In touched memory the blocks that it gets are those that were let go; in fresh memory
//! they come from the system.

use std::sync::{Arc, Barrier};
use std::time::Instant;

use cellcube_vector::memory::{LARGEST_BLOCK_BYTES, Lane, Limits, Memory};

const VECTOR_BYTES: usize = 4000;
const VECTORS_PER_PASS: usize = 3 * (LARGEST_BLOCK_BYTES / VECTOR_BYTES);
const PASSES: usize = 6;
const ROUNDS: usize = 7;

fn main() {
    let kinds =
        [("touched", true, true), ("fresh_huge", false, true), ("fresh_small", false, false)];
    let report = kinds.map(|(name, is_touched, huge_pages)| {
        let machine = Limits::of_machine(&std::env::temp_dir());
        let memory = Memory::new(Limits { huge_pages, budget_bytes: 64 << 30, ..machine });
        let rounds =
            [(); ROUNDS].map(|()| [1, 2].map(|threads| rate(&memory, threads, is_touched)));
        let [one, two] = [0, 1].map(|at| {
            let mut rates = rounds.map(|round| round[at]);
            rates.sort_by(f64::total_cmp);
            rates[ROUNDS / 2]
        });
        format!(r#""{name}": {{"1": {one}, "2": {two}}}"#)
    });
    println!("{{{}}}", report.join(", "));
}

/// A pass takes as long as its slower thread. The first only touches the memory, and is not timed.
fn rate(memory: &Arc<Memory>, threads: usize, is_touched: bool) -> f64 {
    let (barrier, lane) =
        (Barrier::new(threads), Lane { block_bytes: LARGEST_BLOCK_BYTES, swapped: false });
    let pass = |number: usize| {
        let vector = [number as u8; VECTOR_BYTES];
        let mut placed = Vec::with_capacity(VECTORS_PER_PASS);
        barrier.wait();
        if !is_touched {
            memory.drop_spares();
        }
        barrier.wait();
        let start = Instant::now();
        placed.extend(
            (0..VECTORS_PER_PASS).map(|_| memory.place(&vector, lane).expect("there is room")),
        );
        barrier.wait();
        let seconds = start.elapsed().as_secs_f64();
        assert!(placed.iter().step_by(97).all(|extent| extent.as_ref() == vector));
        seconds
    };
    let seconds = std::thread::scope(|scope| {
        let work = || (0..=PASSES).map(pass).skip(1).sum::<f64>();
        let all = Vec::from_iter((0..threads).map(|_| scope.spawn(work)));
        all.into_iter().map(|thread| thread.join().expect("it placed them")).fold(0.0, f64::max)
    });
    (threads * PASSES * VECTORS_PER_PASS * VECTOR_BYTES) as f64 / seconds / 1e9
}
