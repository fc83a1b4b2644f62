//! Cells as users meet them, with their bodies as JSON.

use std::time::{Duration, SystemTime};

use cellcube_store::{
    self as store, Body, Cursor, Filter, MAX_REF_KEY, Origin, RowKey, SHARDS, Shard, Store, Version,
};
use serde::{Serialize, Serializer};
use serde_json::Value;

use crate::codec::{KEPT_COLUMN, ROW_COLUMN, ROWS_COLUMN, loaded_json};
use crate::cube::Cube;
use crate::names::{quoted, table_name};
use crate::time::format_instant;
use crate::{CubeError, Result};

/// The most cells, or index entries, in one answer.
pub const MAX_PAGE: usize = 10_000;
pub const DEFAULT_PAGE: usize = 100;

/// One version of one column of a row. It never changes.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Cell {
    /// The row.
    pub row_key: RowKey,
    /// The column. Those of loaded rows start with `$`.
    pub column: String,
    /// The version. The highest is current.
    pub ref_key: u64,
    /// `None` for a tombstone.
    pub body: Option<Value>,
    /// Its place in its database's log.
    pub added_id: u64,
    /// When it was stored.
    #[serde(serialize_with = "instant")]
    pub created_at: SystemTime,
    /// The table, if a load wrote it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub table: Option<String>,
}

/// Which cells of the log to read. With no columns and no tables, it is those of all.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct LogFilter {
    /// The cells that were put to these columns.
    pub columns: Vec<String>,
    /// The rows of these loaded tables.
    pub tables: Vec<String>,
    /// Only those of one shard, from 0 to 4095.
    pub shard: Option<u16>,
}

/// Some of the log.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct LogPage {
    /// Empty only at the end of the log.
    pub cells: Vec<Cell>,
    /// The cursor from which to go on.
    pub next: String,
}

/// Some of a column's versions.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct HistoryPage {
    /// By rising `ref_key`.
    pub cells: Vec<Cell>,
    /// If there are more, the `ref_key` after which to go on.
    pub next: Option<u64>,
}

pub fn parse_row_key(text: &str) -> Result<RowKey> {
    text.parse().map_err(|_| {
        let example = "6f1c2a9e-3b7d-4c58-9a10-52e8d4f7b3c6";
        CubeError::Invalid(format!("the row_key {} is not a UUID, such as {example}", quoted(text)))
    })
}

pub fn parse_ref_key(text: &str) -> Result<u64> {
    text.parse().ok().filter(|&ref_key| ref_key <= MAX_REF_KEY).ok_or_else(|| {
        let text = quoted(text);
        CubeError::Invalid(format!(
            "the ref_key {text} is not a whole number from 0 to {MAX_REF_KEY}"
        ))
    })
}

/// Gets from a cube's store, or from whichever of its replicas answers.
pub struct Getter<'a> {
    cube: &'a Cube,
    stale: Option<Store>,
}

impl Getter<'_> {
    fn store(&self) -> &Store {
        self.stale.as_ref().unwrap_or(self.cube.store())
    }

    pub fn version(&self, at: Option<&str>) -> Result<Version> {
        match (&self.stale, at) {
            (Some(store), None) => Ok(store.version()?),
            _ => self.cube.version(at),
        }
    }

    /// One version, which may be a tombstone; or with no `ref_key` the current cell, which is none.
    pub fn cell(
        &self,
        row_key: RowKey,
        column: &str,
        ref_key: Option<u64>,
        at: &Version,
    ) -> Result<Option<Cell>> {
        check_readable(column)?;
        let stored = match ref_key {
            Some(ref_key) => self.store().cell(row_key, column, ref_key, at)?,
            None => self.store().latest(row_key, column, at)?.filter(|cell| cell.body.is_some()),
        };
        stored.map(|cell| self.cube.show(&cell)).transpose()
    }

    /// The current cell of each column.
    pub fn row(&self, row_key: RowKey, at: &Version) -> Result<Vec<Cell>> {
        let mut stored = self.store().row(row_key, at)?;
        stored.retain(|cell| cell.body.is_some());
        self.cube.show_all(&stored)
    }

    pub fn cell_history(
        &self,
        row_key: RowKey,
        column: &str,
        after: Option<u64>,
        limit: usize,
        at: &Version,
    ) -> Result<HistoryPage> {
        check_readable(column)?;
        let ref_keys = after.map_or(0, |after| after.saturating_add(1))..=MAX_REF_KEY;
        let (stored, more) =
            self.store().history(row_key, column, ref_keys, check_limit(limit)?, at)?;
        let next = stored.last().filter(|_| more).map(|last| last.ref_key);
        Ok(HistoryPage { cells: self.cube.show_all(&stored)?, next })
    }
}

