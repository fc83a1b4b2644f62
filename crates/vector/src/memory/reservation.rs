//! The memory of running queries. Together they may take a quarter of the budget.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use super::{LEAST_BUDGET_BYTES, Memory, MemoryError, Result};

/// Some memory that a query is using, or is about to. It is given back when this is dropped.
#[derive(Debug)]
pub struct Reservation {
    memory: Arc<Memory>,
    bytes: AtomicUsize,
}

impl Memory {
    pub fn reservation(self: &Arc<Self>) -> Reservation {
        Reservation { memory: self.clone(), bytes: AtomicUsize::new(0) }
    }

    pub fn query_bytes(&self) -> usize {
        self.limits.budget_bytes.max(LEAST_BUDGET_BYTES) / 4
    }

    /// For a query whose steps may hold memory that they have not reserved: refuses it if the
    /// process is over its budget with every block moved out.
    pub fn check(&self) -> Result<()> {
        self.settle()?;
        let is_over = || {
            self.measure().is_some_and(|now| {
                now.ram_bytes + super::CODE_BYTES + self.window_bytes() > self.limits.budget_bytes
            })
        };
        if is_over() {
            self.trim();
        }
        if is_over() { Err(self.refusal()) } else { Ok(()) }
    }

    pub fn refusal(&self) -> MemoryError {
        MemoryError::Refused { budget_bytes: self.limits.budget_bytes }
    }
}

impl Reservation {
    pub fn memory(&self) -> &Memory {
        &self.memory
    }

    pub fn bytes(&self) -> usize {
        self.bytes.load(Relaxed)
    }

    /// Moves blocks out to make room, if it must. When it fails, it has reserved nothing more.
    pub fn grow(&self, bytes: usize) -> Result<()> {
        let memory = &*self.memory;
        let within = |all: usize| all.checked_add(bytes).filter(|&all| all <= memory.query_bytes());
        let before = memory
            .reserved_bytes
            .try_update(Relaxed, Relaxed, within)
            .map_err(|_| memory.refusal())?;
        self.bytes.fetch_add(bytes, Relaxed);
        // Measuring the process takes microseconds, so it is done once for each megabyte.
        if before + bytes > memory.standing_bytes() && (before + bytes) >> 20 > before >> 20 {
            memory.make_room(0, usize::MAX).inspect_err(|_| self.shrink(bytes))?;
        }
        Ok(())
    }

    /// Counts memory that is already taken.
    pub fn force(&self, bytes: usize) {
        self.memory.reserved_bytes.fetch_add(bytes, Relaxed);
        self.bytes.fetch_add(bytes, Relaxed);
    }

    pub fn shrink(&self, bytes: usize) {
        self.bytes.fetch_sub(bytes, Relaxed);
        self.memory.reserved_bytes.fetch_sub(bytes, Relaxed);
    }

    /// Grows to at least `bytes`.
    pub fn reach(&self, bytes: usize) -> Result<()> {
        bytes.checked_sub(self.bytes()).map_or(Ok(()), |more| self.grow(more))
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.shrink(self.bytes());
    }
}
