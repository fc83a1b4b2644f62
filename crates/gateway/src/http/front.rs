//! What every request passes before its route: an id, the token, the rate, and the right.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Instant;

use axum::Router;
use axum::body::Body;
use axum::extract::Request;
use axum::http::uri::Authority;
use axum::http::{HeaderMap, HeaderName, HeaderValue, Method, StatusCode, header};
use axum::response::{IntoResponse, Response};
use cellcube_cube::Snapshot;
use cellcube_cube::model::Right;
use cellcube_query::Sight;
use tower::ServiceExt;
use tower_http::CompressionLevel;
use tower_http::compression::Compression;
use tower_http::compression::predicate::{NotForContentType, Predicate, SizeAbove};

use super::answer::CacheUse;
use crate::access::Caller;
use crate::problem::{Fault, Problem};
use crate::request_log::Served;
use crate::service::Service;

const REQUEST_ID: HeaderName = HeaderName::from_static("x-request-id");
const MAX_ID_BYTES: usize = 128;
const LEAST_COMPRESSED_BYTES: u16 = 1024;

/// Who asks, and the store as they found it.
#[derive(Clone)]
pub(super) struct Visit {
    pub caller: Caller,
    pub peer: IpAddr,
    /// For a query, it has every write that was acknowledged before the request.
    pub store: Arc<Snapshot>,
}

#[derive(Clone, Copy, PartialEq)]
enum Need {
    /// It tells nothing of the store, and must answer also when that cannot be read.
    Nothing,
    /// The engine applies any row filter.
    Query,
    /// No row filter could hold here.
    Unfiltered(Right),
}

/// A route that is not listed is for administrators, so that a new one is never open by mistake.
fn need(method: &Method, path: &str) -> (&'static str, Need) {
    let writing = if method.is_safe() { Right::Read } else { Right::Write };
    let of_trigger = if path.ends_with("/resend") { Right::Admin } else { writing };
    let of_table = match path.matches('/').count() {
        ..=2 => Right::Read,
        3 => Right::Admin,
        _ => Right::Write,
    };
    let routes = [
        ("/v1/sql", Need::Query),
        ("/v1/cubes", Need::Query),
        ("/v1/endpoints", Need::Query),
        ("/v1/events", Need::Query),
        ("/v1/tables", Need::Unfiltered(of_table)),
        ("/v1/model", Need::Unfiltered(Right::Admin)),
        ("/v1/log", Need::Unfiltered(writing)),
        ("/v1/feeds", Need::Unfiltered(writing)),
        ("/v1/jobs", Need::Unfiltered(writing)),
        ("/v1/branches", Need::Unfiltered(writing)),
        ("/v1/tags", Need::Unfiltered(writing)),
        ("/v1/cells", Need::Unfiltered(writing)),
        ("/v1/shards", Need::Unfiltered(writing)),
        ("/v1/indexes", Need::Unfiltered(writing)),
        ("/v1/triggers", Need::Unfiltered(of_trigger)),
        ("/v1/cluster", Need::Unfiltered(Right::Read)),
        ("/metrics", Need::Unfiltered(Right::Read)),
        ("/openapi.json", Need::Query),
        ("/page", Need::Nothing),
        ("/healthz", Need::Nothing),
        ("/readyz", Need::Nothing),
    ];
    let is_under = |(route, _): &(&str, Need)| {
        path.strip_prefix(route).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
    };
    let other =
        if path == "/" { ("/", Need::Nothing) } else { ("other", Need::Unfiltered(Right::Admin)) };
    routes.into_iter().find(is_under).unwrap_or(other)
}

pub(super) async fn serve(
    service: &Service,
    routes: Router,
    peer: IpAddr,
    mut request: Request,
) -> Response {
    let (start, method, uri) = (Instant::now(), request.method().clone(), request.uri().clone());
    let given = request
        .headers()
        .get(REQUEST_ID)
        .filter(|id| id.len() <= MAX_ID_BYTES && id.to_str().is_ok());
    let id = given
        .cloned()
        .unwrap_or_else(|| service.log.new_id().try_into().expect("it is plain ASCII"));
    let (route, need) = need(&method, uri.path());
    let id_text = id.to_str().unwrap_or_default();
    // Until it is answered, it stands as one whose client has left.
    let mut record = Record {
        service,
        start,
        id: id_text,
        peer,
        method: &method,
        path: uri.path(),
        route,
        user: None,
        status: 499,
        cache: None,
        fault: None,
    };

    let admitted = admit(service, need, peer, request.headers()).await;
    record.user = admitted.as_ref().ok().and_then(|visit| visit.as_ref()?.caller.name.clone());
    let mut response =
        match admitted.and_then(|visit| visit.map(|visit| allow(visit, need)).transpose()) {
            Err(problem) => {
                super::request::drain(request.into_body()).await;
                problem.into_response()
            }
            Ok(visit) => {
                visit.map(|visit| request.extensions_mut().insert(visit));
                let Ok(response) = match request.headers().contains_key(header::ACCEPT_ENCODING) {
                    true => {
                        let packed = Compression::new(routes).quality(CompressionLevel::Fastest);
                        let packed = packed.compress_when(
                            SizeAbove::new(LEAST_COMPRESSED_BYTES).and(NotForContentType::SSE),
                        );
                        packed.oneshot(request).await.map(|response| response.map(Body::new))
                    }
                    false => routes.oneshot(request).await,
                };
                response
            }
        };
    record.status = response.status().as_u16();
    record.cache = response.extensions().get().map(|&CacheUse(how)| how);
    record.fault = response.extensions_mut().remove();
    response.headers_mut().insert(REQUEST_ID, id.clone());
    response
}

