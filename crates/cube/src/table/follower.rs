//! Keeps one table current: applies its part of the log in order, and publishes a snapshot after the last.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::BooleanBufferBuilder;
use cellcube_store::{AddedId, Cursor, RowKey, Span, Store, TableChange, Version};
use foldhash::{HashMap, HashMapExt, HashSet};
use rayon::prelude::*;
use roaring::RoaringBitmap;

use super::declared::Row;
use super::reader::{Event, Reader, Stretch};
use super::segment::{SEGMENT_ROWS, Segment};
use super::{LiveSegment, Serial, Serials, Slice, Table, compaction, next_stamp};
use crate::Result;
use crate::catalog::{Shape, Shapes, SliceKey, TableInfo};
use crate::codec::ROW_COLUMN;
use crate::model::Declared;
use crate::schema::{ColumnType, TableSchema};

/// Small commits are read together, up to this size, so that they share segments.
const STRETCH_BYTES: usize = 24 << 20;

pub(crate) struct Follower {
    schema: Arc<TableSchema>,
    /// `None` for a column that is not read.
    wanted: Vec<Option<ColumnType>>,
    segments: HashMap<SegmentId, Tracked>,
    /// Each slice's segments, oldest first.
    order: BTreeMap<SliceKey, Vec<SegmentId>>,
    /// Where each key's live row is.
    rows: HashMap<RowKey, (SegmentId, u32)>,
    /// The cells of rows with no key that have been met.
    batches: HashSet<RowKey>,
    /// How far a declared table has read.
    cursor: Cursor,
    next_id: SegmentId,
    next_serial: Serial,
    lineage: u64,
    published: Option<Arc<Table>>,
}

type SegmentId = u32;

struct Tracked {
    segment: Arc<Segment>,
    live: BooleanBufferBuilder,
    live_rows: usize,
    serials: Serials,
    /// What snapshots share, until a row dies.
    frozen: Option<LiveSegment>,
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
            segments: HashMap::new(),
            order: BTreeMap::new(),
            rows: HashMap::new(),
            batches: HashSet::default(),
            cursor: Cursor::default(),
            next_id: 0,
            next_serial: 0,
            lineage: next_stamp(),
            published: None,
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
            self.compact()?;
        }
        if let Some(table) = self.published.as_ref().filter(|_| !changed) {
            return Ok(table.clone());
        }
        let lengths =
            (1..).zip(declared.fields()).filter_map(|(id, field)| Some((id, field.length?)));
        let shapes: Shapes =
            lengths.map(|(id, length)| (id, Shape { length, labels: None })).collect();
        info.slices =
            Arc::new(self.order.keys().map(|slice| (slice.clone(), shapes.clone())).collect());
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
        for wave in stretches(store, changes)?.chunks(2 * rayon::current_num_threads()) {
            let read =
                |spans: &Vec<Span>| Reader::new(&self.schema, &self.wanted).read(store, spans);
            for stretch in wave.par_iter().map(read).collect::<Result<Vec<_>>>()? {
                self.apply(stretch);
            }
            self.compact()?;
        }
        Ok(self.publish(info.clone()))
    }

    fn publish(&mut self, info: TableInfo) -> Arc<Table> {
        let mut slices = BTreeMap::new();
        for (key, ids) in &self.order {
            ids.iter().for_each(|id| _ = self.segments.get_mut(id).expect("listed").freeze());
            let parts = || ids.iter().flat_map(|id| &self.segments[id].frozen);
            let same = |old: &&Slice| old.iter().map(|p| p.stamp).eq(parts().map(|p| p.stamp));
            let old = self.published.as_ref().and_then(|table| table.slices.get(key)).filter(same);
            slices.insert(key.clone(), old.cloned().unwrap_or_else(|| parts().cloned().collect()));
        }
        self.published.insert(Arc::new(Table::new(info, self.lineage, slices))).clone()
    }

    fn apply(&mut self, Stretch { segments, events }: Stretch) {
        let first_id = self.next_id;
        for (slice, segment) in segments {
            let serials = Serials::From(self.next_serial);
            self.next_serial += segment.rows() as u64;
            let id = self.track(segment, serials);
            self.order.entry(slice).or_default().push(id);
        }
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
                    if !self.batches.insert(cell) {
                        kept.remove(&cell);
                        let none = HashMap::from_iter([(cell, RoaringBitmap::new())]);
                        let earlier =
                            self.segments.iter_mut().filter(|(id, _)| **id < first_id + index);
                        earlier.for_each(|(_, tracked)| tracked.keep_only(&none));
                    }
                    None
                }
                Event::Kept(cell, ordinals) => kept.insert(cell, ordinals).and(None),
            };
            if let Some((id, row)) = old {
                self.segments
                    .get_mut(&id)
                    .expect("a live row's segment is kept")
                    .kill(row as usize);
            }
        }
        if !kept.is_empty() {
            self.segments.values_mut().for_each(|tracked| tracked.keep_only(&kept));
        }
    }

    fn track(&mut self, segment: Segment, serials: Serials) -> SegmentId {
        let live_rows = segment.rows();
        let mut live = BooleanBufferBuilder::new(live_rows);
        live.append_n(live_rows, true);
        let id = self.next_id;
        self.next_id += 1;
        self.segments.insert(
            id,
            Tracked { segment: Arc::new(segment), live, live_rows, serials, frozen: None },
        );
        id
    }

    fn compact(&mut self) -> Result<()> {
        self.segments.retain(|_, tracked| tracked.live_rows > 0);
        for (slice, mut ids) in std::mem::take(&mut self.order) {
            ids.retain(|id| self.segments.contains_key(id));
            let sizes = ids.iter().map(|id| &self.segments[id]).map(|t| (&*t.segment, t.live_rows));
            for range in compaction::plan(sizes).into_iter().rev() {
                let old = ids[range.clone()].iter().filter_map(|id| self.segments.remove(id));
                let old: Vec<_> = old.map(|mut tracked| tracked.freeze().clone()).collect();
                let merged = compaction::merge(&self.schema.kinds(), &old)?;
                if !self.schema.key.is_empty() {
                    let places = merged.runs.iter().zip(0..);
                    self.rows.extend(places.map(|(run, row)| (run.cell, (self.next_id, row))));
                }
                let serials =
                    Serials::Listed(old.iter().flat_map(LiveSegment::live_serials).collect());
                ids.splice(range, [self.track(merged, serials)]);
            }
            if !ids.is_empty() {
                self.order.insert(slice, ids);
            }
        }
        Ok(())
    }
}

impl Tracked {
    fn kill(&mut self, row: usize) {
        if self.live.get_bit(row) {
            self.live.set_bit(row, false);
            self.live_rows -= 1;
            self.frozen = None;
        }
    }

    fn keep_only(&mut self, kept: &HashMap<RowKey, RoaringBitmap>) {
        let segment = self.segment.clone();
        if segment.runs.iter().any(|run| kept.contains_key(&run.cell)) {
            for (row, (cell, ordinal)) in segment.origins().enumerate() {
                if kept.get(&cell).is_some_and(|ordinals| !ordinals.contains(ordinal)) {
                    self.kill(row);
                }
            }
        }
    }

    fn freeze(&mut self) -> &LiveSegment {
        self.frozen.get_or_insert_with(|| {
            LiveSegment::new(self.segment.clone(), self.live.finish_cloned(), self.serials.clone())
        })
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
