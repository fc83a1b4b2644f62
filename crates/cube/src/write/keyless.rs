//! Writes the rows of a table with no key: bounded batches of one slice, a cell for each.

use std::collections::BTreeMap;

use arrow::array::{Array, ArrayRef, UInt32Array};
use cellcube_store::{Batch, NewCell, RowKey};

use super::Rows;
use crate::Result;
use crate::catalog::SliceKey;
use crate::codec::{ROWS_COLUMN, encode_batch};
use crate::schema::TableSchema;
use crate::table::{SEGMENT_ROWS, gather};
use crate::vectors::Vectors;

/// About the most that one cell takes, unless a single row needs more.
const CELL_BYTES: usize = 12 << 20;
/// About the most that waits in all slices together.
const WAITING_BYTES: usize = 64 << 20;

#[derive(Default)]
pub(super) struct Pending {
    slices: BTreeMap<SliceKey, Waiting>,
    bytes: usize,
}

#[derive(Default)]
struct Waiting {
    parts: Vec<Vec<ArrayRef>>,
    rows: usize,
    /// The most that a row of any part takes.
    row_bytes: usize,
}

impl Pending {
    pub fn push(
        &mut self,
        schema: &TableSchema,
        slice: SliceKey,
        rows: Rows,
        batch: &mut Batch<'_>,
    ) -> Result<()> {
        let count = rows.numbers.len();
        let row_bytes = rows.columns.iter().map(row_bytes).sum::<Result<usize>>()?;
        let waiting = self.slices.entry(slice).or_default();
        waiting.parts.push(rows.columns);
        waiting.rows += count;
        waiting.row_bytes = waiting.row_bytes.max(row_bytes);
        while waiting.rows >= waiting.cell_rows() {
            waiting.write_cell(schema, batch)?;
        }
        self.bytes += count * row_bytes;
        if self.bytes > WAITING_BYTES {
            self.bytes = self.slices.values().map(|slice| slice.rows * slice.row_bytes).sum();
            if self.bytes > WAITING_BYTES / 2 {
                self.flush(schema, batch)?;
            }
        }
        Ok(())
    }

    pub fn flush(&mut self, schema: &TableSchema, batch: &mut Batch<'_>) -> Result<()> {
        let slices = std::mem::take(self).slices.into_values();
        slices
            .filter(|slice| slice.rows > 0)
            .try_for_each(|mut rest| rest.write_cell(schema, batch))
    }
}

impl Waiting {
    fn cell_rows(&self) -> usize {
        (CELL_BYTES / self.row_bytes.max(1)).clamp(1, SEGMENT_ROWS)
    }

    fn write_cell(&mut self, schema: &TableSchema, batch: &mut Batch<'_>) -> Result<()> {
        let mut room = self.cell_rows().min(self.rows);
        self.rows -= room;
        let (mut taken, mut rest) = (Vec::new(), Vec::new());
        for part in &self.parts {
            let (rows, fit) = (part[0].len(), part[0].len().min(room));
            room -= fit;
            taken.push((&part[..], UInt32Array::from_iter_values(0..fit as u32)));
            if fit < rows {
                rest.push(part.iter().map(|column| column.slice(fit, rows - fit)).collect());
            }
        }
        let body = encode_batch(gather(&schema.kinds(), &taken)?)?;
        self.parts = rest;
        Ok(batch.put(NewCell::new(RowKey::new_v4(), ROWS_COLUMN, Some(body)))?)
    }
}

/// For vectors it is exact, since a null one takes as much room as any other.
fn row_bytes(column: &ArrayRef) -> Result<usize> {
    Ok(match Vectors::new(column) {
        Some(vectors) => {
            (0..column.len()).find_map(|row| vectors.bytes(row)).map_or(0, <[u8]>::len)
        }
        None => column.to_data().get_slice_memory_size()?.div_ceil(column.len()),
    })
}
