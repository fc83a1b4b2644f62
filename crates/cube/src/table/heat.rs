//! How much a slice is read. It is shared by all versions of the slice.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

/// A read counts half as much after this long.
const HALF_LIFE: Duration = Duration::from_secs(600);

#[derive(Debug, Default)]
pub(crate) struct Heat {
    /// As of the last read or write.
    reads: Mutex<Option<(f64, Instant)>>,
    cold: AtomicBool,
}

impl Heat {
    /// A query gives each of its slices an equal `share` of one read.
    pub fn count(&self, share: f64) {
        let mut reads = self.reads.lock();
        *reads = Some((faded(*reads) + share, Instant::now()));
    }

    pub fn reads(&self) -> f64 {
        faded(*self.reads.lock())
    }

    pub fn is_idle_for(&self, time: Duration) -> bool {
        self.reads.lock().is_none_or(|(_, last)| last.elapsed() >= time)
    }

    /// Whether it has been denied a place in RAM. It then has no rollups.
    pub fn is_cold(&self) -> bool {
        self.cold.load(Ordering::Relaxed)
    }

    /// Says whether that is a change.
    pub fn set_cold(&self, cold: bool) -> bool {
        self.cold.swap(cold, Ordering::Relaxed) != cold
    }
}

fn faded(reads: Option<(f64, Instant)>) -> f64 {
    reads.map_or(0.0, |(reads, then)| {
        reads * 0.5_f64.powf(then.elapsed().div_duration_f64(HALF_LIFE))
    })
}
