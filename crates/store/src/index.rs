//! Secondary indexes: ordered entries, each in the database that its shard key picks.
//!
//! An index follows the log, so a put never waits for it. In each database its entries are exactly
//! those of the cells that were current at a cursor, which is saved in the same transaction. A
//! look-up lays the rest of the log over them, and so is never stale.

use std::collections::BTreeMap;
use std::ops::{ControlFlow, Range};

use serde::{Deserialize, Serialize};

use crate::backend::{Durability, RecordVisitor, Records, Result, Transaction, prefixed};
use crate::cell::{Cell, Digest, Origin, random};
use crate::error::StoreError;
use crate::log::Filter;
use crate::records::{self, ENTRY, INDEX, MISFIT};
use crate::shard::{Shard, ShardMap};
use crate::store::Store;
use crate::version::{Cursor, Version};

/// Cells taken in by one transaction, which other writers wait for.
const CELLS_PER_STEP: usize = 10_000;
const CLEARED_PER_STEP: usize = 50_000;
/// A look-up that finds more cells than this waiting brings the index up to date first.
const OVERLAID_CELLS: usize = 1_000;

/// Changes with anything that would change the entries.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct IndexId(pub [u8; 8]);

/// What the store must be told of an index.
pub trait Indexer {
    fn id(&self) -> IndexId;

    fn filter(&self) -> &Filter;

    /// Depends on the cell alone, which is no tombstone.
    fn entry(&self, cell: &Cell) -> Result<Entry>;
}

pub enum Entry {
    None,
    /// The cell should have an entry, and cannot, for this reason.
    Misfit(String),
    /// The key is unique to the cell's row, and starts with `shard_key_bytes` that pick its shard.
    Some {
        key: Vec<u8>,
        shard_key_bytes: usize,
        body: Vec<u8>,
    },
}

#[derive(Clone, Debug)]
pub struct IndexStatus {
    pub ready: bool,
    pub lag: u64,
    pub misfits: u64,
}

pub struct Search<'a> {
    pub shard_key: &'a [u8],
    pub keys: Range<Vec<u8>>,
    pub descending: bool,
}

pub struct Searched {
    pub version: Version,
    /// Why one of the cells that have no entry has none.
    pub misfit: Option<String>,
}

pub struct Index<'a> {
    store: &'a Store,
    indexer: &'a dyn Indexer,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
struct State {
    cursor: Cursor,
    stage: Stage,
    /// Random, and new each time that it fills.
    #[serde(default)]
    filling: u64,
}

/// How far each index has come in one database.
pub(crate) struct Standings(BTreeMap<Vec<u8>, State>);

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
enum Stage {
    /// Its entries mean nothing, and are being deleted.
    Clearing,
    #[default]
    Filling,
    /// It has once reached the end of the log.
    Ready,
}

/// A record that comes or goes. A misfit is in every database, so that any look-up can warn.
struct Change {
    shard: Option<Shard>,
    key: Vec<u8>,
    body: Vec<u8>,
    comes: bool,
}

type Overlay = BTreeMap<Vec<u8>, Option<Vec<u8>>>;

impl Store {
    pub fn index<'a>(&'a self, indexer: &'a dyn Indexer) -> Index<'a> {
        Index { store: self, indexer }
    }

    /// Every index that has records.
    pub fn stored_indexes(&self) -> Result<Vec<IndexId>> {
        let mut ids = Vec::new();
        for database in self.databases.iter() {
            database.records()?.range(&prefixed(&[INDEX]), false, &mut |key, _| {
                ids.extend(key[1..].try_into().map(IndexId));
                ControlFlow::Continue(())
            })?;
        }
        ids.sort_unstable_by_key(|id| id.0);
        ids.dedup();
        Ok(ids)
    }

    /// Deletes an index's records. If it is still wanted, it fills anew.
    pub fn clear_index(&self, id: IndexId) -> Result<()> {
        for database in 0..self.databases.len() {
            while !self.clear_some(id, database)? {}
        }
        Ok(())
    }

