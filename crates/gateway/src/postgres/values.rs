//! Values as Postgres writes them, in text and in binary.

use std::fmt::{Display, LowerExp, Write};
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, ListArray, StringArray};
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::{
    DataType, Date32Type, Field, Float32Type, Float64Type, Int16Type, Int32Type, Int64Type,
    TimestampMicrosecondType,
};
use arrow::error::ArrowError;
use arrow::util::display::{ArrayFormatter, FormatOptions};
use bytes::{BufMut, BytesMut};
use cellcube_query::postgres::{PgType, Scalar};

use crate::format::json;

/// Postgres counts from the first day of 2000.
const EPOCH_DAYS: i32 = 10_957;
const EPOCH_MICROS: i64 = EPOCH_DAYS as i64 * 86_400_000_000;
pub(super) const NEGATIVE: u16 = 0x4000;

const EXACT: CastOptions<'_> = CastOptions { safe: false, format_options: FormatOptions::new() };
const TIMES: FormatOptions<'_> = FormatOptions::new()
    .with_display_error(false)
    .with_timestamp_format(Some("%Y-%m-%d %H:%M:%S%.f"))
    .with_timestamp_tz_format(Some("%Y-%m-%d %H:%M:%S%.f+00"));

pub(super) struct Column {
    scalar: Scalar,
    lists: Option<ListArray>,
    /// Of the type that [`PgType::arrow`] names. For lists, their items.
    values: ArrayRef,
    /// Unless they are plain numbers or truths.
    texts: Option<StringArray>,
}

impl Column {
    pub fn new(array: &ArrayRef) -> Result<Self, ArrowError> {
        let of = PgType::of(array.data_type());
        let lists = match array.data_type() {
            DataType::List(item) | DataType::LargeList(item) | DataType::FixedSizeList(item, _)
                if of.is_array =>
            {
                Some(
                    cast_with_options(array, &DataType::List(item.clone()), &EXACT)?
                        .as_list()
                        .clone(),
                )
            }
            _ => None,
        };
        let items = lists.as_ref().map_or(array, ListArray::values);
        let values =
            cast_with_options(items, of.arrow().as_ref().unwrap_or(items.data_type()), &EXACT)?;
        let is_plain = of.arrow().is_some_and(|own| !own.is_temporal());
        let texts = (!is_plain).then(|| texts(&values)).transpose()?;
        Ok(Self { scalar: of.scalar, lists, values, texts })
    }

    fn is_null(&self, at: usize) -> bool {
        self.texts.as_ref().map_or_else(|| self.values.is_null(at), |texts| texts.is_null(at))
    }

    /// With its length.
    pub fn write(&self, row: usize, is_binary: bool, out: &mut BytesMut) {
        let Some(lists) = &self.lists else { return self.write_one(row, is_binary, out) };
        if lists.is_null(row) {
            return out.put_i32(-1);
        }
        let items = lists.value_offsets()[row] as usize..lists.value_offsets()[row + 1] as usize;
        with_length(out, 0, |out| {
            if is_binary {
                let (count, has_nulls) =
                    (items.len() as u32, items.clone().any(|at| self.is_null(at)));
                let head = [count.min(1), has_nulls.into(), self.scalar.one().oid(), count, 1];
                head[..if count > 0 { 5 } else { 3 }]
                    .iter()
                    .for_each(|&figure| out.put_u32(figure));
                return items.for_each(|at| self.write_one(at, true, out));
            }
            out.put_u8(b'{');
            for at in items.clone() {
                out.extend((at > items.start).then_some(b','));
                match &self.texts {
                    _ if self.is_null(at) => out.put_slice(b"NULL"),
                    Some(texts) => put_item(texts.value(at), out),
                    None => self.text(at, out),
                }
            }
            out.put_u8(b'}');
        });
    }

    fn write_one(&self, at: usize, is_binary: bool, out: &mut BytesMut) {
        match self.is_null(at) {
            true => out.put_i32(-1),
            false => with_length(out, 0, |out| {
                if is_binary { self.binary(at, out) } else { self.text(at, out) }
            }),
        }
    }

    fn text(&self, at: usize, out: &mut BytesMut) {
        let values = &self.values;
        let written = match (self.scalar, &self.texts) {
            (_, Some(texts)) => out.write_str(texts.value(at)),
            (Scalar::Bool, _) => {
                out.write_str(if values.as_boolean().value(at) { "t" } else { "f" })
            }
            (Scalar::Int2, _) => write!(out, "{}", values.as_primitive::<Int16Type>().value(at)),
            (Scalar::Int4, _) => write!(out, "{}", values.as_primitive::<Int32Type>().value(at)),
            (Scalar::Int8, _) => write!(out, "{}", values.as_primitive::<Int64Type>().value(at)),
            (Scalar::Float4, _) => float(values.as_primitive::<Float32Type>().value(at), out),
            _ => float(values.as_primitive::<Float64Type>().value(at), out),
        };
        written.expect("memory takes any text");
    }

