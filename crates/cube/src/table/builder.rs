//! Builds a segment's columns, from encoded rows or from parts of other columns.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, BooleanArray, DictionaryArray, NullArray, NullBufferBuilder,
    StringArray, StringBuilder, UInt16Array, UInt32Array,
};
use arrow::buffer::MutableBuffer;
use arrow::compute::{cast, concat, interleave, take};
use arrow::datatypes::{DataType, UInt16Type};
use cellcube_store::RowKey;
use cellcube_vector::Element;
use cellcube_vector::memory::ExtentBuilder;

use super::Placement;
use super::packing::{Built, Run, vectors_array};
use super::segment::{Segment, Widths};
use crate::codec::{ScalarBuilder, Value};
use crate::schema::ColumnType;
use crate::vectors::Vectors;
use crate::{CubeError, Result};

/// Takes the rows of a table with a key, one cell at a time.
pub(super) struct SegmentBuilder {
    placement: Arc<Placement>,
    columns: Vec<ColumnBuilder>,
    widths: Widths,
    capacity: usize,
    runs: Vec<Run>,
}

enum ColumnBuilder {
    Scalars(ScalarBuilder),
    Vectors(VectorColumn),
    Skipped,
}

impl SegmentBuilder {
    /// A column whose type is `None` is not read.
    pub fn new(kinds: &[Option<ColumnType>], placement: &Arc<Placement>) -> Self {
        let column = |(id, kind): (usize, &Option<ColumnType>)| match *kind {
            Some(ColumnType::Vector(element)) => {
                ColumnBuilder::Vectors(VectorColumn::new(element, Some((placement.clone(), id))))
            }
            Some(kind) => ColumnBuilder::Scalars(ScalarBuilder::new(kind)),
            None => ColumnBuilder::Skipped,
        };
        let (columns, widths) =
            (kinds.iter().enumerate().map(column).collect(), Widths(vec![0; kinds.len()]));
        Self {
            placement: placement.clone(),
            columns,
            capacity: placement.capacity(&widths.0),
            widths,
            runs: Vec::new(),
        }
    }

