//! Writes a row as a MessagePack array, by column id.
//!
//! Frozen: row keys and slices are made from these same bytes. Each value has one spelling, the
//! shortest, and a whole float is written as an integer, so that widening changes no body.

use arrow::array::{Array, ArrayRef, AsArray, StringArray};
use arrow::datatypes::{
    Date32Type, Decimal128Type, Float64Type, Int64Type, TimestampMicrosecondType,
};
use rmp::encode::{self, ByteBuf};

use crate::schema::ColumnType;
use crate::vectors::Vectors;

const LARGEST_EXACT: f64 = (1_u64 << 53) as f64;

pub(crate) struct RowEncoder<'a> {
    columns: Vec<(ColumnType, &'a dyn Array)>,
}

impl<'a> RowEncoder<'a> {
    /// Encodes the columns with the given `ids`, in that order.
    pub fn new(kinds: &[ColumnType], arrays: &'a [ArrayRef], ids: &[usize]) -> Self {
        Self { columns: ids.iter().map(|&id| (kinds[id], &*arrays[id])).collect() }
    }

    pub fn row(&self, row: usize, capacity: usize) -> Vec<u8> {
        let mut out = ByteBuf::with_capacity(capacity);
        let _ = encode::write_array_len(&mut out, self.columns.len() as u32);
        self.values(row, &mut out);
        out.into_vec()
    }

    /// Replaces the contents of `key` with the values alone, one after another.
    pub fn key(&self, row: usize, key: &mut Vec<u8>) {
        key.clear();
        let mut out = ByteBuf::from_vec(std::mem::take(key));
        self.values(row, &mut out);
        *key = out.into_vec();
    }

    // Writing to a `ByteBuf` cannot fail, so the results carry nothing.
    fn values(&self, row: usize, out: &mut ByteBuf) {
        for &(kind, array) in &self.columns {
            if array.is_null(row) {
                let _ = encode::write_nil(out);
                continue;
            }
            let mut int = |value: i64| _ = encode::write_sint(out, value);
            match kind {
                ColumnType::Int => int(array.as_primitive::<Int64Type>().value(row)),
                ColumnType::Date => int(array.as_primitive::<Date32Type>().value(row).into()),
                ColumnType::Timestamp | ColumnType::TimestampTz => {
                    int(array.as_primitive::<TimestampMicrosecondType>().value(row));
                }
                ColumnType::Float => {
                    write_float(out, array.as_primitive::<Float64Type>().value(row))
                }
                ColumnType::Bool => _ = encode::write_bool(out, array.as_boolean().value(row)),
                ColumnType::Text => text(array.as_string(), row, out),
                ColumnType::Decimal { .. } => {
                    let units = array.as_primitive::<Decimal128Type>().value(row);
                    let _ = encode::write_bin(out, &units.to_le_bytes());
                }
                ColumnType::List => {
                    let items = array.as_list::<i32>().value(row);
                    let _ = encode::write_array_len(out, items.len() as u32);
                    (0..items.len()).for_each(|item| text(items.as_string(), item, out));
                }
                ColumnType::Map => {
                    let entries = array.as_map().value(row);
                    let _ = encode::write_map_len(out, entries.len() as u32);
                    for entry in 0..entries.len() {
                        entries.columns().iter().for_each(|c| text(c.as_string(), entry, out));
                    }
                }
                ColumnType::Vector(_) => {
                    let packed = Vectors::new(array).and_then(|vectors| vectors.bytes(row));
                    let _ = encode::write_bin(out, packed.expect("the column holds vectors"));
                }
            }
        }
    }
}

pub(crate) fn write_float(out: &mut ByteBuf, value: f64) {
    if value.fract() == 0.0 && value.abs() <= LARGEST_EXACT {
        let _ = encode::write_sint(out, value as i64);
    } else {
        let _ = encode::write_f64(out, value);
    }
}

fn text(array: &StringArray, row: usize, out: &mut ByteBuf) {
    if array.is_null(row) {
        let _ = encode::write_nil(out);
    } else {
        let _ = encode::write_str(out, array.value(row));
    }
}
