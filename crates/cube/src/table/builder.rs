//! Builds a segment's columns, from encoded rows or from parts of other columns.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, FixedSizeListArray, NullArray, StringArray, UInt32Array,
};
use arrow::buffer::Buffer;
use arrow::compute::{cast, concat, interleave, take};
use arrow::datatypes::{DataType, UInt16Type};
use bytes::Bytes;
use cellcube_store::RowKey;
use cellcube_vector::{BlockBuilder, Element};

use super::segment::{Run, SEGMENT_VECTOR_BYTES, Segment, Widths};
use crate::codec::{ScalarBuilder, Value};
use crate::schema::ColumnType;
use crate::vectors::{Vectors, element_field, values_array};
use crate::{CubeError, Result};

/// Takes the rows of a table with a key, one cell at a time.
pub(super) struct SegmentBuilder {
    columns: Vec<ColumnBuilder>,
    widths: Widths,
    runs: Vec<Run>,
}

enum ColumnBuilder {
    Scalars(ScalarBuilder),
    Vectors(VectorColumn),
    Skipped,
}

impl SegmentBuilder {
    /// A column whose type is `None` is not read.
    pub fn new(kinds: &[Option<ColumnType>]) -> Self {
        let column = |kind: &Option<ColumnType>| match *kind {
            Some(ColumnType::Vector(element)) => ColumnBuilder::Vectors(VectorColumn::new(element)),
            Some(kind) => ColumnBuilder::Scalars(ScalarBuilder::new(kind)),
            None => ColumnBuilder::Skipped,
        };
        let widths = Widths(vec![0; kinds.len()]);
        Self { columns: kinds.iter().map(column).collect(), widths, runs: Vec::new() }
    }

