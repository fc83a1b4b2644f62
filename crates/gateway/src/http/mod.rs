//! The HTTP server. It has no access control, so it listens on loopback alone.

mod answer;
mod cells;
mod cubes;
mod indexes;
mod local;
mod problem;
mod request;
mod rows;
mod sql;
mod triggers;

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use axum::extract::{DefaultBodyLimit, State};
use axum::http::{HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::serve::ListenerExt;
use axum::{Router, middleware};
use cellcube_cube::Cube;
use cellcube_query::{Engine, MAX_SQL_BYTES};
use problem::Problem;
use serde::Serialize;
use tokio::net::TcpListener;
use tokio::sync::Semaphore;
use tokio::time::Instant;

use crate::background::{self, Signals};

/// A waiting request looks again this often even if nothing is written: a trigger's pause can end.
const LOOK_AGAIN: Duration = Duration::from_millis(100);

/// Each takes a thread. So many can fill a shared commit, and more would only crowd out queries.
const SMALL_LOADS: usize = 24;

const ROUTES: &str = "GET /v1/sql?q=SELECT+1, or POST the SQL to /v1/sql; \
    PUT or GET /v1/cells/ROW_KEY/COLUMN/REF_KEY; POST /v1/tables/TABLE/rows; \
    GET /v1/cubes/CUBE/query?measures=A,B&by=X,Y; GET /v1/cubes, /v1/cells, /v1/indexes or /v1/triggers";

type Reply = Result<Response, Problem>;

pub struct Server {
    listener: TcpListener,
    engine: Arc<Engine>,
}

#[derive(Clone)]
struct App {
    engine: Arc<Engine>,
    signals: Arc<Signals>,
    small_loads: Arc<Semaphore>,
}

impl Server {
    pub async fn bind(engine: Arc<Engine>, address: SocketAddr) -> io::Result<Self> {
        if !address.ip().is_loopback() {
            return Err(io::Error::other(
                "the server has no access control, so it listens on loopback only; \
                 use 127.0.0.1, and a proxy or an SSH tunnel to reach it from elsewhere",
            ));
        }
        Ok(Self { listener: TcpListener::bind(address).await?, engine })
    }

    pub fn address(&self) -> io::Result<SocketAddr> {
        self.listener.local_addr()
    }

    /// Serves until the future is dropped. A write is on disk before it is answered, so stopping at
    /// any moment loses nothing.
    pub async fn run(self, checkpoint_every: Duration) -> io::Result<()> {
        let (_running, signals) =
            background::start(&self.engine, self.address()?, checkpoint_every);
        let router = routes().with_state(App {
            engine: self.engine,
            signals: Arc::new(signals),
            small_loads: Arc::new(Semaphore::new(SMALL_LOADS)),
        });
        let listener = self.listener.tap_io(|connection| _ = connection.set_nodelay(true));
        axum::serve(listener, router).await
    }
}

fn routes() -> Router<App> {
    Router::new()
        .route("/", get(async || format!("cellcube\n{ROUTES}\n")))
        .route("/healthz", get(async || "ok\n"))
        .route("/readyz", get(ready))
        .route("/v1/sql", get(sql::get).post(sql::post).layer(DefaultBodyLimit::max(MAX_SQL_BYTES)))
        .route("/v1/cubes", get(cubes::list))
        .route("/v1/cubes/{cube}", get(cubes::one))
        .route("/v1/cubes/{cube}/{asking}", get(cubes::ask))
        .route("/v1/tables/{table}/rows", post(rows::load).delete(rows::delete))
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
        .layer(middleware::from_fn(local::only))
}

impl App {
    /// Runs work that may block, off the threads that serve requests.
    async fn run<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Cube) -> Result<T, Problem> + Send + 'static,
    ) -> Result<T, Problem> {
        let cube = self.engine.cube().clone();
        tokio::task::spawn_blocking(move || work(&cube)).await.map_err(Problem::internal)?
    }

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
            if found || Instant::now() >= deadline {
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
