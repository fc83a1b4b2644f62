//! The rows of a table with no key: a segment's columns, as one Arrow IPC stream.

use std::sync::Arc;

use arrow::array::{ArrayRef, NullArray, RecordBatch, UInt32Array, new_null_array};
use arrow::buffer::Buffer;
use arrow::compute::cast;
use arrow::datatypes::DataType;
use arrow::ipc::reader::StreamDecoder;
use arrow::ipc::writer::StreamWriter;
use roaring::RoaringBitmap;

use super::RowEncoder;
use crate::catalog::SliceKey;
use crate::scan::take_column;
use crate::schema::{ColumnType, TableSchema};
use crate::table::seal_scalars;
use crate::{CubeError, Result};

pub(crate) fn encode_batch(columns: Vec<ArrayRef>) -> Result<Vec<u8>> {
    let named = columns.into_iter().enumerate().map(|(id, array)| (id.to_string(), array));
    let batch = RecordBatch::try_from_iter(named)?;
    let mut writer = StreamWriter::try_new(Vec::new(), &batch.schema())?;
    writer.write(&batch)?;
    Ok(writer.into_inner()?)
}

/// The columns as they were encoded. They point into `stream`.
pub(crate) fn decode_columns(mut stream: Buffer) -> Result<Vec<ArrayRef>> {
    let damaged = |cause: &dyn std::fmt::Display| CubeError::damaged("a batch of rows", cause);
    let batch = StreamDecoder::new().decode(&mut stream).map_err(|error| damaged(&error))?;
    Ok(batch.ok_or_else(|| damaged(&"it is cut off"))?.columns().to_vec())
}

/// The columns, in the types that the table has now. They point into one copy of `body`.
pub(crate) fn decode_batch(body: &[u8], kinds: &[ColumnType]) -> Result<Vec<ArrayRef>> {
    let stored = decode_columns(Buffer::from(body))?;
    let rows = stored.first().map_or(0, |column| column.len());
    let column = |(id, &kind): (usize, &ColumnType)| match (stored.get(id), kind) {
        (Some(whole), ColumnType::Float) => Ok(cast(whole, &DataType::Float64)?),
        (Some(array), _) => Ok(array.clone()),
        (None, ColumnType::Vector(_)) => Ok(Arc::new(NullArray::new(rows)) as ArrayRef),
        (None, _) => seal_scalars(new_null_array(&kind.arrow(), rows)),
    };
    kinds.iter().enumerate().map(column).collect()
}

/// All of a batch's rows are of one slice.
pub(crate) fn slice_of_batch(schema: &TableSchema, columns: &[ArrayRef]) -> Result<SliceKey> {
    let (kinds, mut first_row, mut slice) = (schema.kinds(), columns.to_vec(), Vec::new());
    for &id in &schema.slicers {
        first_row[id] = take_column(&columns[id], kinds[id], &UInt32Array::from(vec![0]))?;
    }
    RowEncoder::new(&kinds, &first_row, &schema.slicers).key(0, &mut slice);
    Ok(slice.into())
}

/// The ordinals of a batch's rows that remain.
pub(crate) fn decode_kept(body: &[u8]) -> Result<RoaringBitmap> {
    RoaringBitmap::deserialize_from(body).map_err(|error| CubeError::damaged("a bitmap", error))
}
