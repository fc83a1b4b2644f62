//! Sends each fragment to a copy of its part, and to the other if that one is lost.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use arrow::array::{Array, AsArray, RecordBatch};
use datafusion::common::Result;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};

use super::{Peer, Place, Workers, blobs, remote};
use crate::error::{QueryError, external};

/// So much of a part's result is held back, so that it can be dropped and asked for again. The copies
/// may order their rows differently, so a part that is lost after that fails the query.
const HELD_BACK_BYTES: usize = 32 << 20;

/// One message of a worker's, which is no error.
pub(super) struct Blob(RecordBatch);

impl Blob {
    pub fn bytes(&self) -> &[u8] {
        self.0.column(0).as_binary::<i64>().value(0)
    }
}

impl Workers {
    /// All parts work at once, and their results come in their order.
    pub(super) fn gather(
        self: &Arc<Self>,
        fragments: Vec<(Place, Vec<u8>)>,
    ) -> BoxStream<'static, Result<Blob>> {
        let (workers, parts) = (self.clone(), fragments.len());
        if parts == 0 {
            let none = QueryError::Unavailable(
                "no worker is alive; start one with `cellcube serve`".to_owned(),
            );
            return stream::iter([Err(external(none))]).boxed();
        }
        let each = stream::iter(fragments)
            .map(move |(place, fragment)| workers.clone().ask(place, fragment));
        each.buffered(parts).try_flatten().map_err(external).boxed()
    }

    async fn ask(
        self: Arc<Self>,
        place: Place,
        fragment: Vec<u8>,
    ) -> super::Result<BoxStream<'static, super::Result<Blob>>> {
        let mut causes = Vec::new();
        for peer in &place.copies {
            self.retried.fetch_add(causes.len() as u64, Ordering::Relaxed);
            let (mut rest, mut held, mut bytes) = (self.call(peer, &fragment), Vec::new(), 0);
            let failure = loop {
                match rest.next().await {
                    Some(Ok(blob)) => {
                        bytes += blob.bytes().len();
                        held.push(Ok(blob));
                    }
                    Some(Err(failure)) => break failure,
                    None => return Ok(stream::iter(held).boxed()),
                }
                if bytes > HELD_BACK_BYTES {
                    return Ok(stream::iter(held).chain(rest).boxed());
                }
            };
            let QueryError::Unavailable(cause) = failure else { return Err(failure) };
            self.roster.lock().note_failure(peer);
            causes.push(cause);
        }
        Err(QueryError::Unavailable(format!(
            "no copy of {} answers ({}); try again, and see `cellcube cluster status`",
            place.part,
            causes.join("; ")
        )))
    }

    fn call(&self, peer: &Peer, fragment: &[u8]) -> BoxStream<'static, super::Result<Blob>> {
        let name = peer.name.clone();
        let heard = move |batch: Result<RecordBatch>| {
            let batch = batch.map_err(|error| {
                let cause = error.find_root().message().chars().take(200).collect::<String>();
                QueryError::Unavailable(format!("the worker {name} is lost: {cause}"))
            })?;
            match batch.column(1).as_binary::<i64>() {
                errors if errors.is_valid(0) => Err(blobs::decode::<QueryError>(errors.value(0))?),
                _ => Ok(Blob(batch)),
            }
        };
        stream::iter([remote::call(self, &peer.address, fragment)]).try_flatten().map(heard).boxed()
    }
}