    /// Adds a row and gives its number, or `None` if it needs a new segment.
    pub fn push(&mut self, cell: RowKey, values: &[Value<'_>]) -> Result<Option<u32>> {
        let width = |(column, value): (&ColumnBuilder, &Value<'_>)| match column {
            ColumnBuilder::Vectors(_) => Ok(value.packed()?.map_or(0, <[u8]>::len)),
            _ => Ok(0),
        };
        let widths: Vec<_> = self.columns.iter().zip(values).map(width).collect::<Result<_>>()?;
        let row = self.runs.len();
        let capacity = if widths == self.widths.0 {
            self.capacity
        } else {
            self.capacity.min(self.placement.capacity(&widths))
        };
        if row >= capacity || !self.widths.agree(&widths) {
            return Ok(None);
        }
        self.capacity = capacity;
        self.widths.take_in(&widths);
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

    pub fn finish(self, kinds: &[ColumnType]) -> Result<Segment> {
        let rows = self.runs.len();
        let finish = |column| match column {
            ColumnBuilder::Scalars(mut builder) => Ok((seal_scalars(builder.finish())?, None)),
            ColumnBuilder::Vectors(builder) => builder.finish(),
            ColumnBuilder::Skipped => Ok((Arc::new(NullArray::new(rows)) as ArrayRef, None)),
        };
        let columns = self.columns.into_iter().map(finish).collect::<Result<_>>()?;
        Segment::assemble(columns, &self.runs, kinds, &self.placement)
    }
}

/// Some rows of some columns: a batch's, or a segment's.
pub(crate) type Part<'a> = (&'a [ArrayRef], UInt32Array);

/// A segment's columns, on the heap.
pub(crate) fn gather(kinds: &[ColumnType], parts: &[Part<'_>]) -> Result<Vec<ArrayRef>> {
    let column = |(id, &kind)| Ok(gather_column((id, kind), parts, None, |_| ())?.0);
    kinds.iter().enumerate().map(column).collect()
}

/// `reach` is told the place of each part just before it is read.
pub(super) fn gather_column(
    (id, kind): (usize, ColumnType),
    parts: &[Part<'_>],
    placement: Option<&Arc<Placement>>,
    reach: impl Fn(usize),
) -> Result<Built> {
    let is_plain_text = kind == ColumnType::Text
        && parts.iter().all(|(columns, _)| *columns[id].data_type() == DataType::Utf8);
    let parts = parts.iter().enumerate().map(|(at, (columns, rows))| {
        reach(at);
        (&columns[id], rows)
    });
    if let ColumnType::Vector(element) = kind {
        let mut builder =
            VectorColumn::new(element, placement.map(|placement| (placement.clone(), id)));
        for (column, rows) in parts {
            let vectors = Vectors::new(column);
            for &row in rows.values() {
                builder.push(vectors.and_then(|vectors| vectors.bytes(row as usize)))?;
            }
        }
        return builder.finish();
    }
    if is_plain_text {
        return Ok((coded(parts)?, None));
    }
    let plain =
        |(column, rows): (&ArrayRef, &UInt32Array)| cast(&take(column, rows, None)?, &kind.arrow());
    let pieces = parts.map(plain).collect::<std::result::Result<Vec<_>, _>>()?;
    Ok((seal_scalars(concat(&pieces.iter().map(Arc::as_ref).collect::<Vec<_>>())?)?, None))
}

/// As [`seal_scalars`] would give these texts, with no copy of them first.
fn coded<'a>(parts: impl Iterator<Item = (&'a ArrayRef, &'a UInt32Array)>) -> Result<ArrayRef> {
    let (mut words, mut places) = (StringBuilder::new(), foldhash::HashMap::default());
    let (mut codes, mut nulls) = (Vec::new(), NullBufferBuilder::new(0));
    for (column, rows) in parts {
        let texts = column.as_string::<i32>();
        codes.extend(rows.values().iter().map(|&row| {
            let is_valid = texts.is_valid(row as usize);
            nulls.append(is_valid);
            if !is_valid {
                return 0;
            }
            let text = texts.value(row as usize);
            places.get(text.as_bytes()).copied().unwrap_or_else(|| {
                let code =
                    u16::try_from(places.len()).expect("a segment has no more rows than codes");
                words.append_value(text);
                places.insert(text.as_bytes(), code);
                code
            })
        }));
    }
    let codes = UInt16Array::new(codes.into(), nulls.finish());
    seal_scalars(Arc::new(DictionaryArray::try_new(codes, Arc::new(words.finish()))?))
}

/// One column of rows that are scattered over `segments`. Each place is a segment's and a row's.
pub(crate) fn pick(
    kind: ColumnType,
    segments: &[&Segment],
    column: usize,
    places: &[(usize, usize)],
) -> Result<ArrayRef> {
    let arrays = segments.iter().map(|segment| &**segment.column(column));
    match kind {
        ColumnType::Vector(element) => {
            let (vectors, mut builder) =
                (Vec::from_iter(arrays.map(Vectors::new)), VectorColumn::new(element, None));
            for &(segment, row) in places {
                segments[segment].touch(column);
                builder.push(vectors[segment].and_then(|vectors| vectors.bytes(row)))?;
            }
            Ok(builder.finish()?.0)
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
    /// With the column's id; `None` for the heap.
    placement: Option<(Arc<Placement>, usize)>,
    /// Made at the first vector, which gives the bytes of each.
    values: Option<(Values, usize)>,
    valid: Vec<bool>,
}

enum Values {
    Heap(MutableBuffer),
    Block(ExtentBuilder),
}

impl VectorColumn {
    fn new(element: Element, placement: Option<(Arc<Placement>, usize)>) -> Self {
        Self { element, placement, values: None, valid: Vec::new() }
    }

    fn push(&mut self, packed: Option<&[u8]>) -> Result<()> {
        if let (None, Some(first)) = (&self.values, packed) {
            if first.is_empty() || first.len() % self.element.bytes() != 0 {
                return Err(CubeError::damaged("a vector", "it is cut off"));
            }
            let mut values = match &self.placement {
                Some((own, id)) => {
                    Values::Block(ExtentBuilder::new(&own.memory, own.lane(*id, first.len())))
                }
                None => Values::Heap(MutableBuffer::new(0)),
            };
            self.valid.iter().try_for_each(|_| values.append(&vec![0; first.len()]))?;
            self.values = Some((values, first.len()));
        }
        match (&mut self.values, packed) {
            (Some((values, _)), Some(packed)) => values.append(packed)?,
            (Some((values, width)), None) => values.append(&vec![0; *width])?,
            (None, _) => {}
        }
        self.valid.push(packed.is_some());
        Ok(())
    }

    fn finish(self) -> Result<Built> {
        let valid = BooleanArray::from(self.valid);
        Ok(match self.values {
            None => (Arc::new(NullArray::new(valid.len())), None),
            Some((Values::Heap(bytes), _)) => {
                (vectors_array(self.element, bytes.into(), valid.values())?, None)
            }
            Some((Values::Block(extent), _)) => (Arc::new(valid), Some(extent.finish()?)),
        })
    }
}

impl Values {
    fn append(&mut self, bytes: &[u8]) -> Result<()> {
        match self {
            Self::Heap(all) => all.extend_from_slice(bytes),
            Self::Block(extent) => extent.append(bytes)?,
        }
        Ok(())
    }
}
