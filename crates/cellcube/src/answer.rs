//! The rows of a query, for a caller that blocks.

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use cellcube_cube::scan::Stop;
use cellcube_query::{About, Options, QueryError, Question};
use futures::StreamExt;
use futures::executor::block_on;
use futures::stream::{self, AbortRegistration, Abortable, BoxStream};

use crate::{Database, Error};

/// A query's rows, in batches that are worked out as they are asked for.
pub struct Answer<'a> {
    database: &'a Database,
    schema: SchemaRef,
    about: About,
    /// `None` after the end, or an error.
    batches: Option<BoxStream<'static, Result<RecordBatch, QueryError>>>,
}

impl Database {
    #[doc(hidden)]
    pub fn ask(&self, question: Question, options: Options) -> Result<Answer<'_>, Error> {
        let engine = self.internals().0.clone();
        Ok(self.rows_of(run(self, async move { engine.answer(question, options).await })??))
    }

    pub(crate) fn rows_of(
        &self,
        cellcube_query::Answer { schema, about, batches, .. }: cellcube_query::Answer,
    ) -> Answer<'_> {
        Answer { database: self, schema, about, batches: Some(batches) }
    }

    /// Runs work that plans SQL, and so needs a large stack.
    pub(crate) fn plan<T: Send + 'static>(
        &self,
        work: impl FnOnce(&cellcube_query::Engine) -> T + Send + 'static,
    ) -> Result<T, Error> {
        let (engine, runtime) = (self.internals().0.clone(), self.internals().1);
        block_on(runtime.spawn_blocking(move || work(&engine)))
            .map_err(|panic| Error::Failed(panic.to_string()))
    }
}

impl Answer<'_> {
    /// The columns of every batch.
    pub fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    /// Names the state of the store that the query reads.
    pub fn version(&self) -> &str {
        &self.about.version
    }

    /// What whoever reads the rows must be told, such as that a table leaves some out.
    pub fn warnings(&self) -> &[String] {
        &self.about.warnings
    }

    /// The slicers that a cube has given a value unasked, with those values.
    pub fn slicers(&self) -> &[(String, String)] {
        &self.about.slicers
    }

    /// The parameters of a cube that it has used, with their values.
    pub fn parameters(&self) -> &[(String, String)] {
        &self.about.parameters
    }

    /// What a report compares with: a `version`, and any `branch` or business date.
    pub fn baseline(&self) -> &[(String, String)] {
        &self.about.from
    }

    /// Its rows end at an abort, with the error of a `stop` that was raised before that.
    pub(crate) fn until(mut self, abort: AbortRegistration, stop: Stop) -> Self {
        let failure = stream::once(async move { stop.check().err() });
        let failure = failure.filter_map(async |error| Some(Err(error?.into())));
        self.batches = self.batches.map(|rows| Abortable::new(rows, abort).chain(failure).boxed());
        self
    }

    #[doc(hidden)]
    pub fn about(&self) -> &About {
        &self.about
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
