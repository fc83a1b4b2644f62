//! Gives each query a thread of its own, so that the system shares the cores out among them and
//! none holds up a connection. Their number and their time are bounded.

use std::sync::Arc;
use std::time::Duration;

use axum::http::StatusCode;
use cellcube_cube::scan::Stop;
use tokio::runtime::Handle;
use tokio::sync::Semaphore;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use crate::problem::Problem;

/// A burst of quick queries passes in less than this. Nothing waits longer for a turn.
const TURN_WAIT: Duration = Duration::from_millis(250);
/// Queries that have run for longer may have three turns in four, which leaves some for quick ones.
const LONG: Duration = Duration::from_secs(2);

pub(super) struct Turns {
    most: usize,
    all: Arc<Semaphore>,
    long: Semaphore,
}

#[derive(Clone, Default)]
pub(super) struct Job {
    pub stop: Stop,
    cancelled: CancellationToken,
}

/// Stops its job when it goes.
struct Interest(Job);

impl Turns {
    pub fn new(most: usize) -> Self {
        Self {
            most,
            all: Arc::new(Semaphore::new(most)),
            long: Semaphore::new((most * 3 / 4).max(1)),
        }
    }

    pub fn running(&self) -> usize {
        self.most - self.all.available_permits()
    }

    /// Dropping the future stops the work. Its turn is free only once it has stopped.
    pub async fn run<T: Send + 'static>(
        &self,
        most_time: Duration,
        work: impl FnOnce(&Job) -> Result<T, Problem> + Send + 'static,
    ) -> Result<T, Problem> {
        let busy = |what: &str| {
            let detail = format!(
                "the server runs as many {what} as it may (--max-queries {}); try again",
                self.most
            );
            Problem::new(StatusCode::SERVICE_UNAVAILABLE, detail)
        };
        let turn = timeout(TURN_WAIT, self.all.clone().acquire_owned())
            .await
            .map_err(|_| busy("queries"))?;
        let interest = Interest(Job::default());
        let job = interest.0.clone();
        let running = tokio::task::spawn_blocking(move || (work(&job), drop(turn)).0);
        let overdue = async {
            sleep(most_time.min(LONG)).await;
            if most_time > LONG {
                let Ok(_long) = self.long.try_acquire() else { return busy("long queries") };
                sleep(most_time - LONG).await;
            }
            Problem::too_slow(most_time, "--max-time")
        };
        tokio::select! {
            ended = running => ended.map_err(Problem::internal)?,
            problem = overdue => Err(problem),
        }
    }
}

impl Job {
    /// Blocks until the future ends, or the job is stopped.
    pub fn wait<T>(&self, future: impl Future<Output = T>) -> Result<T, Problem> {
        let outcome = Handle::current().block_on(self.cancelled.run_until_cancelled(future));
        outcome.ok_or_else(|| Problem::bad_request("the query was cancelled"))
    }
}

impl Drop for Interest {
    fn drop(&mut self) {
        self.0.stop.raise();
        self.0.cancelled.cancel();
    }
}
