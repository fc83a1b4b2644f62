//! Tables outside the store.
//!
//! A plan asks a source for some columns and rows ([`table`]), and in a join for the keys that the
//! other side has ([`keyed`]). The request passes a cache and a circuit breaker ([`sources`]) on its
//! way to a [`Connector`].
//!
//! Invariant: a source may give more rows than were asked for, and never fewer. Every filter is
//! tried again here, so only those are passed on which no source would take more narrowly.

mod keyed;
mod sources;
mod table;

use arrow::array::{ArrayRef, RecordBatch, RecordBatchOptions};
use arrow::datatypes::SchemaRef;
use async_trait::async_trait;
use cellcube_cube::Field;
use cellcube_cube::memory::{Reservation, format_bytes};
use cellcube_cube::model::SourceSpec;
pub use cellcube_store::Secrets;
pub(crate) use cellcube_store::variables;
pub(crate) use keyed::{KeyedJoin, LookUpKeys};
pub(crate) use sources::Sources;
pub use sources::{LONGEST_EMPTY_TTL, SourceRead, SourceStatus};
pub(crate) use table::OutsideTable;

use crate::budget::bytes_of;

/// The specs that it is given have their secrets filled in. They are taken out of its messages.
#[async_trait]
pub trait Connector: Send + Sync {
    /// For a source whose columns the model does not list: those, and warnings.
    async fn columns(
        &self,
        spec: &SourceSpec,
        room: &mut Fetch,
    ) -> Result<(Vec<Field>, Vec<String>), Failure>;

    async fn read(&self, spec: &SourceSpec, fetch: &mut Fetch) -> Result<(), Failure>;
}

#[derive(Clone, Debug, Default)]
pub struct Request {
    /// Ascending places among the source's.
    pub columns: Vec<usize>,
    pub filters: Vec<Filter>,
    /// Only where there is no filter.
    pub limit: Option<usize>,
}

#[derive(Clone, Debug)]
pub struct Filter {
    pub column: usize,
    pub test: Test,
}

/// Values are written as in a CSV answer. No float is tested, and no text by its order.
#[derive(Clone, Debug)]
pub enum Test {
    Among(Vec<String>),
    AtLeast(String),
    AtMost(String),
    IsNull,
    IsNotNull,
}

#[derive(Clone, Debug)]
pub enum Failure {
    /// It counts towards opening the breaker.
    Down(String),
    /// The source answered, with what does not fit the model.
    Misfit(String),
    /// The query is to blame.
    Refused(String),
}

/// One request, and the rows that have come for it.
pub struct Fetch {
    pub request: Request,
    /// The client has asked that no cache answer.
    pub is_fresh: bool,
    /// Of the request's columns.
    schema: SchemaRef,
    batches: Vec<RecordBatch>,
    rows: usize,
    max_bytes: usize,
    received_bytes: usize,
    held: Reservation,
}

impl Fetch {
    /// Counts bytes that have come from the source, or are about to.
    pub fn receive(&mut self, bytes: usize) -> Result<(), Failure> {
        self.received_bytes = self.received_bytes.saturating_add(bytes);
        self.check(self.received_bytes)
    }

    pub fn push(&mut self, columns: Vec<ArrayRef>, rows: usize) -> Result<(), Failure> {
        let bytes = columns.iter().map(bytes_of).sum();
        self.check(self.held.bytes() + bytes)?;
        self.held.grow(bytes).map_err(|error| Failure::Refused(error.to_string()))?;
        let options = RecordBatchOptions::new().with_row_count(Some(rows));
        let batch = RecordBatch::try_new_with_options(self.schema.clone(), columns, &options);
        let batch = batch.map_err(|error| Failure::Misfit(error.to_string()))?;
        self.batches.extend((rows > 0).then_some(batch));
        self.rows += rows;
        Ok(())
    }

    /// Whether it has all the rows that are wanted.
    pub fn is_full(&self) -> bool {
        self.request.limit.is_some_and(|limit| self.rows >= limit)
    }

    fn check(&self, bytes: usize) -> Result<(), Failure> {
        (bytes <= self.max_bytes).then_some(()).ok_or_else(|| {
            Failure::Refused(format!(
                "it gives over {} for one request; ask for fewer rows or columns, or raise its \
                 `max_size` in the model",
                format_bytes(self.max_bytes)
            ))
        })
    }
}
