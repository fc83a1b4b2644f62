//! The cells of loads as JSON, which is how gets, the log, indexes and triggers show them.

use arrow::array::UInt32Array;
use arrow::datatypes::{Decimal128Type, DecimalType};
use cellcube_vector::Element;
use chrono::{DateTime, NaiveDate, SecondsFormat};
use serde_json::Value as Json;

use super::decode::malformed;
use super::{KEPT_COLUMN, ROWS_COLUMN, RowEncoder, Value, decode_batch, decode_kept, split_row};
use crate::Result;
use crate::scan::take_column;
use crate::schema::{ColumnType, TableSchema};

pub(crate) fn loaded_json(schema: &TableSchema, column: &str, body: &[u8]) -> Result<Json> {
    match column {
        KEPT_COLUMN => Ok(decode_kept(body)?.into_iter().collect()),
        ROWS_COLUMN => {
            let kinds = schema.kinds();
            let stored = decode_batch(body, &kinds)?;
            let all = UInt32Array::from_iter_values(0..stored[0].len() as u32);
            let plain =
                stored.iter().zip(&kinds).map(|(column, &kind)| take_column(column, kind, &all));
            let plain = plain.collect::<Result<Vec<_>>>()?;
            let encoder = RowEncoder::new(&kinds, &plain, &Vec::from_iter(0..kinds.len()));
            (0..all.len()).map(|number| row(schema, &encoder.row(number, 0))).collect()
        }
        _ => row(schema, body),
    }
}

fn row(schema: &TableSchema, body: &[u8]) -> Result<Json> {
    let values = split_row(body, schema.columns.len())?.into_iter().zip(&schema.columns);
    values
        .map(|(value, column)| {
            let json = value.nullable(|value| json(value, column.kind)).ok_or_else(malformed)?;
            Ok((column.name.clone(), json))
        })
        .collect()
}

fn json(value: Value<'_>, kind: ColumnType) -> Option<Json> {
    let time = || {
        Some(
            DateTime::from_timestamp_micros(value.int()?)?
                .to_rfc3339_opts(SecondsFormat::AutoSi, true),
        )
    };
    Some(match kind {
        ColumnType::Float => value.float()?.into(),
        ColumnType::Date => {
            NaiveDate::from_epoch_days(value.int()?.try_into().ok()?)?.to_string().into()
        }
        ColumnType::Timestamp => time()?.trim_end_matches('Z').into(),
        ColumnType::TimestampTz => time()?.into(),
        // A string, since a JSON number would be read as a float.
        ColumnType::Decimal { precision, scale } => {
            let units = i128::from_le_bytes(value.binary()?.try_into().ok()?);
            Decimal128Type::format_decimal(units, precision, scale as i8).into()
        }
        ColumnType::Vector(element) => {
            let number = |bytes: &[u8]| {
                Some(match element {
                    Element::F64 => Json::from(f64::from_le_bytes(bytes.try_into().ok()?)),
                    Element::F32 => f32::from_le_bytes(bytes.try_into().ok()?).into(),
                    Element::I64 => i64::from_le_bytes(bytes.try_into().ok()?).into(),
                    Element::I32 => i32::from_le_bytes(bytes.try_into().ok()?).into(),
                })
            };
            value.binary()?.chunks(element.bytes()).map(number).collect::<Option<_>>()?
        }
        _ => rmp_serde::from_slice(value.0).ok()?,
    })
}
