//! The one path by which rows enter a table.
//!
//! Rows are checked and staged as they arrive, against the table as it stood at the start. What
//! depends on other loads (counts, what a replacement removes, the schema, the shapes of vectors)
//! is settled against the table as it stands at the commit.

mod by_key;
mod keyed;
mod keyless;
mod propose;
mod replace;
mod revert;
mod settle;
mod shape;
mod sift;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, UInt32Array};
use arrow::compute::take_arrays;
use arrow::datatypes::Int64Type;
use arrow::util::display::array_value_to_string;
use cellcube_store::{Batch, Commit, Counts, RowKey, Version};
use foldhash::{HashMap, HashMapExt};
use uuid::Uuid;

use self::keyed::Keys;
use self::keyless::Pending;
pub use self::propose::Proposal;
use self::replace::Replacement;
pub use self::revert::Reverted;
use self::settle::Settler;
use self::shape::Lineup;
pub use self::sift::Reject;
use crate::branch::Branch;
use crate::catalog::{Labels, SliceKey, TableInfo};
use crate::codec::RowEncoder;
use crate::cube::Cube;
use crate::error::Place;
use crate::names::quoted;
use crate::progress::Step;
use crate::scan::Expr;
use crate::schema::{ColumnType, TableSchema};
use crate::snapshot::Snapshot;
use crate::{CubeError, Result};

/// The most slices that one load may write to.
pub const MAX_SLICES: usize = 100_000;

/// A table's name as a load finds it.
#[derive(Clone, Debug)]
pub struct Target {
    /// The table's id, or the one that it will have.
    pub id: Uuid,
    pub existing: Option<TableInfo>,
    pub branch: Option<Arc<Branch>>,
}

#[derive(Clone, Debug, Default)]
pub struct WriteOptions {
    /// Stored rows that meet all of these conditions go, unless the load has their key.
    pub replace: Option<Vec<Expr>>,
    /// A scenario that the slice has and a vector lacks counts as zero.
    pub missing_is_zero: bool,
    pub source: String,
    pub files: Vec<String>,
    pub message: Option<String>,
    /// With none, the store's own.
    pub author: Option<String>,
    /// Refuse, at the commit, a table that any other source has written to.
    pub sole_source: bool,
    /// The rows were made from stored ones, as read at this version, and must undo no later write.
    /// With `replace` they take the place of just as many, and need not meet its conditions.
    pub rewrites: Option<Version>,
    /// Of two rows with one key the second is passed over, and is no error.
    pub first_wins: bool,
    /// Nothing is stored, and the commit only counts.
    pub dry_run: bool,
}

/// Some rows of one file, in the table's columns and types.
#[derive(Clone, Debug)]
pub struct Rows {
    pub columns: Vec<ArrayRef>,
    /// By column id, for the vectors whose positions have names.
    pub labels: BTreeMap<usize, Labels>,
    pub file: Place,
    /// Where each row is in the file.
    pub numbers: Vec<u64>,
}

#[derive(Clone, Debug)]
pub struct Receipt {
    pub version: Version,
    pub counts: Counts,
}

/// One load. Dropped without a commit, it leaves the table as it was.
pub struct TableWriter<'a> {
    batch: Batch<'a>,
    pending: Pending,
    /// How many bad rows the load has left out.
    pub rejected: u64,
    /// For a feed or a job, where the load brings it.
    pub step: Option<Step>,
    load: Load<'a>,
}

/// What a load has written, as far as its commit must know.
struct Load<'a> {
    cube: &'a Cube,
    schema: TableSchema,
    existing: Option<TableInfo>,
    branch: Option<Arc<Branch>>,
    options: WriteOptions,
    replacement: Option<Replacement>,
    slices: BTreeMap<SliceKey, Lineup>,
    keys: Keys,
    /// Keys that are to go, with their slices.
    removed: BTreeMap<RowKey, SliceKey>,
    rows: u64,
}

impl Cube {
    pub fn target(&self, name: &str, branch: Option<&str>) -> Result<Target> {
        if branch.is_some() && self.outline()?.branch_named(branch)?.is_some() {
            return Target::of(&self.snapshot_on(&BTreeSet::new(), None, branch)?, name);
        }
        let catalog = self.catalog()?;
        let outline = catalog.outline(&self.home);
        let is_taken =
            outline.tables.contains_key(name) || outline.model.sources.contains_key(name);
        let existing = is_taken.then(|| outline.loaded_info(name).cloned());
        Ok(Target { id: catalog.table_id(name), existing: existing.transpose()?, branch: None })
    }
}

