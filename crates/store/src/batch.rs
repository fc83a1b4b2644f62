//! The protocol of a load: stage cells in short transactions, then commit them all at once.
//!
//! Invariant: a commit record is written only when every cell that it names is on disk, and a
//! batch's row in home exists before any of its cells is staged, so a sweep can find them all.

use std::sync::LazyLock;
use std::sync::atomic::{AtomicU64, Ordering};

use crate::backend::{
    Appended, BatchState, Durability, Held, Hold, Key, KeyEntry, Result, Transaction,
};
use crate::cell::{AddedId, BatchId, NewCell, RowKey, random, stored_bytes};
use crate::commit::{COMMIT_COLUMN, Commit};
use crate::error::StoreError;
use crate::put::MAX_REF_KEY;
use crate::sharing::Proposal;
use crate::store::Store;
use crate::version::Version;

/// About the most that one staging transaction holds, and so how long a small write may wait.
const STAGE_BYTES: usize = 32 << 20;
/// A load of more than this gains little from sharing a transaction.
const SHARED_BYTES: usize = 1 << 20;
const KEYS_PER_TRANSACTION: usize = 100_000;

/// The cells of one load. No key may be put twice. Dropped without a commit, it is discarded.
pub struct Batch<'a> {
    store: &'a Store,
    id: BatchId,
    /// For each database, the cells not yet written, and the keys of those that are.
    parts: Vec<Part>,
    waiting_bytes: usize,
    /// Taken when the batch is first staged. A small load never is.
    hold: Option<Hold>,
    is_rehearsal: bool,
}

#[derive(Default)]
struct Part {
    waiting: Vec<NewCell>,
    unindexed: Vec<KeyEntry<'static>>,
}

/// What a load adds at the last moment, knowing every commit before its own.
#[derive(Debug, Default)]
pub struct Settlement {
    pub commit: Commit,
    /// More cells for the batch, such as tombstones.
    pub cells: Vec<NewCell>,
    /// Cells for home, outside the batch: see [`Store::commits`].
    pub catalog: Vec<NewCell>,
}

impl<'a> Batch<'a> {
    /// Ids count up from a random start, so that a process's loads are filed side by side.
    pub(crate) fn new(store: &'a Store) -> Self {
        static NEXT: LazyLock<AtomicU64> = LazyLock::new(|| random().into());
        Self::with_id(store, BatchId(NEXT.fetch_add(1, Ordering::Relaxed) & MAX_REF_KEY))
    }

    pub(crate) fn with_id(store: &'a Store, id: BatchId) -> Self {
        let parts = store.databases.iter().map(|_| Part::default()).collect();
        Self { store, id, parts, waiting_bytes: 0, hold: None, is_rehearsal: false }
    }

    pub fn id(&self) -> BatchId {
        self.id
    }

    /// From now on it forgets what is put. It must not commit.
    pub fn rehearse(&mut self) {
        self.is_rehearsal = true;
    }

    pub fn put(&mut self, cell: NewCell) -> Result<()> {
        if !self.is_rehearsal {
            self.queue(cell);
        }
        if self.waiting_bytes >= STAGE_BYTES { self.stage() } else { Ok(()) }
    }

    /// All that was put, unless some has been staged. Nothing is stored.
    pub fn into_cells(mut self) -> Option<Vec<NewCell>> {
        self.hold.is_none().then(|| self.parts.drain(..).flat_map(|part| part.waiting).collect())
    }

    fn queue(&mut self, cell: NewCell) {
        self.waiting_bytes += stored_bytes(cell.body.as_deref());
        self.parts[self.store.databases.map.database_of(cell.row_key)].waiting.push(cell);
    }

    /// Writes the waiting cells, which no reader will meet until the commit.
    pub fn stage(&mut self) -> Result<()> {
        self.open()?;
        for (part, database) in self.parts.iter_mut().zip(self.store.databases.iter()) {
            if !part.waiting.is_empty() {
                let mut transaction = database.begin(Durability::Staged)?;
                part.append(&mut *transaction, Some(self.id))?;
                transaction.commit()?;
            }
        }
        self.waiting_bytes = 0;
        Ok(())
    }

    fn open(&mut self) -> Result<()> {
        if self.hold.is_none() {
            let mut transaction = self.store.home().begin(Durability::Durable)?;
            self.hold =
                Some(self.store.home().hold(Held::Batch(self.id))?.ok_or(StoreError::Aborted)?);
            transaction.move_batch(self.id, None, Some(BatchState::Open))?;
            transaction.commit()?;
        }
        Ok(())
    }

