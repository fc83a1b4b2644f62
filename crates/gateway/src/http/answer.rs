//! Answers a question, with the headers by which clients and proxies cache it (RFC 9110 and 9111).

use std::convert::Infallible;
use std::time::Instant;

use axum::body::Body;
use axum::extract::FromRequestParts;
use axum::http::request::Parts;
use axum::http::{HeaderMap, HeaderName, HeaderValue, Method, StatusCode, header};
use axum::response::Response;
use cellcube_query::{About, Answer, Engine, Options, QueryError, Question};

use super::front::Visit;
use super::request::Parameters;
use super::{App, Problem, Reply, with_version};
use crate::Format;
use crate::answers::{Ask, Caching, Given, Head, Proof};

const CACHE_STATUS: HeaderName = HeaderName::from_static("cache-status");

/// How the cache was used, for the log.
#[derive(Clone, Copy)]
pub(super) struct CacheUse(pub &'static str);

/// Who asks, and what they say of caches.
pub(super) struct Asker {
    pub visit: Visit,
    method: Method,
    headers: HeaderMap,
}

impl<S: Sync> FromRequestParts<S> for Asker {
    type Rejection = Infallible;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Infallible> {
        let visit = parts.extensions.remove().expect("a query's route has passed the front");
        Ok(Self {
            visit,
            method: parts.method.clone(),
            headers: std::mem::take(&mut parts.headers),
        })
    }
}

impl Asker {
    fn items(&self, name: HeaderName) -> impl Iterator<Item = &str> {
        let values = self.headers.get_all(name).into_iter().filter_map(|value| value.to_str().ok());
        values.flat_map(|value| value.split(',')).map(str::trim)
    }

    fn caching(&self) -> Caching {
        let command = |item: &str| match &*item.to_lowercase() {
            "no-store" => Caching::NoStore,
            "no-cache" | "max-age=0" => Caching::Refresh,
            _ => Caching::On,
        };
        let name = if self.headers.contains_key(header::CACHE_CONTROL) {
            header::CACHE_CONTROL
        } else {
            header::PRAGMA
        };
        self.items(name).map(command).max().unwrap_or_default()
    }

    /// The status that its preconditions call for, if they call for one.
    fn verdict(&self, tag: Option<&str>) -> Option<StatusCode> {
        // It asks for a strong match, which no weak tag gives.
        if self.headers.contains_key(header::IF_MATCH)
            && !self.items(header::IF_MATCH).any(|item| item == "*")
        {
            return Some(StatusCode::PRECONDITION_FAILED);
        }
        let opaque = |tag: &'_ str| tag.trim_start_matches("W/").to_owned();
        let is_held = self
            .items(header::IF_NONE_MATCH)
            .any(|item| item == "*" || Some(opaque(item)) == tag.map(opaque));
        is_held.then_some(if self.method.is_safe() {
            StatusCode::NOT_MODIFIED
        } else {
            StatusCode::PRECONDITION_FAILED
        })
    }
}

/// `parameters` has only those left that every question takes.
async fn read(
    app: &App,
    asker: &Asker,
    question: Question,
    mut parameters: Parameters,
) -> Result<(Ask, Caching), Problem> {
    let formats = [
        ("json", Format::Json),
        ("csv", Format::Csv),
        ("arrow", Format::Arrow),
        ("xlsx", Format::Xlsx),
    ];
    let (at, branch) = (parameters.one("at")?, parameters.one("branch")?);
    let format = parameters.choice("format", &formats)?.unwrap_or(Format::Json);
    let mut is_off = |name| {
        parameters.choice(name, &[("on", false), ("off", true)]).map(|off| off == Some(true))
    };
    let (no_cache, no_rollups) = (is_off("cache")?, is_off("rollups")?);
    parameters.finish()?;
    let (at, Visit { caller, store, .. }) = (app.version_of(at).await?, &asker.visit);
    let branch = Head::of(branch.as_deref(), at.is_some(), store)?;
    let ask = Ask { question, format, at, branch, sight: caller.sight.clone(), no_rollups };
    Ok((ask, asker.caching().max(if no_cache { Caching::Refresh } else { Caching::On })))
}

/// For an answer that depends on more than its question, and so is never kept.
pub(super) async fn respond_by(
    app: &App,
    asker: Asker,
    question: Question,
    parameters: Parameters,
    start: impl FnOnce(&Engine, Question, &Options) -> Result<Answer, QueryError> + Send + 'static,
) -> Reply {
    app.limits.sql.check(&question)?;
    let (ask, caching) = read(app, &asker, question, parameters).await?;
    let made = app.answers.make_by(&ask, caching != Caching::On, start).await?;
    Ok(unkept(made.payload.body(None), ask.format, &made.about))
}

fn unkept(body: Body, format: Format, about: &About) -> Response {
    let mut response = described(body, format, about, &about.version);
    response.headers_mut().insert(header::CACHE_CONTROL, HeaderValue::from_static("no-store"));
    response
}

pub(super) async fn respond(
    app: &App,
    asker: Asker,
    question: Question,
    mut parameters: Parameters,
) -> Reply {
    let is_streamed = parameters.flag("stream")?;
    let (ask, caching) = read(app, &asker, question, parameters).await?;
    let (Visit { caller, store, .. }, format) = (&asker.visit, ask.format);
    if is_streamed {
        let (about, pieces) = app.answers.stream(ask, caching != Caching::On).await?;
        return Ok(unkept(Body::from_stream(pieces), format, &about));
    }

    let Given { made, version, cache } = app.answers.get(&ask, caching, store).await?;
    let (tag, named) = (
        made.proof.as_ref().map(|proof| &*proof.tag),
        version.as_ref().unwrap_or(&made.about.version),
    );
    let mut response = match asker.verdict(tag) {
        None => described(made.payload.body(version.as_deref()), format, &made.about, named),
        Some(StatusCode::NOT_MODIFIED) => {
            let mut response = with_version(Response::default(), named);
            *response.status_mut() = StatusCode::NOT_MODIFIED;
            response
        }
        Some(status) => {
            return Err(Problem::new(
                status,
                "the request's If-Match or If-None-Match does not hold; revalidate with a GET",
            ));
        }
    };
    let is_whole = response.status() == StatusCode::OK;
    let (headers, plain) = (response.headers_mut(), |text: &str| {
        HeaderValue::from_str(text).expect("it is plain ASCII")
    });
    headers.extend(
        (is_whole && !made.payload.is_held())
            .then(|| (header::CONTENT_LENGTH, made.payload.len().into())),
    );
    headers.extend(tag.map(|tag| (header::ETAG, plain(tag))));
    headers
        .insert(header::CACHE_CONTROL, plain(&control(made.proof.as_ref(), caller.name.is_some())));
    headers.insert(header::VARY, HeaderValue::from_static("accept-encoding, authorization"));
    let status = match cache {
        "hit" => "cellcube; hit",
        "miss" => "cellcube; fwd=miss",
        _ => "cellcube; fwd=request",
    };
    headers.insert(CACHE_STATUS, HeaderValue::from_static(status));
    response.extensions_mut().insert(CacheUse(cache));
    Ok(response)
}

/// `no-cache` lets a client keep an answer, and has it ask each time whether that still holds.
fn control(proof: Option<&Proof>, is_private: bool) -> String {
    let Some(proof) = proof else { return "no-store".to_owned() };
    let left = proof
        .expires
        .map(|end| format!("max-age={}", end.saturating_duration_since(Instant::now()).as_secs()));
    let parts = [
        is_private.then_some("private"),
        left.as_deref(),
        proof.reads_store().then_some("no-cache"),
    ];
    Vec::from_iter(parts.into_iter().flatten()).join(", ")
}

fn described(body: Body, format: Format, about: &About, version: &str) -> Response {
    let mut response = Response::new(body);
    *response.headers_mut() = HeaderMap::with_capacity(12);
    let (mut response, content_type) = (
        with_version(response, version),
        match format {
            Format::Csv => "text/csv; charset=utf-8",
            Format::Arrow => "application/vnd.apache.arrow.stream",
            Format::Xlsx => "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet",
            _ => "application/json",
        },
    );
    let headers = response.headers_mut();
    headers.insert(header::CONTENT_TYPE, HeaderValue::from_static(content_type));
    headers.insert(header::X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    if format == Format::Xlsx {
        headers.insert(
            header::CONTENT_DISPOSITION,
            HeaderValue::from_static("attachment; filename=\"report.xlsx\""),
        );
    }
    let lists = [
        ("cellcube-slicers", &about.slicers),
        ("cellcube-parameters", &about.parameters),
        ("cellcube-from", &about.from),
    ];
    let lists = lists.into_iter().filter(|(_, pairs)| !pairs.is_empty());
    let lists = lists.map(|(name, pairs)| {
        (name, url::form_urlencoded::Serializer::new(String::new()).extend_pairs(pairs).finish())
    });
    for (name, text) in
        about.warnings.iter().map(|text| ("cellcube-warning", text.clone())).chain(lists)
    {
        let line = HeaderValue::from_bytes(text.replace(char::is_control, " ").as_bytes());
        headers.append(name, line.expect("it has no control character"));
    }
    response
}
