//! Columns for the lists that commands print.

use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, StringArray, TimestampMicrosecondArray};

/// Empty text is null.
pub fn texts(values: impl Iterator<Item = String>) -> ArrayRef {
    Arc::new(values.map(|text| Some(text).filter(|text| !text.is_empty())).collect::<StringArray>())
}

pub fn numbers(values: impl Iterator<Item = impl Into<Option<u64>>>) -> ArrayRef {
    Arc::new(values.map(|number| number.into().map(u64::cast_signed)).collect::<Int64Array>())
}

/// From microseconds since 1970. None is dropped, so that a time can be given back to `--at`.
pub fn times(values: impl Iterator<Item = impl Into<Option<i64>>>) -> ArrayRef {
    Arc::new(TimestampMicrosecondArray::from_iter(values.map(Into::into)).with_timezone_utc())
}
