//! Reads a stretch of a table's log into new segments, and a list of what to do with them.
//!
//! Reading needs nothing of the table's state, so stretches are read side by side.

use std::collections::HashMap;

use cellcube_store::{RowKey, Span, Store};
use roaring::RoaringBitmap;

use super::builder::SegmentBuilder;
use super::segment::{Run, Segment};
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

pub(super) struct Reader<'a> {
    schema: &'a TableSchema,
    /// `None` for a column that need not be read.
    wanted: &'a [Option<ColumnType>],
    segments: Vec<(SliceKey, Pending)>,
    /// For each slice, which of the segments takes its rows.
    filling: HashMap<Vec<u8>, usize>,
    events: Vec<Event>,
}

impl<'a> Reader<'a> {
    pub fn new(schema: &'a TableSchema, wanted: &'a [Option<ColumnType>]) -> Self {
        Self { schema, wanted, segments: Vec::new(), filling: HashMap::new(), events: Vec::new() }
    }

    pub fn read(mut self, store: &Store, spans: &[Span]) -> Result<Stretch> {
        for span in spans {
            store.read(span, |cell| self.take(cell.row_key, cell.column, cell.body))?;
        }
        self.finish()
    }

    pub fn finish(self) -> Result<Stretch> {
        let finish = |(slice, pending)| match pending {
            Pending::Open(builder) => Ok((slice, builder.finish()?)),
            Pending::Whole(segment) => Ok((slice, segment)),
        };
        let segments = self.segments.into_iter().map(finish).collect::<Result<_>>()?;
        Ok(Stretch { segments, events: self.events })
    }

    pub fn take(&mut self, row_key: RowKey, column: &str, body: Option<&[u8]>) -> Result<()> {
        let event = match (column, body) {
            (ROW_COLUMN, Some(body)) => Event::Row(row_key, Some(self.take_row(row_key, body)?)),
            (ROW_COLUMN, None) => Event::Row(row_key, None),
            (ROWS_COLUMN, Some(body)) => Event::Rows(row_key, self.take_rows(row_key, body)?),
            (ROWS_COLUMN, None) => Event::Kept(row_key, RoaringBitmap::new()),
            (KEPT_COLUMN, Some(body)) => Event::Kept(row_key, decode_kept(body)?),
            _ => return Err(CubeError::damaged("a cell", format!("its column is `{column}`"))),
        };
        self.events.push(event);
        Ok(())
    }

    fn take_row(&mut self, cell: RowKey, body: &[u8]) -> Result<(u32, u32)> {
        let values = split_row(body, self.wanted.len())?;
        let slice = slice_of_row(self.schema, &values);
        if let Some(&index) = self.filling.get(&slice)
            && let Pending::Open(builder) = &mut self.segments[index].1
            && let Some(row) = builder.push(cell, &values)?
        {
            return Ok((index as u32, row));
        }
        let mut builder = SegmentBuilder::new(self.wanted);
        let row = builder.push(cell, &values)?.expect("an empty segment takes any row");
        let index = self.segments.len();
        self.segments.push((slice.clone().into(), Pending::Open(builder)));
        self.filling.insert(slice, index);
        Ok((index as u32, row))
    }

    fn take_rows(&mut self, cell: RowKey, body: &[u8]) -> Result<u32> {
        let columns = decode_batch(body, &self.schema.kinds())?;
        let slice = slice_of_batch(self.schema, &columns)?;
        let runs = vec![Run { cell, first_ordinal: 0, rows: columns[0].len() as u32 }];
        self.segments.push((slice, Pending::Whole(Segment::new(columns, runs))));
        Ok(self.segments.len() as u32 - 1)
    }
}
