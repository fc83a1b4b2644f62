//! Runs a question and writes its answer: whole, so that a failure is never taken for the end, or
//! else piece by piece as it comes.

use std::collections::BTreeMap;
use std::hash::{Hash, Hasher};
use std::io::{self, BufWriter, Write};
use std::sync::Arc;

use axum::body::Bytes;
use axum::http::StatusCode;
use base64::Engine as _;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use cellcube_cube::Snapshot;
use cellcube_cube::memory::format_bytes;
use cellcube_query::{
    About, Answer, Basis, Bound, Description, Engine, Options, ParameterType, QueryError, Question,
    Sight,
};
use futures::{Stream, StreamExt, TryStreamExt, stream};
use ring::digest::{Context, SHA256};
use tokio::sync::{mpsc, oneshot};
use tokio_util::task::AbortOnDropHandle;

use super::turns::Job;
use super::{Answers, Ask, Made, Proof};
use crate::Format;
use crate::problem::Problem;

const PIECE_BYTES: usize = 64 << 10;
const QUEUED_PIECES: usize = 4;

impl Answers {
    pub(super) async fn make(&self, ask: &Ask, no_cache: bool) -> Result<Arc<Made>, Problem> {
        self.make_by(ask, no_cache, Engine::start).await
    }

    /// With no regard to the cache of answers.
    pub async fn make_by(
        &self,
        ask: &Ask,
        no_cache: bool,
        start: impl FnOnce(&Engine, Question, &Options) -> Result<Answer, QueryError> + Send + 'static,
    ) -> Result<Arc<Made>, Problem> {
        let (engine, ask, mut out) = (self.engine.clone(), ask.clone(), self.spools.writer());
        let most_bytes = self.limits.answer_bytes;
        let work = move |job: &Job| {
            let mut answer = start(&engine, ask.question.clone(), &options(&ask, no_cache, job))?;
            let rows = write(&mut answer, ask.format, &mut out, most_bytes, job)?;
            let Answer { about, basis, .. } = answer;
            let mentioned = (ask.format == Format::Json).then_some(&*about.version);
            Ok(Arc::new(Made {
                payload: out.finish(mentioned).map_err(unwritten)?,
                version: basis
                    .as_ref()
                    .map(|basis| basis.store.version.clone())
                    .unwrap_or_default(),
                proof: basis.map(|basis| prove(&ask, basis)).transpose()?,
                is_empty: rows == 0,
                about,
            }))
        };
        self.turns.run(self.limits.query_time, work).await
    }

    /// A failure after the first piece ends the stream with an error.
    pub async fn stream(
        self: &Arc<Self>,
        ask: Ask,
        no_cache: bool,
    ) -> Result<(About, impl Stream<Item = io::Result<Bytes>> + Send + use<>), Problem> {
        self.limits.sql.check(&ask.question)?;
        let ((sender, mut pieces), (tell, told)) =
            (mpsc::channel(QUEUED_PIECES), oneshot::channel());
        let (this, engine, limits) = (self.clone(), self.engine.clone(), self.limits);
        let work = move |job: &Job| {
            let mut answer = engine.start(ask.question.clone(), &options(&ask, no_cache, job))?;
            let _ = tell.send(answer.about.clone());
            let mut out = BufWriter::with_capacity(PIECE_BYTES, Pieces(job, sender));
            let written = write(&mut answer, ask.format, &mut out, limits.answer_bytes, job);
            let flushed = written.and_then(|_| out.flush().map_err(unwritten));
            // After a failure, what is left is not sent.
            drop(out.into_parts());
            flushed
        };
        let task = AbortOnDropHandle::new(tokio::spawn(async move {
            this.turns.run(limits.query_time, work).await
        }));
        let end = async { task.await.map_err(Problem::internal)? };
        let Some(first) = pieces.recv().await else {
            return Err(end.await.expect_err("every format writes something"));
        };
        let rest = stream::poll_fn(move |waker| pieces.poll_recv(waker));
        let failure =
            stream::once(end).filter_map(async |end| Some(Err(io::Error::other(end.err()?))));
        Ok((
            told.await.map_err(Problem::internal)?,
            stream::iter([first]).chain(rest).map(Ok).chain(failure),
        ))
    }

