//! Reads a stretch of a table's log into new segments, and a list of what to do with them.
//!
//! Reading needs nothing of the table's state, so stretches are read side by side.

use std::collections::{BTreeSet, HashMap};
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{NullArray, UInt32Array};
use cellcube_store::{RowKey, Shard, Span, Store};
use roaring::RoaringBitmap;

use super::Placement;
use super::builder::{SegmentBuilder, gather_column};
use super::packing::Run;
use super::segment::Segment;
use crate::catalog::SliceKey;
use crate::codec::{KEPT_COLUMN, ROW_COLUMN, ROWS_COLUMN, decode_batch, decode_kept};
use crate::codec::{slice_of_batch, slice_of_row, split_row};
use crate::schema::{ColumnType, TableSchema};
use crate::{CubeError, Result};

pub(super) struct Stretch {
    /// In the order in which they were begun.
    pub segments: Vec<(SliceKey, Segment)>,
    /// In log order.
    pub events: Vec<Event>,
}

pub(super) enum Event {
    /// A key now has this row of this one of the stretch's segments, or with `None` has no row.
    Row(RowKey, Option<(u32, u32)>),
    /// A cell of rows with no key is this one of the stretch's segments, in place of any before it.
    Rows(RowKey, u32),
    /// Of a cell of rows with no key, only these ordinals are left.
    Kept(RowKey, RoaringBitmap),
}

enum Pending {
    Open(SegmentBuilder),
    Whole(Segment),
}

/// What is read of a table, and where it goes.
pub(super) struct Reading {
    pub schema: Arc<TableSchema>,
    /// `None` for a column that need not be read.
    pub wanted: Vec<Option<ColumnType>>,
    /// With `None`, all slices.
    pub only: Option<BTreeSet<SliceKey>>,
    /// With `None`, all shards.
    pub shards: Option<Range<u16>>,
    pub placement: Arc<Placement>,
}

pub(super) struct Reader<'a> {
    reading: &'a Reading,
    kinds: Vec<ColumnType>,
    segments: Vec<(SliceKey, Pending)>,
    /// For each slice, which of the segments takes its rows.
    filling: HashMap<Vec<u8>, usize>,
    events: Vec<Event>,
}

impl Reading {
    pub fn has(&self, row_key: RowKey) -> bool {
        self.shards.as_ref().is_none_or(|shards| shards.contains(&Shard::of(row_key).0))
    }

    pub fn wants(&self, slice: &[u8]) -> bool {
        self.only.as_ref().is_none_or(|only| only.contains(serde_bytes::Bytes::new(slice)))
    }
}

impl<'a> Reader<'a> {
    pub fn new(reading: &'a Reading) -> Self {
        let (segments, filling, events) = Default::default();
        Self { reading, kinds: reading.schema.kinds(), segments, filling, events }
    }

    pub fn read(mut self, store: &Store, spans: &[Span]) -> Result<Stretch> {
        for span in spans {
            store.read_shards(span, self.reading.shards.clone(), |cell| {
                self.take(cell.row_key, cell.column, cell.body)
            })?;
        }
        self.finish()
    }

    pub fn finish(self) -> Result<Stretch> {
        let finish = |(slice, pending)| match pending {
            Pending::Open(builder) => Ok((slice, builder.finish(&self.kinds)?)),
            Pending::Whole(segment) => Ok((slice, segment)),
        };
        let segments = self.segments.into_iter().map(finish).collect::<Result<_>>()?;
        Ok(Stretch { segments, events: self.events })
    }

    pub fn take(&mut self, row_key: RowKey, column: &str, body: Option<&[u8]>) -> Result<()> {
        let event = match (column, body) {
            (ROW_COLUMN, Some(body)) => Event::Row(row_key, self.take_row(row_key, body)?),
            (ROW_COLUMN, None) => Event::Row(row_key, None),
            (ROWS_COLUMN, Some(body)) => match self.take_rows(row_key, body)? {
                Some(index) => Event::Rows(row_key, index),
                None => return Ok(()),
            },
            (ROWS_COLUMN, None) => Event::Kept(row_key, RoaringBitmap::new()),
            (KEPT_COLUMN, Some(body)) => Event::Kept(row_key, decode_kept(body)?),
            _ => return Err(CubeError::damaged("a cell", format!("its column is `{column}`"))),
        };
        self.events.push(event);
        Ok(())
    }

    fn take_row(&mut self, cell: RowKey, body: &[u8]) -> Result<Option<(u32, u32)>> {
        let Reading { schema, wanted, placement, .. } = self.reading;
        let values = split_row(body, wanted.len())?;
        let slice = slice_of_row(schema, &values);
        if !self.reading.wants(&slice) {
            return Ok(None);
        }
        let begin = || SegmentBuilder::new(wanted, placement);
        if let Some(&index) = self.filling.get(&slice)
            && let Pending::Open(builder) = &mut self.segments[index].1
        {
            if let Some(row) = builder.push(cell, &values)? {
                return Ok(Some((index as u32, row)));
            }
            // Its blocks can be swapped only once it is whole.
            let full = std::mem::replace(builder, begin()).finish(&self.kinds)?;
            self.segments[index].1 = Pending::Whole(full);
        }
        let mut builder = begin();
        let row = builder.push(cell, &values)?.expect("an empty segment takes any row");
        let index = self.segments.len();
        self.segments.push((slice.clone().into(), Pending::Open(builder)));
        self.filling.insert(slice, index);
        Ok(Some((index as u32, row)))
    }

    fn take_rows(&mut self, cell: RowKey, body: &[u8]) -> Result<Option<u32>> {
        let Reading { schema, wanted, placement, .. } = self.reading;
        let columns = decode_batch(body, &self.kinds)?;
        let (slice, rows) = (slice_of_batch(schema, &columns)?, columns[0].len());
        if !self.reading.wants(&slice) {
            return Ok(None);
        }
        let all = [(&columns[..], UInt32Array::from_iter_values(0..rows as u32))];
        let column = |(id, kind): (usize, &Option<ColumnType>)| match *kind {
            Some(kind @ ColumnType::Vector(_)) => {
                gather_column((id, kind), &all, Some(placement), |_| ())
            }
            Some(_) => Ok((columns[id].clone(), None)),
            None => Ok((Arc::new(NullArray::new(rows)) as _, None)),
        };
        let built = wanted.iter().enumerate().map(column).collect::<Result<Vec<_>>>()?;
        let runs = [Run { cell, first_ordinal: 0, rows: rows as u32 }];
        let segment = Segment::assemble(built, &runs, &self.kinds, placement)?;
        self.segments.push((slice, Pending::Whole(segment)));
        Ok(Some(self.segments.len() as u32 - 1))
    }
}
