//! One connection of HTTP/1.1, kept alive between requests.

use std::convert::Infallible;
use std::pin::pin;
use std::time::Duration;

use axum::Router;
use axum::body::Body;
use axum::extract::Request;
use axum::http::{HeaderValue, StatusCode, header};
use axum::response::IntoResponse;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::net::TcpStream;
use tokio::time::timeout;

use super::front;
use crate::limits::STALL;
use crate::problem::Problem;
use crate::server::{Connection, Io};

/// For the whole head of the next request. When connections run short, idle ones go sooner.
const IDLE: Duration = Duration::from_secs(600);

pub(crate) async fn serve(socket: TcpStream, connection: Connection, routes: Router) {
    let Some(tls) = connection.tls.clone() else {
        return converse(socket, connection, routes).await;
    };
    let secured = tokio::select! {
        secured = timeout(STALL, tls.accept(socket)) => secured,
        () = connection.is_unwanted() => return,
    };
    if let Ok(Ok(secured)) = secured {
        converse(secured, connection, routes).await;
    }
}

async fn converse(io: impl Io + 'static, connection: Connection, routes: Router) {
    let Connection { service, peer, is_extra, .. } = &connection;
    let respond = service_fn(|request: Request<Incoming>| async {
        if !is_extra {
            return Ok::<_, Infallible>(
                front::serve(service, routes.clone(), *peer, request.map(Body::new)).await,
            );
        }
        let detail = service.limits.too_many_connections();
        let mut response = Problem::new(StatusCode::SERVICE_UNAVAILABLE, detail).into_response();
        response.headers_mut().insert(header::CONNECTION, HeaderValue::from_static("close"));
        Ok(response)
    });
    let mut builder = http1::Builder::new();
    let serving = builder.timer(TokioTimer::new()).header_read_timeout(IDLE);
    let mut serving = pin!(serving.serve_connection(TokioIo::new(io), respond));
    tokio::select! {
        biased;
        _ = &mut serving => return,
        () = connection.is_unwanted() => serving.as_mut().graceful_shutdown(),
    }
    let _ = serving.await;
}