    /// Says whether none is left.
    fn clear_some(&self, id: IndexId, database: usize) -> Result<bool> {
        let mut transaction = self.databases[database].begin(Durability::Staged)?;
        let mut cleared = 0;
        for kind in [ENTRY, MISFIT] {
            cleared += transaction.clear(&prefixed(&id.key(kind, &[])), CLEARED_PER_STEP)?;
        }
        let clearing = records::encode(&State { stage: Stage::Clearing, ..State::default() });
        let done = cleared == 0;
        transaction.set(&id.key(INDEX, &[]), (!done).then_some(&clearing[..]))?;
        transaction.commit()?;
        Ok(done)
    }
}

impl Standings {
    pub fn of(records: &dyn Records) -> Result<Self> {
        let mut all = BTreeMap::new();
        records.range(&prefixed(&[INDEX]), false, &mut |key, body| {
            all.extend(records::decode(body).map(|state| (key.to_vec(), state)));
            ControlFlow::Continue(())
        })?;
        Ok(Self(all))
    }

    /// For a database that has been given another's entries while both went on changing. This and
    /// `source` are of before the copy, and `later` is the source's after it. Taking a change in
    /// again is harmless, so each cursor goes back to the source's; or to the start, if either index
    /// has been cleared meanwhile.
    pub fn inherit(&self, target: &mut dyn Transaction, source: &Self, later: &Self) -> Result<()> {
        let Self(mut now) = Self::of(target.records())?;
        source.0.keys().for_each(|key| _ = now.entry(key.clone()).or_default());
        for (key, state) in now.iter().filter(|(_, state)| state.stage != Stage::Clearing) {
            let is_unbroken = |before: &State, after: Option<&State>| {
                after.is_some_and(|after| after.filling == before.filling && after.filling != 0)
            };
            let copied = source.0.get(key).filter(|own| is_unbroken(own, later.0.get(key)));
            let next = match copied.filter(|_| is_unbroken(state, self.0.get(key))) {
                Some(own) => {
                    let stage =
                        if own.stage == Stage::Ready { state.stage } else { Stage::Filling };
                    State { cursor: state.cursor.earlier(&own.cursor), stage, ..*state }
                }
                None => State::default(),
            };
            target.set(key, Some(&records::encode(&next)))?;
        }
        Ok(())
    }
}

impl IndexId {
    fn key(self, kind: u8, rest: &[u8]) -> Vec<u8> {
        [&[kind], &self.0[..], rest].concat()
    }
}

