//! The rows of a query, for a caller that blocks.

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use cellcube_query::QueryError;
use futures::StreamExt;
use futures::executor::block_on;
use futures::stream::BoxStream;

use crate::{Database, Error};

/// A query's rows, in batches that are worked out as they are asked for.
pub struct Answer<'a> {
    database: &'a Database,
    schema: SchemaRef,
    version: String,
    warnings: Vec<String>,
    /// `None` after the end, or an error.
    batches: Option<BoxStream<'static, Result<RecordBatch, QueryError>>>,
}

impl<'a> Answer<'a> {
    pub(crate) fn start(
        database: &'a Database,
        query: &str,
        at: Option<String>,
    ) -> Result<Self, Error> {
        let (engine, query) = (database.internals().0.clone(), query.to_owned());
        let cellcube_query::Answer { schema, version, warnings, batches } =
            run(database, async move { engine.query(&query, at).await })??;
        Ok(Self { database, schema, version, warnings, batches: Some(batches) })
    }

    /// The columns of every batch.
    pub fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    /// Names the state of the store that the query reads.
    pub fn version(&self) -> &str {
        &self.version
    }

    /// What whoever reads the rows must be told, such as that a table leaves some out.
    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }
}

impl Iterator for Answer<'_> {
    type Item = Result<RecordBatch, Error>;

    fn next(&mut self) -> Option<Self::Item> {
        match run(self.database, self.batches.take()?.into_future()) {
            Ok((Some(Ok(batch)), rest)) => {
                self.batches = Some(rest);
                Some(Ok(batch))
            }
            Ok((last, _)) => last.map(|failure| Ok(failure?)),
            Err(panic) => Some(Err(panic)),
        }
    }
}

/// On the database's own threads, whose stacks are large enough for any query.
fn run<T: Send + 'static>(
    database: &Database,
    work: impl Future<Output = T> + Send + 'static,
) -> Result<T, Error> {
    block_on(database.internals().1.spawn(work)).map_err(|panic| Error::Failed(panic.to_string()))
}
