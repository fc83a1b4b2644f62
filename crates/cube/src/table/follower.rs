//! Keeps one table current: applies its part of the log in order, and publishes a snapshot after the last.

use std::sync::Arc;

use cellcube_store::{AddedId, Cursor, RowKey, Span, Store, TableChange, Version};
use foldhash::{HashMap, HashMapExt, HashSet};
use rayon::prelude::*;
use roaring::RoaringBitmap;

use super::declared::Row;
use super::parts::{Merge, Parts, SegmentId};
use super::reader::{Event, Reader, Stretch};
use super::segment::{SEGMENT_ROWS, Segment};
use super::{Compaction, Table, next_stamp};
use crate::Result;
use crate::catalog::{Shape, Shapes, TableInfo};
use crate::codec::ROW_COLUMN;
use crate::model::Declared;
use crate::schema::{ColumnType, TableSchema};

/// Small commits are read together, up to this size, so that they share segments.
const STRETCH_BYTES: usize = 24 << 20;
/// Copying this much holds up a query for a fraction of a millisecond.
const QUICK_MERGE_BYTES: usize = 256 << 10;

pub(crate) struct Follower {
    schema: Arc<TableSchema>,
    /// `None` for a column that is not read.
    wanted: Vec<Option<ColumnType>>,
    parts: Parts,
    pub compaction: Compaction,
    /// Where each key's live row is.
    rows: HashMap<RowKey, (SegmentId, u32)>,
    /// The cells of rows with no key that a segment may hold, and how many there were when the
    /// others were last cleared out.
    batches: (HashSet<RowKey>, usize),
    /// How far a declared table has read.
    cursor: Cursor,
    pub lineage: u64,
    published: Option<Arc<Table>>,
    /// Whether no merge has been found due since it last published.
    is_tidy: bool,
}

impl Follower {
    /// Vectors are read only in the columns for which `wants` says so.
    pub fn new(schema: &Arc<TableSchema>, wants: impl Fn(usize) -> bool) -> Self {
        let kinds = schema.kinds().into_iter().enumerate();
        let wanted =
            kinds.map(|(id, kind)| (kind.element().is_none() || wants(id)).then_some(kind));
        Self {
            schema: schema.clone(),
            wanted: wanted.collect(),
            parts: Parts::default(),
            compaction: Compaction::default(),
            rows: HashMap::new(),
            batches: Default::default(),
            cursor: Cursor::default(),
            lineage: next_stamp(),
            published: None,
            is_tidy: true,
        }
    }

    /// Whether the rows held are of this table, in these types.
    pub fn fits(&self, schema: &TableSchema) -> bool {
        self.schema.id == schema.id && self.schema.kinds() == schema.kinds()
    }

    pub fn last_commit(&self) -> AddedId {
        self.published.as_ref().map(|table| table.info.last_commit).unwrap_or_default()
    }

    /// Brings a table of either kind to a version, at which the catalog has `info` for it.
    pub fn reach(
        &mut self,
        store: &Store,
        info: &TableInfo,
        changes: &[TableChange],
        version: &Version,
    ) -> Result<Arc<Table>> {
        match &info.declared {
            Some(declared) => self.follow_cells(store, info, declared, version),
            None => self.advance(store, info, changes),
        }
    }

    fn follow_cells(
        &mut self,
        store: &Store,
        info: &TableInfo,
        declared: &Declared,
        until: &Version,
    ) -> Result<Arc<Table>> {
        let mut info = self.published.as_ref().map_or(info, |table| &table.info).clone();
        let (filter, mut changed) = (declared.filter(), false);
        loop {
            let page = store.read_log(&filter, &self.cursor, until, SEGMENT_ROWS)?;
            self.cursor = page.next;
            let Some(last) = page.cells.last() else { break };
            (info.updated, changed) = (info.updated.max(last.created_at), true);
            let mut reader = Reader::new(&self.schema, &self.wanted);
            for (key, row) in declared.touched(store, &page.cells, until)? {
                let body = if let Row::Body(body) = &row { Some(&body[..]) } else { None };
                reader.take(key, ROW_COLUMN, body)?;
                if let Row::Misfit(misfit) = row {
                    Arc::make_mut(&mut info.misfits).insert(key, misfit);
                } else if info.misfits.contains_key(&key) {
                    Arc::make_mut(&mut info.misfits).remove(&key);
                }
            }
            self.apply(reader.finish()?);
            self.compact(page.ended)?;
        }
        if let Some(table) = self.published.as_ref().filter(|_| !changed) {
            return Ok(table.clone());
        }
        let lengths =
            (1..).zip(declared.fields()).filter_map(|(id, field)| Some((id, field.length?)));
        let shapes: Shapes =
            lengths.map(|(id, length)| (id, Shape { length, labels: None })).collect();
        info.slices =
            Arc::new(self.parts.slices().map(|slice| (slice.clone(), shapes.clone())).collect());
        info.rows = self.rows.len() as u64;
        Ok(self.publish(info))
    }

