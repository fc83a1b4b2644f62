//! Whole answers, and their cache.
//!
//! Invariant: no answer is stale in what it has from the store. Nothing tells the cache of a write.
//! An entry keeps the marks of the tables that it read, and is used only while the store has the same.

mod making;
mod payload;
mod turns;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use cellcube_cube::scan::CacheStatus;
use cellcube_cube::{Mark, Snapshot};
use cellcube_query::outside::LONGEST_EMPTY_TTL;
use cellcube_query::{About, Engine, QueryError, Question, Sight};
use cellcube_store::Version;
use moka::future::Cache;
use moka::policy::EvictionPolicy;
pub(crate) use payload::Payload;
use payload::Spools;
use turns::Turns;

use crate::Format;
use crate::limits::Limits;
use crate::problem::Problem;

const CACHE_BYTES: usize = 256 << 20;
/// An answer of up to an eighth of the cache, and within these, is held in memory.
const HELD_BYTES: (usize, usize) = (256 << 10, 8 << 20);
const ENTRY_BYTES: usize = 1 << 10;

/// All that an answer depends on, beside the store and the sources.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct Ask {
    pub question: Question,
    pub format: Format,
    /// A version, and never a tag, which could move.
    pub at: Option<String>,
    pub branch: Option<Head>,
    pub sight: Sight,
    pub no_rollups: bool,
}

/// A branch's name, and its last commit, which is all that its tables depend on.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct Head(String, Mark);

impl Head {
    /// `None` for main. One that is read at a past version may be gone from `store`.
    pub fn of(
        typed: Option<&str>,
        is_past: bool,
        store: &Snapshot,
    ) -> Result<Option<Self>, Problem> {
        Ok(match typed {
            Some(typed) if is_past => Some(Self(typed.to_owned(), Mark::default())),
            _ => store
                .branch_named(typed)
                .map_err(QueryError::from)?
                .map(|own| Self(own.name.clone(), own.head)),
        })
    }
}

/// The client's command to every cache.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Caching {
    #[default]
    On,
    Refresh,
    NoStore,
}

pub(crate) struct Made {
    pub payload: Payload,
    pub about: About,
    version: Version,
    is_empty: bool,
    /// `None` if it may be given to nobody else.
    pub proof: Option<Proof>,
}

pub(crate) struct Proof {
    /// A weak entity tag.
    pub tag: String,
    tables: Arc<[String]>,
    marks: Vec<Mark>,
    /// When the first of its sources' rows do.
    pub expires: Option<Instant>,
}

pub(crate) struct Given {
    pub made: Arc<Made>,
    /// A later version, at which the answer is the same.
    pub version: Option<String>,
    /// `hit`, `miss` or `off`.
    pub cache: &'static str,
}

pub(crate) struct Answers {
    engine: Arc<Engine>,
    limits: Limits,
    turns: Turns,
    spools: Spools,
    cache: Cache<Ask, Arc<Made>>,
    hits: AtomicU64,
    misses: AtomicU64,
}

/// What equal requests share, though it is not kept. A failure has the version that it is no older than.
type Unkept = Result<Arc<Made>, (Problem, Version)>;

struct Expiry;

impl moka::Expiry<Ask, Arc<Made>> for Expiry {
    fn expire_after_create(&self, _: &Ask, made: &Arc<Made>, now: Instant) -> Option<Duration> {
        let left = made.proof.as_ref()?.expires.map(|end| end.saturating_duration_since(now));
        left.into_iter().chain(made.is_empty.then_some(LONGEST_EMPTY_TTL)).min()
    }

    fn expire_after_update(
        &self,
        ask: &Ask,
        made: &Arc<Made>,
        now: Instant,
        _: Option<Duration>,
    ) -> Option<Duration> {
        self.expire_after_create(ask, made, now)
    }
}

impl Answers {
    pub fn new(engine: &Arc<Engine>, limits: Limits) -> Arc<Self> {
        let memory = engine.cube().memory().limits();
        let cache_bytes = limits.cache_bytes.unwrap_or(CACHE_BYTES.min(memory.budget_bytes / 16));
        let weight = |ask: &Ask, made: &Arc<Made>| {
            (ENTRY_BYTES + ask.question.bytes() + made.payload.len()).try_into().unwrap_or(u32::MAX)
        };
        let cache = Cache::builder().max_capacity(cache_bytes as u64).weigher(weight);
        let held_bytes = (cache_bytes / 8).clamp(HELD_BYTES.0, HELD_BYTES.1);
        let answers = Arc::new(Self {
            engine: engine.clone(),
            limits,
            turns: Turns::new(limits.queries),
            spools: Spools::new(&memory.swap_dir, held_bytes, limits.answer_bytes),
            cache: cache.eviction_policy(EvictionPolicy::lru()).expire_after(Expiry).build(),
            hits: 0.into(),
            misses: 0.into(),
        });
        let own = Arc::downgrade(&answers);
        engine.answers.get_or_init(|| {
            Box::new(move || own.upgrade().map(|own| own.status()).unwrap_or_default())
        });
        answers
    }

