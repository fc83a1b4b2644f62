//! What stands between a query and a source: the cache, the circuit breaker and the time-out.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::panic::AssertUnwindSafe;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use arrow::array::RecordBatch;
use arrow::ipc::writer::StreamWriter;
use cellcube_cube::Field;
use cellcube_cube::memory::Memory;
use cellcube_cube::model::SourceSpec;
use cellcube_cube::scan::CacheStatus;
use futures::FutureExt;
use moka::future::Cache;
use moka::policy::EvictionPolicy;
use parking_lot::Mutex;
use ring::digest::{Context, SHA256, digest};
use tokio::sync::Semaphore;

use super::{Connector, Failure, Fetch, Request, Secrets};
use crate::error::QueryError;

/// Rows may come to be where there are none, and a missing key is no reason to ask each time.
pub const LONGEST_EMPTY_TTL: Duration = Duration::from_secs(300);
/// Each entry loses up to this share of its TTL, so that those made together do not go together.
const SPREAD: f64 = 0.1;
/// To one source. Others wait their turn, for as long as its time-out.
const CALLS_AT_ONCE: usize = 16;
const ENTRY_BYTES: usize = 1 << 10;

type Digest = [u8; 32];

pub(crate) struct Sources {
    pub connector: OnceLock<Arc<dyn Connector>>,
    memory: Arc<Memory>,
    cache: Cache<Digest, Arc<Fetched>>,
    asked: AtomicU64,
    missed: AtomicU64,
    health: Mutex<BTreeMap<String, Health>>,
}

pub(crate) struct Fetched {
    pub batches: Vec<RecordBatch>,
    pub read: SourceRead,
    bytes: usize,
}

/// Some rows of a source that went into an answer.
#[derive(Clone, Copy, Debug)]
pub struct SourceRead {
    pub digest: Digest,
    pub expires: Instant,
}

#[derive(Clone, Debug, Default)]
pub struct SourceStatus {
    pub calls: u64,
    pub failures: u64,
    /// Whether its breaker is.
    pub is_open: bool,
    pub last_error: Option<String>,
}

struct Health {
    /// A changed source starts afresh.
    spec: SourceSpec,
    status: SourceStatus,
    failures_in_a_row: u32,
    /// While the breaker is open, when one call may try again.
    next_try: Instant,
    turns: Arc<Semaphore>,
}

struct Expiry;

impl moka::Expiry<Digest, Arc<Fetched>> for Expiry {
    fn expire_after_create(
        &self,
        _: &Digest,
        new: &Arc<Fetched>,
        now: Instant,
    ) -> Option<Duration> {
        Some(new.read.expires.saturating_duration_since(now))
    }

    fn expire_after_update(
        &self,
        key: &Digest,
        new: &Arc<Fetched>,
        now: Instant,
        _: Option<Duration>,
    ) -> Option<Duration> {
        self.expire_after_create(key, new, now)
    }
}

impl Sources {
    pub fn new(memory: &Arc<Memory>, cache_bytes: usize) -> Self {
        let cache = Cache::builder()
            .max_capacity(cache_bytes as u64)
            .weigher(|_, rows: &Arc<Fetched>| rows.bytes.try_into().unwrap_or(u32::MAX))
            .eviction_policy(EvictionPolicy::lru())
            .expire_after(Expiry)
            .build();
        let (connector, asked, missed, health) = Default::default();
        Self { connector, memory: memory.clone(), cache, asked, missed, health }
    }

    /// Equal requests share one call. A fresh one makes its own, and leaves its rows for the others.
    pub async fn fetch(
        &self,
        name: &str,
        spec: &SourceSpec,
        request: Request,
        is_fresh: bool,
    ) -> Result<Arc<Fetched>, QueryError> {
        let key = digest(&SHA256, format!("{name:?}{spec:?}{request:?}").as_bytes());
        let key = key.as_ref().try_into().expect("it is of SHA-256");
        self.asked.fetch_add(1, Relaxed);
        let call = self.call(name, spec, request, is_fresh);
        let rows = if is_fresh {
            let rows = call.await?;
            self.cache.insert(key, rows.clone()).await;
            rows
        } else {
            self.cache.try_get_with(key, call).await.map_err(Arc::unwrap_or_clone)?
        };
        self.cache.run_pending_tasks().await;
        Ok(rows)
    }

