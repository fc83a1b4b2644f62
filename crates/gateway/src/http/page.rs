//! `/` and `/page/`: the files of the page, which hold nothing of the store.

use axum::http::{HeaderName, StatusCode, header};
use axum::response::IntoResponse;

use super::request::Segments;
use super::{Problem, Reply};

/// Only the page's own files run, they reach only this server, and they cannot turn text into markup.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
    connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
    require-trusted-types-for 'script'";

/// Each file of the folder `page`, by its name.
const FILES: &[(&str, &str)] = include!(concat!(env!("OUT_DIR"), "/page.rs"));

pub(super) async fn index() -> Reply {
    file(Segments("index.html".to_owned())).await
}

pub(super) async fn file(Segments(name): Segments<String>) -> Reply {
    let found = FILES.iter().find(|file| file.0 == name);
    let &(_, text) = found.ok_or_else(|| {
        Problem::new(StatusCode::NOT_FOUND, "the page has no such file; it is at /")
    })?;
    let kind = match name.rsplit('.').next() {
        Some("html") => "text/html; charset=utf-8",
        Some("css") => "text/css; charset=utf-8",
        Some("svg") => "image/svg+xml",
        _ => "text/javascript; charset=utf-8",
    };
    let headers: [(HeaderName, &str); 5] = [
        (header::CONTENT_TYPE, kind),
        (header::CONTENT_SECURITY_POLICY, POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::REFERRER_POLICY, "no-referrer"),
        (header::CACHE_CONTROL, "no-cache"),
    ];
    Ok((headers, text).into_response())
}
