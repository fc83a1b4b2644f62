//! Undoes a load by a new one.
//!
//! It compares three states of each cell that the load wrote: before it, after it, and now. A row
//! that is as the load left it goes back. One that has changed since is a conflict.

use std::collections::{BTreeSet, HashMap, HashSet};

use cellcube_store::{
    AddedId, Commit, Counts, Loaded, NewCell, RowKey, Settlement, Store, TableChange, Version,
};
use roaring::RoaringBitmap;

use super::Receipt;
use super::replace::kept_cell;
use crate::catalog::{Shapes, SliceKey, TableInfo, shape_cell};
use crate::checkpoint::Checked;
use crate::codec::{KEPT_COLUMN, ROW_COLUMN, ROWS_COLUMN, decode_batch, decode_kept};
use crate::codec::{slice_of_batch, slice_of_row, split_row};
use crate::cube::Cube;
use crate::table::{LiveSegment, Open};
use crate::{CubeError, Result};

#[derive(Clone, Debug)]
pub struct Reverted {
    pub table: String,
    pub receipt: Receipt,
    /// Rows that a later load has changed, and that stay as they are.
    pub left: u64,
    /// Whether there was anything to undo.
    pub undone: bool,
}

struct Revert<'a> {
    cube: &'a Cube,
    store: &'a Store,
    version: &'a Version,
    change: TableChange,
    /// The row keys of the load's cells, in order.
    keys: Vec<RowKey>,
    /// The table just before the load, if there was one.
    before: Option<TableInfo>,
    after: Option<TableInfo>,
    keep_later: bool,
}

struct Plan {
    table: TableInfo,
    slices: Slices,
    steps: Vec<(RowKey, Step)>,
    counts: Counts,
    left: u64,
    /// The slices that get rows back.
    restored: BTreeSet<SliceKey>,
    /// Rows that the load wrote as they were, though perhaps under other scenarios.
    alike: HashSet<RowKey>,
}

#[derive(PartialEq)]
struct Step {
    /// An earlier cell, to be written again.
    restore: Option<AddedId>,
    /// For a cell of rows with no key, the ordinals that are to be there.
    kept: Option<RoaringBitmap>,
}

impl Cube {
    pub fn revert(
        &self,
        version: &Version,
        keep_later: bool,
        (message, author): (Option<String>, Option<String>),
    ) -> Result<Reverted> {
        let revert = Revert::new(self, version, keep_later)?;
        let plan = revert.plan()?;
        let (table, counts, left) = (plan.table.schema.name.clone(), plan.counts, plan.left);
        let mut shapes = revert.shapes(&plan)?;
        if plan.steps.is_empty() && shapes.is_empty() {
            let receipt = Receipt { version: self.store().version()?, counts };
            return Ok(Reverted { table, receipt, left, undone: false });
        }
        let mut batch = self.store().begin();
        for &(row_key, Step { restore, ref kept }) in &plan.steps {
            let column = if kept.is_some() { ROWS_COLUMN } else { ROW_COLUMN };
            if restore.is_some() || kept.is_none() {
                let body =
                    restore.map(|earlier| self.store().body(row_key, earlier)).transpose()?;
                batch.put(NewCell::new(row_key, column, body.flatten()))?;
            }
            kept.iter().try_for_each(|kept| batch.put(kept_cell(row_key, kept.clone())))?;
        }
        let batches = vec![batch.id()];
        let commit = batch.commit(|| {
            let current = revert.table()?.0;
            if current.last_commit != plan.table.last_commit {
                let again = revert.plan()?;
                if again.steps != plan.steps || again.counts != counts {
                    return Err(CubeError::Conflict { table: table.clone(), what: "wrote to" });
                }
                shapes = revert.shapes(&again)?;
            }
            let schema_version = current.schema.version;
            let tables =
                vec![TableChange { schema_version, batches, counts, ..revert.change.clone() }];
            let message = message.or_else(|| Some(format!("undoes {version}")));
            let commit = Commit {
                source: "revert".to_owned(),
                message,
                author,
                tables,
                ..Commit::default()
            };
            Ok(Settlement { commit, catalog: shapes, cells: Vec::new() })
        })?;
        Ok(Reverted {
            table,
            receipt: Receipt { version: commit.version, counts },
            left,
            undone: true,
        })
    }
}

