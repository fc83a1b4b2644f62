//! Works out which stored rows a replacing load removes.
//!
//! The log gets tombstones and bitmaps, never the condition, so that replaying it needs no SQL.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use cellcube_store::{NewCell, RowKey, TableChange};
use foldhash::{HashMap, HashMapExt};
use roaring::RoaringBitmap;

use super::Rows;
use super::keyed::Keys;
use crate::Result;
use crate::catalog::{SliceKey, TableInfo};
use crate::codec::{KEPT_COLUMN, ROW_COLUMN, ROWS_COLUMN, decode_keys};
use crate::cube::Cube;
use crate::scan::{Expr, Scan, truths};
use crate::schema::TableSchema;
use crate::table::{Follower, LiveSegment, Table};

pub(super) struct Replacement {
    conditions: Vec<Expr>,
    /// The slices that the conditions can reach, without the vectors that they do not read.
    stored: Option<Follower>,
}

#[derive(Default)]
pub(super) struct Removal {
    pub cells: Vec<NewCell>,
    pub rows: u64,
    /// The slices that lose rows.
    pub touched: BTreeSet<SliceKey>,
    /// The slices in which no stored row will remain as it is.
    pub cleared: BTreeSet<SliceKey>,
}

impl Replacement {
    pub fn new(conditions: Vec<Expr>) -> Self {
        Self { conditions, stored: None }
    }

    pub fn check_covers(&self, rows: &Rows) -> Result<()> {
        for condition in &self.conditions {
            let inputs = condition.columns().iter().map(|&id| rows.columns[id].clone()).collect();
            let inside = truths(&condition.evaluate(inputs, rows.numbers.len())?);
            if let Some(row) = inside.iter().position(|inside| !inside) {
                let problem = format!(
                    "this row, with {}, is outside --replace; \
                     widen the condition, or leave the row out with --where",
                    rows.values(condition.columns(), row)
                );
                return Err(rows.place(row).error(None, problem));
            }
        }
        Ok(())
    }

    /// Whether the conditions, by the slicers alone, hold for every row of a slice.
    pub fn takes_whole(&self, schema: &TableSchema, slice: &SliceKey) -> Result<bool> {
        let by_slice = self.conditions.iter().all(|expr| schema.are_slicers(expr.columns()));
        Ok(by_slice && self.reaches(schema, slice)?)
    }

    fn reaches(&self, schema: &TableSchema, slice: &SliceKey) -> Result<bool> {
        let values = decode_keys(schema, &schema.slicers, [slice])?;
        let values: BTreeMap<_, _> = schema.slicers.iter().zip(values).collect();
        for condition in self.conditions.iter().filter(|expr| schema.are_slicers(expr.columns())) {
            let inputs = condition.columns().iter().map(|id| values[id].clone()).collect();
            if !truths(&condition.evaluate(inputs, 1)?).value(0) {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// What must go from the table at `info`.
    pub fn removal(
        &mut self,
        cube: &Cube,
        info: &TableInfo,
        branch: Option<&str>,
        keys: &Keys,
    ) -> Result<Removal> {
        let name = &info.schema.name;
        let held = match branch {
            Some(_) => {
                cube.snapshot_on(&BTreeSet::from([name.clone()]), None, branch)?.loaded.remove(name)
            }
            None => cube.held(info)?,
        };
        let table = held.map_or_else(|| self.read(cube, info), Ok)?;
        let scan = Scan::new(&table, &self.conditions, [])?;
        let mut matched = HashMap::new();
        for index in 0..scan.segments() {
            let selection = scan.select(index)?;
            matched.insert(Arc::as_ptr(&selection.segment), selection.rows);
        }

        let mut removal = Removal::default();
        let keyed = !info.schema.key.is_empty();
        for (slice, segments) in scan.keys.iter().zip(&scan.slices) {
            let is_unmatched = |part: &LiveSegment| matched[&Arc::as_ptr(&part.segment)].is_empty();
            let rows: usize = segments.iter().map(|part| part.live_rows).sum();
            if rows > keys.len() && segments.iter().all(is_unmatched) {
                continue;
            }
            // For each cell of rows with no key: the ordinals that stay, and whether any goes.
            let mut cells: BTreeMap<RowKey, (RoaringBitmap, bool)> = BTreeMap::new();
            let (before, mut cleared) = (removal.rows, true);
            for part in segments.iter() {
                let mut matched = matched[&Arc::as_ptr(&part.segment)].values().iter().peekable();
                let origins = part.segment.origins().zip(0..).zip(&part.live);
                for (((cell, ordinal), row), _) in origins.filter(|&(_, live)| live) {
                    let goes = matched.next_if_eq(&&row).is_some();
                    if keys.contains(&cell) {
                        continue;
                    }
                    cleared &= goes;
                    removal.rows += u64::from(goes);
                    if keyed && goes {
                        removal.cells.push(NewCell::new(cell, ROW_COLUMN, None));
                    } else if !keyed {
                        let (kept, changed) = cells.entry(cell).or_default();
                        *changed |= goes;
                        kept.extend((!goes).then_some(ordinal));
                    }
                }
            }
            let changed = cells.into_iter().filter(|(_, (_, changed))| *changed);
            removal.cells.extend(changed.map(|(cell, (kept, _))| kept_cell(cell, kept)));
            removal.touched.extend((removal.rows > before).then(|| slice.clone()));
            removal.cleared.extend(cleared.then(|| slice.clone()));
        }
        Ok(removal)
    }

    fn read(&mut self, cube: &Cube, info: &TableInfo) -> Result<Arc<Table>> {
        let mut stored = self.stored.take().unwrap_or_else(|| {
            let reads = |id| self.conditions.iter().any(|expr| expr.columns().contains(&id));
            cube.follower_before(info).with_vectors(reads)
        });
        let changes = cube.changes(info, stored.last_commit())?;
        let mut reached = HashMap::new();
        for slice in changes.iter().flat_map(|change| &change.slices) {
            if !reached.contains_key(slice) {
                reached.insert(slice.clone(), self.reaches(&info.schema, slice)?);
            }
        }
        let wanted = |change: &TableChange| change.slices.iter().any(|slice| reached[slice]);
        let changes: Vec<_> = changes.into_iter().filter(wanted).collect();
        let table = stored.reach(info, &changes, &Default::default())?;
        self.stored = Some(stored);
        Ok(table)
    }
}

pub(super) fn kept_cell(row_key: RowKey, mut kept: RoaringBitmap) -> NewCell {
    if kept.is_empty() {
        return NewCell::new(row_key, ROWS_COLUMN, None);
    }
    kept.optimize();
    let mut body = Vec::new();
    kept.serialize_into(&mut body).expect("writing to memory cannot fail");
    NewCell::new(row_key, KEPT_COLUMN, Some(body))
}
