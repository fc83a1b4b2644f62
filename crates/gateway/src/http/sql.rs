//! `/v1/sql`. An answer is made whole before it is sent, so a 200 is never cut short by an error.

use std::io::{self, Write};
use std::sync::Arc;
use std::time::Duration;

use axum::extract::State;
use axum::extract::rejection::StringRejection;
use axum::http::{HeaderValue, header};
use axum::response::{IntoResponse, Response};
use cellcube_query::{Engine, MAX_SQL_BYTES};
use futures::TryStreamExt;
use tokio::task::JoinSet;

use super::request::Parameters;
use super::{App, Problem, with_version};
use crate::Format;

const MAX_ANSWER_BYTES: usize = 256 << 20;
const MAX_TIME: Duration = Duration::from_secs(300);

pub(super) async fn get(
    State(app): State<App>,
    parameters: Parameters,
) -> Result<Response, Problem> {
    respond(app.engine, Request::new(parameters, None)?).await
}

pub(super) async fn post(
    State(app): State<App>,
    parameters: Parameters,
    body: Result<String, StringRejection>,
) -> Result<Response, Problem> {
    let body = body.map_err(|refusal| {
        let detail =
            format!("the body must be SQL in UTF-8, of at most {} KiB", MAX_SQL_BYTES >> 10);
        Problem::new(refusal.status(), detail)
    })?;
    respond(app.engine, Request::new(parameters, Some(body).filter(|body| !body.is_empty()))?).await
}

struct Request {
    sql: String,
    at: Option<String>,
    format: Format,
}

impl Request {
    fn new(mut parameters: Parameters, body: Option<String>) -> Result<Self, Problem> {
        let (query, at) = (parameters.one("q")?, parameters.one("at")?);
        let formats = [("json", Format::Json), ("csv", Format::Csv), ("arrow", Format::Arrow)];
        let format = parameters.choice("format", &formats)?.unwrap_or(Format::Json);
        // Every answer comes from a scan, so there is nothing for these to switch off.
        for switch in ["cache", "rollups"] {
            parameters.choice(switch, &[("on", ()), ("off", ())])?;
        }
        parameters.finish()?;
        match (query, body) {
            (Some(sql), None) | (None, Some(sql)) => Ok(Self { sql, at, format }),
            (None, None) => Err(Problem::bad_request(
                "there is no SQL; give it as ?q=, or as the body of a POST",
            )),
            _ => Err(Problem::bad_request("the SQL is given twice; give it once")),
        }
    }
}

async fn respond(engine: Arc<Engine>, request: Request) -> Result<Response, Problem> {
    // In a task of its own, a panic becomes an error. The set aborts it if the client goes away.
    let mut task = JoinSet::new();
    task.spawn(answer(engine, request));
    let Ok(joined) = tokio::time::timeout(MAX_TIME, task.join_next()).await else {
        let seconds = MAX_TIME.as_secs();
        let detail =
            format!("the query ran for over {seconds} s; narrow it, or use `cellcube sql`");
        return Err(Problem::bad_request(detail));
    };
    joined.expect("one task was spawned").map_err(Problem::internal)?
}

async fn answer(
    engine: Arc<Engine>,
    Request { sql, at, format }: Request,
) -> Result<Response, Problem> {
    let mut answer = engine.query(&sql, at).await?;
    let unwritable = |error: io::Error| Problem::bad_request(error.to_string());
    let mut body = Bounded(Vec::new());
    let mut encoder = format
        .encoder(&mut body, &answer.schema, &answer.version, &answer.warnings)
        .map_err(unwritable)?;
    while let Some(batch) = answer.batches.try_next().await? {
        tokio::task::block_in_place(|| encoder.write(&batch)).map_err(unwritable)?;
    }
    encoder.finish().map_err(unwritable)?;
    let content_type = match format {
        Format::Csv => "text/csv; charset=utf-8",
        Format::Arrow => "application/vnd.apache.arrow.stream",
        _ => "application/json",
    };
    let headers =
        [(header::CONTENT_TYPE, content_type), (header::X_CONTENT_TYPE_OPTIONS, "nosniff")];
    let mut response = with_version((headers, body.0).into_response(), &answer.version);
    for warning in answer.warnings.iter().flat_map(|warning| HeaderValue::from_str(warning)) {
        response.headers_mut().append("cellcube-warning", warning);
    }
    Ok(response)
}

struct Bounded(Vec<u8>);

impl Write for Bounded {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.0.len() + bytes.len() > MAX_ANSWER_BYTES {
            return Err(io::Error::other(format!(
                "the answer is over {} MiB; add a LIMIT, or use `cellcube sql`, which has no limit",
                MAX_ANSWER_BYTES >> 20
            )));
        }
        self.0.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
