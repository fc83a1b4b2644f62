//! Turns conditions on an index's fields into a range of its keys, and reads one page of it.

use std::ops::{ControlFlow, Range};

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use cellcube_store::{Body, RowKey, Search, prefixed};
use serde::Serialize;
use serde_json::{Map, Value};

use super::{Index, key};
use crate::cells::{DEFAULT_PAGE, check_limit};
use crate::names::{column_name, quoted, suggestion};
use crate::schema::ColumnType;
use crate::{CubeError, Result};

/// A page ends once it holds this much.
const PAGE_BYTES: usize = 8 << 20;

/// What to find in an index.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Lookup {
    /// All must hold, and one must give the index's first field. A number or a boolean may be
    /// given as a string. As in SQL, a null field meets none.
    pub conditions: Vec<(String, Comparison, Value)>,
    /// From the greatest entry down.
    pub descending: bool,
    /// The [`Found::next`] of the page before.
    pub after: Option<String>,
    /// The most entries: 100 by default, up to 10,000.
    pub limit: usize,
}

/// How a field must compare with a value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Comparison {
    /// `=`
    Equal,
    /// `<`
    Less,
    /// `<=`
    LessOrEqual,
    /// `>`
    Greater,
    /// `>=`
    GreaterOrEqual,
}

/// One page of a look-up.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Found {
    /// In the order of the index's fields.
    pub entries: Vec<IndexEntry>,
    /// If there are more, what to give as [`Lookup::after`].
    pub next: Option<String>,
    /// The version at which every entry's cell was current.
    pub version: String,
    /// Says so if some cells have no entry because they do not fit.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<String>,
}

/// A current cell, as an index knows it.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct IndexEntry {
    /// The cell's row.
    pub row_key: RowKey,
    /// The cell's column.
    pub column: String,
    /// The cell's version.
    pub ref_key: u64,
    /// The indexed fields and the copied ones, by name.
    pub fields: Map<String, Value>,
}

impl Default for Lookup {
    fn default() -> Self {
        Self { conditions: Vec::new(), descending: false, after: None, limit: DEFAULT_PAGE }
    }
}

impl Lookup {
    /// Adds a condition.
    pub fn with(mut self, field: &str, comparison: Comparison, value: impl Into<Value>) -> Self {
        self.conditions.push((field.to_owned(), comparison, value.into()));
        self
    }
}

/// A condition, on the bytes of a field.
struct Bound {
    field: usize,
    comparison: Comparison,
    value: Vec<u8>,
}

impl Bound {
    fn admits(&self, stored: &[u8]) -> bool {
        let value = &self.value[..];
        stored != [key::NULL]
            && match self.comparison {
                Comparison::Equal => stored == value,
                Comparison::Less => stored < value,
                Comparison::LessOrEqual => stored <= value,
                Comparison::Greater => stored > value,
                Comparison::GreaterOrEqual => stored >= value,
            }
    }
}

