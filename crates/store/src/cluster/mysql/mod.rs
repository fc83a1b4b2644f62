//! Talking to MySQL and MariaDB: connections, the members of a set, and the rows of its tables.
//!
//! Statements are text, so that several share a round trip. Every value in one is a number or is
//! written by [`hex`]; bodies alone travel as parameters.

mod link;
mod member;
mod rows;
mod set;

use std::fmt::{Display, Write};

pub(super) use link::{Link, typed};
pub(super) use member::{Member, Role};
pub(super) use rows::{CELL, HEAD, Head, PINNED, Stored};
pub(super) use set::{Patience, Set};

pub(super) const SCHEMA: &str = include_str!("schema.sql");
/// By the server's clock, so that those of workers need not agree.
pub(super) const NOW_MILLIS: &str = "CAST(UNIX_TIMESTAMP(NOW(3)) * 1000 AS SIGNED)";

pub(super) fn hex(bytes: impl AsRef<[u8]>) -> String {
    let mut text = String::from("X'");
    bytes.as_ref().iter().for_each(|byte| _ = write!(text, "{byte:02x}"));
    text + "'"
}

/// For `IN`.
pub(super) fn list(items: impl IntoIterator<Item = impl Display>) -> String {
    let items = Vec::from_iter(items.into_iter().map(|item| item.to_string()));
    if items.is_empty() { "(NULL)".to_owned() } else { format!("({})", items.join(",")) }
}