impl Index<'_> {
    /// Takes in some more of the log, and says whether that reached `until`. Any number of
    /// processes may do so at once.
    pub fn step(&self, until: &Version) -> Result<bool> {
        let mut states = Vec::new();
        for database in self.store.databases.iter() {
            states.push(self.state(&*database.records()?)?);
        }
        let mut done = true;
        for (first, state) in states.iter().enumerate() {
            if state.stage == Stage::Clearing {
                self.store.clear_some(self.indexer.id(), first)?;
                done = false;
            } else if !states[..first].contains(state) {
                // Databases at the same cursor share one reading of the log.
                let alike = (first..states.len()).filter(|&other| states[other] == *state);
                done &= self.advance(alike, state, until)?;
            }
        }
        Ok(done)
    }

    fn advance(
        &self,
        databases: impl Iterator<Item = usize>,
        from: &State,
        until: &Version,
    ) -> Result<bool> {
        let page =
            self.store.read_log(self.indexer.filter(), &from.cursor, until, CELLS_PER_STEP)?;
        if from.stage == Stage::Ready && !page.is_worth_saving() {
            return Ok(true);
        }
        let (map, mut changes) = (self.store.databases.open_map()?, Vec::new());
        self.changes(&page.cells, until, &mut |change| changes.push(change))?;
        // In order of key, so that each page is met once; the sort keeps a key's changes in order.
        changes.sort_by(|a, b| a.key.cmp(&b.key));
        let stage = if page.ended { Stage::Ready } else { from.stage };
        let filling = if from.filling == 0 { random() } else { from.filling };
        let next = records::encode(&State { cursor: page.next, stage, filling });
        let mut done = page.ended;
        for number in databases {
            let mut transaction = self.store.databases[number].begin(Durability::Staged)?;
            let is_moved = self.store.databases.map().epoch != map.epoch;
            if is_moved || self.state(transaction.records())? != *from {
                done = false;
                continue;
            }
            for change in changes.iter().filter(|change| change.is_for(&map, number)) {
                transaction.set_in(
                    change.shard,
                    &change.key,
                    change.comes.then_some(&change.body),
                )?;
            }
            transaction.set(&self.indexer.id().key(INDEX, &[]), Some(&next))?;
            transaction.commit()?;
        }
        Ok(done)
    }

    /// Visits the entries in a range, until `visit` has had enough. `None` while the index fills.
    pub fn search(
        &self,
        search: &Search<'_>,
        visit: &mut RecordVisitor<'_>,
    ) -> Result<Option<Searched>> {
        let (id, shard) = (self.indexer.id(), Shard::of_bytes(search.shard_key));
        let keys = id.key(ENTRY, &search.keys.start)..id.key(ENTRY, &search.keys.end);
        let misfits = prefixed(&id.key(MISFIT, &[]));
        let mut may_write = true;
        loop {
            let records = self
                .store
                .databases
                .under_map(|map| self.store.databases[map.owner(shard)].records())?;
            let (state, version) = (self.state(&*records)?, self.store.version()?);
            if state.stage != Stage::Ready {
                return Ok(None);
            }
            let filter = self.indexer.filter();
            let page = self.store.read_log(filter, &state.cursor, &version, OVERLAID_CELLS)?;
            if !page.ended && std::mem::take(&mut may_write) {
                drop(records);
                // On a full disk this fails, and the look-up still answers, from a larger overlay.
                while let Ok(false) = self.step(&version) {}
                continue;
            }
            let mut overlay = Overlay::new();
            let mut lay = |Change { key, body, comes, .. }| {
                if keys.contains(&key) || misfits.contains(&key) {
                    overlay.insert(key, comes.then_some(body));
                }
            };
            self.changes(&page.cells, &version, &mut lay)?;
            self.replay(page.next, &version, &mut lay)?;
            let start = id.key(ENTRY, &[]).len();
            let mut visit = |key: &[u8], body: &[u8]| visit(&key[start..], body);
            merge(&*records, &overlay, &keys, search.descending, &mut visit)?;
            let mut misfit = None;
            merge(&*records, &overlay, &misfits, false, &mut |_, reason| {
                misfit = Some(String::from_utf8_lossy(reason).into_owned());
                ControlFlow::Break(())
            })?;
            return Ok(Some(Searched { version, misfit }));
        }
    }

    pub fn status(&self) -> Result<IndexStatus> {
        let mut status = IndexStatus { ready: true, lag: 0, misfits: 0 };
        for database in self.store.databases.iter() {
            let state = self.state(&*database.records()?)?;
            let lag =
                self.store.lag(self.indexer.filter(), &state.cursor, &self.store.version()?)?;
            status.ready &= state.stage == Stage::Ready;
            status.lag = status.lag.max(lag);
        }
        let misfits = prefixed(&self.indexer.id().key(MISFIT, &[]));
        status.misfits = records::count(&*self.store.home().records()?, &misfits)?;
        Ok(status)
    }

    /// Whether the stored entries are those that the log gives. It compares sums of their hashes,
    /// and so needs no memory for them.
    pub fn is_sound(&self) -> Result<bool> {
        // The wording of a misfit may differ between releases.
        let hash = |key: &[u8], body: &[u8]| {
            Digest::of(&[key, if key[0] == MISFIT { &[] } else { body }].concat()).0
        };
        for (number, database) in self.store.databases.iter().enumerate() {
            let (records, map) = (database.records()?, self.store.databases.map());
            let (state, version) = (self.state(&*records)?, self.store.version()?);
            if state.stage == Stage::Clearing {
                continue;
            }
            let mut sum = 0_i64;
            for kind in [ENTRY, MISFIT] {
                records.range(
                    &prefixed(&self.indexer.id().key(kind, &[])),
                    false,
                    &mut |key, body| {
                        sum = sum.wrapping_add(hash(key, body));
                        ControlFlow::Continue(())
                    },
                )?;
            }
            drop(records);
            for (start, sign) in [(state.cursor, 1), (Cursor::default(), -1)] {
                self.replay(start, &version, &mut |change| {
                    let sign = i64::from(change.is_for(&map, number))
                        * if change.comes { sign } else { -sign };
                    sum = sum.wrapping_add(hash(&change.key, &change.body).wrapping_mul(sign));
                })?;
            }
            if sum != 0 {
                return Ok(false);
            }
        }
        Ok(true)
    }

    fn state(&self, records: &dyn Records) -> Result<State> {
        let state: State = match records::get(records, &self.indexer.id().key(INDEX, &[])) {
            Err(StoreError::Damaged(_)) => State { stage: Stage::Clearing, ..State::default() },
            other => other?.unwrap_or_default(),
        };
        // A copy of one database may have been taken later than that of another.
        let usable = self.store.has_cursor(&state.cursor)?;
        Ok(if usable { state } else { State { stage: Stage::Clearing, ..State::default() } })
    }

    fn replay(
        &self,
        mut cursor: Cursor,
        until: &Version,
        take: &mut dyn FnMut(Change),
    ) -> Result<()> {
        loop {
            let page =
                self.store.read_log(self.indexer.filter(), &cursor, until, CELLS_PER_STEP)?;
            self.changes(&page.cells, until, take)?;
            if page.ended {
                return Ok(());
            }
            cursor = page.next;
        }
    }

    fn changes(&self, cells: &[Cell], at: &Version, take: &mut dyn FnMut(Change)) -> Result<()> {
        let id = self.indexer.id();
        for cell in cells.iter().filter(|cell| cell.origin != Origin::Late) {
            let earlier = self.store.predecessor(cell, at)?;
            let steps = earlier.iter().map(|cell| (cell, false)).chain([(cell, true)]);
            for (cell, comes) in steps.filter(|(cell, _)| cell.body.is_some()) {
                let (shard, key, body) = match self.indexer.entry(cell)? {
                    Entry::None => continue,
                    Entry::Misfit(why) => {
                        (None, id.key(MISFIT, cell.row_key.as_bytes()), why.into())
                    }
                    Entry::Some { key, shard_key_bytes, body } => {
                        (Some(Shard::of_bytes(&key[..shard_key_bytes])), id.key(ENTRY, &key), body)
                    }
                };
                take(Change { shard, key, body, comes });
            }
        }
        Ok(())
    }
}

