//! Brings the columns of a file that has types into the few Arrow types that a load converts.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, StringArray};
use arrow::compute::cast;
use arrow::datatypes::{DataType, FieldRef, Schema};
use arrow::util::display::array_value_to_string;
use serde_json::Value;
use uuid::Uuid;

use super::{Chunk, SourceColumn};
use crate::Result;

const UUID_BYTES: i32 = 16;

pub(super) fn plain_columns(schema: &Schema) -> Vec<SourceColumn> {
    let column = |field: &FieldRef| SourceColumn {
        declared: Some(plain(field.data_type())),
        ..SourceColumn::text(field.name().trim())
    };
    schema.fields().iter().map(column).collect()
}

pub(crate) fn to_plain(array: &ArrayRef) -> Result<ArrayRef> {
    if let Some(ids) =
        array.as_fixed_size_binary_opt().filter(|ids| ids.value_length() == UUID_BYTES)
    {
        let text = |bytes: Option<&[u8]>| Some(Uuid::from_slice(bytes?).ok()?.to_string());
        return Ok(Arc::new(ids.iter().map(text).collect::<StringArray>()));
    }
    Ok(cast(array, &plain(array.data_type()))?)
}

/// One type for each of the families that differ only in their layout in memory.
pub(crate) fn plain(data_type: &DataType) -> DataType {
    use DataType::*;
    match data_type {
        Dictionary(_, values) => plain(values),
        LargeUtf8 | Utf8View | FixedSizeBinary(UUID_BYTES) => Utf8,
        List(item) | LargeList(item) | FixedSizeList(item, _) => {
            DataType::new_list(plain(item.data_type()), true)
        }
        other => other.clone(),
    }
}

/// One row as an object, with each value as text.
pub(super) fn json(columns: &[SourceColumn], chunk: &Chunk, row: usize) -> String {
    let member = |(column, array): (&SourceColumn, &ArrayRef)| {
        let text = array_value_to_string(array, row).ok().filter(|_| array.is_valid(row));
        (column.title.clone(), Value::from(text))
    };
    Value::Object(columns.iter().zip(&chunk.columns).map(member).collect()).to_string()
}
