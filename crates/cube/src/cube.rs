//! Follows the log, and gives each query one immutable view of it.
//!
//! A table is read into memory when it is first asked for. Each has its own lock, so taking in a
//! large load holds up only the queries that must see it.

use std::collections::{BTreeSet, HashMap};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use cellcube_store::{
    AddedId, Commit, Settlement, Store, StoreError, TableChange, Version, relaxed,
};
use cellcube_vector::memory::{Limits, Memory};
use parking_lot::{Mutex, MutexGuard};
use uuid::Uuid;

use crate::branch::Forks;
use crate::catalog::{Catalog, TableInfo, table_cell};
use crate::checkpoint::Manifest;
use crate::home::Home;
use crate::milestones::Milestones;
use crate::model::Model;
use crate::recent::Recent;
use crate::schema::TableSchema;
use crate::snapshot::Snapshot;
use crate::spread::{Divide, Tier};
use crate::table::{Compaction, Follower, Placement, Table};
use crate::{CubeError, Result};

/// Reading so many commits, and waiting so long for whoever else does, holds no thread up.
const QUICK_GAP: u64 = 256;
const QUICK_WAIT: Duration = Duration::from_micros(200);

/// Empty until the table is read, and after that has failed.
type Slot = Arc<Mutex<Option<Follower>>>;

pub struct Cube {
    pub(crate) home: Arc<Home>,
    pub(crate) catalog: Mutex<Catalog>,
    /// The last commit when the catalog was first read.
    started_at: OnceLock<AddedId>,
    pub(crate) followers: Mutex<HashMap<String, Slot>>,
    pub(crate) recent: Mutex<Recent>,
    pub(crate) forks: Mutex<Forks>,
    /// Past tables are made one at a time, which bounds their memory and shares the work.
    recalling: Mutex<()>,
    /// Likewise past catalogs.
    replaying: Mutex<()>,
    milestones: Mutex<Milestones>,
    pub(crate) compaction: Mutex<Compaction>,
    pub(crate) has_workers: AtomicBool,
    /// The store's, when the catalog was last read.
    losses: AtomicU64,
}

impl Cube {
    pub fn new(store: Store) -> Self {
        let limits = Limits::of_machine(store.folder());
        Self::within(store, limits)
    }

    pub fn within(store: Store, limits: Limits) -> Self {
        Self::of(Home::new(store, Memory::new(limits), None))
    }

    pub(crate) fn of(home: Home) -> Self {
        let (catalog, started_at, followers, recent, forks, recalling, compaction, has_workers) =
            Default::default();
        let (losses, home) = (home.store.losses().into(), Arc::new(home));
        Self {
            home,
            catalog,
            started_at,
            followers,
            recent,
            forks,
            recalling,
            replaying: Mutex::default(),
            milestones: Mutex::default(),
            compaction,
            has_workers,
            losses,
        }
    }

    pub fn store(&self) -> &Store {
        &self.home.store
    }

    pub fn memory(&self) -> &Arc<Memory> {
        &self.home.memory
    }

    /// Changes whenever a slice opens, closes, or turns hot or cold.
    pub fn arrangement(&self) -> u64 {
        self.home.arrangement()
    }

    /// Warnings for whoever runs the process, each given once.
    pub fn take_notices(&self) -> Vec<String> {
        std::mem::take(&mut self.home.notices.lock())
    }

    /// Holds every write that was acknowledged before the call. Unknown names are passed over.
    pub fn snapshot(&self, wanted: &BTreeSet<String>) -> Result<Snapshot> {
        self.latest(wanted).inspect(|snapshot| self.recent.lock().remember(snapshot))
    }

    /// The same, for keeping a table current. No user reads it, so it is seldom kept.
    pub fn current(&self, table: &str) -> Result<Snapshot> {
        self.latest(&BTreeSet::from([table.to_owned()]))
            .inspect(|snapshot| self.recent.lock().pass(snapshot))
    }

    /// The stamp of a loaded table as this process has it, if that is in the state of `info`.
    pub fn stamp(&self, info: &TableInfo) -> Option<u64> {
        let slot = self.followers.lock().get(&info.schema.name).cloned()?;
        slot.try_lock()?.as_ref()?.stamp_at(info)
    }

