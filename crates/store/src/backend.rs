//! What the store needs of one database. The protocol of a load lives above this trait, so every
//! backend keeps the same promises.

use std::ops::ControlFlow;

use crate::cell::{AddedId, BatchId, Cell, CellView, Digest, NewCell, RowKey};
use crate::commit::Position;
use crate::error::StoreError;

pub(crate) type Result<T> = std::result::Result<T, StoreError>;

/// Proof that a batch's loader is alive. It is released on drop, or when its process dies.
pub(crate) type Hold = Box<dyn Send + Sync>;

/// Reads see every transaction that committed before they began, and never wait for a writer.
pub(crate) trait Backend: Send + Sync {
    /// Waits for the database's write lock, which the transaction holds until it ends.
    fn begin(&self, durability: Durability) -> Result<Box<dyn Transaction + '_>>;

    fn position(&self) -> Result<Position>;

    /// The newest shard map, as stored. Only home has one.
    fn shard_map(&self) -> Result<Vec<u8>>;

    /// The cells of `columns` that belong to no batch, in log order.
    fn log(&self, columns: &[&str], after: AddedId) -> Result<Vec<Cell>>;

    /// In log order. The store fills in [`Span::database`].
    fn spans(&self, batch: BatchId) -> Result<Vec<Span>>;

    fn read(&self, span: &Span, visit: &mut dyn FnMut(CellView) -> ControlFlow<()>) -> Result<()>;

    /// Calls `visit` with the index of a key and the batch and digest of each of its cells.
    fn look_up(
        &self,
        column: &str,
        keys: &mut dyn Iterator<Item = (usize, RowKey)>,
        visit: &mut dyn FnMut(usize, BatchId, Option<Digest>),
    ) -> Result<()>;

    fn batch_state(&self, batch: BatchId) -> Result<Option<BatchState>>;

    /// The batches that are open or aborted, and any others of which a hold may be left behind.
    fn unfinished_batches(&self) -> Result<Vec<BatchId>>;

    /// `None` if someone else holds the batch.
    fn hold(&self, batch: BatchId) -> Result<Option<Hold>>;
}

/// Dropping one without [`Transaction::commit`] undoes it.
pub(crate) trait Transaction {
    /// The position and the time of the cell that will be appended next.
    fn next(&self) -> (Position, i64);

    /// Gives the cells consecutive ids from [`Self::next`] on. A batch's cells form one span.
    fn append(&mut self, batch: Option<BatchId>, cells: &[NewCell]) -> Result<()>;

    /// Lets appended cells be found by key. Fails if a key is taken.
    fn index(&mut self, entries: &[KeyEntry]) -> Result<()>;

    /// Changes a batch's state if it is `from`, and says whether it was. `None` is no row at all.
    fn move_batch(
        &mut self,
        batch: BatchId,
        from: Option<BatchState>,
        to: Option<BatchState>,
    ) -> Result<bool>;

    /// Deletes a span with its cells and their keys.
    fn erase(&mut self, span: &Span) -> Result<()>;

    fn commit(self: Box<Self>) -> Result<()>;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Durability {
    /// A power cut may lose it, unless a durable transaction has followed in the same database.
    Staged,
    Durable,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum BatchState {
    Open,
    /// By the commit of this number.
    Committed(AddedId),
    Aborted,
}

/// Cells of one batch that lie together in one database. Spans can be read side by side.
#[derive(Clone, Copy, Debug)]
pub struct Span {
    pub(crate) database: usize,
    pub(crate) batch: BatchId,
    pub(crate) first: AddedId,
    pub(crate) last: AddedId,
    /// Roughly what its cells take.
    pub bytes: usize,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct KeyEntry {
    pub row_key: RowKey,
    pub column: &'static str,
    pub ref_key: u64,
    pub added_id: AddedId,
    /// `None` for a tombstone.
    pub digest: Option<Digest>,
}
