//! Reads Parquet as chunks of typed columns.

use std::fmt::Display;
use std::fs::File;
use std::path::Path;
use std::sync::Arc;

use arrow::array::{ArrayRef, NullArray};
use arrow::compute::cast;
use arrow::datatypes::{DataType, FieldRef};
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;
use parquet::file::metadata::RowGroupMetaData;

use super::{CHUNK_BYTES, CHUNK_ROWS, Chunk, SourceColumn};
use crate::{LoadError, Result};

pub(super) fn columns(file: File, name: &str) -> Result<Vec<SourceColumn>> {
    let reader = ParquetRecordBatchReaderBuilder::try_new(file).map_err(|e| damaged(name, e))?;
    let column = |field: &FieldRef| SourceColumn {
        title: field.name().trim().to_owned(),
        declared: Some(plain(field.data_type())),
    };
    Ok(reader.schema().fields().iter().map(column).collect())
}

pub(super) fn read(
    path: &Path,
    name: &str,
    wanted: &[bool],
    file_bytes: u64,
    visit: &mut dyn FnMut(Chunk) -> Result<()>,
) -> Result<()> {
    let file = File::open(path).map_err(LoadError::reading(name))?;
    let builder = ParquetRecordBatchReaderBuilder::try_new(file).map_err(|e| damaged(name, e))?;
    let roots = (0..wanted.len()).filter(|&column| wanted[column]);
    let mask = ProjectionMask::roots(builder.parquet_schema(), roots);
    // Values are counted, and not bytes: repeated ones take next to no room in the file.
    let row_bytes = |group: &RowGroupMetaData| {
        let read = group.columns().iter().enumerate().filter(|&(leaf, _)| mask.leaf_included(leaf));
        let bytes =
            read.map(|(_, leaf)| leaf.uncompressed_size().max(leaf.num_values().saturating_mul(8)));
        bytes.fold(0, i64::saturating_add) / group.num_rows().max(1)
    };
    let widest = builder.metadata().row_groups().iter().map(row_bytes).max().unwrap_or(0);
    let chunk_rows = (CHUNK_BYTES / widest.max(1) as usize).clamp(1, CHUNK_ROWS);
    let all_rows = builder.metadata().file_metadata().num_rows().max(0) as u64;
    let reader = builder.with_projection(mask).with_batch_size(chunk_rows).build();

    let mut rows = 0;
    for batch in reader.map_err(|e| damaged(name, e))? {
        let batch = batch.map_err(|e| damaged(name, e))?;
        let mut read = batch.columns().iter();
        let column = |&wanted: &bool| match wanted.then(|| read.next()).flatten() {
            Some(array) => Ok(cast(array, &plain(array.data_type()))?),
            None => Ok(Arc::new(NullArray::new(batch.num_rows())) as ArrayRef),
        };
        let columns = wanted.iter().map(column).collect::<Result<_>>()?;
        let numbers = (rows + 1..).take(batch.num_rows()).collect();
        rows += batch.num_rows() as u64;
        let bytes_read = (file_bytes as f64 * rows as f64 / all_rows as f64) as u64;
        visit(Chunk { columns, numbers, bytes_read })?;
    }
    if rows != all_rows {
        return Err(damaged(name, format!("it has {rows} of its {all_rows} rows")));
    }
    Ok(())
}

/// One type for each of the families that differ only in their layout in memory.
fn plain(data_type: &DataType) -> DataType {
    use DataType::*;
    match data_type {
        Dictionary(_, values) => plain(values),
        LargeUtf8 | Utf8View => Utf8,
        List(item) | LargeList(item) | FixedSizeList(item, _) => {
            DataType::new_list(plain(item.data_type()), true)
        }
        other => other.clone(),
    }
}

fn damaged(name: &str, cause: impl Display) -> LoadError {
    LoadError::Invalid(format!(
        "{name} cannot be read as Parquet ({cause}); it may be cut off, so write or copy it again"
    ))
}