    fn latest(&self, wanted: &BTreeSet<String>) -> Result<Snapshot> {
        let (known, losses) = (self.catalog()?.tables.clone(), self.losses.load(Ordering::SeqCst));
        let slots: Vec<_> = {
            let mut followers = self.followers.lock();
            followers.retain(|name, _| known.contains_key(name));
            let names = wanted.iter().filter(|name| known.contains_key(*name));
            names.map(|name| (name, followers.entry(name.clone()).or_default().clone())).collect()
        };
        // Locked in name order, and before the version is chosen, so that none can pass it.
        let mut locked: Vec<_> = slots.iter().map(|(name, slot)| (*name, slot.lock())).collect();

        // Likewise, no checkpoint that is read here can be ahead of the version.
        for (name, slot) in &mut locked {
            let schema = &known[*name].schema;
            if slot.as_ref().is_none_or(|follower| !follower.fits(schema)) {
                **slot = self
                    .home
                    .manifest(schema)
                    .map(|saved| self.follower(schema, &Model::default()).restored(saved));
            }
        }

        let catalog = relaxed(|| self.catalog())?;
        let mut snapshot = catalog.outline(&self.home);
        let tables = &snapshot.tables;
        if wanted.iter().any(|name| tables.contains_key(name) != known.contains_key(name)) {
            drop((catalog, locked));
            return self.latest(wanted);
        }
        let mut work = Vec::new();
        for (name, slot) in &mut locked {
            let info = &tables[*name];
            // Taken out of its slot, so that one which fails halfway is not used again.
            let follower = slot.take().filter(|follower| follower.fits(&info.schema));
            let follower = follower.unwrap_or_else(|| self.follower(&info.schema, &snapshot.model));
            let changes = catalog.changes(info, follower.last_commit());
            work.push((*name, slot, follower, changes));
        }
        drop(catalog);

        for (name, slot, mut follower, changes) in work {
            let (info, since) = (&tables[name], follower.last_commit());
            follower.compaction = *self.compaction.lock();
            follower.set_placement(Placement::new(self.memory(), &snapshot.model, &info.schema));
            if self.home.is_of(Tier::Hot) {
                // One more, for a query that began before the latest date came.
                Divide::of(info, &snapshot.model, 1)?
                    .into_iter()
                    .for_each(|own| follower.narrow(own.recent));
            }
            let changes = changes.map_or_else(|| self.home.logged(info, since), Ok)?;
            let is_old = since == AddedId(0)
                && self.started_at.get().is_some_and(|start| info.last_commit <= *start);
            if is_old && self.home.is_large(&changes)? {
                self.home.warn_of_none(name);
            }
            snapshot
                .loaded
                .insert(name.clone(), follower.reach(info, &changes, &snapshot.version)?);
            **slot = Some(follower);
        }
        if self.store().losses() != losses {
            return Err(StoreError::Unavailable(
                "a set has just been put back to an older state".to_owned(),
            )
            .into());
        }
        Ok(snapshot)
    }

    pub(crate) fn follower(&self, schema: &Arc<TableSchema>, model: &Model) -> Follower {
        Follower::new(&self.home, schema, Placement::new(self.memory(), model, schema))
    }

    /// One for a writer's own use, at the checkpoint unless that is past the state of `info`.
    pub(crate) fn follower_before(&self, info: &TableInfo) -> Follower {
        let follower = self.follower(&info.schema, &Model::default());
        match self.home.manifest(&info.schema) {
            Some(saved) if saved.info.last_commit <= info.last_commit => follower.restored(saved),
            _ => follower,
        }
    }

    pub(crate) fn slots(&self) -> Vec<(String, Slot)> {
        self.followers.lock().clone().into_iter().collect()
    }

    pub(crate) fn with_follower(&self, name: &str, work: impl FnOnce(&mut Follower)) {
        let slot = self.followers.lock().get(name).cloned();
        slot.and_then(|slot| slot.lock().as_mut().map(work));
    }

    /// It does nothing while the table is taking in a load.
    pub(crate) fn try_with_follower(&self, name: &str, work: impl FnOnce(&mut Follower)) {
        let slot = self.followers.lock().get(name).cloned();
        slot.and_then(|slot| slot.try_lock()?.as_mut().map(work));
    }