    pub async fn describe(
        &self,
        bound: Bound,
        known: BTreeMap<String, ParameterType>,
        sight: Sight,
        store: Arc<Snapshot>,
    ) -> Result<Description, Problem> {
        self.limits.sql.check(&Question::Sql(bound.sql.clone()))?;
        let (engine, options) =
            (self.engine.clone(), Options { sight, no_rollups: true, ..Options::default() });
        let work = move |_: &Job| Ok(engine.describe(bound, known, &store, &options)?);
        self.turns.run(self.limits.query_time, work).await
    }
}

fn options(ask: &Ask, no_cache: bool, job: &Job) -> Options {
    let (at, sight, branch) =
        (ask.at.clone(), ask.sight.clone(), ask.branch.clone().map(|head| head.0));
    Options { at, branch, no_cache, no_rollups: ask.no_rollups, sight, stop: job.stop.clone() }
}

/// Gives the number of rows.
fn write(
    answer: &mut Answer,
    format: Format,
    out: &mut (dyn Write + Send),
    most_bytes: usize,
    job: &Job,
) -> Result<usize, Problem> {
    let (mut out, mut rows) = (Bounded { out, bytes: 0, most_bytes, failure: None }, 0);
    let mut all = || {
        let mut encoder = format.encoder(&mut out, &answer.schema, &answer.about).map_err(unfit)?;
        while let Some(batch) = job.wait(answer.batches.try_next())?? {
            rows += batch.num_rows();
            encoder.write(&batch).map_err(unfit)?;
        }
        encoder.finish().map_err(unfit)
    };
    let written = all();
    out.failure.map_or(written, Err).map(|()| rows)
}

fn unfit(error: io::Error) -> Problem {
    Problem::bad_request(error.to_string())
}

fn unwritten(error: io::Error) -> Problem {
    let detail = format!(
        "the answer cannot be kept until it is sent: {error}; try again, or add stream=true"
    );
    Problem::new(StatusCode::SERVICE_UNAVAILABLE, detail)
}

/// It keeps its own failure, which an encoder would turn into text.
struct Bounded<'a> {
    out: &'a mut (dyn Write + Send),
    bytes: usize,
    most_bytes: usize,
    failure: Option<Problem>,
}

impl Write for Bounded<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.bytes += bytes.len();
        let written = match self.bytes <= self.most_bytes {
            true => self.out.write_all(bytes).map_err(unwritten),
            false => Err(Problem::bad_request(format!(
                "the answer is over {} (--max-answer); ask for fewer rows, or use the command line, \
                 which has no limit",
                format_bytes(self.most_bytes)
            ))),
        };
        written
            .map(|()| bytes.len())
            .map_err(|problem| io::Error::other(self.failure.get_or_insert(problem).clone()))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

struct Pieces<'a>(&'a Job, mpsc::Sender<Bytes>);

impl Write for Pieces<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let piece = Bytes::copy_from_slice(&bytes[..bytes.len().min(PIECE_BYTES)]);
        let length = piece.len();
        self.0.wait(self.1.send(piece)).map_err(io::Error::other)?.map_err(io::Error::other)?;
        Ok(length)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// The tag is of what the answer rests on, and not of its bytes, whose version moves on and whose
/// last digits may differ between processes. So it is weak, and the same in all of them.
fn prove(ask: &Ask, Basis { store, tables, reads }: Basis) -> Result<Proof, Problem> {
    struct Digest(Context);
    impl Hasher for Digest {
        fn write(&mut self, bytes: &[u8]) {
            self.0.update(bytes);
        }

        fn finish(&self) -> u64 {
            unreachable!("all of the digest is taken")
        }
    }
    let (marks, reads, mut digest) =
        (store.marks(&tables)?, reads.lock(), Digest(Context::new(&SHA256)));
    let mut of_sources = Vec::from_iter(reads.iter().map(|read| read.digest));
    of_sources.sort_unstable();
    (env!("CARGO_PKG_VERSION"), ask, &marks, of_sources).hash(&mut digest);
    let tag = format!("W/\"{}\"", BASE64_URL_SAFE_NO_PAD.encode(&digest.0.finish().as_ref()[..18]));
    Ok(Proof { tag, tables, marks, expires: reads.iter().map(|read| read.expires).min() })
}