impl Target {
    /// For a table that a snapshot has.
    pub fn of(snapshot: &Snapshot, name: &str) -> Result<Self> {
        let info = snapshot.loaded_info(name)?;
        Ok(Self {
            id: info.schema.id,
            existing: Some(info.clone()),
            branch: snapshot.branch.clone(),
        })
    }
}

impl<'a> TableWriter<'a> {
    /// `schema` is the target's own, perhaps widened or longer, or else that of a new table.
    pub fn new(cube: &'a Cube, target: Target, schema: TableSchema, options: WriteOptions) -> Self {
        let load = Load {
            cube,
            existing: target.existing,
            branch: target.branch,
            replacement: options.replace.clone().map(Replacement::new),
            schema,
            options,
            slices: BTreeMap::new(),
            keys: Keys::default(),
            removed: BTreeMap::new(),
            rows: 0,
        };
        let mut batch = cube.store().begin();
        if load.options.dry_run {
            batch.rehearse();
        }
        Self { batch, pending: Pending::default(), rejected: 0, step: None, load }
    }

    pub fn schema(&self) -> &TableSchema {
        &self.load.schema
    }

    /// How many it has taken.
    pub fn rows(&self) -> u64 {
        self.load.rows
    }

    /// With no `reject`, a bad row is an error.
    pub fn write(&mut self, mut rows: Rows, mut reject: Option<Reject<'_>>) -> Result<()> {
        let load = &mut self.load;
        match &mut reject {
            Some(reject) => rows = load.sift(rows, reject)?,
            None => load.check_each(&rows)?,
        }
        load.note_large_integers(&rows);
        for (slice, mut rows) in split_by_slice(&load.schema, rows)? {
            if let Some(reject) = &mut reject {
                rows = load.sift_lengths(&slice, rows, reject)?;
                if rows.numbers.is_empty() {
                    continue;
                }
            }
            load.enter(&slice, &rows)?;
            load.slices.get_mut(&slice).expect("just entered").admit(&load.schema, &mut rows)?;
            load.rows += rows.numbers.len() as u64;
            if load.schema.key.is_empty() {
                self.pending.push(&load.schema, slice, rows, &mut self.batch)?;
                continue;
            }
            load.keys.write(&load.schema, &rows, &mut self.batch, &mut |twice| {
                load.rows -= 1;
                match &mut reject {
                    _ if load.options.first_wins => Ok(()),
                    Some(reject) => reject(twice()),
                    None => Err(twice()),
                }
            })?;
        }
        Ok(())
    }

    /// Returns once the load is on disk and visible.
    pub fn commit(self) -> Result<Receipt> {
        let Self { mut batch, mut pending, rejected, step, load } = self;
        pending.flush(&load.schema, &mut batch)?;
        let (cube, dry_run) = (load.cube, load.options.dry_run);
        let mut settler = Settler::new(load, batch.id(), rejected);
        if dry_run {
            let counts = settler.finish()?.commit.tables[0].counts;
            return Ok(Receipt { version: cube.store().version()?, counts });
        }
        settler.prepare()?;
        let plain = settler.plain().filter(|_| step.is_none());
        let shared = plain.map(|(commit, seen)| batch.try_commit(commit, seen));
        let settle = || {
            let mut settlement = settler.finish()?;
            step.map(|step| step.join(cube, &mut settlement)).transpose().map(|_| settlement)
        };
        let Commit { version, tables, .. } =
            shared.transpose()?.flatten().map_or_else(|| batch.commit(settle), Ok)?;
        Ok(Receipt { version, counts: tables[0].counts })
    }
}

