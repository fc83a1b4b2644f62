//! A column of MySQL, whose values must read the same from a `SELECT` and from the binlog.

use cellcube_cube::ColumnType;
use chrono::{DateTime, SecondsFormat};
use encoding_rs::Encoding;
use mysql_async::Value;
use mysql_async::binlog::value::BinlogValue;

use super::Result;
use crate::feeds::replica::{Native, Row};
use crate::outside::database::{Dialect, decimal};
use crate::outside::mysql::Mysql;
use crate::tasks::Fault;

pub(super) struct Column {
    pub title: String,
    /// Such as `int`, and such as `int(10) unsigned`.
    family: String,
    whole: String,
    charset: Option<String>,
    /// A decimal's precision and scale, and a time's digits after the second.
    digits: [i64; 3],
    is_virtual: bool,
    /// Of an enum or a set.
    members: Vec<String>,
}

impl Column {
    /// From a row of `information_schema.columns`.
    pub fn new(row: Row) -> Self {
        let text = |at: usize| row[at].clone().unwrap_or_default();
        let (family, whole) = (text(1).to_lowercase(), text(2));
        Self {
            title: text(0),
            members: if ["enum", "set"].contains(&&*family) { members(&whole) } else { Vec::new() },
            family,
            whole,
            charset: row[3].clone().filter(|own| own != "binary"),
            digits: [4, 5, 6].map(|at| text(at).parse().unwrap_or_default()),
            is_virtual: text(7).contains("VIRTUAL"),
        }
    }

    pub fn native(&self, follows: bool) -> Native {
        const NOT_LOGGED: &str =
            "it cannot be read from the binlog, but a feed with a `schedule` copies it";
        let is_logged = match &*self.family {
            // The library misreads a negative one.
            "time" => !(1..=2).contains(&self.digits[2]),
            // information_schema has a `?` for each sign that takes four bytes.
            "enum" | "set" => !self.whole.contains('?'),
            "inet4" | "inet6" => false,
            _ => self.charset.is_none() || self.encoding().is_some(),
        };
        let kind = self.kind().ok_or("it holds bytes");
        let own = [&*self.whole].into_iter().chain(self.charset.as_deref());
        Native {
            title: self.title.clone(),
            own: Vec::from_iter(own).join(" "),
            kind: if follows && (self.is_virtual || !is_logged) { Err(NOT_LOGGED) } else { kind },
        }
    }

    fn kind(&self) -> Option<ColumnType> {
        Some(match &*self.family {
            "year" | "bit" => ColumnType::Int,
            _ if self.bits().is_some() => ColumnType::Int,
            "float" | "double" => ColumnType::Float,
            "decimal" => decimal(self.digits[0], self.digits[1]),
            "date" => ColumnType::Date,
            "datetime" => ColumnType::Timestamp,
            "timestamp" => ColumnType::TimestampTz,
            "time" | "json" | "binary" | "varbinary" | "uuid" | "inet4" | "inet6" => {
                ColumnType::Text
            }
            _ => self.charset.as_ref().map(|_| ColumnType::Text)?,
        })
    }

    fn bits(&self) -> Option<u32> {
        let all =
            [("tinyint", 8), ("smallint", 16), ("mediumint", 24), ("int", 32), ("bigint", 64)];
        all.into_iter().find(|(name, _)| *name == self.family).map(|(_, bits)| bits)
    }