impl Index<'_> {
    pub fn find(&self, lookup: &Lookup) -> Result<Found> {
        let limit = check_limit(lookup.limit)?;
        let bounds =
            lookup.conditions.iter().map(|(name, how, value)| self.bound(name, *how, value));
        let bounds = bounds.collect::<Result<Vec<_>>>()?;
        let shard_key = equal(&bounds, 0).ok_or_else(|| {
            let (index, first) = (&self.name, &self.spec.fields[0].name);
            CubeError::Invalid(format!(
                "a look-up in `{index}` must give its first field, as {first}=VALUE"
            ))
        })?;
        let mut keys = range(&bounds);
        if let Some(after) = &lookup.after {
            let last = URL_SAFE_NO_PAD.decode(after).ok().filter(|key| key.starts_with(shard_key));
            let problem = "`after` must be the `next` of an answer to the same look-up";
            match (last.ok_or_else(|| CubeError::Invalid(problem.to_owned()))?, lookup.descending) {
                (last, true) => keys.end = keys.end.min(last),
                (last, false) => keys.start = keys.start.max([last, vec![0]].concat()),
            }
        }

        let (mut page, mut bytes, mut more) = (Vec::new(), 0, false);
        let mut visit = |whole: &[u8], body: &[u8]| {
            let mut rest = whole;
            let admitted = self.spec.fields.iter().enumerate().all(|(place, field)| {
                let stored = key::take(&mut rest, field.kind);
                bounds.iter().all(|bound| bound.field != place || bound.admits(stored))
            });
            more = admitted && (page.len() == limit || bytes >= PAGE_BYTES);
            if admitted && !more {
                bytes += body.len();
                page.push((whole.to_vec(), body.to_vec()));
            }
            if more { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
        };
        let search = Search { shard_key, keys, descending: lookup.descending };
        let searched = self.cube.store().index(self).search(&search, &mut visit)?;
        let searched = searched.ok_or_else(|| CubeError::Filling(self.name.clone()))?;
        let warning = |example| {
            format!("the index `{}` leaves out cells that do not fit it: {example}", self.name)
        };
        Ok(Found {
            entries: page.iter().map(|(key, body)| self.show(key, body)).collect::<Result<_>>()?,
            next: page.last().filter(|_| more).map(|(key, _)| URL_SAFE_NO_PAD.encode(key)),
            version: searched.version.to_string(),
            warnings: Vec::from_iter(searched.misfit.map(warning)),
        })
    }

    fn bound(&self, name: &str, comparison: Comparison, value: &Value) -> Result<Bound> {
        let fields = &self.spec.fields;
        let Some(place) = fields.iter().position(|field| field.name == column_name(name)) else {
            let hint = suggestion(name, fields.iter().map(|field| &*field.name));
            let problem = format!(
                "the index `{}` has no field {} to look up; {hint}",
                self.name,
                quoted(name)
            );
            return Err(CubeError::Invalid(problem));
        };
        let unquoted = match fields[place].kind {
            ColumnType::Int | ColumnType::Float | ColumnType::Bool => value.as_str(),
            _ => None,
        };
        let unquoted = unquoted.and_then(|text| serde_json::from_str(&text.to_lowercase()).ok());
        let mut bytes = Vec::new();
        key::write(
            &fields[place]
                .convert(unquoted.as_ref().unwrap_or(value))
                .map_err(CubeError::Invalid)?,
            &mut bytes,
        );
        if bytes == [key::NULL] {
            return Err(CubeError::Invalid(format!(
                "a look-up cannot compare {} with null",
                quoted(name)
            )));
        }
        Ok(Bound { field: place, comparison, value: bytes })
    }

    fn show(&self, key: &[u8], body: &[u8]) -> Result<IndexEntry> {
        let damaged =
            || CubeError::damaged(&format!("the index `{}`", self.name), "an entry is cut off");
        let Value::Array(values) = Body::unpack(body)? else { return Err(damaged()) };
        let ref_key = values.first().and_then(Value::as_u64).ok_or_else(damaged)?;
        let names = self.shown_fields().map(|field| field.name.clone());
        Ok(IndexEntry {
            row_key: RowKey::from_bytes(*key.last_chunk().ok_or_else(damaged)?),
            column: self.column().to_owned(),
            ref_key,
            fields: names.zip(values.into_iter().skip(1)).collect(),
        })
    }
}

fn equal(bounds: &[Bound], field: usize) -> Option<&[u8]> {
    let fixes = |bound: &&Bound| bound.field == field && bound.comparison == Comparison::Equal;
    bounds.iter().find(fixes).map(|bound| &bound.value[..])
}

/// The keys that the fields fixed from the left allow, and the bounds on the next one.
fn range(bounds: &[Bound]) -> Range<Vec<u8>> {
    let fixed: Vec<&[u8]> = (0..).map_while(|field| equal(bounds, field)).collect();
    let prefix = fixed.concat();
    let mut keys = prefixed(&prefix);
    for bound in bounds.iter().filter(|bound| bound.field == fixed.len()) {
        let Range { start: at, end: past } = prefixed(&[&prefix, &bound.value[..]].concat());
        keys.start = keys.start.max([&prefix[..], &[key::PRESENT]].concat());
        match bound.comparison {
            Comparison::Less => keys.end = keys.end.min(at),
            Comparison::LessOrEqual => keys.end = keys.end.min(past),
            Comparison::Greater => keys.start = keys.start.max(past),
            Comparison::GreaterOrEqual | Comparison::Equal => keys.start = keys.start.max(at),
        }
    }
    keys
}
