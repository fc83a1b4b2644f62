//! Follows the log, and gives each query one immutable view of it.
//!
//! A table is read into memory when it is first asked for. Each has its own lock, so taking in a
//! large load holds up only the queries that must see it.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use cellcube_store::{AddedId, Commit, Settlement, Store, TableChange, Version};
use parking_lot::{Mutex, MutexGuard};
use uuid::Uuid;

use crate::catalog::{Catalog, TableInfo, table_cell};
use crate::model::Model;
use crate::names::suggestion;
use crate::recent::Recent;
use crate::schema::TableSchema;
use crate::table::{Compaction, Follower, Table};
use crate::{CubeError, Result};

pub struct Cube {
    store: Store,
    catalog: Mutex<Catalog>,
    followers: Mutex<HashMap<String, Arc<Mutex<Option<Follower>>>>>,
    recent: Mutex<Recent>,
    /// Past tables are rebuilt one at a time, which bounds their memory and shares the work.
    rebuilding: Mutex<()>,
    compaction: Mutex<Compaction>,
}

/// The whole store at one version, with the rows of the tables that were asked for.
#[derive(Clone, Debug)]
pub struct Snapshot {
    pub version: Version,
    pub tables: Arc<BTreeMap<String, TableInfo>>,
    pub model: Arc<Model>,
    pub loaded: HashMap<String, Arc<Table>>,
    pub(crate) last_commit: AddedId,
    /// It was asked for by its version.
    pub past: bool,
}

impl Snapshot {
    pub fn info(&self, name: &str) -> Result<&TableInfo> {
        let read = self.loaded.get(name).map(|table| &table.info);
        read.or(self.tables.get(name)).ok_or_else(|| {
            let hint = suggestion(name, self.tables.keys().map(String::as_str));
            let then =
                if self.past { format!(" at version {}", self.version) } else { String::new() };
            CubeError::Unknown(format!("there is no table `{name}`{then}; {hint}"))
        })
    }

    /// For what only a loaded table allows.
    pub fn loaded_info(&self, name: &str) -> Result<&TableInfo> {
        let info = self.info(name)?;
        info.declared.is_none().then_some(info).ok_or_else(|| {
            CubeError::Invalid(format!(
                "`{name}` is declared over cells, and is no loaded table; \
                 work on its cells, or change the model"
            ))
        })
    }

    /// What whoever reads these tables must be told.
    pub fn warnings(&self) -> Vec<String> {
        let tables = BTreeMap::from_iter(&self.loaded).into_iter();
        let counts = tables.map(|(name, table)| (name, table.info.misfits.len()));
        let warning = |(name, count)| {
            let rows = if count == 1 { "row whose cells do" } else { "rows whose cells do" };
            format!(
                "`{name}` leaves out {count} {rows} not fit it; see SELECT * FROM misfits('{name}')"
            )
        };
        counts.filter(|&(_, count)| count > 0).map(warning).collect()
    }
}

impl Cube {
    pub fn new(store: Store) -> Self {
        let (catalog, followers, recent, rebuilding, compaction) = Default::default();
        Self { store, catalog, followers, recent, rebuilding, compaction }
    }

    pub fn store(&self) -> &Store {
        &self.store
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

    fn latest(&self, wanted: &BTreeSet<String>) -> Result<Snapshot> {
        let known = self.catalog()?.tables.clone();
        let slots: Vec<_> = {
            let mut followers = self.followers.lock();
            followers.retain(|name, _| known.contains_key(name));
            let names = wanted.iter().filter(|name| known.contains_key(*name));
            names.map(|name| (name, followers.entry(name.clone()).or_default().clone())).collect()
        };
        // Locked in name order, and before the version is chosen, so that none can pass it.
        let mut locked: Vec<_> = slots.iter().map(|(name, slot)| (*name, slot.lock())).collect();

        let catalog = self.catalog()?;
        let mut snapshot = catalog.outline();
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
            let follower = follower.unwrap_or_else(|| Follower::new(&info.schema, |_| true));
            let changes = catalog.changes(info, follower.last_commit());
            work.push((*name, slot, follower, changes));
        }
        drop(catalog);

        for (name, slot, mut follower, changes) in work {
            follower.compaction = *self.compaction.lock();
            let changes =
                changes.map_or_else(|| self.logged(&tables[name], follower.last_commit()), Ok)?;
            let table = follower.reach(&self.store, &tables[name], &changes, &snapshot.version)?;
            snapshot.loaded.insert(name.clone(), table);
            **slot = Some(follower);
        }
        Ok(snapshot)
    }

