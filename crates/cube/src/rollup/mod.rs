//! Rollups: the totals of each group of a table's rows, kept exact without subtracting.
//!
//! A group's rows hang in a [`tree`] of partial totals. To bring a rollup from one state of its
//! table to another, [`diff`] finds the rows that came and went, the trees are edited, and [`fold`]
//! works out each new node from its rows or its children. Nodes never change, so every state has
//! its own [`summary`], which shares all else with the last. That works backwards too, and so any
//! recent snapshot is served from the latest summary.

mod answer;
mod diff;
mod fold;
mod summary;
mod tree;

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Instant;

pub use answer::{Route, Source};
use fold::Folder;
use parking_lot::Mutex;
use summary::Summary;

use crate::Result;
use crate::scan::{Aggregated, Aggregation};
use crate::schema::TableSchema;
use crate::table::{Table, next_stamp};

/// After a failure it rests this many times as long as the attempt took.
const REST: u32 = 10;

#[derive(Debug)]
pub struct Rollup {
    /// A column for each of the aggregation's keys, which begin with the table's slicers.
    pub schema: Arc<TableSchema>,
    folder: Folder,
    state: Mutex<State>,
    /// Held while the latest summary is brought forward, so that those who wait share the work.
    advancing: Mutex<()>,
    hits: AtomicU64,
    stamp: u64,
}

/// Those of one fork, by their rollups' stamps. They go when it does.
#[derive(Debug, Default)]
pub(crate) struct Summaries(Mutex<HashMap<u64, Arc<Summary>>>);

#[derive(Clone, Debug)]
enum State {
    Unbuilt,
    Ready(Arc<Summary>),
    /// A measure failed on some row, which only the queries that read that row must hear of.
    Failed {
        error: String,
        stamp: u64,
        retry: Instant,
    },
}

#[derive(Clone, Debug, Default)]
pub struct RollupStatus {
    /// Its groups and bytes, once it is built.
    pub size: Option<(u64, u64)>,
    pub hits: u64,
    pub error: Option<String>,
}

impl Rollup {
    /// The aggregation has an accumulated measure, and the states of those are of a bounded size.
    pub fn new(schema: TableSchema, aggregation: Aggregation) -> Result<Self> {
        Ok(Self {
            schema: Arc::new(schema),
            folder: Folder::new(aggregation)?,
            state: Mutex::new(State::Unbuilt),
            advancing: Mutex::default(),
            hits: AtomicU64::new(0),
            stamp: next_stamp(),
        })
    }

    pub fn aggregation(&self) -> &Aggregation {
        &self.folder.aggregation
    }

    /// Whether the two hold the same totals of the same table.
    pub fn is_like(&self, other: &Self) -> bool {
        self.schema == other.schema
            && self.aggregation().signature() == other.aggregation().signature()
    }

    pub fn status(&self) -> RollupStatus {
        let status =
            RollupStatus { hits: self.hits.load(Ordering::Relaxed), ..RollupStatus::default() };
        match &*self.state.lock() {
            State::Unbuilt => status,
            State::Ready(summary) => RollupStatus { size: Some(summary.size()), ..status },
            State::Failed { error, .. } => RollupStatus { error: Some(error.clone()), ..status },
        }
    }

    /// Its number of groups, if it can answer for this table without being built.
    pub fn groups_for(&self, table: &Table) -> Option<usize> {
        self.kindred(table).map(|summary| summary.groups())
    }

    /// Whether [`Self::build`] would try. A `past` table does not displace the current one.
    pub fn needs_building(&self, table: &Table, past: bool) -> bool {
        let table = table.origin.as_deref().unwrap_or(table);
        match &*self.state.lock() {
            State::Unbuilt => true,
            State::Ready(summary) => summary.lineage != table.lineage && !past,
            State::Failed { stamp, retry, .. } => *stamp != table.stamp && Instant::now() >= *retry,
        }
    }

    /// Makes it from all of a table's rows, if it needs that.
    pub fn build(&self, table: &Table, past: bool) {
        let (table, _turn) = (table.origin.as_deref().unwrap_or(table), self.advancing.lock());
        if self.needs_building(table, past) {
            self.derive(&Summary::default(), table, true);
        }
    }

    /// Brings it up to a table, and to the slices that are now hot, if it is built.
    pub fn follow(&self, table: &Table) {
        let table = table.origin.as_deref().unwrap_or(table);
        let is_behind = |own: &Arc<Summary>| {
            (own.stamp, own.arrangement) < (table.stamp, table.home().arrangement())
        };
        if self.kindred(table).filter(is_behind).is_some() {
            let _turn = self.advancing.lock();
            self.kindred(table)
                .filter(is_behind)
                .and_then(|latest| self.derive(&latest, table, true));
        }
    }

    /// `None` if it is not built, fails on this table, or lacks a slice that is wanted.
    pub fn answer(
        &self,
        table: &Table,
        route: &Route,
        finished: bool,
    ) -> Option<Result<Aggregated>> {
        let answer = route.answer(self, table, &*self.summary(table)?, finished).transpose()?;
        self.hits.fetch_add(1, Ordering::Relaxed);
        Some(answer)
    }

    fn kindred(&self, table: &Table) -> Option<Arc<Summary>> {
        match &*self.state.lock() {
            State::Ready(summary) if summary.lineage == table.lineage => Some(summary.clone()),
            _ => None,
        }
    }

    fn summary(&self, table: &Table) -> Option<Arc<Summary>> {
        let mut latest = self.kindred(table)?;
        if let Some(origin) = &table.origin {
            let mut own = table.summaries.0.lock();
            let known = own.get(&self.stamp).cloned();
            if let Some(known) =
                known.as_ref().filter(|own| own.arrangement == table.home().arrangement())
            {
                return Some(known.clone());
            }
            let from = known.or_else(|| {
                if latest.stamp < origin.stamp { self.summary(origin) } else { Some(latest) }
            })?;
            return self
                .derive(&from, table, false)
                .inspect(|new| _ = own.insert(self.stamp, new.clone()));
        }
        if latest.stamp < table.stamp {
            let _turn = self.advancing.lock();
            latest = self.kindred(table)?;
            if latest.stamp < table.stamp {
                return self.derive(&latest, table, true);
            }
        }
        if latest.stamp == table.stamp { Some(latest) } else { self.derive(&latest, table, false) }
    }

    fn derive(&self, from: &Summary, table: &Table, keep: bool) -> Option<Arc<Summary>> {
        let start = Instant::now();
        let derived = from.brought_to(self, table).map(Arc::new);
        let state = match &derived {
            Ok(summary) => State::Ready(summary.clone()),
            Err(error) => {
                let retry = Instant::now() + REST * start.elapsed();
                State::Failed { error: error.to_string(), stamp: table.stamp, retry }
            }
        };
        // The old state is let go outside the lock.
        let _old = keep.then(|| std::mem::replace(&mut *self.state.lock(), state));
        derived.ok()
    }
}