impl Change {
    fn is_for(&self, map: &ShardMap, database: usize) -> bool {
        self.shard.is_none_or(|shard| map.owner(shard) == database)
    }
}

/// Visits a range of the records as they would be with the overlay written.
fn merge(
    records: &dyn Records,
    overlay: &Overlay,
    keys: &Range<Vec<u8>>,
    descending: bool,
    visit: &mut RecordVisitor<'_>,
) -> Result<()> {
    if keys.is_empty() {
        return Ok(());
    }
    let present = overlay.range(keys.clone()).filter_map(|(key, body)| Some((key, body.as_ref()?)));
    let mut newer: Vec<_> = present.collect();
    if !descending {
        newer.reverse();
    }
    let mut flow = ControlFlow::Continue(());
    let mut step = |key: &[u8], body: &[u8]| {
        while let Some((key, body)) = newer.pop_if(|(new, _)| (new[..] < *key) != descending) {
            visit(key, body)?;
        }
        if overlay.contains_key(key) { ControlFlow::Continue(()) } else { visit(key, body) }
    };
    records.range(keys, descending, &mut |key, body| {
        flow = step(key, body);
        flow
    })?;
    if flow.is_continue() {
        let _ = newer.into_iter().rev().try_for_each(|(key, body)| visit(key, body));
    }
    Ok(())
}
