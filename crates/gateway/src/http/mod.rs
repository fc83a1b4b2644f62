//! The routes of HTTP.

mod answer;
mod cells;
mod commits;
mod connection;
mod cubes;
mod endpoints;
mod events;
mod front;
mod indexes;
mod model;
mod moments;
mod openapi;
mod page;
mod request;
mod rows;
mod sql;
mod tables;
mod tasks;
mod triggers;

use std::sync::Arc;
use std::time::Duration;

use axum::extract::State;
use axum::http::{HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::{delete, get, post, put};
use axum::{Extension, Router};
use cellcube_cube::Cube;
pub(crate) use connection::serve;
use front::Visit;
use serde::Serialize;
use tokio::time::Instant;

use crate::metrics;
use crate::problem::Problem;
use crate::service::Service;
use crate::worker::ClusterReport;

/// A waiting request looks again this often even if nothing is written: a trigger's pause can end.
const LOOK_AGAIN: Duration = Duration::from_millis(100);

const ROUTES: &str = "GET /v1/sql?q=SELECT+1, or POST the SQL to /v1/sql; \
    PUT or GET /v1/cells/ROW_KEY/COLUMN/REF_KEY; POST /v1/tables/TABLE/rows; \
    GET /v1/cubes/CUBE/query?measures=A,B&by=X,Y; GET /v1/cubes, /v1/branches, /v1/tags, /v1/cells, /v1/endpoints, /v1/indexes or /v1/triggers; /openapi.json has them all";

type Reply = Result<Response, Problem>;

type App = Arc<Service>;

pub(crate) fn routes(app: App) -> Router {
    Router::new()
        .route("/", get(page::index))
        .route("/page/{*name}", get(page::file))
        .route("/healthz", get(async || "ok\n"))
        .route("/readyz", get(ready))
        .route("/metrics", get(measure))
        .route("/openapi.json", get(openapi::get))
        .route("/v1/sql", get(sql::get).post(sql::post))
        .route("/v1/endpoints", get(endpoints::list))
        .route("/v1/endpoints/{name}", get(endpoints::ask))
        .route("/v1/cubes", get(cubes::list))
        .route("/v1/cubes/{cube}", get(cubes::one))
        .route("/v1/cubes/{cube}/pretrade", post(cubes::pretrade))
        .route("/v1/cubes/{cube}/{asking}", get(cubes::ask))
        .route("/v1/events", get(events::follow))
        .route("/v1/model", get(model::get).put(model::put))
        .route("/v1/log", get(commits::list))
        .route("/v1/log/{version}/revert", post(commits::revert))
        .route("/v1/cluster", get(cluster))
        .route("/v1/feeds", get(tasks::feeds))
        .route("/v1/jobs", get(tasks::jobs))
        .route("/v1/tables", get(tables::list))
        .route("/v1/tables/{table}", delete(tables::drop))
        .route("/v1/tables/{table}/rows", post(rows::load).patch(rows::update).delete(rows::delete))
        .route("/v1/branches", get(moments::branches))
        .route("/v1/branches/{name}", put(moments::begin_branch).delete(moments::delete_branch))
        .route("/v1/tags", get(moments::tags))
        .route("/v1/tags/{name}", put(moments::tag))
        .route("/v1/cells", get(cells::log).post(cells::put_many))
        .route("/v1/cells/{row}", get(cells::get))
        .route("/v1/cells/{row}/{column}", get(cells::get))
        .route("/v1/cells/{row}/{column}/history", get(cells::history))
        .route(
            "/v1/cells/{row}/{column}/{ref}",
            get(cells::get).put(cells::put).delete(cells::delete),
        )
        .route("/v1/shards/{shard}/cells", get(cells::log))
        .route("/v1/indexes", get(indexes::list))
        .route("/v1/indexes/{name}", get(indexes::find))
        .route("/v1/triggers", get(triggers::list))
        .route("/v1/triggers/{name}/cells", get(triggers::pull))
        .route("/v1/triggers/{name}/ack", post(triggers::acknowledge))
        .route("/v1/triggers/{name}/fail", post(triggers::fail))
        .route("/v1/triggers/{name}/parked", get(triggers::parked))
        .route("/v1/triggers/{name}/resend", post(triggers::resend))
        .fallback(async || Problem::new(StatusCode::NOT_FOUND, format!("no such route; {ROUTES}")))
        .method_not_allowed_fallback(async || {
            Problem::new(
                StatusCode::METHOD_NOT_ALLOWED,
                format!("this route takes other methods; {ROUTES}"),
            )
        })
        .with_state(app)
}

impl Service {
    /// Looks until `look` says that it has found something, or `wait` is over. It holds no thread
    /// in between.
    async fn poll<F>(&self, wait: Duration, mut look: F) -> Reply
    where
        F: FnMut(&Cube) -> Result<(bool, Response), Problem> + Send + 'static,
    {
        let (deadline, mut written) = (Instant::now() + wait, self.signals.written.clone());
        loop {
            written.mark_unchanged();
            let (found, response);
            ((found, response), look) = self.run(move |cube| Ok((look(cube)?, look))).await?;
            if found || Instant::now() >= deadline || self.stopping.is_cancelled() {
                return Ok(response);
            }
            let _ = tokio::time::timeout_at(
                deadline.min(Instant::now() + LOOK_AGAIN),
                written.changed(),
            )
            .await;
        }
    }
}

async fn ready(State(app): State<App>) -> Result<&'static str, Problem> {
    let unready = app.signals.unready.borrow().clone();
    let is_warm = app.signals.is_warm.load(std::sync::atomic::Ordering::Relaxed);
    let unready =
        unready.or((!is_warm).then(|| "the hot slices are being brought into memory".to_owned()));
    unready.map_or(Ok("ready\n"), |why| Err(Problem::new(StatusCode::SERVICE_UNAVAILABLE, why)))
}

async fn measure(State(app): State<App>, Extension(visit): Extension<Visit>) -> Reply {
    let model = visit.store.model.clone();
    let read = move |cube: &Cube| {
        let cluster = cube.store().cluster().map(|_| ClusterReport::of(cube)).transpose()?;
        // The figures of the sets are needed most when one is away.
        let is_whole = cluster.iter().flat_map(|own| &own.sets).all(|set| set.position.is_some());
        let tasks = is_whole.then(|| cellcube_ingest::Task::statuses(cube, &model)).transpose()?;
        Ok((tasks.unwrap_or_default(), cluster))
    };
    let (tasks, cluster) = app.run(read).await?;
    let text = metrics::render(&app, &visit.store, &tasks, cluster.as_ref());
    Ok(([(header::CONTENT_TYPE, metrics::CONTENT_TYPE)], text).into_response())
}

async fn cluster(State(app): State<App>, given: request::Parameters) -> Reply {
    given.finish()?;
    Ok(reply(StatusCode::OK, &app.run(|cube| Ok(ClusterReport::of(cube)?)).await?))
}

fn reply(status: StatusCode, answer: &impl Serialize) -> Response {
    let mut body = serde_json::to_vec(answer).expect("answers are plain data");
    body.push(b'\n');
    let headers =
        [(header::CONTENT_TYPE, "application/json"), (header::X_CONTENT_TYPE_OPTIONS, "nosniff")];
    (status, headers.map(|(name, value)| (name, HeaderValue::from_static(value))), body)
        .into_response()
}

fn with_version(mut response: Response, version: &str) -> Response {
    let version = HeaderValue::from_str(version).expect("a version is plain ASCII");
    response.headers_mut().insert("cellcube-version", version);
    response
}
