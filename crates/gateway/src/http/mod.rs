//! The HTTP server. It has no access control, so it listens on loopback alone.

mod problem;
mod sql;

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::extract::{DefaultBodyLimit, Request, State};
use axum::http::uri::Authority;
use axum::http::{StatusCode, header};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::serve::ListenerExt;
use cellcube_query::{Engine, MAX_SQL_BYTES};
use problem::Problem;
use tokio::net::TcpListener;
use tokio::sync::watch;

/// How often the log is looked at between queries. A query never relies on this: it looks itself.
const FOLLOW_INTERVAL: Duration = Duration::from_millis(250);

const ROUTES: &str =
    "GET /v1/sql?q=SELECT+1, or POST the SQL to /v1/sql; add format=json, csv or arrow";

pub struct Server {
    listener: TcpListener,
    engine: Arc<Engine>,
}

#[derive(Clone)]
struct App {
    engine: Arc<Engine>,
    /// Why the server is not ready, if it is not.
    unready: watch::Receiver<Option<String>>,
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

    /// Serves until the future is dropped. It only reads, so stopping at any moment loses nothing.
    pub async fn run(self) -> io::Result<()> {
        let (status, unready) =
            watch::channel(Some("the tables are being read into memory".to_owned()));
        let router = Router::new()
            .route("/", get(async || format!("cellcube\n{ROUTES}\n")))
            .route("/v1/sql", get(sql::get).post(sql::post))
            .route("/healthz", get(async || "ok\n"))
            .route("/readyz", get(ready))
            .fallback(async || {
                Problem::new(StatusCode::NOT_FOUND, format!("no such route; {ROUTES}"))
            })
            .method_not_allowed_fallback(async || {
                Problem::new(StatusCode::METHOD_NOT_ALLOWED, ROUTES)
            })
            .layer(DefaultBodyLimit::max(MAX_SQL_BYTES))
            .layer(middleware::from_fn(local_host_only))
            .with_state(App { engine: self.engine.clone(), unready });
        let listener = self.listener.tap_io(|connection| _ = connection.set_nodelay(true));
        tokio::select! {
            served = axum::serve(listener, router) => served,
            () = follow(self.engine, status) => Ok(()),
        }
    }
}

/// Takes in other processes' loads as they commit, so that the next query need not wait for them.
async fn follow(engine: Arc<Engine>, status: watch::Sender<Option<String>>) {
    loop {
        let cube = engine.cube().clone();
        let refreshed =
            tokio::task::spawn_blocking(move || cube.refresh().map_err(|e| e.to_string()));
        let failure = refreshed.await.unwrap_or_else(|panic| Err(panic.to_string())).err();
        let pause = if failure.is_some() { 20 * FOLLOW_INTERVAL } else { FOLLOW_INTERVAL };
        if let Some(failure) = failure.as_ref().filter(|_| failure != *status.borrow()) {
            eprintln!("error: {failure}");
        }
        status.send_replace(failure);
        tokio::time::sleep(pause).await;
    }
}

async fn ready(State(app): State<App>) -> Result<&'static str, Problem> {
    let unready = app.unready.borrow().clone();
    unready.map_or(Ok("ready\n"), |why| Err(Problem::new(StatusCode::SERVICE_UNAVAILABLE, why)))
}

/// A web page can point its own name at 127.0.0.1 and then read the answers. Its requests still
/// carry that name.
async fn local_host_only(request: Request, next: Next) -> Response {
    let is_local = |host: &header::HeaderValue| {
        let Ok(authority) = Authority::try_from(host.as_bytes()) else { return false };
        let name = authority.host().trim_matches(['[', ']']);
        name.eq_ignore_ascii_case("localhost")
            || name.parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
    };
    if request.headers().get(header::HOST).is_none_or(is_local) {
        return next.run(request).await;
    }
    let detail = "the Host header names another machine; call this server localhost or 127.0.0.1";
    Problem::new(StatusCode::FORBIDDEN, detail).into_response()
}
