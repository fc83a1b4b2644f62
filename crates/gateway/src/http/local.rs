//! Keeps web pages away from a server that has no access control.

use std::net::IpAddr;

use axum::extract::Request;
use axum::http::uri::Authority;
use axum::http::{HeaderValue, StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};

use super::Problem;

/// A page can point its own name at 127.0.0.1 and read the answers, but its requests still carry
/// that name. Any page can send a POST here, but the browser then says which page it was.
pub(super) async fn only(request: Request, next: Next) -> Response {
    let (host, origin) =
        (request.headers().get(header::HOST), request.headers().get(header::ORIGIN));
    let is_own = |origin: &HeaderValue| {
        host.is_some_and(|host| origin.as_bytes().strip_prefix(b"http://") == Some(host.as_bytes()))
    };
    let detail = if !host.is_none_or(is_local) {
        "the Host header names another machine; call this server localhost or 127.0.0.1"
    } else if !origin.is_none_or(is_own) {
        "the Origin header names another site, whose pages may not use this server"
    } else {
        return next.run(request).await;
    };
    Problem::new(StatusCode::FORBIDDEN, detail).into_response()
}

fn is_local(host: &HeaderValue) -> bool {
    let Ok(authority) = Authority::try_from(host.as_bytes()) else { return false };
    let name = authority.host().trim_matches(['[', ']']);
    name.eq_ignore_ascii_case("localhost") || name.parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
}