    /// For a loaded table: applies the `changes` since [`Self::last_commit`], which bring the table to `info`.
    pub fn advance(
        &mut self,
        store: &Store,
        info: &TableInfo,
        changes: &[TableChange],
    ) -> Result<Arc<Table>> {
        if let Some(table) =
            self.published.as_ref().filter(|_| self.last_commit() == info.last_commit)
        {
            return Ok(table.clone());
        }
        // A few stretches at a time, so that rows which have since died are let go on the way.
        let stretches = stretches(store, changes)?;
        for wave in stretches.chunks(2 * rayon::current_num_threads()) {
            let read =
                |spans: &Vec<Span>| Reader::new(&self.schema, &self.wanted).read(store, spans);
            for stretch in wave.par_iter().map(read).collect::<Result<Vec<_>>>()? {
                self.apply(stretch);
            }
            self.compact(stretches.len() == 1)?;
        }
        Ok(self.publish(info.clone()))
    }

    fn publish(&mut self, info: TableInfo) -> Arc<Table> {
        let slices = self.parts.freeze(self.published.as_ref().map(|table| &table.slices));
        self.is_tidy = false;
        self.published.insert(Arc::new(Table::new(info, self.lineage, slices))).clone()
    }

    fn apply(&mut self, Stretch { segments, events }: Stretch) {
        let first_id = self.parts.next_id;
        segments.into_iter().for_each(|(slice, segment)| self.parts.push(slice, segment));
        // Each bitmap of a cell is part of the one before, so the last is all that counts.
        let mut kept = HashMap::new();
        for event in events {
            let old = match event {
                Event::Row(key, Some((index, row))) => {
                    self.rows.insert(key, (first_id + index, row))
                }
                Event::Row(key, None) => self.rows.remove(&key),
                Event::Rows(cell, index) => {
                    // A revert has written the cell again.
                    kept.remove(&cell);
                    if !self.batches.0.insert(cell) {
                        let none = HashMap::from_iter([(cell, RoaringBitmap::new())]);
                        self.parts.keep_only(&none, first_id + index);
                    }
                    None
                }
                Event::Kept(cell, ordinals) => kept.insert(cell, ordinals).and(None),
            };
            old.into_iter().for_each(|(id, row)| self.parts.kill(id, row));
        }
        if !kept.is_empty() {
            self.parts.keep_only(&kept, SegmentId::MAX);
        }
    }

    /// After a short stretch of the log, someone is probably waiting for a quick answer.
    fn compact(&mut self, is_short: bool) -> Result<()> {
        self.parts.drop_dead();
        if self.batches.0.len() > 2 * self.batches.1 {
            self.batches.0 = self.parts.cells().collect();
            self.batches.1 = self.batches.0.len();
        }
        if self.rows.capacity() > 4 * self.rows.len() {
            self.rows.shrink_to(2 * self.rows.len());
        }
        let most_bytes =
            if self.compaction.in_background && is_short { QUICK_MERGE_BYTES } else { usize::MAX };
        for merge in self.parts.begin_merges(self.compaction.garbage_factor, usize::MAX, most_bytes)
        {
            self.install(&merge, merge.run(&self.schema.kinds())?);
        }
        Ok(())
    }

    fn install(&mut self, merge: &Merge, merged: Segment) {
        let keyed = !self.schema.key.is_empty();
        self.parts.end_merge(merge, merged, |cell, id, row| {
            self.rows.extend(keyed.then_some((cell, (id, row))))
        });
    }

    /// A merge that is due, and the types to run it with. The follower may go on meanwhile.
    pub fn begin_merge(&mut self) -> Option<(Merge, Vec<ColumnType>)> {
        if self.is_tidy {
            return None;
        }
        let merge = self.parts.begin_merges(self.compaction.garbage_factor, 1, usize::MAX).pop();
        self.is_tidy = merge.is_none();
        Some((merge?, self.schema.kinds()))
    }

    pub fn end_merge(&mut self, merge: &Merge, merged: Result<Segment>) -> Result<()> {
        let merged = merged.inspect_err(|_| self.parts.abandon(merge))?;
        self.install(merge, merged);
        self.parts.drop_dead();
        let info = self.published.as_ref().map(|table| table.info.clone());
        info.into_iter().for_each(|info| _ = self.publish(info));
        Ok(())
    }
}

fn stretches(store: &Store, changes: &[TableChange]) -> Result<Vec<Vec<Span>>> {
    let mut stretches: Vec<Vec<Span>> = Vec::new();
    let mut bytes = 0;
    for &batch in changes.iter().flat_map(|change| &change.batches) {
        for span in store.spans(batch)? {
            bytes += span.bytes;
            match stretches.last_mut() {
                Some(last) if bytes <= STRETCH_BYTES => last.push(span),
                _ => {
                    bytes = span.bytes;
                    stretches.push(vec![span]);
                }
            }
        }
    }
    Ok(stretches)
}