impl<'a> Revert<'a> {
    fn new(cube: &'a Cube, version: &'a Version, keep_later: bool) -> Result<Self> {
        let (store, earlier) = (cube.store(), version.before_commit());
        let commit = store.commits(&[], &earlier, version)?.pop().map(|entry| entry.commit);
        let change = commit.and_then(|mut commit| commit.tables.pop()).ok_or_else(|| {
            CubeError::Invalid(format!(
                "version {version} was not made by a load, an update, a delete or a revert on main; \
                 `cellcube log` lists those"
            ))
        })?;
        let mut keys = Vec::new();
        for &batch in &change.batches {
            for span in store.spans(batch)? {
                store.read(&span, |cell| {
                    keys.push(cell.row_key);
                    Ok::<_, CubeError>(())
                })?;
            }
        }
        keys.sort_unstable();
        keys.dedup();
        let table_at = |version| {
            let tables = cube.outline_at(version)?.tables;
            Ok::<_, CubeError>(
                tables.values().find(|table| table.schema.id == change.table).cloned(),
            )
        };
        let (before, after) = (table_at(&earlier)?, table_at(version)?);
        Ok(Self { cube, store, version, change, keys, before, after, keep_later })
    }

    fn table(&self) -> Result<(TableInfo, Version)> {
        let outline = self.cube.outline()?;
        let table = outline.tables.values().find(|table| table.schema.id == self.change.table);
        let gone = || {
            CubeError::Invalid(format!(
                "the table of version {} has since been dropped",
                self.version
            ))
        };
        Ok((table.cloned().ok_or_else(gone)?, outline.version))
    }

    fn plan(&self) -> Result<Plan> {
        let (table, now) = self.table()?;
        // At once, since after the next write this process no longer holds them.
        let slices = self.rows(&table)?;
        let versions = [&self.version.before_commit(), self.version, &now];
        let states = |column| {
            let [before, after, now] = versions.map(|at| self.store.loaded(column, &self.keys, at));
            let all = before?.into_iter().zip(after?).zip(now?);
            Ok::<Vec<_>, CubeError>(
                all.map(|((before, after), now)| [before, after, now]).collect(),
            )
        };
        let keyed = !table.schema.key.is_empty();
        let mut plan = Plan {
            table,
            slices,
            steps: Vec::new(),
            counts: Counts::default(),
            left: 0,
            restored: BTreeSet::new(),
            alike: HashSet::new(),
        };
        if keyed {
            let mut rows = self.keys.iter().zip(states(ROW_COLUMN)?);
            rows.try_for_each(|(&key, states)| self.plan_row(&mut plan, key, states))?;
        } else {
            for ((&key, rows), kept) in
                self.keys.iter().zip(states(ROWS_COLUMN)?).zip(states(KEPT_COLUMN)?)
            {
                self.plan_rows(&mut plan, key, rows, kept)?;
            }
        }
        let (left, name) = (plan.left, &plan.table.schema.name);
        // Rows with no key that came back would stand beside those that have replaced theirs.
        let may_keep = keyed || plan.counts.added == 0;
        if left > 0 && !(self.keep_later && may_keep) && (keyed || !plan.steps.is_empty()) {
            let other = if may_keep { ", or add --keep-later to undo only the rest" } else { "" };
            return Err(CubeError::Invalid(format!(
                "later loads have changed {left} of the rows that this one wrote to `{name}`; \
                 revert those loads first{other}"
            )));
        }
        if !may_keep && !self.keep_later && self.has_later_rows(&plan)? {
            return Err(CubeError::Invalid(format!(
                "later loads have added rows to `{name}`, which has no key to tell whether they are \
                 those that would come back; revert those loads first, or add --keep-later to keep both"
            )));
        }
        Ok(plan)
    }

    /// Whether a slice that gets rows with no key back holds any that were loaded since.
    fn has_later_rows(&self, plan: &Plan) -> Result<bool> {
        let cells = plan.restored.iter().flat_map(|slice| origins(&plan.slices, slice));
        let cells = Vec::from_iter(cells.map(|(cell, _)| cell).collect::<BTreeSet<_>>());
        Ok(self.store.loaded(ROWS_COLUMN, &cells, self.version)?.iter().any(Option::is_none))
    }

    /// The load's slices, perhaps without their vectors.
    fn rows(&self, info: &TableInfo) -> Result<Slices> {
        let slices = BTreeSet::from_iter(self.change.slices.iter().cloned());
        let read = || {
            let follower = self.cube.follower_before(info).with_vectors(|_| false);
            let changes = self.cube.changes(info, follower.last_commit())?;
            follower.only(slices.clone()).reach(info, &changes, &Version::default())
        };
        let table = self.cube.held(info)?.map_or_else(read, Ok)?;
        let keys = Vec::from_iter(slices.iter().filter(|key| table.slices.contains_key(*key)));
        Ok(keys.iter().copied().cloned().zip(table.open(&keys, Checked::Scalars)?).collect())
    }

