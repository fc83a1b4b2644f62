//! Reads the values that a client binds, from text or from binary.

use std::collections::BTreeMap;
use std::error::Error;

use bytes::{Buf, Bytes};
use cellcube_cube::{ColumnType, quoted};
use cellcube_query::postgres::{PgType, Scalar, array_items};
use cellcube_query::{Parameter, ParameterType};
use chrono::{DateTime, NaiveDate, NaiveDateTime, Utc};
use postgres_types::{FromSql, Type};

use super::failure::{Failure, Result};
use super::rows::are_binary;
use super::values::NEGATIVE;

type Read<T> = std::result::Result<T, Box<dyn Error + Send + Sync>>;

const MAX_DIGITS: usize = 38;

/// Of a statement's parameters: as the client gave them, or as their places show.
#[derive(Clone)]
pub(super) struct Types {
    pub oids: Vec<u32>,
}

impl Types {
    pub fn has(&self, at: usize) -> bool {
        self.oids.get(at).is_some_and(|&oid| oid != 0 && oid != Type::UNKNOWN.oid())
    }

    fn of(&self, at: usize) -> PgType {
        self.oids.get(at).and_then(|&oid| PgType::of_oid(oid)).unwrap_or(Scalar::Text.one())
    }

    pub fn known(&self) -> BTreeMap<String, ParameterType> {
        let of =
            |at| ParameterType { kind: self.of(at).scalar.kind(), is_list: self.of(at).is_array };
        (0..self.oids.len())
            .filter(|&at| self.has(at))
            .map(|at| ((at + 1).to_string(), of(at)))
            .collect()
    }

    pub fn learn(&mut self, found: &BTreeMap<String, ParameterType>) {
        let place = |name: &str| usize::from(name.parse::<u16>().ok()?).checked_sub(1);
        for (at, of) in found.iter().filter_map(|(name, of)| Some((place(name)?, of))) {
            if !self.has(at) {
                self.oids.resize(self.oids.len().max(at + 1), 0);
                self.oids[at] =
                    PgType { is_array: of.is_list, ..PgType::of(&of.kind.arrow()) }.oid();
            }
        }
    }

    pub fn told(&self) -> Vec<u32> {
        (0..self.oids.len())
            .map(|at| if self.has(at) { self.oids[at] } else { Type::TEXT.oid() })
            .collect()
    }
}

pub(super) fn read(
    types: &Types,
    values: &[Option<Bytes>],
    formats: &[i16],
) -> Result<Vec<Parameter>> {
    let (oids, are_binary) = (types.told(), are_binary(formats, values.len())?);
    let one = |(at, (value, is_binary)): (usize, (&Option<Bytes>, bool))| {
        let (name, of) = ((at + 1).to_string(), types.of(at));
        let sent = oids.get(at).and_then(|&oid| Type::from_oid(oid)).unwrap_or(Type::UNKNOWN);
        let read = match value {
            None if of.is_array => Err("an array cannot be null; give an empty one".into()),
            None => Ok(vec![None]),
            Some(bytes) if is_binary => of_binary(&sent, of, bytes),
            Some(bytes) => of_text(of, bytes),
        };
        let values = read.map_err(|cause| {
            Failure::new("22P02", format!("${name} cannot be read as {sent}: {cause}"))
        })?;
        let kind =
            if of.scalar == Scalar::Numeric { decimal_for(&values) } else { of.scalar.kind() };
        Ok(Parameter { name, of: ParameterType { kind, is_list: of.is_array }, values })
    };
    values.iter().zip(are_binary).enumerate().map(one).collect()
}

/// One that rounds none of them, or else a float.
fn decimal_for(values: &[Option<String>]) -> ColumnType {
    let (mut before, mut after) = (1, 0);
    for text in values.iter().flatten().map(|text| text.trim_start_matches(['-', '+'])) {
        let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
        let is_plain = whole.bytes().chain(fraction.bytes()).all(|digit| digit.is_ascii_digit());
        (before, after) = (
            before.max(if is_plain { whole.len() } else { MAX_DIGITS + 1 }),
            after.max(fraction.len()),
        );
    }
    match before + after {
        precision @ ..=MAX_DIGITS => {
            ColumnType::Decimal { precision: precision as u8, scale: after as u8 }
        }
        _ => ColumnType::Float,
    }
}