impl Load<'_> {
    /// All that one row can fail by itself.
    fn check_each(&self, rows: &Rows) -> Result<()> {
        self.check_keys_are_given(rows)?;
        let replacement = self.replacement.as_ref().filter(|_| self.options.rewrites.is_none());
        replacement.map_or(Ok(()), |replacement| replacement.check_covers(rows))
    }

    fn check_keys_are_given(&self, rows: &Rows) -> Result<()> {
        for &id in self.schema.slicers.iter().chain(&self.schema.key) {
            let nulls = rows.columns[id].nulls();
            if let Some(row) = nulls.and_then(|nulls| nulls.iter().position(|valid| !valid)) {
                let role = if self.schema.slicers.contains(&id) { "slicer" } else { "key" };
                let problem = format!(
                    "a {role} cannot be empty; fill it in, or leave such rows out with --where"
                );
                return Err(rows.place(row).error(Some(&self.schema.columns[id].title), problem));
            }
        }
        Ok(())
    }

    /// `what` shares its table's segments, and so cannot widen a column or add one.
    fn check_types(&self, stored: &TableSchema, what: &str) -> Result<()> {
        if let Some(new) = self.schema.columns.get(stored.columns.len()) {
            return Err(CubeError::Invalid(format!(
                "{what} cannot add the column `{}`; leave it out with --ignore",
                new.name
            )));
        }
        let differs = self
            .schema
            .columns
            .iter()
            .zip(&stored.columns)
            .find(|(own, other)| own.kind != other.kind);
        differs.map_or(Ok(()), |(own, other)| {
            Err(CubeError::Invalid(format!(
                "`{}` is {}, and {what} cannot make it {}; give it values of its own type",
                own.name, other.kind, own.kind
            )))
        })
    }

    fn note_large_integers(&mut self, rows: &Rows) {
        for (column, array) in self.schema.columns.iter_mut().zip(&rows.columns) {
            if column.kind == ColumnType::Int && !column.exceeds_f64 {
                let mut values = array.as_primitive::<Int64Type>().iter().flatten();
                column.exceeds_f64 = values.any(|value| value as f64 as i128 != i128::from(value));
            }
        }
    }

    fn enter(&mut self, slice: &SliceKey, rows: &Rows) -> Result<()> {
        if !self.slices.contains_key(slice) {
            if self.slices.len() == MAX_SLICES {
                let problem = format!(
                    "a load may write to at most {MAX_SLICES} slices; \
                     a slicer should have few values, as a business date has"
                );
                return Err(rows.place(0).error(None, problem));
            }
            let replaced_whole = match &self.replacement {
                Some(replacement) => replacement.takes_whole(&self.schema, slice)?,
                None => false,
            };
            let stored = self.existing.as_ref().and_then(|table| table.slices.get(slice));
            let stored = stored
                .filter(|_| !replaced_whole || self.options.rewrites.is_some())
                .cloned()
                .unwrap_or_default();
            let lineup = Lineup::new(stored, &self.options, rows.values(&self.schema.slicers, 0));
            self.slices.insert(slice.clone(), lineup);
        }
        Ok(())
    }
}

impl Rows {
    pub fn place(&self, row: usize) -> Place {
        self.file.at(self.numbers[row])
    }

    pub fn take(&self, rows: &[u32]) -> Result<Self> {
        Ok(Self {
            columns: take_arrays(&self.columns, &UInt32Array::from(rows.to_vec()), None)?,
            labels: self.labels.clone(),
            file: self.file.clone(),
            numbers: rows.iter().map(|&row| self.numbers[row as usize]).collect(),
        })
    }

    /// Some values of one row, for a message.
    pub fn values(&self, columns: &[usize], row: usize) -> String {
        let text = |&id: &usize| array_value_to_string(&self.columns[id], row).unwrap_or_default();
        columns.iter().map(|id| quoted(&text(id))).collect::<Vec<_>>().join(", ")
    }
}

fn split_by_slice(schema: &TableSchema, rows: Rows) -> Result<Vec<(SliceKey, Rows)>> {
    if schema.slicers.is_empty() {
        return Ok(Vec::from_iter((!rows.numbers.is_empty()).then(|| (SliceKey::new(), rows))));
    }
    let encoder = RowEncoder::new(&schema.kinds(), &rows.columns, &schema.slicers);
    let mut parts: Vec<(SliceKey, Vec<u32>)> = Vec::new();
    let (mut places, mut key, mut current) = (HashMap::new(), Vec::new(), 0);
    for row in 0..rows.numbers.len() {
        encoder.key(row, &mut key);
        if parts.get(current).is_none_or(|(slice, _)| **slice != key) {
            current = *places.entry(key.clone()).or_insert(parts.len());
            if current == parts.len() {
                parts.push((key.clone().into(), Vec::new()));
            }
        }
        parts[current].1.push(row as u32);
    }
    if let [(only, _)] = &parts[..] {
        return Ok(vec![(only.clone(), rows)]);
    }
    parts.into_iter().map(|(slice, members)| Ok((slice, rows.take(&members)?))).collect()
}