    /// Adds a row and gives its number, or `None` if it needs a new segment.
    pub fn push(&mut self, cell: RowKey, values: &[Value<'_>]) -> Result<Option<u32>> {
        let width = |(column, value): (&ColumnBuilder, &Value<'_>)| match column {
            ColumnBuilder::Vectors(_) => Ok(value.packed()?.map_or(0, <[u8]>::len)),
            _ => Ok(0),
        };
        let widths: Vec<_> = self.columns.iter().zip(values).map(width).collect::<Result<_>>()?;
        let row = self.runs.len();
        if !self.widths.admit(&widths, row + 1) {
            return Ok(None);
        }
        for (column, &value) in self.columns.iter_mut().zip(values) {
            match column {
                ColumnBuilder::Scalars(builder) => builder.push(value)?,
                ColumnBuilder::Vectors(builder) => builder.push(value.packed()?)?,
                ColumnBuilder::Skipped => {}
            }
        }
        self.runs.push(Run { cell, first_ordinal: 0, rows: 1 });
        Ok(Some(row as u32))
    }

    pub fn finish(mut self) -> Result<Segment> {
        let rows = self.runs.len();
        let finish = |column| match column {
            ColumnBuilder::Scalars(mut builder) => seal_scalars(builder.finish()),
            ColumnBuilder::Vectors(builder) => builder.finish(),
            ColumnBuilder::Skipped => Ok(Arc::new(NullArray::new(rows)) as ArrayRef),
        };
        self.runs.shrink_to_fit();
        let columns = self.columns.into_iter().map(finish).collect::<Result<_>>()?;
        Ok(Segment::new(columns, self.runs))
    }
}

/// A segment's columns, from chosen rows of others: segments' columns, or a batch's.
pub(crate) fn gather(
    kinds: &[ColumnType],
    parts: &[(&[ArrayRef], UInt32Array)],
) -> Result<Vec<ArrayRef>> {
    let column = |(id, &kind): (usize, &ColumnType)| {
        if let ColumnType::Vector(element) = kind {
            let mut builder = VectorColumn::new(element);
            for (columns, rows) in parts {
                let vectors = Vectors::new(&columns[id]);
                for &row in rows.values() {
                    builder.push(vectors.and_then(|vectors| vectors.bytes(row as usize)))?;
                }
            }
            return builder.finish();
        }
        let plain = |(columns, rows): &(&[ArrayRef], UInt32Array)| {
            cast(&take(&columns[id], rows, None)?, &kind.arrow())
        };
        let pieces = parts.iter().map(plain).collect::<std::result::Result<Vec<_>, _>>()?;
        seal_scalars(concat(&pieces.iter().map(Arc::as_ref).collect::<Vec<_>>())?)
    };
    kinds.iter().enumerate().map(column).collect()
}

/// One column of rows that are scattered over `segments`. Each place is a segment's and a row's.
pub(crate) fn pick(
    kind: ColumnType,
    segments: &[&Segment],
    column: usize,
    places: &[(usize, usize)],
) -> Result<ArrayRef> {
    let arrays = segments.iter().map(|segment| &*segment.columns[column]);
    match kind {
        ColumnType::Vector(element) => {
            let (vectors, mut builder) =
                (Vec::from_iter(arrays.map(Vectors::new)), VectorColumn::new(element));
            for &(segment, row) in places {
                builder.push(vectors[segment].and_then(|vectors| vectors.bytes(row)))?;
            }
            builder.finish()
        }
        ColumnType::Text => {
            let coded: Vec<_> = arrays.map(|array| array.as_dictionary::<UInt16Type>()).collect();
            // Each step is a short loop of its own, so that its cache misses overlap.
            let words = Vec::from_iter(coded.iter().map(|coded| coded.values().as_string::<i32>()));
            let codes = Vec::from_iter(places.iter().map(|&(at, row)| coded[at].key(row)));
            let texts =
                places.iter().zip(codes).map(|(&(at, _), code)| Some(words[at].value(code?)));
            Ok(Arc::new(StringArray::from(Vec::from_iter(texts))))
        }
        _ => Ok(interleave(&Vec::from_iter(arrays), places)?),
    }
}

/// Gives text its dictionary, and lets go of spare capacity.
pub(crate) fn seal_scalars(mut array: ArrayRef) -> Result<ArrayRef> {
    if *array.data_type() == DataType::Utf8 {
        let coded = DataType::Dictionary(DataType::UInt16.into(), DataType::Utf8.into());
        array = cast(&array, &coded)?;
    }
    array.shrink_to_fit();
    Ok(array)
}

struct VectorColumn {
    element: Element,
    /// Made at the first vector, which gives the bytes of each.
    block: Option<(BlockBuilder, usize)>,
    valid: Vec<bool>,
}

impl VectorColumn {
    fn new(element: Element) -> Self {
        Self { element, block: None, valid: Vec::new() }
    }

    fn push(&mut self, packed: Option<&[u8]>) -> Result<()> {
        if let (None, Some(first)) = (&self.block, packed) {
            if first.is_empty() || first.len() % self.element.bytes() != 0 {
                return Err(CubeError::damaged("a vector", "it is cut off"));
            }
            let mut block = BlockBuilder::new(SEGMENT_VECTOR_BYTES.max(first.len()));
            block.append(self.valid.len() * first.len())?;
            self.block = Some((block, first.len()));
        }
        if let Some((block, width)) = &mut self.block {
            let room = block.append(*width)?;
            if let Some(packed) = packed {
                room.copy_from_slice(packed);
            }
        }
        self.valid.push(packed.is_some());
        Ok(())
    }

    fn finish(self) -> Result<ArrayRef> {
        let Some((block, width)) = self.block else {
            return Ok(Arc::new(NullArray::new(self.valid.len())));
        };
        let values = values_array(self.element, Buffer::from(Bytes::from_owner(block.finish())));
        let length = (width / self.element.bytes()) as i32;
        let nulls = self.valid.contains(&false).then(|| self.valid.into());
        Ok(Arc::new(FixedSizeListArray::try_new(
            element_field(self.element),
            length,
            values,
            nulls,
        )?))
    }
}
