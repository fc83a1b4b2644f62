//! A row is given a number when it enters a table, and keeps it when compaction moves it.
//!
//! Invariant: serials ascend through a slice's segments.

use std::sync::Arc;

pub(crate) type Serial = u64;

/// Those of one segment's rows.
#[derive(Clone, Debug)]
pub(crate) enum Serials {
    From(Serial),
    Listed(Arc<[Serial]>),
}

impl Serials {
    pub fn of(&self, row: usize) -> Serial {
        match self {
            Self::From(first) => first + row as u64,
            Self::Listed(all) => all[row],
        }
    }

    /// The row of a serial that the segment holds.
    pub fn row(&self, serial: Serial) -> usize {
        match self {
            Self::From(first) => (serial - first) as usize,
            Self::Listed(all) => all.binary_search(&serial).expect("the segment holds it"),
        }
    }
}