    async fn call(
        &self,
        name: &str,
        spec: &SourceSpec,
        request: Request,
        is_fresh: bool,
    ) -> Result<Arc<Fetched>, QueryError> {
        self.missed.fetch_add(1, Relaxed);
        let (turns, start) = (self.admit(name, spec)?, Instant::now());
        // Waiting here is no failure of the source's.
        let turn = tokio::time::timeout(Duration::from_millis(spec.timeout_ms), turns.acquire());
        let _turn = turn.await.map_err(|_| {
            QueryError::Unavailable(format!(
                "the source `{name}` is busy with {CALLS_AT_ONCE} other requests; try again"
            ))
        })?;
        let mut fetch = self.room(spec, request, is_fresh);
        let read = async {
            let (filled, secrets) = with_secrets(spec).map_err(Failure::Misfit)?;
            guarded(spec, secrets, self.connector().read(&filled, &mut fetch)).await
        };
        let outcome = read.await;
        self.record(name, spec, outcome.as_ref().err());
        outcome.map_err(|failure| explain(name, failure))?;

        let longest = if fetch.rows == 0 { LONGEST_EMPTY_TTL } else { Duration::MAX };
        let ttl = Duration::from_millis(spec.ttl_ms).min(longest);
        let expires = start + ttl.mul_f64(1.0 - SPREAD * rand::random::<f64>());
        let read = SourceRead { digest: digest_of(&fetch), expires };
        let bytes = fetch.batches.iter().map(RecordBatch::get_array_memory_size).sum::<usize>();
        Ok(Arc::new(Fetched { batches: fetch.batches, read, bytes: bytes + ENTRY_BYTES }))
    }

    pub async fn columns(&self, spec: &SourceSpec) -> Result<(Vec<Field>, Vec<String>), String> {
        let mut room = self.room(spec, Request::default(), true);
        let (filled, secrets) = with_secrets(spec)?;
        let found = guarded(spec, secrets, self.connector().columns(&filled, &mut room)).await;
        found.map_err(|failure| failure.cause().to_owned())
    }

    fn connector(&self) -> &dyn Connector {
        &**self.connector.get().expect("a database gives its engine one")
    }

    fn room(&self, spec: &SourceSpec, request: Request, is_fresh: bool) -> Fetch {
        Fetch {
            schema: spec.arrow().project(&request.columns).expect("they are its own").into(),
            request,
            is_fresh,
            batches: Vec::new(),
            rows: 0,
            max_bytes: spec.max_bytes,
            received_bytes: 0,
            held: self.memory.reservation(),
        }
    }

    fn admit(&self, name: &str, spec: &SourceSpec) -> Result<Arc<Semaphore>, QueryError> {
        let (mut all, now) = (self.health.lock(), Instant::now());
        if all.get(name).is_none_or(|known| known.spec != *spec) {
            let (spec, turns) = (spec.clone(), Arc::new(Semaphore::new(CALLS_AT_ONCE)));
            let status = SourceStatus::default();
            all.insert(
                name.to_owned(),
                Health { spec, status, failures_in_a_row: 0, next_try: now, turns },
            );
        }
        let health = all.get_mut(name).expect("it is there now");
        if health.status.is_open && now < health.next_try {
            return Err(QueryError::Unavailable(format!(
                "the source `{name}` has failed {} times in a row, and is left alone for another \
                 {} s; the last time, {}",
                health.failures_in_a_row,
                (health.next_try - now).as_secs() + 1,
                health.status.last_error.as_deref().unwrap_or_default()
            )));
        }
        health.next_try = now + Duration::from_millis(spec.pause_ms);
        health.status.calls += 1;
        Ok(health.turns.clone())
    }

