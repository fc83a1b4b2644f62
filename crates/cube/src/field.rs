//! A typed field of a JSON body. A value is taken exactly, or not at all.

use std::fmt;

use cellcube_vector::Element;
use chrono::{Datelike, NaiveDate, NaiveDateTime};
use rmp::encode::{self, ByteBuf};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::codec::write_float;
use crate::names::quoted;
use crate::schema::ColumnType;
use crate::time::parse_instant;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Field {
    pub name: String,
    /// The keys that lead to it.
    pub path: Vec<String>,
    #[serde(rename = "type")]
    pub kind: ColumnType,
    /// Of a vector.
    pub length: Option<usize>,
}

/// A date is in days and a time in microseconds, both as `Int`.
#[derive(Debug, PartialEq)]
pub(crate) enum Typed<'a> {
    Null,
    Bool(bool),
    Int(i64),
    Float(f64),
    Decimal(i128),
    Text(&'a str),
    List(Vec<Typed<'a>>),
    Map(Vec<(&'a str, Typed<'a>)>),
    Packed(Vec<u8>),
}

impl Field {
    /// The JSON at its path, which is null where the path ends early. The error is for users.
    pub(crate) fn find<'a>(&self, body: &'a Value) -> Result<&'a Value, String> {
        self.path.iter().enumerate().try_fold(body, |value, (depth, key)| match value {
            Value::Object(_) | Value::Null => Ok(&value[key]),
            _ if depth == 0 => Err(format!("the body is {}, not an object", shown(value))),
            _ => Err(format!(
                "`{}` is {}, not an object",
                self.path[..depth].join("."),
                shown(value)
            )),
        })
    }

    pub(crate) fn read<'a>(&self, body: &'a Value) -> Result<Typed<'a>, String> {
        self.convert(self.find(body)?)
    }

    pub(crate) fn convert<'a>(&self, value: &'a Value) -> Result<Typed<'a>, String> {
        let text = |value: &'a Value| match value {
            Value::Null => Some(Typed::Null),
            _ => value.as_str().map(Typed::Text),
        };
        let typed = || match self.kind {
            _ if value.is_null() => Some(Typed::Null),
            ColumnType::Text => text(value),
            ColumnType::Bool => value.as_bool().map(Typed::Bool),
            ColumnType::Int => int(value).map(Typed::Int),
            // Adding zero makes -0 into 0, so that the two are one key and one group.
            ColumnType::Float => float(value).map(|value| Typed::Float(value + 0.0)),
            ColumnType::Decimal { precision, scale } => decimal(value, scale)
                .filter(|units| units.unsigned_abs() < 10_u128.pow(precision.into()))
                .map(Typed::Decimal),
            ColumnType::Date => {
                let date = with_full_year(value)?.parse().ok().filter(is_in_calendar)?;
                Some(Typed::Int(NaiveDate::to_epoch_days(&date).into()))
            }
            ColumnType::Timestamp => {
                let time: NaiveDateTime =
                    with_full_year(value)?.replacen(' ', "T", 1).parse().ok()?;
                micros(time)
            }
            ColumnType::TimestampTz => micros(parse_instant(with_full_year(value)?)?.naive_utc()),
            ColumnType::List => {
                value.as_array()?.iter().map(text).collect::<Option<_>>().map(Typed::List)
            }
            ColumnType::Map => {
                let entries =
                    value.as_object()?.iter().map(|(key, item)| Some((&**key, text(item)?)));
                entries.collect::<Option<_>>().map(Typed::Map)
            }
            ColumnType::Vector(element) => {
                let items = value.as_array().filter(|items| Some(items.len()) == self.length)?;
                pack(items, element).map(Typed::Packed)
            }
        };
        typed().ok_or_else(|| {
            let example = match self.kind {
                ColumnType::Date => ", such as 2026-03-02",
                ColumnType::Timestamp => {
                    ", such as 2026-03-02T09:30:00, to the microsecond at most"
                }
                ColumnType::TimestampTz => {
                    ", such as 2026-03-02T09:30:00Z, to the microsecond at most"
                }
                ColumnType::Decimal { .. } if value.is_f64() => {
                    "; send one of over 15 digits, counting cents, as a string"
                }
                _ => "",
            };
            let items = value.as_array().filter(|items| Some(items.len()) == self.length);
            let misfit = items.zip(self.kind.element()).and_then(|(items, element)| {
                items.chunks(1).zip(1..).find(|(item, _)| pack(item, element).is_none())
            });
            let culprit = misfit.map(|(item, at)| format!(": value {at} is {}", shown(&item[0])));
            let example = culprit.as_deref().unwrap_or(example);
            format!(
                "`{}` is {}, which does not fit {}{example}",
                self.path.join("."),
                shown(value),
                self.type_name()
            )
        })
    }

    fn type_name(&self) -> String {
        match (self.kind, self.length) {
            (ColumnType::Vector(element), Some(length)) => format!("{element}[{length}]"),
            (kind, _) => kind.to_string(),
        }
    }
}