    /// `store` has every write that was acknowledged before the request began.
    pub async fn get(
        &self,
        ask: &Ask,
        caching: Caching,
        store: &Snapshot,
    ) -> Result<Given, Problem> {
        self.limits.sql.check(&ask.question)?;
        if caching != Caching::On {
            let made = Box::pin(self.make(ask, true)).await?;
            // What rests on the store alone is right in the cache already.
            if made.proof.as_ref().is_some_and(|proof| proof.expires.is_some()) {
                match caching == Caching::Refresh && made.can_be_kept() {
                    true => self.cache.insert(ask.clone(), made.clone()).await,
                    false => self.cache.invalidate(ask).await,
                }
            }
            return Ok(Given { made, version: None, cache: "off" });
        }
        loop {
            if let Some(made) = self.cache.get(ask).await {
                match self.reuse(made, ask, store)? {
                    Some(given) => return Ok(given),
                    None => self.cache.invalidate(ask).await,
                }
            }
            if let Some(given) = Box::pin(self.share(ask, store)).await? {
                return Ok(given);
            }
        }
    }

    /// Makes the answer, or waits for whoever is. `None` if theirs was begun before a write that this
    /// request must see.
    async fn share(&self, ask: &Ask, store: &Snapshot) -> Result<Option<Given>, Problem> {
        let is_own = AtomicBool::new(false);
        let make = async {
            is_own.store(true, Relaxed);
            match self.make(ask, false).await {
                Ok(made) if made.can_be_kept() => Ok(made),
                other => {
                    Err::<_, Unkept>(other.map_err(|problem| (problem, store.version.clone())))
                }
            }
        };
        let outcome = self.cache.try_get_with_by_ref(ask, make).await.or_else(Arc::unwrap_or_clone);
        let made = match outcome {
            Err((problem, since)) if store.version.is_within(&since) => return Err(problem),
            Err(_) => return Ok(None),
            Ok(made) if is_own.into_inner() => made,
            Ok(made) if made.proof.is_some() => return self.reuse(made, ask, store),
            Ok(_) => self.make(ask, false).await?,
        };
        self.misses.fetch_add(1, Relaxed);
        self.cache.run_pending_tasks().await;
        Ok(Some(Given { made, version: None, cache: "miss" }))
    }

    fn reuse(
        &self,
        made: Arc<Made>,
        ask: &Ask,
        store: &Snapshot,
    ) -> Result<Option<Given>, Problem> {
        let proof = made.proof.as_ref().expect("no other is shared");
        let is_older = ask.at.is_none() && !store.version.is_within(&made.version);
        if is_older && ask.branch.is_none() && store.marks(&proof.tables)? != proof.marks {
            return Ok(None);
        }
        // The version of one in a file cannot be changed, but is still one at which it was right.
        let version = (is_older && made.can_be_kept()).then(|| store.version.to_string());
        self.hits.fetch_add(1, Relaxed);
        Ok(Some(Given { made, version, cache: "hit" }))
    }

    pub fn running(&self) -> usize {
        self.turns.running()
    }

    /// Lets go of what has expired.
    pub async fn tidy(&self) {
        self.cache.run_pending_tasks().await;
    }

    fn status(&self) -> CacheStatus {
        CacheStatus {
            entries: self.cache.entry_count(),
            bytes: self.cache.weighted_size(),
            budget_bytes: self.cache.policy().max_capacity().unwrap_or(0),
            hits: self.hits.load(Relaxed),
            misses: self.misses.load(Relaxed),
        }
    }
}

impl Made {
    fn can_be_kept(&self) -> bool {
        let is_alive = |proof: &Proof| proof.expires.is_none_or(|end| end > Instant::now());
        self.payload.is_held() && self.proof.as_ref().is_some_and(is_alive)
    }
}

impl Proof {
    pub fn reads_store(&self) -> bool {
        !self.tables.is_empty() || self.expires.is_none()
    }
}