struct Record<'a> {
    service: &'a Service,
    start: Instant,
    id: &'a str,
    peer: IpAddr,
    method: &'a Method,
    path: &'a str,
    route: &'static str,
    user: Option<String>,
    status: u16,
    cache: Option<&'static str>,
    fault: Option<Fault>,
}

impl Drop for Record<'_> {
    fn drop(&mut self) {
        let Self { id, peer, path, route, status, cache, .. } = *self;
        let (user, method) = (self.user.as_deref(), self.method.as_str());
        let (ms, error) = (
            self.start.elapsed().as_micros() as f64 / 1000.0,
            self.fault.as_ref().map(|own| &*own.0),
        );
        self.service.record(&Served {
            id,
            peer,
            user,
            method,
            path,
            route,
            status,
            ms,
            cache,
            error,
        });
    }
}

async fn admit(
    service: &Service,
    need: Need,
    peer: IpAddr,
    headers: &HeaderMap,
) -> Result<Option<Visit>, Problem> {
    let store = match need {
        Need::Nothing => {
            let is_open = service.recent().await.is_ok_and(|store| service.gate.is_open(&store));
            return is_open.then(|| check_local(headers)).transpose().map(|_| None);
        }
        Need::Query => service.latest().await?,
        Need::Unfiltered(_) => match service.recent().await? {
            // The token may have been made just now, through another worker.
            store
                if secret(headers).is_some()
                    && service.gate.identify(secret(headers), &store).is_err() =>
            {
                service.latest().await?
            }
            store => store,
        },
    };
    if service.gate.is_open(&store) {
        check_local(headers)?;
    }
    let caller = service.gate.admit(secret(headers), peer, &store)?;
    Ok(Some(Visit { caller, peer, store }))
}

pub(super) fn secret(headers: &HeaderMap) -> Option<&str> {
    let (scheme, secret) = headers.get(header::AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then(|| secret.trim())
}

fn allow(visit: Visit, need: Need) -> Result<Visit, Problem> {
    let detail = match need {
        Need::Unfiltered(right) if visit.caller.right < right => {
            format!(
                "this token may only {}; this route needs the role `{}`",
                visit.caller.right.name(),
                right.name()
            )
        }
        Need::Unfiltered(_) if matches!(visit.caller.sight, Sight::Rows(_)) => {
            "a role with a row filter gets no raw cells, log or metrics; ask SQL or a cube"
                .to_owned()
        }
        _ => return Ok(visit),
    };
    Err(Problem::new(StatusCode::FORBIDDEN, detail))
}

/// Keeps web pages away from a server that asks for no token. A page can point its own name at
/// 127.0.0.1 and read the answers, but its requests still carry that name. Any page can send a POST
/// here, but the browser then says which page it was.
fn check_local(headers: &HeaderMap) -> Result<(), Problem> {
    let (host, origin) = (headers.get(header::HOST), headers.get(header::ORIGIN));
    let is_own = |origin: &HeaderValue| {
        let name = ["http://", "https://"]
            .iter()
            .find_map(|scheme| origin.as_bytes().strip_prefix(scheme.as_bytes()));
        host.is_some_and(|host| name == Some(host.as_bytes()))
    };
    let detail = if !host.is_none_or(is_local) {
        "the Host header names another machine; call this server localhost or 127.0.0.1, or give it tokens"
    } else if !origin.is_none_or(is_own) {
        "the Origin header names another site, whose pages may not use this server"
    } else {
        return Ok(());
    };
    Err(Problem::new(StatusCode::FORBIDDEN, detail))
}

fn is_local(host: &HeaderValue) -> bool {
    let Ok(authority) = Authority::try_from(host.as_bytes()) else { return false };
    let name = authority.host().trim_matches(['[', ']']);
    name.eq_ignore_ascii_case("localhost") || name.parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
}

impl Visit {
    /// What a commit records.
    pub fn author(&self) -> String {
        self.caller.name.clone().unwrap_or_else(|| format!("anonymous@{}", self.peer))
    }
}