impl Cube {
    /// With `is_stale`, a get may miss the latest writes, and needs no primary.
    pub fn getter(&self, is_stale: bool) -> Getter<'_> {
        Getter { cube: self, stale: is_stale.then(|| self.store().stale()) }
    }

    /// Gives the cursor twice: for users, and to go on with.
    pub fn read_log(
        &self,
        filter: &LogFilter,
        after: &Cursor,
        until: &Version,
        limit: usize,
    ) -> Result<(LogPage, Cursor)> {
        if filter.shard.is_some_and(|shard| u64::from(shard) >= SHARDS) {
            return Err(CubeError::Invalid(format!(
                "a shard is a number from 0 to {}",
                SHARDS - 1
            )));
        }
        filter.columns.iter().try_for_each(|column| store::check_column(column))?;
        let mut wanted = Filter { shard: filter.shard.map(Shard), ..Filter::default() };
        if !filter.columns.is_empty() || !filter.tables.is_empty() {
            let (catalog, mut tables) = (self.catalog()?, Vec::new());
            for name in &filter.tables {
                let name = table_name(name)?;
                let ids = catalog.ids_of(&name);
                if ids.is_empty() {
                    catalog.outline(&self.home).loaded_info(&name)?;
                }
                tables.extend(ids);
            }
            (wanted.columns, wanted.tables) = (Some(filter.columns.clone()), Some(tables));
        }
        let page = self.store().read_log(&wanted, after, until, check_limit(limit)?)?;
        Ok((LogPage { cells: self.show_all(&page.cells)?, next: page.next.to_string() }, page.next))
    }

    pub fn show_all(&self, stored: &[store::Cell]) -> Result<Vec<Cell>> {
        stored.iter().map(|cell| self.show(cell)).collect()
    }

    pub(crate) fn show(&self, cell: &store::Cell) -> Result<Cell> {
        let (stored, mut table) = (cell.body.as_deref(), None);
        let body = match cell.origin {
            Origin::Loaded { table: id, schema_version } => {
                let schema = self.schema(id, schema_version)?;
                table = Some(schema.name.clone());
                stored.map(|body| loaded_json(&schema, &cell.column, body)).transpose()?
            }
            _ => stored.map(Body::unpack).transpose()?,
        };
        Ok(Cell {
            row_key: cell.row_key,
            column: cell.column.clone(),
            ref_key: cell.ref_key,
            body,
            added_id: cell.added_id.0,
            created_at: SystemTime::UNIX_EPOCH
                + Duration::from_micros(cell.created_at.unsigned_abs()),
            table,
        })
    }
}

fn check_readable(column: &str) -> Result<()> {
    match column {
        ROW_COLUMN | ROWS_COLUMN | KEPT_COLUMN => Ok(()),
        _ => Ok(store::check_column(column)?),
    }
}

pub(crate) fn check_limit(limit: usize) -> Result<usize> {
    let refusal = || CubeError::Invalid(format!("a limit must be from 1 to {MAX_PAGE}"));
    (1..=MAX_PAGE).contains(&limit).then_some(limit).ok_or_else(refusal)
}

fn instant<S: Serializer>(time: &SystemTime, out: S) -> std::result::Result<S::Ok, S::Error> {
    let since = time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
    out.serialize_str(&format_instant(since.as_micros() as i64))
}
