//! What the connections of one server share, whichever protocol they speak.

use std::sync::Arc;
use std::time::{Duration, Instant};

use cellcube_cube::{Cube, Snapshot};
use cellcube_query::{Engine, QueryError};
use parking_lot::Mutex;
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;

use crate::access::Gate;
use crate::answers::Answers;
use crate::background::Signals;
use crate::limits::Limits;
use crate::metrics::Metrics;
use crate::postgres::Cancels;
use crate::problem::Problem;
use crate::request_log::{RequestLog, Served};

/// Writes come by the thousand, and share one look at the tokens for this long.
const RIGHTS_AGE: Duration = Duration::from_millis(2);

pub(crate) struct Service {
    pub engine: Arc<Engine>,
    pub limits: Limits,
    pub gate: Gate,
    pub answers: Arc<Answers>,
    pub metrics: Metrics,
    pub log: RequestLog,
    pub signals: Signals,
    pub small_loads: Semaphore,
    pub cancels: Cancels,
    pub stopping: CancellationToken,
    pub recent: Mutex<Option<(Instant, Arc<Snapshot>)>>,
}

impl Service {
    /// Runs work that may block, off the threads that serve requests.
    pub async fn run<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Cube) -> Result<T, Problem> + Send + 'static,
    ) -> Result<T, Problem> {
        let cube = self.engine.cube().clone();
        tokio::task::spawn_blocking(move || work(&cube)).await.map_err(Problem::internal)?
    }

    /// The store with no rows, and with every write that was acknowledged before the call. Other requests
    /// that are ready get here first, so that one look at the log serves them all.
    pub async fn latest(&self) -> Result<Arc<Snapshot>, Problem> {
        let now = Instant::now();
        tokio::task::yield_now().await;
        self.since(now).await
    }

    /// The same, of a moment ago; or while a cluster's set is away, of before that, so that puts go on.
    pub async fn recent(&self) -> Result<Arc<Snapshot>, Problem> {
        if let Some(store) = self.signals.outline.borrow().clone() {
            return Ok(store);
        }
        self.since(Instant::now() - RIGHTS_AGE).await
    }

    /// From a look that began after `moment`.
    async fn since(&self, moment: Instant) -> Result<Arc<Snapshot>, Problem> {
        if let Some((_, store)) = self.recent.lock().as_ref().filter(|(began, _)| *began > moment) {
            return Ok(store.clone());
        }
        let (began, store) = (Instant::now(), self.engine.cube().outline_at_once());
        let store = Arc::new(match store {
            Some(store) => store,
            None => self.run(|cube| Ok(cube.outline()?)).await?,
        });
        *self.recent.lock() = Some((began, store.clone()));
        Ok(store)
    }

    /// What a version, a time or a tag stands for now.
    pub async fn version_of(&self, at: Option<String>) -> Result<Option<String>, Problem> {
        let Some(at) = at else { return Ok(None) };
        self.run(move |cube| {
            Ok(Some(cube.version(Some(&at)).map_err(QueryError::from)?.to_string()))
        })
        .await
    }

    pub fn record(&self, served: &Served<'_>) {
        self.metrics.record(served);
        self.log.record(served);
    }
}
