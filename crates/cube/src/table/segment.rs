//! A segment: some rows of one slice, by column. It never changes.

use std::sync::OnceLock;

use arrow::array::{Array, ArrayRef, Int64Array};
use arrow::compute::{max, min};
use arrow::datatypes::DataType;
use cellcube_store::RowKey;

use super::{Bitmaps, wholes};

/// Few enough that a dictionary's codes fit in 16 bits.
pub(crate) const SEGMENT_ROWS: usize = 32_768;
/// The most that a segment's vectors take, unless a single row needs more.
pub(super) const SEGMENT_VECTOR_BYTES: usize = 32 << 20;

#[derive(Debug)]
pub(crate) struct Segment {
    /// By column id. Text is a `Dictionary<UInt16, Utf8>`. Vectors are a `FixedSizeList` over one
    /// block, or a `NullArray` where no row has one.
    pub columns: Vec<ArrayRef>,
    /// Which cells the rows came from, in row order.
    pub runs: Vec<Run>,
    /// Differs between any two segments of this process.
    pub stamp: u64,
    /// By column id, each made when it is first needed.
    extremes: Box<[OnceLock<Extremes>]>,
    bitmaps: Box<[OnceLock<Box<Bitmaps>>]>,
}

type Extremes = Option<(i64, i64)>;

/// Consecutive rows of one cell. A row with a key is a run of one.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Run {
    pub cell: RowKey,
    pub first_ordinal: u32,
    pub rows: u32,
}

impl Segment {
    pub fn new(columns: Vec<ArrayRef>, runs: Vec<Run>) -> Self {
        let extremes = columns.iter().map(|_| OnceLock::new()).collect();
        let bitmaps = columns.iter().map(|_| OnceLock::new()).collect();
        Self { columns, runs, stamp: super::next_stamp(), extremes, bitmaps }
    }

    pub fn bitmaps(&self, column: usize) -> &Bitmaps {
        self.bitmaps[column].get_or_init(|| Box::new(Bitmaps::of(&self.columns[column])))
    }

    /// Nothing until they are made.
    pub fn bitmap_bytes(&self, column: usize) -> usize {
        self.bitmaps[column].get().map_or(0, |bitmaps| bitmaps.bytes())
    }

    /// The least and the greatest value of a column of whole numbers, dates or timestamps.
    pub fn extremes(&self, column: usize) -> Extremes {
        *self.extremes[column].get_or_init(|| {
            let array = &self.columns[column];
            let values = Int64Array::new(wholes(array)?, array.nulls().cloned());
            min(&values).zip(max(&values))
        })
    }

    /// Whether compaction may yet merge it with its neighbours.
    pub fn is_small(&self) -> bool {
        is_small(self.rows(), self.widths().capacity())
    }

    pub fn rows(&self) -> usize {
        self.columns[0].len()
    }

    /// Each row's cell, and its ordinal there.
    pub fn origins(&self) -> impl Iterator<Item = (RowKey, u32)> {
        self.runs
            .iter()
            .flat_map(|run| (0..run.rows).map(|row| (run.cell, run.first_ordinal + row)))
    }

    pub fn widths(&self) -> Widths {
        Widths((0..self.columns.len()).map(|id| self.vector_bytes(id)).collect())
    }

    /// Roughly: it counts a word for each value that is no vector.
    pub fn bytes(&self) -> usize {
        let value_bytes = |id| self.vector_bytes(id).max(size_of::<u64>());
        let row_bytes: usize = (0..self.columns.len()).map(value_bytes).sum();
        self.rows() * row_bytes + size_of_val(&self.runs[..])
    }

    /// What one row's vector takes in this column; 0 if it holds none.
    pub fn vector_bytes(&self, column: usize) -> usize {
        match self.columns[column].data_type() {
            DataType::FixedSizeList(element, length) => {
                element.data_type().primitive_width().unwrap_or(0) * *length as usize
            }
            _ => 0,
        }
    }
}

/// For each column, the bytes of one vector, or 0 where none has been seen.
#[derive(Clone, Debug)]
pub(crate) struct Widths(pub Vec<usize>);

impl Widths {
    /// Takes in `other` if `rows` rows of the two kinds can share a segment, and says whether so.
    pub fn admit(&mut self, other: &[usize], rows: usize) -> bool {
        let pairs = || self.0.iter().zip(other);
        let agree = pairs().all(|(&a, &b)| a == b || a == 0 || b == 0);
        let fits = agree && rows <= capacity(pairs().map(|(&a, &b)| a.max(b)).sum());
        if fits {
            self.0.iter_mut().zip(other).for_each(|(a, &b)| *a = b.max(*a));
        }
        fits
    }

    /// The most rows that a segment of these widths holds.
    pub fn capacity(&self) -> usize {
        capacity(self.0.iter().sum())
    }
}

fn capacity(row_bytes: usize) -> usize {
    (SEGMENT_VECTOR_BYTES / row_bytes.max(1)).clamp(1, SEGMENT_ROWS)
}

pub(super) fn is_small(rows: usize, capacity: usize) -> bool {
    rows * 4 < capacity
}
