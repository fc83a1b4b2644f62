//! Reads rows and keys back into Arrow arrays.

use std::sync::Arc;

use arrow::array::{
    ArrayRef, BooleanBuilder, Date32Builder, Decimal128Builder, Float64Builder, Int64Builder,
    ListBuilder, MapBuilder, StringBuilder, TimestampMicrosecondBuilder,
};
use rmp::{Marker, decode};

use crate::catalog::SliceKey;
use crate::schema::{ColumnType, TableSchema};
use crate::{CubeError, Result};

const NIL: &[u8] = &[0xc0];

/// Cuts a body into the encoded values of its `columns`. Those added since it was written are null.
pub(crate) fn split_row<'a>(mut body: &'a [u8], columns: usize) -> Result<Vec<Value<'a>>> {
    let mut split = || {
        let stored = decode::read_array_len(&mut body).ok()? as usize;
        let mut values = Vec::with_capacity(columns);
        for id in 0..columns {
            values.push(if id < stored { Value::take(&mut body, true)? } else { Value(NIL) });
        }
        Some(values)
    };
    split().ok_or_else(malformed)
}

pub(crate) fn slice_of_row(schema: &TableSchema, values: &[Value<'_>]) -> Vec<u8> {
    schema.slicers.iter().flat_map(|&id| values[id].0).copied().collect()
}

/// An array for each of the `columns`, from keys that were encoded from them.
pub(crate) fn decode_keys<'a>(
    schema: &TableSchema,
    columns: &[usize],
    keys: impl IntoIterator<Item = &'a SliceKey>,
) -> Result<Vec<ArrayRef>> {
    let mut builders: Vec<_> =
        columns.iter().map(|&id| ScalarBuilder::new(schema.columns[id].kind)).collect();
    for key in keys {
        let mut rest = &key[..];
        for builder in &mut builders {
            builder.push(Value::take(&mut rest, false).ok_or_else(malformed)?)?;
        }
    }
    Ok(builders.iter_mut().map(ScalarBuilder::finish).collect())
}

/// One whole MessagePack value.
#[derive(Clone, Copy)]
pub(crate) struct Value<'a>(pub &'a [u8]);

impl<'a> Value<'a> {
    fn take(input: &mut &'a [u8], may_nest: bool) -> Option<Self> {
        let start = *input;
        let (mut bytes, mut items) = (0, 0);
        match Marker::from_u8(*input.first()?) {
            Marker::Null | Marker::True | Marker::False => bytes = 1,
            Marker::F64 => bytes = 9,
            Marker::FixStr(_) | Marker::Str8 | Marker::Str16 | Marker::Str32 => {
                bytes = decode::read_str_len(input).ok()?;
            }
            Marker::Bin8 | Marker::Bin16 | Marker::Bin32 => {
                bytes = decode::read_bin_len(input).ok()?;
            }
            Marker::FixArray(_) | Marker::Array16 | Marker::Array32 if may_nest => {
                items = decode::read_array_len(input).ok()?;
            }
            Marker::FixMap(_) | Marker::Map16 | Marker::Map32 if may_nest => {
                items = decode::read_map_len(input).ok()?.checked_mul(2)?;
            }
            _ => _ = decode::read_int::<i64, _>(input).ok()?,
        }
        *input = input.get(bytes as usize..)?;
        (0..items).try_for_each(|_| Self::take(input, false).map(drop))?;
        Some(Self(&start[..start.len() - input.len()]))
    }

    /// The packed elements of a vector, or `None` for a null.
    pub fn packed(self) -> Result<Option<&'a [u8]>> {
        self.nullable(Self::binary).ok_or_else(malformed)
    }

    pub(super) fn nullable<T>(self, read: impl FnOnce(Self) -> Option<T>) -> Option<Option<T>> {
        if self.0 == NIL { Some(None) } else { read(self).map(Some) }
    }

    pub(super) fn binary(mut self) -> Option<&'a [u8]> {
        decode::read_bin_len(&mut self.0).ok().map(|_| self.0)
    }

    fn text(self) -> Option<&'a str> {
        decode::read_str_from_slice(self.0).ok().map(|(text, _)| text)
    }

    pub(super) fn int(mut self) -> Option<i64> {
        decode::read_int(&mut self.0).ok()
    }

    pub(super) fn float(mut self) -> Option<f64> {
        self.int().map(|whole| whole as f64).or_else(|| decode::read_f64(&mut self.0).ok())
    }

    fn next_text(&mut self) -> Option<Option<&'a str>> {
        Self::take(&mut self.0, false)?.nullable(Self::text)
    }
}

