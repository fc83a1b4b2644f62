//! Answers a question. An answer is made whole before it is sent, so a 200 is never cut short by
//! an error.

use std::io::{self, Write};
use std::sync::Arc;
use std::time::Duration;

use axum::http::{HeaderValue, header};
use axum::response::IntoResponse;
use cellcube_cube::memory::Reservation;
use cellcube_query::{Engine, Options, Question};
use futures::TryStreamExt;
use tokio::task::JoinSet;

use super::request::Parameters;
use super::{Problem, Reply, with_version};
use crate::Format;

const MAX_ANSWER_BYTES: usize = 256 << 20;
const MAX_TIME: Duration = Duration::from_secs(300);
/// A batch of up to this much memory is written out sooner than another thread could take over.
const QUICK_BYTES: usize = 256 << 10;

/// `parameters` has only those left that every question takes.
pub(super) async fn respond(
    engine: Arc<Engine>,
    question: Question,
    mut parameters: Parameters,
) -> Reply {
    let formats = [("json", Format::Json), ("csv", Format::Csv), ("arrow", Format::Arrow)];
    let (at, format) = (parameters.one("at")?, parameters.choice("format", &formats)?);
    let mut is_off = |name| parameters.choice(name, &[("on", false), ("off", true)]);
    let (no_cache, no_rollups) = (is_off("cache")?, is_off("rollups")?);
    let options =
        Options { at, no_cache: no_cache == Some(true), no_rollups: no_rollups == Some(true) };
    parameters.finish()?;

    // In a task of its own, a panic becomes an error. The set aborts it if the client goes away.
    let mut task = JoinSet::new();
    task.spawn(answer(engine, question, options, format.unwrap_or(Format::Json)));
    let Ok(joined) = tokio::time::timeout(MAX_TIME, task.join_next()).await else {
        let seconds = MAX_TIME.as_secs();
        let detail =
            format!("the query ran for over {seconds} s; narrow it, or use the command line");
        return Err(Problem::bad_request(detail));
    };
    joined.expect("one task was spawned").map_err(Problem::internal)?
}

async fn answer(
    engine: Arc<Engine>,
    question: Question,
    options: Options,
    format: Format,
) -> Reply {
    let mut answer = engine.answer(question, options).await?;
    let unwritable = |error: io::Error| Problem::bad_request(error.to_string());
    let (mut body, about) =
        (Bounded(Vec::new(), engine.cube().memory().reservation()), &answer.about);
    let mut encoder = format.encoder(&mut body, &answer.schema, about).map_err(unwritable)?;
    while let Some(batch) = answer.batches.try_next().await? {
        let mut write = || encoder.write(&batch).map_err(unwritable);
        match batch.get_array_memory_size() {
            ..=QUICK_BYTES => write()?,
            _ => tokio::task::block_in_place(write)?,
        }
    }
    encoder.finish().map_err(unwritable)?;
    let content_type = match format {
        Format::Csv => "text/csv; charset=utf-8",
        Format::Arrow => "application/vnd.apache.arrow.stream",
        _ => "application/json",
    };
    let headers =
        [(header::CONTENT_TYPE, content_type), (header::X_CONTENT_TYPE_OPTIONS, "nosniff")];
    let mut response = with_version((headers, body.0).into_response(), &about.version);
    let slicers =
        url::form_urlencoded::Serializer::new(String::new()).extend_pairs(&about.slicers).finish();
    let slicers = Some(("cellcube-slicers", &slicers)).filter(|_| !slicers.is_empty());
    for (name, text) in about.warnings.iter().map(|text| ("cellcube-warning", text)).chain(slicers)
    {
        response.headers_mut().extend(
            HeaderValue::from_str(text).map(|text| (header::HeaderName::from_static(name), text)),
        );
    }
    Ok(response)
}

struct Bounded(Vec<u8>, Reservation);

impl Write for Bounded {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.0.len() + bytes.len() > MAX_ANSWER_BYTES {
            return Err(io::Error::other(format!(
                "the answer is over {} MiB; ask for fewer rows, or use the command line, which has no limit",
                MAX_ANSWER_BYTES >> 20
            )));
        }
        // While it grows it is there twice.
        self.1.reach(2 * (self.0.len() + bytes.len())).map_err(io::Error::other)?;
        self.0.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
