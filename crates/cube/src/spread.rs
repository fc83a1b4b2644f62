//! Tables that are spread over a cluster's workers.
//!
//! A worker has one cube for the catalog and the small tables, and one more for each [`Part`] of the
//! large ones that it holds. In a query, a large table is a stand-in: it has the table's slices and
//! none of its rows, and says which state of them to ask the workers for.

use std::collections::BTreeSet;
use std::fmt;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use arrow::array::ArrayRef;
use cellcube_store::{RowKey, Version, relaxed};
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use crate::Result;
use crate::catalog::{SliceKey, TableInfo};
use crate::codec::{ROW_COLUMN, ROWS_COLUMN};
use crate::cube::Cube;
use crate::home::Home;
use crate::model::Model;
use crate::residence::ages;
use crate::snapshot::Snapshot;
use crate::table::{Edits, Table};

/// A large table that a write has needed whole, or that has just become large, stays this long.
const SHED_AFTER: Duration = Duration::from_secs(30);

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Part {
    pub shards: Range<u16>,
    /// `None` in a cluster that has workers of only one kind.
    pub tier: Option<Tier>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Tier {
    /// It holds the recent slices alone, and the tables that have no slices or are declared.
    Hot,
    /// It holds every slice, in files, and so has each one ready when that grows old.
    Cold,
}

/// Which rows a stand-in stands for.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Spread {
    pub version: Version,
    pub branch: Option<String>,
    /// It is not main as it is now.
    pub is_past: bool,
    pub(crate) proposed: Option<Arc<Proposed>>,
    /// Only the rows that the proposal brings or takes.
    pub(crate) is_touched: bool,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Proposed {
    pub slices: BTreeSet<SliceKey>,
    pub cells: Vec<(RowKey, Option<ByteBuf>)>,
    pub only_add: bool,
}

/// Where a table's recent slices begin.
pub struct Divide {
    pub column: usize,
    /// That column's value in the oldest of them.
    pub from: ArrayRef,
    pub recent: BTreeSet<SliceKey>,
}

impl Divide {
    /// `None` for a table that tiers do not divide. `spare` takes in so many more values.
    pub fn of(info: &TableInfo, model: &Model, spare: usize) -> Result<Option<Self>> {
        if !Self::applies(info) || info.slices.is_empty() {
            return Ok(None);
        }
        let rule = model.memory.tables.get(&info.schema.name).and_then(|rule| rule.hot);
        let (ages, (column, values)) = ages(&info.schema, info.slices.keys())?;
        let is_recent = |&(_, age): &(usize, usize)| age < rule.unwrap_or(1).max(1) + spare;
        let recent = ages.iter().copied().enumerate().filter(is_recent);
        let (oldest, _) = recent.clone().max_by_key(|&(_, age)| age).expect("one is the latest");
        let keys = Vec::from_iter(info.slices.keys());
        let recent = recent.map(|(place, _)| keys[place].clone()).collect();
        Ok(Some(Self { column, from: values.slice(oldest, 1), recent }))
    }

    fn applies(info: &TableInfo) -> bool {
        info.declared.is_none() && !info.schema.slicers.is_empty()
    }
}

impl fmt::Display for Part {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let tier = match self.tier {
            Some(Tier::Hot) => "hot-",
            Some(Tier::Cold) => "cold-",
            None => "",
        };
        write!(f, "{tier}shards-{}-{}", self.shards.start, self.shards.end - 1)
    }
}

impl Home {
    pub(crate) fn shards(&self) -> Option<Range<u16>> {
        self.part.as_ref().map(|part| part.shards.clone())
    }

    pub(crate) fn is_of(&self, tier: Tier) -> bool {
        self.part.as_ref().is_some_and(|part| part.tier == Some(tier))
    }
}

impl Cube {
    /// From now on its queries get stand-ins for large tables.
    pub fn leave_large_tables_to_workers(&self) {
        self.has_workers.store(true, Ordering::Relaxed);
    }

    /// A new cube on the same store and budget, whose tables have only a part's rows.
    pub fn of_part(&self, part: Part) -> Self {
        let cube = Self::of(Home::new(self.store().share(), self.memory().clone(), Some(part)));
        *cube.compaction.lock() = *self.compaction.lock();
        cube
    }

    pub fn part(&self) -> Option<&Part> {
        self.home.part.as_ref()
    }

    pub fn held_rows(&self) -> u64 {
        self.recent.lock().current().iter().map(|table| table.held_rows()).sum()
    }