    fn binary(&self, at: usize, out: &mut BytesMut) {
        let values = &self.values;
        match (self.scalar, &self.texts) {
            (Scalar::Bool, _) => out.put_u8(values.as_boolean().value(at).into()),
            (Scalar::Int2, _) => out.put_i16(values.as_primitive::<Int16Type>().value(at)),
            (Scalar::Int4, _) => out.put_i32(values.as_primitive::<Int32Type>().value(at)),
            (Scalar::Int8, _) => out.put_i64(values.as_primitive::<Int64Type>().value(at)),
            (Scalar::Float4, _) => out.put_f32(values.as_primitive::<Float32Type>().value(at)),
            (Scalar::Float8, _) => out.put_f64(values.as_primitive::<Float64Type>().value(at)),
            // Each has been written as text, and so is far from the ends of its range.
            (Scalar::Date, _) => {
                out.put_i32(values.as_primitive::<Date32Type>().value(at) - EPOCH_DAYS)
            }
            (Scalar::Timestamp | Scalar::TimestampTz, _) => {
                out.put_i64(
                    values.as_primitive::<TimestampMicrosecondType>().value(at) - EPOCH_MICROS,
                );
            }
            (Scalar::Numeric, Some(texts)) => put_numeric(texts.value(at), out),
            _ => self.text(at, out),
        }
    }
}

/// Before what `write` adds goes its length, and `more`.
pub(super) fn with_length(out: &mut BytesMut, more: usize, write: impl FnOnce(&mut BytesMut)) {
    out.put_u32(0);
    let start = out.len();
    write(out);
    let length = (out.len() - start + more) as u32;
    out[start - 4..start].copy_from_slice(&length.to_be_bytes());
}

fn texts(values: &ArrayRef) -> Result<StringArray, ArrowError> {
    if let Some(texts) = values.as_string_opt() {
        return Ok(texts.clone());
    }
    let nulls = values.logical_nulls();
    let rows = (0..values.len())
        .map(|at| nulls.as_ref().is_none_or(|nulls| nulls.is_valid(at)).then_some(at));
    if values.data_type().is_nested() {
        let field = Arc::new(Field::new("", values.data_type().clone(), true));
        let mut encoder = json::values(&field, values)?;
        let mut text = |at| {
            let mut bytes = Vec::new();
            encoder.encode(at, &mut bytes);
            String::from_utf8(bytes).expect("JSON is UTF-8")
        };
        return Ok(rows.map(|at| at.map(&mut text)).collect());
    }
    let formatter = ArrayFormatter::try_new(values, &TIMES)?;
    rows.map(|at| at.map(|at| formatter.value(at).try_to_string()).transpose()).collect()
}

/// The fewest digits that give it back.
fn float<T: Copy + Display + LowerExp + Into<f64>>(
    value: T,
    out: &mut BytesMut,
) -> std::fmt::Result {
    match value.into() {
        f64::INFINITY => out.write_str("Infinity"),
        f64::NEG_INFINITY => out.write_str("-Infinity"),
        wide if wide == 0.0 || (1e-4..1e15).contains(&wide.abs()) => write!(out, "{value}"),
        _ => write!(out, "{value:e}"),
    }
}

fn put_item(text: &str, out: &mut BytesMut) {
    let is_plain = !text.is_empty()
        && !text.eq_ignore_ascii_case("null")
        && !text.contains(|own: char| own.is_whitespace() || "{},\"\\".contains(own));
    match is_plain {
        true => out.put_slice(text.as_bytes()),
        false => out.put_slice(
            format!("\"{}\"", text.replace('\\', "\\\\").replace('"', "\\\"")).as_bytes(),
        ),
    }
}

/// In digits of base 10,000, on both sides of the point.
fn put_numeric(text: &str, out: &mut BytesMut) {
    let size = text.trim_start_matches('-');
    let (whole, fraction) = size.split_once('.').unwrap_or((size, ""));
    let (before, after) = (whole.len().div_ceil(4), fraction.len().div_ceil(4));
    let digits = format!("{whole:0>0$}{fraction:0<1$}", 4 * before, 4 * after);
    let digits = Vec::from_iter(
        digits
            .as_bytes()
            .chunks(4)
            .map(|four| four.iter().fold(0, |sum, digit| 10 * sum + u16::from(digit - b'0'))),
    );
    let zeros = digits.iter().take_while(|&&digit| digit == 0).count();
    let weight = if zeros == digits.len() { 0 } else { before as i16 - 1 - zeros as i16 };
    let sign = if size.len() < text.len() { NEGATIVE } else { 0 };
    let head = [(digits.len() - zeros) as u16, weight as u16, sign, fraction.len() as u16];
    head.iter().chain(&digits[zeros..]).for_each(|&figure| out.put_u16(figure));
}