    /// Makes the batch durable and visible. `settle` runs while no other commit can, so what it
    /// reads is exactly what this commit follows. Writers wait for it: prepare it beforehand.
    pub fn commit<E: From<StoreError>>(
        mut self,
        settle: impl FnOnce() -> std::result::Result<Settlement, E>,
    ) -> std::result::Result<Commit, E> {
        if self.hold.is_some() || self.parts.len() > 1 {
            self.stage()?;
            self.index_staged()?;
        }
        let mut home = self.store.home().begin(Durability::Durable)?;
        let settlement = settle()?;
        let commit = self.record(&mut *home, settlement)?;
        home.commit()?;
        self.hold = None;
        self.store.signal.raise();
        Ok(commit)
    }

    /// Commits a small batch that was settled at `seen`, and adds nothing at its commit, along with
    /// others. `None` if it must be settled anew, by [`Self::commit`].
    pub fn try_commit(&mut self, commit: &Commit, seen: &Version) -> Result<Option<Commit>> {
        let (None, [home], ..=SHARED_BYTES) = (&self.hold, &mut self.parts[..], self.waiting_bytes)
        else {
            return Ok(None);
        };
        let (cells, commit) = (std::mem::take(&mut home.waiting), commit.clone());
        let verdict = self.store.propose(Proposal {
            batch: self.id,
            cells,
            commit,
            seen: seen.commit_number(),
        })?;
        Ok(verdict.map_err(|cells| home.waiting = cells).ok())
    }

    /// Row keys are random. Entering them in order, and not as their cells arrive, writes each
    /// page of the index once.
    fn index_staged(&mut self) -> Result<()> {
        for (number, part) in self.parts.iter_mut().enumerate() {
            let mut keys = std::mem::take(&mut part.unindexed);
            keys.sort_unstable_by_key(|entry| entry.row_key);
            for entries in keys.chunks(KEYS_PER_TRANSACTION) {
                let mut transaction = self.store.databases[number].begin(Durability::Durable)?;
                transaction.index(entries)?;
                // The commit names this position, so that a lost tail is noticed.
                if number > 0 {
                    transaction.publish();
                }
                transaction.commit()?;
            }
        }
        Ok(())
    }

    pub(crate) fn record(
        &mut self,
        home: &mut dyn Transaction,
        settlement: Settlement,
    ) -> Result<Commit> {
        let Settlement { mut commit, cells, catalog } = settlement;
        cells.into_iter().for_each(|cell| self.queue(cell));
        let mut elsewhere = Vec::new();
        for (part, database) in self.parts.iter_mut().zip(self.store.databases.iter()).skip(1) {
            if !part.waiting.is_empty() {
                let mut transaction = database.begin(Durability::Durable)?;
                part.write(&mut *transaction, Some(self.id))?;
                transaction.publish();
                transaction.commit()?;
            }
            elsewhere.push(database.position()?);
        }
        home.read_clock();
        self.parts[0].write(home, Some(self.id))?;
        Part { waiting: catalog, ..Part::default() }.write(home, None)?;

        let (position, time) = home.next();
        let from = self.hold.is_some().then_some(BatchState::Open);
        if !home.move_batch(self.id, from, Some(commit.batch_state(position.added_id)))? {
            return Err(StoreError::Aborted);
        }
        commit.time = time;
        commit.author = commit.author.or_else(|| self.store.author.get().cloned());
        let positions = [vec![position], elsewhere].concat();
        commit.version = Version { map_epoch: self.store.databases.map.epoch, positions };
        let body = rmp_serde::to_vec_named(&commit).expect("a commit record is plain data");
        let record = NewCell::new(RowKey::nil(), COMMIT_COLUMN, Some(body));
        Part { waiting: vec![record], ..Part::default() }.write(home, None)?;
        home.publish();
        Ok(commit)
    }
}

impl Drop for Batch<'_> {
    fn drop(&mut self) {
        if self.hold.is_some() {
            // If this fails the batch stays unread, and the next sweep finishes the job.
            let _ = self.store.discard(self.id);
        }
    }
}

impl Part {
    fn append(&mut self, transaction: &mut dyn Transaction, batch: Option<BatchId>) -> Result<()> {
        let ids = transaction.next().0.added_id.0..;
        let ref_key = |added_id| batch.map_or(added_id, |batch| batch.0);
        let cells = self.waiting.iter().zip(ids.clone()).map(|(cell, id)| Appended {
            row_key: cell.row_key,
            column: cell.column,
            ref_key: ref_key(id),
            origin: None,
            body: cell.body.as_deref(),
            digest: cell.digest,
        });
        transaction.append(batch, &Vec::from_iter(cells))?;
        self.unindexed.extend(self.waiting.drain(..).zip(ids).map(|(cell, id)| KeyEntry {
            row_key: cell.row_key,
            column: cell.column,
            key: Key { ref_key: ref_key(id), added_id: AddedId(id), digest: cell.digest },
        }));
        Ok(())
    }

    fn write(&mut self, transaction: &mut dyn Transaction, batch: Option<BatchId>) -> Result<()> {
        self.append(transaction, batch)?;
        self.unindexed.sort_unstable_by_key(|entry| entry.row_key);
        transaction.index(&std::mem::take(&mut self.unindexed))
    }
}