    /// A table that a cube joins is looked up by every row, and so is whole on every worker.
    fn is_large(&self, info: &TableInfo, model: &Model) -> bool {
        let mut joins = model.cubes.values().flat_map(|cube| &cube.joins);
        self.store().cluster().is_some_and(|cluster| {
            (info.declared.is_some() || info.rows > cluster.file.small_table_rows)
                && !joins.any(|join| join.table == info.schema.name)
        })
    }

    /// Whether this is the cube that keeps a table's rows.
    pub fn keeps(&self, info: &TableInfo, model: &Model) -> bool {
        match self.part() {
            Some(_) if self.home.is_of(Tier::Cold) && !Divide::applies(info) => false,
            Some(_) => self.is_large(info, model),
            None => !(self.has_workers.load(Ordering::Relaxed) && self.is_large(info, model)),
        }
    }

    /// Lets go of the tables that it does not keep, once they are idle.
    pub fn shed(&self, latest: &Snapshot) {
        for (name, slot) in self.slots() {
            let is_other =
                latest.tables.get(&name).is_some_and(|info| !self.keeps(info, &latest.model));
            let idle = slot.try_lock().filter(|own| {
                is_other && own.as_ref().is_none_or(|own| own.used.elapsed() > SHED_AFTER)
            });
            if idle.is_some() {
                self.followers.lock().remove(&name);
                self.recent.lock().forget(&name);
            }
        }
    }

    /// [`Self::snapshot_on`], with stand-ins. That of a declared table has no slices yet.
    pub fn snapshot_to_ask(
        &self,
        wanted: &BTreeSet<String>,
        at: Option<&Version>,
        branch: Option<&str>,
    ) -> Result<Snapshot> {
        if !self.has_workers.load(Ordering::Relaxed) {
            return self.snapshot_on(wanted, at, branch);
        }
        let latest = self.outline()?;
        relaxed(|| {
            let then = self.snapshot_on(&BTreeSet::new(), at, branch)?;
            // A row filter is of the latest model, and may join by it.
            let is_large = |name: &String| {
                let models = [&then.model, &latest.model];
                then.tables
                    .get(name)
                    .is_some_and(|info| models.iter().all(|own| self.is_large(info, own)))
            };
            let (large, small): (BTreeSet<_>, _) = wanted.iter().cloned().partition(is_large);
            let mut snapshot = self.snapshot_on(&small, at, branch)?;
            let spread = Spread {
                version: snapshot.version.clone(),
                branch: snapshot.branch.as_ref().map(|own| own.name.clone()),
                is_past: snapshot.past,
                proposed: None,
                is_touched: false,
            };
            for (name, info) in snapshot.tables.iter().filter(|(name, _)| large.contains(*name)) {
                let table = Table::stand_in(&self.home, info.clone(), spread.clone());
                snapshot.loaded.insert(name.clone(), table);
            }
            Ok(snapshot)
        })
    }

    /// One table, in the state that another process's stand-in names, without its proposal.
    pub fn snapshot_for(&self, name: &str, spread: &Spread) -> Result<Snapshot> {
        let (wanted, version) = (BTreeSet::from([name.to_owned()]), &spread.version);
        self.store().check(version)?;
        relaxed(|| {
            let now = (!spread.is_past).then(|| self.snapshot(&wanted)).transpose()?;
            let is_same = |now: &Snapshot| match now.tables.get(name) {
                Some(info) if info.declared.is_none() => {
                    info.last_commit <= version.commit_number()
                }
                _ => now.version == *version,
            };
            let then = || self.snapshot_on(&wanted, Some(version), spread.branch.as_deref());
            now.filter(is_same).map_or_else(then, Ok)
        })
    }
}

impl Spread {
    /// A part's table, with any rows that are proposed.
    pub fn applied(&self, table: &Arc<Table>) -> Result<Arc<Table>> {
        let Some(proposed) = &self.proposed else { return Ok(table.clone()) };
        let column = if table.info.schema.key.is_empty() { ROWS_COLUMN } else { ROW_COLUMN };
        let cell = |(key, body): &(RowKey, Option<ByteBuf>)| {
            (*key, column, body.as_ref().map(|own| own.to_vec()))
        };
        let edits = Edits {
            slices: proposed.slices.clone(),
            cells: proposed.cells.iter().map(cell).collect(),
            only_add: proposed.only_add,
            spans: Vec::new(),
        };
        let (after, touched) = table.fork(&table.info, edits)?;
        Ok(if self.is_touched { touched } else { after })
    }
}