    /// The store as it was at a version that it holds, or with `None` as it is.
    pub fn snapshot_at(&self, wanted: &BTreeSet<String>, at: Option<&Version>) -> Result<Snapshot> {
        let Some(version) = at else { return self.snapshot(wanted) };
        let mut snapshot = self.outline_at(version)?;
        let mut recalling = None;
        for (name, info) in snapshot.tables.iter().filter(|(name, _)| wanted.contains(*name)) {
            let kept = || self.recent.lock().table(info, version);
            let found = kept()
                .map_or_else(|| self.undone(info, version), |own| Ok(Some(own)))?
                .or_else(|| {
                    recalling.get_or_insert_with(|| self.recalling.lock());
                    kept()
                });
            snapshot
                .loaded
                .insert(name.clone(), found.map_or_else(|| self.recall(info, version), Ok)?);
        }
        self.recent.lock().remember(&snapshot);
        Ok(snapshot)
    }

    /// A table of the past, if this process has it as it is now and need undo only a few loads.
    fn undone(&self, info: &TableInfo, version: &Version) -> Result<Option<Arc<Table>>> {
        if !self.followers.lock().contains_key(&info.schema.name) {
            return Ok(None);
        }
        if let Some(table) = self.rewound(info, version)? {
            return Ok(Some(table));
        }
        self.way_back(info, version)?.map(|(now, edits)| now.edited(info, edits)).transpose()
    }

    /// Any other. An earlier checkpoint is brought forward, and a later one gives the slices that have
    /// not changed since. The others are read from the log when a query needs them.
    fn recall(&self, info: &TableInfo, version: &Version) -> Result<Arc<Table>> {
        let follower = self.follower(&info.schema, &*self.model()?);
        let is_earlier = |saved: &Manifest| match info.declared {
            Some(_) => saved.version.is_within(version),
            None => saved.info.last_commit <= info.last_commit,
        };
        let mut follower = match self.home.manifest(&info.schema) {
            Some(saved) if is_earlier(&saved) => follower.restored(saved),
            _ if info.declared.is_some() => follower,
            None => follower.closed_at(info.clone(), version, |_| None),
            Some(later) => {
                let changes = self.home.logged(&later.info, info.last_commit)?;
                let changed = BTreeSet::from_iter(changes.iter().flat_map(|change| &change.slices));
                let saved =
                    |key: &_| later.slices.get(key).filter(|_| !changed.contains(key)).cloned();
                follower.closed_at(info.clone(), version, saved)
            }
        };
        let changes = self.changes(info, follower.last_commit())?;
        follower.reach(info, &changes, version)
    }

    pub(crate) fn outline_at(&self, version: &Version) -> Result<Snapshot> {
        let (commit, latest) = (self.store().last_commit(version)?, self.outline()?);
        let known = Some(latest).filter(|latest| latest.last_commit == commit);
        let known = known.or_else(|| self.catalog.lock().outline_after(commit, &self.home));
        let (kept, mut replaying) = (|| self.recent.lock().outline(commit).cloned(), None);
        let known = known.or_else(kept).or_else(|| {
            replaying = Some(self.replaying.lock());
            kept()
        });
        let past = |outline| Snapshot { version: version.clone(), past: true, ..outline };
        if let Some(outline) = known {
            return Ok(past(outline));
        }
        let noted = self.milestones.lock().up_to(commit);
        let after = noted.as_ref().map_or(AddedId(0), |own| own.last_commit);
        let mut then = self.home.saved_catalog_within(after, commit).or(noted).unwrap_or_default();
        then.advance(self.store(), version.clone())?;
        let outline = past(then.outline(&self.home));
        self.recent.lock().remember(&outline);
        Ok(outline)
    }

    /// The rows of a table in the state of `info`, if this process follows it and has them.
    pub(crate) fn held(&self, info: &TableInfo) -> Result<Option<Arc<Table>>> {
        let name = &info.schema.name;
        let is_followed = self.followers.lock().contains_key(name);
        if !is_followed || !self.keeps(info, &self.catalog.lock().model) {
            return Ok(None);
        }
        let table = self.current(name)?.loaded.remove(name);
        let state = |info: &TableInfo| (info.last_commit, info.schema.kinds());
        Ok(table.filter(|table| state(&table.info) == state(info)))
    }

