//! Instants as users write and read them.

use chrono::{DateTime, FixedOffset, SecondsFormat};

/// RFC 3339, or without its seconds. A URL turns the offset's `+` into a space, which counts too.
pub(crate) fn parse_instant(text: &str) -> Option<DateTime<FixedOffset>> {
    let (date, time) = text.trim().split_once(['T', 't', ' '])?;
    let plain = format!("{date}T{}", time.to_uppercase().replace(" UTC", "Z"));
    let plain = plain.replace(" +", "+").replace(" -", "-").replace(' ', "+");
    let read = |format| DateTime::parse_from_str(&plain, format).ok();
    read("%Y-%m-%dT%H:%M:%S%.f%#z").or_else(|| read("%Y-%m-%dT%H:%M%#z"))
}

/// From microseconds since 1970.
pub fn format_instant(micros: i64) -> String {
    let time = DateTime::from_timestamp_micros(micros).unwrap_or_default();
    time.to_rfc3339_opts(SecondsFormat::Micros, true)
}
