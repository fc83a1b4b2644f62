//! Puts a client's questions to the server, as the caller that its token makes it at that moment.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use cellcube_cube::Snapshot;
use cellcube_query::{Bound, Description, Parameter, ParameterType, Question, Sight};
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use super::cancels::Cancellable;
use super::failure::{Failure, Result};
use super::rows::Rows;
use super::session::Session;
use super::wire::Wire;
use crate::Format;
use crate::answers::{Ask, Caching, Given, Head};
use crate::problem::Problem;
use crate::request_log::Served;
use crate::service::Service;

pub(super) struct Client {
    pub service: Arc<Service>,
    pub peer: IpAddr,
    pub secret: Option<String>,
    pub cancellable: Cancellable,
}

impl Client {
    /// `work` also says how it used the cache.
    pub async fn logged<T, F>(
        &self,
        method: &str,
        work: impl FnOnce(Sight, Arc<Snapshot>) -> F,
    ) -> Result<T>
    where
        F: Future<Output = Result<(T, Option<&'static str>)>>,
    {
        let (Self { service, peer, secret, .. }, start, mut user) = (self, Instant::now(), None);
        let admitted = async {
            let store = service.latest().await?;
            let caller = service.gate.admit(secret.as_deref(), *peer, &store)?;
            user = caller.name;
            work(caller.sight, store).await
        };
        let outcome = admitted.await;
        let failure = outcome.as_ref().err();
        service.record(&Served {
            id: &service.log.new_id(),
            peer: *peer,
            user: user.as_deref(),
            method,
            path: "postgres",
            route: "postgres",
            status: failure.map_or(200, |failure| failure.status),
            ms: start.elapsed().as_micros() as f64 / 1000.0,
            cache: outcome.as_ref().ok().and_then(|found| found.1),
            error: failure.filter(|failure| failure.status >= 500).map(|failure| &*failure.message),
        });
        outcome.map(|found| found.0)
    }
}

impl Session {
    pub async fn ask(&mut self, sql: &str, parameters: &[Parameter]) -> Result<Rows> {
        let Self { client, state, wire, cancelled, .. } = self;
        let (service, at, timeout) =
            (&client.service, state.at().map(str::to_owned), state.timeout());
        let question = Question::Bound(Bound {
            sql: sql.to_owned(),
            parameters: parameters.to_vec(),
            is_postgres: true,
        });
        let caching = if state.is_off("cellcube.cache") { Caching::Refresh } else { Caching::On };
        let (no_rollups, branch) = (state.is_off("cellcube.rollups"), state.branch());
        let watched = &mut *wire;
        let work = |sight, store: Arc<Snapshot>| async move {
            let ask = Ask {
                question,
                format: Format::Arrow,
                branch: Head::of(branch.as_deref(), at.is_some(), &store)?,
                at: service.version_of(at).await?,
                sight,
                no_rollups,
            };
            let given =
                watch(service.answers.get(&ask, caching, &store), watched, cancelled, timeout)
                    .await?;
            let cache = given.cache;
            Ok((given, Some(cache)))
        };
        let Given { made, version, .. } = client.logged("QUERY", work).await?;
        state.has_read(version.unwrap_or_else(|| made.about.version.clone()));
        made.about.warnings.iter().for_each(|warning| wire.warn(warning));
        Rows::of_answer(&made.payload)
    }

    pub async fn describe(
        &mut self,
        sql: &str,
        known: BTreeMap<String, ParameterType>,
    ) -> Result<Description> {
        let Self { client, state, wire, cancelled, .. } = self;
        let (service, at, timeout) =
            (&client.service, state.at().map(str::to_owned), state.timeout());
        let bound = Bound { sql: sql.to_owned(), parameters: Vec::new(), is_postgres: true };
        let branch = state.branch();
        let work = |sight, mut store| async move {
            if at.is_some() || branch.is_some() {
                let then = service.run(move |cube| {
                    Ok(cube.snapshot_on(
                        &BTreeSet::new(),
                        Some(&cube.version(at.as_deref())?),
                        branch.as_deref(),
                    )?)
                });
                store = Arc::new(then.await?);
            }
            Ok((
                watch(
                    service.answers.describe(bound, known, sight, store),
                    wire,
                    cancelled,
                    timeout,
                )
                .await?,
                None,
            ))
        };
        client.logged("DESCRIBE", work).await
    }
}

/// Gives the work up, which stops it, once its client cancels, leaves or has waited long enough.
async fn watch<T>(
    work: impl Future<Output = std::result::Result<T, Problem>>,
    wire: &mut Wire,
    cancelled: &CancellationToken,
    timeout: Option<Duration>,
) -> Result<T> {
    let limit = timeout.unwrap_or(Duration::MAX);
    tokio::select! {
        biased;
        () = cancelled.cancelled() => Err(Failure::cancelled()),
        done = work => Ok(done?),
        error = wire.left() => Err(error.into()),
        () = sleep(limit) => Err(Problem::too_slow(limit, "statement_timeout").into()),
    }
}