    pub(crate) fn changes(&self, info: &TableInfo, since: AddedId) -> Result<Vec<TableChange>> {
        let remembered = self.catalog()?.changes(info, since);
        remembered.map_or_else(|| self.home.logged(info, since), Ok)
    }

    /// The schema under which a loaded cell was written.
    pub(crate) fn schema(&self, table: Uuid, version: u32) -> Result<Arc<TableSchema>> {
        let known = self.catalog.lock().schema(table, version).cloned();
        let lost = || CubeError::damaged("a row", "its table's schema is missing");
        known.map_or_else(|| self.catalog()?.schema(table, version).cloned().ok_or_else(lost), Ok)
    }

    /// The catalog alone, with no rows.
    pub fn outline(&self) -> Result<Snapshot> {
        Ok(self.catalog()?.outline(&self.home))
    }

    /// The same, or `None` where it would take more than a moment.
    pub fn outline_at_once(&self) -> Option<Snapshot> {
        self.started_at.get().filter(|_| self.store().cluster().is_none())?;
        let version = self.store().version().ok()?;
        let mut catalog = self.catalog.try_lock_for(QUICK_WAIT)?;
        if !version.is_within(&catalog.version) {
            let version = self.store().version().ok()?;
            let gap = version.commit_number().0.checked_sub(catalog.version.commit_number().0)?;
            (gap <= QUICK_GAP).then(|| catalog.advance(self.store(), version))?.ok()?;
        }
        Some(catalog.outline(&self.home))
    }

    /// A segment is rewritten once more than this share of its rows is dead.
    pub fn set_garbage_factor(&self, factor: f64) {
        self.compaction.lock().garbage_factor = factor;
    }

    /// Lets go of the past versions that are no longer read.
    pub fn expire(&self) {
        // They are freed outside the lock.
        let expired = self.recent.lock().expire();
        let forks = self.forks.lock().expire();
        drop((expired, forks));
    }

    /// Does a merge that is due in each table, while queries and corrections go on, and says whether
    /// there was any. Whoever calls this must go on doing so.
    pub fn compact(&self) -> Result<bool> {
        self.compaction.lock().in_background = true;
        let mut any = false;
        for (_, slot) in self.slots() {
            let begun =
                slot.lock().as_mut().and_then(|own| Some((own.begin_merge()?, own.lineage)));
            let Some(((merge, kinds, placement), lineage)) = begun else { continue };
            let merged = merge.run(&kinds, &placement);
            if let Err(CubeError::Spoiled) = merged {
                slot.lock().take();
                return Err(CubeError::Spoiled);
            }
            if let Some(follower) = slot.lock().as_mut().filter(|own| own.lineage == lineage) {
                follower.end_merge(&merge, merged)?;
            }
            any = true;
        }
        Ok(any)
    }

    /// Takes a table out of the catalog. Its cells stay in the log, as all history does.
    pub fn drop_table(&self, name: &str, author: Option<String>) -> Result<Version> {
        let commit = self.store().begin().commit(|| {
            self.outline()?.loaded_info(name)?;
            let commit = Commit { source: "drop".to_owned(), author, ..Commit::default() };
            let catalog = vec![table_cell(name, None)];
            Ok::<_, CubeError>(Settlement { commit, catalog, ..Settlement::default() })
        })?;
        Ok(commit.version)
    }

    /// The catalog, caught up with the log.
    pub(crate) fn catalog(&self) -> Result<MutexGuard<'_, Catalog>> {
        // Read outside the lock, which every load and query takes. Another may get further meanwhile.
        let version = self.store().version()?;
        let (mut catalog, losses) = (self.catalog.lock(), self.store().losses());
        if self.losses.swap(losses, Ordering::SeqCst) != losses {
            *catalog = Catalog::default();
            self.followers.lock().clear();
            *self.recent.lock() = Recent::default();
            *self.forks.lock() = Forks::default();
            *self.milestones.lock() = Milestones::default();
        }
        if self.started_at.get().is_none() {
            *catalog = self.home.saved_catalog().unwrap_or_default();
            catalog.advance(self.store(), self.store().version()?)?;
            self.started_at.get_or_init(|| catalog.version.commit_number());
        } else if catalog.version != version {
            catalog.advance(self.store(), relaxed(|| self.store().version())?)?;
        }
        self.milestones.lock().note(&catalog);
        Ok(catalog)
    }
}