/// Builds a column of any type but vectors.
pub(crate) enum ScalarBuilder {
    Text(StringBuilder),
    Int(Int64Builder),
    Float(Float64Builder),
    Bool(BooleanBuilder),
    Date(Date32Builder),
    Timestamp(TimestampMicrosecondBuilder),
    Decimal(Decimal128Builder),
    List(Box<ListBuilder<StringBuilder>>),
    Map(Box<MapBuilder<StringBuilder, StringBuilder>>),
}

impl ScalarBuilder {
    pub fn new(kind: ColumnType) -> Self {
        let text = || StringBuilder::with_capacity(0, 0);
        match kind {
            ColumnType::Text => Self::Text(text()),
            ColumnType::Int => Self::Int(Int64Builder::with_capacity(0)),
            ColumnType::Float => Self::Float(Float64Builder::with_capacity(0)),
            ColumnType::Bool => Self::Bool(BooleanBuilder::with_capacity(0)),
            ColumnType::Date => Self::Date(Date32Builder::with_capacity(0)),
            ColumnType::Timestamp | ColumnType::TimestampTz => Self::Timestamp(
                TimestampMicrosecondBuilder::with_capacity(0).with_data_type(kind.arrow()),
            ),
            ColumnType::Decimal { .. } => {
                Self::Decimal(Decimal128Builder::with_capacity(0).with_data_type(kind.arrow()))
            }
            ColumnType::List => Self::List(Box::new(ListBuilder::new(text()))),
            ColumnType::Map => Self::Map(Box::new(MapBuilder::new(None, text(), text()))),
            ColumnType::Vector(_) => unreachable!("vectors are built in blocks"),
        }
    }

    pub fn push(&mut self, value: Value<'_>) -> Result<()> {
        self.try_push(value).ok_or_else(malformed)
    }

    fn try_push(&mut self, mut value: Value<'_>) -> Option<()> {
        let present = value.0 != NIL;
        match self {
            Self::Text(out) => out.append_option(value.nullable(Value::text)?),
            Self::Int(out) => out.append_option(value.nullable(Value::int)?),
            Self::Float(out) => out.append_option(value.nullable(Value::float)?),
            Self::Bool(out) => {
                out.append_option(value.nullable(|mut v| decode::read_bool(&mut v.0).ok())?);
            }
            Self::Date(out) => out.append_option(value.nullable(|v| v.int()?.try_into().ok())?),
            Self::Timestamp(out) => out.append_option(value.nullable(Value::int)?),
            Self::Decimal(out) => {
                let units = value.nullable(|v| v.binary()?.try_into().ok())?;
                out.append_option(units.map(i128::from_le_bytes));
            }
            Self::List(out) => {
                for _ in 0..if present { decode::read_array_len(&mut value.0).ok()? } else { 0 } {
                    out.values().append_option(value.next_text()?);
                }
                out.append(present);
            }
            Self::Map(out) => {
                for _ in 0..if present { decode::read_map_len(&mut value.0).ok()? } else { 0 } {
                    out.keys().append_value(value.next_text()??);
                    out.values().append_option(value.next_text()?);
                }
                out.append(present).ok()?;
            }
        }
        Some(())
    }

    pub fn finish(&mut self) -> ArrayRef {
        match self {
            Self::Text(out) => Arc::new(out.finish()),
            Self::Int(out) => Arc::new(out.finish()),
            Self::Float(out) => Arc::new(out.finish()),
            Self::Bool(out) => Arc::new(out.finish()),
            Self::Date(out) => Arc::new(out.finish()),
            Self::Timestamp(out) => Arc::new(out.finish()),
            Self::Decimal(out) => Arc::new(out.finish()),
            Self::List(out) => Arc::new(out.finish()),
            Self::Map(out) => Arc::new(out.finish()),
        }
    }
}

pub(super) fn malformed() -> CubeError {
    CubeError::damaged("a row", "it does not match its table's columns")
}