    fn record(&self, name: &str, spec: &SourceSpec, failure: Option<&Failure>) {
        let mut all = self.health.lock();
        let Some(health) = all.get_mut(name) else { return };
        if let Some(Failure::Down(cause) | Failure::Misfit(cause)) = failure {
            health.status.failures += 1;
            health.status.last_error = Some(cause.clone());
        }
        let is_down = matches!(failure, Some(Failure::Down(_)));
        health.failures_in_a_row =
            if is_down { health.failures_in_a_row.saturating_add(1) } else { 0 };
        health.status.is_open = health.failures_in_a_row >= spec.failures;
        health.next_try = Instant::now() + Duration::from_millis(spec.pause_ms);
    }

    pub fn status(&self, name: &str) -> SourceStatus {
        self.health.lock().get(name).map(|health| health.status.clone()).unwrap_or_default()
    }

    pub fn cache_status(&self) -> CacheStatus {
        let misses = self.missed.load(Relaxed);
        CacheStatus {
            entries: self.cache.entry_count(),
            bytes: self.cache.weighted_size(),
            budget_bytes: self.cache.policy().max_capacity().unwrap_or(0),
            hits: self.asked.load(Relaxed).saturating_sub(misses),
            misses,
        }
    }
}

impl std::fmt::Debug for Sources {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("sources")
    }
}

impl Failure {
    pub fn cause(&self) -> &str {
        let (Self::Down(cause) | Self::Misfit(cause) | Self::Refused(cause)) = self;
        cause
    }
}

/// Keeps the time-out, and takes the secrets out of any failure.
async fn guarded<T>(
    spec: &SourceSpec,
    mut secrets: Secrets,
    work: impl Future<Output = Result<T, Failure>>,
) -> Result<T, Failure> {
    let patience = Duration::from_millis(spec.timeout_ms);
    // Parquet's reader panics on some damaged files.
    let mut outcome =
        match tokio::time::timeout(patience, AssertUnwindSafe(work).catch_unwind()).await {
            Ok(Ok(outcome)) => outcome,
            Ok(Err(_)) => Err(Failure::Misfit("what it holds is damaged".to_owned())),
            Err(_) => Err(Failure::Down(format!(
                "it gave no whole answer within its `timeout` of {patience:?}"
            ))),
        };
    if let Err(Failure::Down(cause) | Failure::Misfit(cause) | Failure::Refused(cause)) =
        &mut outcome
    {
        *cause = secrets.hide(cause);
    }
    outcome
}

fn explain(name: &str, failure: Failure) -> QueryError {
    match failure {
        Failure::Refused(cause) => QueryError::Invalid(format!("the source `{name}`: {cause}")),
        other => QueryError::Source(format!("the source `{name}` failed: {}", other.cause())),
    }
}

fn digest_of(fetch: &Fetch) -> Digest {
    struct Hashing(Context);
    impl Write for Hashing {
        fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
            self.0.update(bytes);
            Ok(bytes.len())
        }

        fn flush(&mut self) -> io::Result<()> {
            Ok(())
        }
    }
    let written = || {
        let mut writer = StreamWriter::try_new(Hashing(Context::new(&SHA256)), &fetch.schema)?;
        fetch.batches.iter().try_for_each(|batch| writer.write(batch))?;
        writer.into_inner()
    };
    let hash = written().expect("a hash takes any rows").0.finish();
    hash.as_ref().try_into().expect("it is of SHA-256")
}

fn with_secrets(spec: &SourceSpec) -> Result<(SourceSpec, Secrets), String> {
    let mut secrets = Secrets::default();
    let mut filled = SourceSpec { url: secrets.url(&spec.url)?, ..spec.clone() };
    if let cellcube_cube::model::SourceKind::Http(service) = &mut filled.kind {
        for value in service.headers.values_mut() {
            *value = secrets.text(value, |_| false)?;
        }
    }
    Ok((filled, secrets))
}