fn of_text(of: PgType, bytes: &[u8]) -> Read<Vec<Option<String>>> {
    let text = str::from_utf8(bytes)?;
    let items = if of.is_array { array_items(text)? } else { vec![Some(text.to_owned())] };
    items.into_iter().map(|item| item.map(|text| plain(of.scalar, &text)).transpose()).collect()
}

/// JDBC adds its zone to every date and time. Postgres passes over it where the type has none.
fn plain(scalar: Scalar, text: &str) -> Read<String> {
    let typed = text.trim();
    let (day, rest) = typed.split_at(typed.find([' ', 'T']).unwrap_or(typed.len()));
    Ok(match scalar {
        Scalar::Text | Scalar::Json => text.to_owned(),
        Scalar::Bool => match &*typed.to_lowercase() {
            "t" | "true" | "1" | "y" | "yes" | "on" => true.to_string(),
            "f" | "false" | "0" | "n" | "no" | "off" => false.to_string(),
            _ => return Err(format!("{} is neither true nor false", quoted(text)).into()),
        },
        Scalar::Date => day.to_owned(),
        Scalar::Timestamp => {
            format!("{day}{}", rest.split(['+', '-', 'Z']).next().unwrap_or_default().trim_end())
        }
        _ => typed.to_owned(),
    })
}

fn of_binary(sent: &Type, of: PgType, bytes: &[u8]) -> Read<Vec<Option<String>>> {
    let items = match of.is_array {
        true => Vec::<Option<Item>>::from_sql(sent, bytes)?,
        false => vec![Some(Item::from_sql(sent, bytes)?)],
    };
    Ok(items.into_iter().map(|item| Some(item?.0)).collect())
}

/// A value of any type, as text.
struct Item(String);

impl FromSql<'_> for Item {
    fn from_sql(sent: &Type, bytes: &[u8]) -> Read<Self> {
        fn text<'a, T: FromSql<'a> + ToString>(sent: &Type, bytes: &'a [u8]) -> Read<String> {
            Ok(T::from_sql(sent, bytes)?.to_string())
        }
        let read = match PgType::of_oid(sent.oid()).map(|of| of.scalar) {
            _ if *sent == Type::UUID => Ok(uuid::Uuid::from_slice(bytes)?.to_string()),
            Some(Scalar::Bool) => text::<bool>(sent, bytes),
            Some(Scalar::Int2) => text::<i16>(sent, bytes),
            Some(Scalar::Int4) => text::<i32>(sent, bytes),
            Some(Scalar::Int8) => text::<i64>(sent, bytes),
            Some(Scalar::Float4) => Ok(f64::from(f32::from_sql(sent, bytes)?).to_string()),
            Some(Scalar::Float8) => text::<f64>(sent, bytes),
            Some(Scalar::Numeric) => numeric(bytes),
            Some(Scalar::Text | Scalar::Json) => text::<&str>(sent, bytes),
            Some(Scalar::Date) => text::<NaiveDate>(sent, bytes),
            Some(Scalar::Timestamp) => text::<NaiveDateTime>(sent, bytes),
            Some(Scalar::TimestampTz) => Ok(DateTime::<Utc>::from_sql(sent, bytes)?.to_rfc3339()),
            None => Err("the type is not known here; send it as text".into()),
        };
        read.map(Self)
    }

    fn accepts(_: &Type) -> bool {
        true
    }
}

fn numeric(mut bytes: &[u8]) -> Read<String> {
    let (_count, weight) = (bytes.try_get_u16()?, i32::from(bytes.try_get_i16()?));
    let (sign, scale) = (bytes.try_get_u16()?, usize::from(bytes.try_get_u16()?));
    if ![0, NEGATIVE].contains(&sign) || weight > 80 || scale > 320 {
        return Err("it is not finite, or has too many digits; send a float".into());
    }
    let four = |place: i32| {
        let pair =
            usize::try_from(place).ok().and_then(|place| bytes.get(2 * place..2 * place + 2));
        format!("{:04}", pair.map_or(0, |mut pair| pair.get_u16()))
    };
    let whole = String::from_iter((0..=weight).map(four));
    let fraction = String::from_iter((weight + 1..).take(scale.div_ceil(4)).map(four));
    let (sign, point) = (if sign == NEGATIVE { "-" } else { "" }, if scale > 0 { "." } else { "" });
    Ok(format!("{sign}{:0>1}{point}{}", whole.trim_start_matches('0'), &fraction[..scale]))
}