impl ColumnType {
    /// Whether this text, as programs write it, is exactly a value of the type.
    pub fn accepts(self, text: &str) -> bool {
        match self {
            Self::Int => text.parse::<i64>().is_ok(),
            Self::Float => text.parse().is_ok_and(f64::is_finite),
            Self::Bool => text.parse::<bool>().is_ok(),
            kind => {
                let field = Field { name: String::new(), path: Vec::new(), kind, length: None };
                field.convert(&text.into()).is_ok()
            }
        }
    }
}

impl fmt::Display for Field {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.path.join("."), self.type_name())
    }
}

impl Typed<'_> {
    /// As a value of a `$row` body. Writing to a `ByteBuf` cannot fail.
    pub fn write_value(&self, out: &mut ByteBuf) {
        match self {
            Self::Null => _ = encode::write_nil(out),
            Self::Bool(value) => _ = encode::write_bool(out, *value),
            Self::Int(value) => _ = encode::write_sint(out, *value),
            Self::Float(value) => write_float(out, *value),
            Self::Decimal(units) => _ = encode::write_bin(out, &units.to_le_bytes()),
            Self::Text(text) => _ = encode::write_str(out, text),
            Self::Packed(bytes) => _ = encode::write_bin(out, bytes),
            Self::List(items) => {
                let _ = encode::write_array_len(out, items.len() as u32);
                items.iter().for_each(|item| item.write_value(out));
            }
            Self::Map(entries) => {
                let _ = encode::write_map_len(out, entries.len() as u32);
                for (key, item) in entries {
                    Self::Text(key).write_value(out);
                    item.write_value(out);
                }
            }
        }
    }
}

fn int(value: &Value) -> Option<i64> {
    // Beyond this a float stands for several integers, and the one that was meant is lost.
    const EXACT: f64 = (1_u64 << 53) as f64;
    let whole = || value.as_f64().filter(|float| float.fract() == 0.0 && float.abs() < EXACT);
    value.as_i64().or_else(|| whole().map(|float| float as i64))
}

fn float(value: &Value) -> Option<f64> {
    let whole = value.as_number()?.as_i128();
    value.as_f64().filter(|&float| whole.is_none_or(|whole| whole == float as i128))
}

fn decimal(value: &Value, scale: u8) -> Option<i128> {
    let text = match value {
        Value::String(text) => text.clone(),
        // Rust writes the shortest digits that give the float back, and no exponent.
        Value::Number(number) if number.is_f64() => {
            let text = number.as_f64()?.to_string();
            // Beyond this a float stands for several decimals, and the one that was meant is lost.
            let places = text.trim_start_matches(['-', '0', '.']).replace('.', "");
            let whole_digits = text.trim_start_matches(['-', '0']).split('.').next()?.len();
            let needed = places.len().max(whole_digits + usize::from(scale).min(2));
            (needed <= f64::DIGITS as usize).then_some(text)?
        }
        _ => value.as_number()?.to_string(),
    };
    let (whole, fraction) = text.split_once('.').unwrap_or((&text, ""));
    let (fraction, scale) = (fraction.trim_end_matches('0'), usize::from(scale));
    let plain = whole.ends_with(|c: char| c.is_ascii_digit()) && fraction.len() <= scale;
    plain.then(|| format!("{whole}{fraction:0<scale$}").parse().ok())?
}

/// `26-03-02` would otherwise be of the year 26.
fn with_full_year(value: &Value) -> Option<&str> {
    value.as_str().filter(|text| text.trim_start().find('-') == Some(4))
}

fn is_in_calendar(date: &NaiveDate) -> bool {
    (1..=9999).contains(&date.year())
}

fn micros(time: NaiveDateTime) -> Option<Typed<'static>> {
    let exact = time.and_utc().timestamp_subsec_nanos().is_multiple_of(1000);
    (exact && is_in_calendar(&time.date())).then(|| Typed::Int(time.and_utc().timestamp_micros()))
}

fn pack(items: &[Value], element: Element) -> Option<Vec<u8>> {
    let mut bytes = Vec::with_capacity(items.len() * element.bytes());
    for item in items {
        match element {
            Element::F64 => bytes.extend(float(item)?.to_le_bytes()),
            Element::F32 => {
                bytes.extend(Some(item.as_f64()? as f32).filter(|x| x.is_finite())?.to_le_bytes())
            }
            Element::I64 => bytes.extend(int(item)?.to_le_bytes()),
            Element::I32 => bytes.extend(i32::try_from(int(item)?).ok()?.to_le_bytes()),
        }
    }
    Some(bytes)
}

fn shown(value: &Value) -> String {
    match value {
        Value::Array(items) => format!("an array of {} values", items.len()),
        Value::Object(_) => "an object".to_owned(),
        Value::String(text) => format!("the string {}", quoted(text)),
        other => other.to_string(),
    }
}
