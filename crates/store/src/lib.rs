//! The one source of truth: immutable cells, in 4096 logical shards over one or more databases.
//!
//! Internal to cellcube, with no stable API. `docs/format.md` describes what is on disk.
//!
//! A load stages its cells as a [`Batch`], in ordinary transactions, and one [`Commit`] record in
//! the home database makes them all visible. The store never looks inside a cell's body, but for
//! the commit record's.

mod backend;
mod batch;
mod cell;
mod commit;
mod error;
mod shard;
mod sqlite;
mod store;

pub use backend::Span;
pub use batch::{Batch, Settlement};
pub use cell::{AddedId, BatchId, Cell, CellView, Digest, NewCell, RowKey};
pub use commit::{Commit, Counts, Position, TableChange, Version};
pub use error::StoreError;
pub use shard::{SHARDS, Shard};
pub use store::{LogEntry, Store};

/// The newest storage format that this build reads, and the one that it writes.
pub const FORMAT: u32 = 1;