    fn plan_row(&self, plan: &mut Plan, key: RowKey, states: [Option<Loaded>; 3]) -> Result<()> {
        let [before, after, now] = states.map(|cell| cell?.digest);
        plan.alike.extend((before == after && after == now).then_some(key));
        if before == after || before == now {
            return Ok(());
        }
        if now != after {
            plan.left += 1;
            return Ok(());
        }
        let restore = states[0].filter(|_| before.is_some()).map(|cell| cell.added_id);
        *match (before, now) {
            (None, _) => &mut plan.counts.removed,
            (_, None) => &mut plan.counts.added,
            _ => &mut plan.counts.changed,
        } += 1;
        match (restore, &self.change.slices[..]) {
            (None, _) => {}
            (_, [only]) => _ = plan.restored.insert(only.clone()),
            (Some(earlier), _) => {
                let (schema, body) =
                    (&plan.table.schema, self.store.body(key, earlier)?.unwrap_or_default());
                plan.restored
                    .insert(slice_of_row(schema, &split_row(&body, schema.columns.len())?).into());
            }
        }
        plan.steps.push((key, Step { restore, kept: None }));
        Ok(())
    }

    fn plan_rows(
        &self,
        plan: &mut Plan,
        key: RowKey,
        rows: [Option<Loaded>; 3],
        kept: [Option<Loaded>; 3],
    ) -> Result<()> {
        let rows = rows.map(|cell| cell.filter(|cell| cell.digest.is_some()));
        let Some(source) = rows[0].or(rows[1]).map(|cell| cell.added_id) else { return Ok(()) };
        let schema = plan.table.schema.clone();
        let columns =
            decode_batch(&self.store.body(key, source)?.unwrap_or_default(), &schema.kinds())?;
        let live = |state: usize| match (rows[state], kept[state]) {
            (None, _) => Ok(RoaringBitmap::new()),
            (Some(rows), Some(kept)) if kept.commit >= rows.commit => {
                decode_kept(&self.store.body(key, kept.added_id)?.unwrap_or_default())
            }
            _ => Ok((0..columns[0].len() as u32).collect()),
        };
        let (before, after, now) = (live(0)?, live(1)?, live(2)?);
        let (added, removed) = (&after - &before, &before - &after);
        plan.left += added.difference_len(&now);
        let (going, coming) = (added.intersection_len(&now), removed.difference_len(&now));
        (plan.counts.removed, plan.counts.added) =
            (plan.counts.removed + going, plan.counts.added + coming);
        if coming > 0 {
            plan.restored.insert(slice_of_batch(&schema, &columns)?);
        }
        if going + coming > 0 {
            let step = Step {
                restore: (coming > 0).then_some(source),
                kept: Some((now - added) | removed),
            };
            plan.steps.push((key, step));
        }
        Ok(())
    }

    /// The cells that give each of the load's slices the shapes of the rows that it will hold.
    fn shapes(&self, plan: &Plan) -> Result<Vec<NewCell>> {
        let (info, table) = (&plan.table, &plan.slices);
        let steps: HashMap<_, _> = plan.steps.iter().map(|(key, step)| (key, step)).collect();
        let stays = |(cell, ordinal)| {
            steps
                .get(&cell)
                .is_none_or(|step| step.kept.as_ref().is_some_and(|kept| kept.contains(ordinal)))
        };
        let mut cells = Vec::new();
        for slice in &self.change.slices {
            let [now, before, after] = [Some(info), self.before.as_ref(), self.after.as_ref()]
                .map(|table| table.and_then(|table| table.slices.get(slice)));
            // Where the load changed the scenarios, a row that it left as it was goes back too.
            let goes_back =
                |cell: RowKey| before != after && now == after && plan.alike.contains(&cell);
            let any_stays = origins(table, slice).any(|row| stays(row) && !goes_back(row.0));
            let any_back =
                plan.restored.contains(slice) || origins(table, slice).any(|row| goes_back(row.0));
            let after = match (now.filter(|_| any_stays), before.filter(|_| any_back)) {
                (Some(staying), Some(restored)) => Some(joined(staying, restored).ok_or_else(|| {
                    CubeError::Invalid(format!(
                        "the rows that would come back have other scenarios than those that later \
                         loads wrote to `{}`; revert those loads first",
                        info.schema.name
                    ))
                })?),
                (staying, restored) => staying.or(restored).cloned(),
            };
            if after.as_ref() != now {
                cells.push(shape_cell(info.schema.id, slice, after));
            }
        }
        Ok(cells)
    }
}

type Slices = HashMap<SliceKey, Open>;

fn origins<'a>(
    slices: &'a Slices,
    key: &SliceKey,
) -> impl Iterator<Item = (RowKey, u32)> + use<'a> {
    slices.get(key).into_iter().flat_map(|open| open.parts.iter()).flat_map(LiveSegment::origins)
}

/// `None` if vectors of the two kinds cannot share a slice as they are.
fn joined(staying: &Shapes, restored: &Shapes) -> Option<Shapes> {
    let mut all = staying.clone();
    for (&id, shape) in restored {
        let known = all.entry(id).or_insert_with(|| shape.clone());
        known.labels = known.labels.take().or(shape.labels.clone());
        let agree = known.length == shape.length
            && (shape.labels.is_none() || known.labels == shape.labels);
        agree.then_some(())?;
    }
    Some(all)
}