    /// The store as it was at a version that it holds, or with `None` as it is.
    pub fn snapshot_at(&self, wanted: &BTreeSet<String>, at: Option<&Version>) -> Result<Snapshot> {
        let Some(version) = at else { return self.snapshot(wanted) };
        let mut snapshot = self.outline_at(version)?;
        let mut rebuilding = None;
        for (name, info) in snapshot.tables.iter().filter(|(name, _)| wanted.contains(*name)) {
            let kept = || self.recent.lock().table(info, version);
            let found = kept().or_else(|| {
                rebuilding.get_or_insert_with(|| self.rebuilding.lock());
                kept()
            });
            let rebuild = || {
                let changes = self.changes(info, AddedId(0))?;
                Follower::new(&info.schema, |_| true).reach(&self.store, info, &changes, version)
            };
            snapshot.loaded.insert(name.clone(), found.map_or_else(rebuild, Ok)?);
        }
        self.recent.lock().remember(&snapshot);
        Ok(snapshot)
    }

    pub(crate) fn outline_at(&self, version: &Version) -> Result<Snapshot> {
        let (commit, latest) = (self.store.last_commit(version)?, self.outline()?);
        let known = Some(latest).filter(|latest| latest.last_commit == commit);
        let outline = match known.or_else(|| self.recent.lock().outline(commit).cloned()) {
            Some(outline) => outline,
            None => {
                let mut then = Catalog::default();
                then.advance(&self.store, version.clone())?;
                then.outline()
            }
        };
        Ok(Snapshot { version: version.clone(), past: true, ..outline })
    }

    /// The rows of a table in the state of `info`, if this process follows it and has them.
    pub(crate) fn held(&self, info: &TableInfo) -> Result<Option<Arc<Table>>> {
        let name = &info.schema.name;
        if !self.followers.lock().contains_key(name) {
            return Ok(None);
        }
        let table = self.current(name)?.loaded.remove(name);
        let state = |info: &TableInfo| (info.last_commit, info.schema.kinds());
        Ok(table.filter(|table| state(&table.info) == state(info)))
    }

    pub(crate) fn changes(&self, info: &TableInfo, since: AddedId) -> Result<Vec<TableChange>> {
        let remembered = self.catalog()?.changes(info, since);
        remembered.map_or_else(|| self.logged(info, since), Ok)
    }

    /// What was committed to a table after `since`, up to the state of `info`, from the log.
    fn logged(&self, info: &TableInfo, since: AddedId) -> Result<Vec<TableChange>> {
        let mut changes = Vec::new();
        self.store.each_commit(&[], (since, info.last_commit), |entry| {
            changes.extend(
                entry.commit.tables.into_iter().filter(|change| change.table == info.schema.id),
            );
            Ok::<_, CubeError>(())
        })?;
        Ok(changes)
    }

    /// The schema under which a loaded cell was written.
    pub(crate) fn schema(&self, table: Uuid, version: u32) -> Result<Arc<TableSchema>> {
        let known = self.catalog.lock().schema(table, version).cloned();
        let lost = || CubeError::damaged("a row", "its table's schema is missing");
        known.map_or_else(|| self.catalog()?.schema(table, version).cloned().ok_or_else(lost), Ok)
    }

    /// The catalog alone, with no rows.
    pub fn outline(&self) -> Result<Snapshot> {
        Ok(self.catalog()?.outline())
    }

    /// A segment is rewritten once more than this share of its rows is dead.
    pub fn set_garbage_factor(&self, factor: f64) {
        self.compaction.lock().garbage_factor = factor;
    }

    /// Lets go of the past versions that are no longer read.
    pub fn expire(&self) {
        // They are freed outside the lock.
        let expired = self.recent.lock().expire();
        drop(expired);
    }

    /// Does a merge that is due in each table, while queries and corrections go on, and says whether
    /// there was any. Whoever calls this must go on doing so.
    pub fn compact(&self) -> Result<bool> {
        self.compaction.lock().in_background = true;
        let (slots, mut any) = (Vec::from_iter(self.followers.lock().values().cloned()), false);
        for slot in slots {
            let begun =
                slot.lock().as_mut().and_then(|own| Some((own.begin_merge()?, own.lineage)));
            let Some(((merge, kinds), lineage)) = begun else { continue };
            let merged = merge.run(&kinds);
            if let Some(follower) = slot.lock().as_mut().filter(|own| own.lineage == lineage) {
                follower.end_merge(&merge, merged)?;
            }
            any = true;
        }
        Ok(any)
    }

    /// Takes a table out of the catalog. Its cells stay in the log, as all history does.
    pub fn drop_table(&self, name: &str) -> Result<Version> {
        let commit = self.store.begin().commit(|| {
            self.outline()?.loaded_info(name)?;
            let commit = Commit { source: "drop".to_owned(), ..Commit::default() };
            let catalog = vec![table_cell(name, None)];
            Ok::<_, CubeError>(Settlement { commit, catalog, ..Settlement::default() })
        })?;
        Ok(commit.version)
    }

    /// The catalog, caught up with the log.
    pub(crate) fn catalog(&self) -> Result<MutexGuard<'_, Catalog>> {
        // Read outside the lock, which every load and query takes. Another may get further meanwhile.
        let version = self.store.version()?;
        let mut catalog = self.catalog.lock();
        if catalog.version != version {
            catalog.advance(&self.store, self.store.version()?)?;
        }
        Ok(catalog)
    }
}
