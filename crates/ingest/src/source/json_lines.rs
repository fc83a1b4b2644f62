//! Reads JSON Lines, an object to a line, as chunks of text columns.
//!
//! A value is taken as it is written, a string without its quotes, so that types are found as
//! they are in CSV and no number is rounded on the way.

use std::collections::{HashMap, HashSet};
use std::fmt;
use std::io::{BufRead, BufReader, Read};
use std::sync::Arc;

use arrow::array::{ArrayBuilder, ArrayRef, StringBuilder};
use cellcube_cube::{Place, quoted};
use serde::de::{Deserialize, Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;

use super::records::MAX_RECORD_BYTES;
use super::{CHUNK_BYTES, CHUNK_ROWS, Chunk, Input, SourceColumn};
use crate::error::invalid;
use crate::{DecimalMark, LoadError, Result};

const MAX_KEYS: usize = 10_000;

/// Every key that any line has, in the order of their first lines.
pub(super) fn columns(
    input: &Input,
    place: &Place,
    mark: Option<DecimalMark>,
) -> Result<Vec<SourceColumn>> {
    let (mut places, mut columns) = (HashMap::new(), Vec::new());
    // The columns that have a number in quotes, with a mark that is no decimal point.
    let mut otherwise_marked = HashSet::new();
    let marks = if mark == Some(DecimalMark::Comma) { &[',', '.'][..] } else { &[','] };
    objects(input, place, |line, _, members| {
        for (key, value) in members {
            let at = *places.entry(key.clone()).or_insert(columns.len());
            if at == MAX_KEYS {
                return Err(place
                    .at(line)
                    .error(None, format!("the lines have over {MAX_KEYS} keys"))
                    .into());
            }
            if at == columns.len() {
                columns.push(SourceColumn::text(key.trim()));
            }
            let text = value.get();
            let is_bare = text.starts_with(|c: char| c.is_ascii_digit() || "-[".contains(c));
            columns[at].has_plain_numbers |= is_bare && text.contains(['.', '[']);
            let is_digits = || text.chars().all(|c| c.is_ascii_digit() || "\" +-.,".contains(c));
            otherwise_marked
                .extend((!is_bare && text.contains(marks) && is_digits()).then_some(at));
            if columns[at].has_plain_numbers && otherwise_marked.contains(&at) {
                let problem = "it has bare fractions, and quoted numbers that may have another \
                               decimal mark; write all of them in one way";
                return Err(place.at(line).error(Some(&key), problem).into());
            }
        }
        Ok(())
    })?;
    if columns.is_empty() {
        return Err(invalid!("{} is empty; it needs an object on each line", place.file));
    }
    Ok(columns)
}

pub(super) fn read(
    input: &Input,
    place: &Place,
    columns: &[SourceColumn],
    visit: &mut dyn FnMut(Chunk) -> Result<()>,
) -> Result<()> {
    let places: HashMap<&str, usize> =
        columns.iter().map(|column| &*column.title).zip(0..).collect();
    let mut builders: Vec<_> = columns.iter().map(|_| StringBuilder::with_capacity(0, 0)).collect();
    let (mut numbers, mut start, mut end) = (Vec::new(), 0, 0);
    let mut flush = |builders: &mut [StringBuilder], numbers: &mut Vec<u64>, bytes_read| {
        let columns =
            builders.iter_mut().map(|builder| Arc::new(builder.finish()) as ArrayRef).collect();
        visit(Chunk { columns, numbers: std::mem::take(numbers), bytes_read })
    };
    objects(input, place, |line, bytes_read, members| {
        for (key, value) in members {
            let error = |problem: String| LoadError::from(place.at(line).error(None, problem));
            let builder = places.get(key.trim()).map(|&at| &mut builders[at]);
            let Some(builder) = builder.filter(|builder| builder.len() == numbers.len()) else {
                return Err(error(format!(
                    "the key {} is given twice; give it once",
                    quoted(&key)
                )));
            };
            let text = match value.get() {
                "null" => String::new(),
                text if text.starts_with('"') => {
                    serde_json::from_str(text).map_err(|e| error(e.to_string()))?
                }
                text => text.to_owned(),
            };
            builder.append_option(Some(text).filter(|text| !text.trim().is_empty()));
        }
        numbers.push(line);
        builders.iter_mut().for_each(|builder| builder.append_nulls(numbers.len() - builder.len()));
        end = bytes_read;
        if numbers.len() == CHUNK_ROWS || end - start >= CHUNK_BYTES as u64 {
            start = end;
            flush(&mut builders, &mut numbers, end)?;
        }
        Ok(())
    })?;
    if numbers.is_empty() { Ok(()) } else { flush(&mut builders, &mut numbers, end) }
}

/// Visits each line that is not blank, with its number and how far into the file it ends.
fn objects(
    input: &Input,
    place: &Place,
    mut visit: impl FnMut(u64, u64, Vec<(String, &RawValue)>) -> Result<()>,
) -> Result<()> {
    let (mut lines, mut text, mut bytes_read) = (BufReader::new(input.open()?), Vec::new(), 0);
    for line in 1.. {
        text.clear();
        let read = (&mut lines).take(MAX_RECORD_BYTES as u64).read_until(b'\n', &mut text);
        let read = read.map_err(LoadError::reading(&place.file))?;
        bytes_read += read as u64;
        let error = |problem| LoadError::from(place.at(line).error(None, problem));
        match text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&text).trim_ascii() {
            _ if read == 0 => break,
            _ if read == MAX_RECORD_BYTES => {
                return Err(error(format!("a line may have at most {} MiB", read >> 20)));
            }
            [] => {}
            json => {
                let Members(members) = serde_json::from_slice(json).map_err(|cause| {
                    let cause = cause.to_string().replace("line 1 column", "character");
                    let has = |word: &str| memchr::memmem::find(json, word.as_bytes()).is_some();
                    let remedy = match json[0] {
                        b'[' => {
                            "JSON Lines has one whole object on each line, and no array around them"
                        }
                        _ if has("}\r{") => "its lines end with CR alone; end them with LF",
                        _ if has("NaN") || has("Infinity") => {
                            "JSON has no NaN or Infinity; write null"
                        }
                        _ => "JSON Lines has one whole object on each line, and no comments",
                    };
                    error(format!("{cause}; {remedy}"))
                })?;
                visit(line, bytes_read, members)?;
            }
        }
    }
    Ok(())
}

/// An object's members, as written: a map would hide a key that is there twice.
struct Members<'a>(Vec<(String, &'a RawValue)>);

impl<'de> Deserialize<'de> for Members<'de> {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        input.deserialize_map(Self(Vec::new()))
    }
}

impl<'de> Visitor<'de> for Members<'de> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut input: A) -> Result<Self, A::Error> {
        while let Some(member) = input.next_entry()? {
            self.0.push(member);
        }
        Ok(self)
    }
}