    fn encoding(&self) -> Option<&'static Encoding> {
        match self.charset.as_deref()? {
            "utf8" | "utf8mb3" | "utf8mb4" | "ascii" => Some(encoding_rs::UTF_8),
            label @ ("latin1" | "latin2" | "cp1250" | "cp1251" | "gbk") => {
                Encoding::for_label(label.as_bytes())
            }
            _ => None,
        }
    }

    /// What a copy selects.
    pub fn selected(&self) -> String {
        let name = Mysql::quoted(&self.title);
        match &*self.family {
            "timestamp" => format!("CONCAT({name}, 'Z')"),
            "binary" | "varbinary" => format!("LOWER(HEX({name}))"),
            // A `FLOAT` would be cut to six digits, and a `DOUBLE(m,d)` to its own.
            "float" | "double" => format!("CAST({name} + 0E0 AS CHAR)"),
            // A bit would come as a byte, and a number with the zeros that it is shown with.
            _ if self.kind().is_some_and(|kind| kind.arrow().is_numeric()) => {
                format!("CAST({name} + 0 AS CHAR)")
            }
            _ => format!("CAST({name} AS CHAR)"),
        }
    }

    pub fn copied(&self, value: Value) -> Result<Option<String>> {
        let Value::Bytes(bytes) = value else { return Ok(None) };
        let text = String::from_utf8(bytes).map_err(|_| {
            Fault::Lasting(format!(
                "`{}` holds bytes that are no text; list it in `ignore`",
                self.title
            ))
        })?;
        // The binlog has JSON parsed, and so not as MySQL would write it.
        let parsed =
            (self.family == "json").then(|| serde_json::from_str::<serde_json::Value>(&text).ok());
        Ok(Some(parsed.flatten().map_or(text, |json| json.to_string())))
    }

    /// `None` if the value is not of this column's type.
    pub fn logged(&self, value: BinlogValue<'_>) -> Option<Option<String>> {
        let hex = |bytes: &[u8]| String::from_iter(bytes.iter().map(|byte| format!("{byte:02x}")));
        // The binlog leaves out the zeros at the end of a value of fixed length.
        let padded = |mut bytes: Vec<u8>, length: usize| {
            bytes.resize(length, 0);
            bytes
        };
        Some(Some(match (&*self.family, Value::try_from(value).ok()?) {
            (_, Value::NULL) => return Some(None),
            ("enum", Value::Int(0)) => String::new(),
            ("enum", Value::Int(number)) => self.members.get(number as usize - 1)?.clone(),
            ("set", Value::Bytes(bits)) => {
                let has = |place: &usize| {
                    bits.get(place / 8).is_some_and(|byte| byte >> (place % 8) & 1 == 1)
                };
                Vec::from_iter(
                    (0..self.members.len()).filter(has).map(|place| &*self.members[place]),
                )
                .join(",")
            }
            // Unless told to, the server does not log whether a column has a sign.
            (_, Value::Int(number)) => self.whole_number(number.cast_unsigned())?,
            (_, Value::UInt(number)) => self.whole_number(number)?,
            ("float", Value::Float(number)) => format!("{:e}", f64::from(number)),
            ("double", Value::Double(number)) => format!("{number:e}"),
            ("date", Value::Date(year, month, day, ..)) => format!("{year:04}-{month:02}-{day:02}"),
            ("datetime", Value::Date(year, month, day, hour, minute, second, micros)) => {
                format!(
                    "{year:04}-{month:02}-{day:02} {hour:02}:{minute:02}:{second:02}{}",
                    self.fraction(micros)
                )
            }
            ("time", Value::Time(is_negative, days, hour, minute, second, micros)) => {
                let (sign, hours) =
                    (if is_negative { "-" } else { "" }, days * 24 + u32::from(hour));
                format!("{sign}{hours:02}:{minute:02}:{second:02}{}", self.fraction(micros))
            }
            ("timestamp", Value::Bytes(text)) => {
                let text = str::from_utf8(&text).ok()?;
                let (seconds, micros) = text.split_once('.').unwrap_or((text, "0"));
                // The second zero stands for the date 0000-00-00.
                let seconds =
                    Some(seconds.parse::<i32>().ok()?.cast_unsigned()).filter(|&own| own > 0)?;
                let time = DateTime::from_timestamp(seconds.into(), 0)?
                    .to_rfc3339_opts(SecondsFormat::Secs, true);
                format!("{} {}{}Z", &time[..10], &time[11..19], self.fraction(micros.parse().ok()?))
            }
            ("year", Value::Bytes(year)) if year == b"1900" => "0".to_owned(),
            ("bit", Value::Bytes(bytes)) => {
                bytes.iter().fold(0_u64, |all, &byte| all << 8 | u64::from(byte)).to_string()
            }
            ("year" | "decimal" | "json", Value::Bytes(text)) => String::from_utf8(text).ok()?,
            ("varbinary", Value::Bytes(bytes)) => hex(&bytes),
            ("binary", Value::Bytes(bytes)) => {
                hex(&padded(bytes, self.whole.split(['(', ')']).nth(1)?.parse().ok()?))
            }
            ("uuid", Value::Bytes(bytes)) => {
                uuid::Uuid::from_slice(&padded(bytes, 16)).ok()?.to_string()
            }
            (_, Value::Bytes(bytes)) => self
                .encoding()?
                .decode_without_bom_handling_and_without_replacement(&bytes)?
                .into_owned(),
            _ => return None,
        }))
    }

    fn whole_number(&self, raw: u64) -> Option<String> {
        let unused = 64 - self.bits()?;
        Some(match self.whole.contains("unsigned") {
            true => (raw << unused >> unused).to_string(),
            false => ((raw << unused).cast_signed() >> unused).to_string(),
        })
    }

    fn fraction(&self, micros: u32) -> String {
        let digits = self.digits[2].clamp(0, 6) as usize;
        format!(".{micros:06}")[..digits + usize::from(digits > 0)].to_owned()
    }
}

/// Of `enum('a','it''s')`.
fn members(whole: &str) -> Vec<String> {
    let (mut members, mut is_inside, mut signs) =
        (Vec::<String>::new(), false, whole.chars().peekable());
    while let Some(sign) = signs.next() {
        let sign = match sign {
            '\'' if !is_inside || signs.next_if_eq(&'\'').is_none() => {
                is_inside = !is_inside;
                members.extend(is_inside.then(String::new));
                continue;
            }
            '\\' => match signs.next() {
                Some('n') => '\n',
                Some('r') => '\r',
                Some('0') => '\0',
                other => other.unwrap_or(sign),
            },
            other => other,
        };
        members.last_mut().filter(|_| is_inside).into_iter().for_each(|member| member.push(sign));
    }
    members
}
