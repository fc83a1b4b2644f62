//! Which tables exist and what has been committed to them, replayed from the log.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use arrow::array::ArrayRef;
use cellcube_store::{AddedId, LogEntry, NewCell, RowKey, Store, TableChange, Version};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;
use uuid::Uuid;

use crate::codec::decode_keys;
use crate::schema::TableSchema;
use crate::{CubeError, Result};

const TABLE_COLUMN: &str = "$table";
const SHAPE_COLUMN: &str = "$shape";
/// Frozen: every table's id derives from it.
const NAMESPACE: Uuid = Uuid::from_bytes(*b"cellcube.tables.");

/// The values of a table's slicers, in the frozen encoding of keys. Empty if it has none.
pub type SliceKey = ByteBuf;
/// The names of a vector's positions.
pub type Labels = Arc<[String]>;
/// By column id. A column that has held only nulls in the slice has no entry.
pub type Shapes = BTreeMap<usize, Shape>;

/// What all the vectors of one column share within one slice.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Shape {
    pub length: usize,
    pub labels: Option<Labels>,
}

/// All that is known of a table without reading its rows.
#[derive(Clone, Debug)]
pub struct TableInfo {
    pub schema: Arc<TableSchema>,
    /// An entry for each slice that has rows.
    pub slices: Arc<BTreeMap<SliceKey, Shapes>>,
    pub rows: u64,
    /// Microseconds since 1970, UTC.
    pub updated: i64,
    /// The source of all its commits, if they share one.
    pub sole_source: Option<String>,
    pub(crate) last_commit: AddedId,
}

impl TableInfo {
    /// An array for each slicer, with a row for each of [`Self::slices`].
    pub fn slicer_values(&self) -> Result<Vec<ArrayRef>> {
        decode_keys(&self.schema, &self.schema.slicers, self.slices.keys())
    }

    pub fn longest_vector(&self) -> usize {
        self.slices.values().flat_map(Shapes::values).map(|shape| shape.length).max().unwrap_or(0)
    }
}

#[derive(Serialize, Deserialize)]
struct ShapeBody {
    table: Uuid,
    slice: SliceKey,
    /// `None` once the slice has lost its last row.
    shapes: Option<Shapes>,
}

#[derive(Default)]
pub(crate) struct Catalog {
    pub version: Version,
    pub tables: Arc<BTreeMap<String, TableInfo>>,
    /// How often each name has been dropped, by the row key of its `$table` cells.
    drops: HashMap<RowKey, u32>,
    history: HashMap<Uuid, Vec<(AddedId, TableChange)>>,
}

impl Catalog {
    pub fn catch_up(&mut self, store: &Store) -> Result<()> {
        let entries = store.log(&[TABLE_COLUMN, SHAPE_COLUMN], &self.version)?;
        // A commit applied in part must not be built on, so a failure starts the replay afresh.
        let applied = entries.into_iter().try_for_each(|entry| self.apply(entry));
        applied.inspect_err(|_| *self = Self::default())
    }

    /// The id that the table of this name has, or will have if it is made now.
    pub fn table_id(&self, name: &str) -> Uuid {
        let row_key = table_row_key(name);
        let drops = self.drops.get(&row_key).copied().unwrap_or(0);
        Uuid::new_v5(&row_key, &drops.to_be_bytes())
    }

    pub fn changes_since(&self, table: Uuid, commit: AddedId) -> Vec<TableChange> {
        let history = self.history.get(&table).map_or(&[][..], Vec::as_slice);
        let start = history.partition_point(|&(number, _)| number <= commit);
        history[start..].iter().map(|(_, change)| change.clone()).collect()
    }

    fn apply(&mut self, LogEntry { commit, catalog }: LogEntry) -> Result<()> {
        let tables = Arc::make_mut(&mut self.tables);
        let number = commit.version.commit_number();
        for cell in catalog {
            match (&*cell.column, cell.body) {
                (TABLE_COLUMN, Some(body)) => {
                    let schema: Arc<TableSchema> = Arc::new(decode(&body)?);
                    let new = TableInfo {
                        schema: schema.clone(),
                        slices: Arc::default(),
                        rows: 0,
                        updated: commit.time,
                        sole_source: Some(commit.source.clone()),
                        last_commit: number,
                    };
                    let table = tables.entry(schema.name.clone()).or_insert(new);
                    table.schema = schema;
                }
                (TABLE_COLUMN, None) => {
                    *self.drops.entry(cell.row_key).or_default() += 1;
                    let named = |name: &String, _: &mut _| table_row_key(name) == cell.row_key;
                    for (_, dropped) in tables.extract_if(.., named) {
                        self.history.remove(&dropped.schema.id);
                    }
                }
                (_, body) => {
                    let ShapeBody { table, slice, shapes } = decode(&body.unwrap_or_default())?;
                    let slices = Arc::make_mut(&mut by_id(tables, table)?.slices);
                    match shapes {
                        Some(shapes) => slices.insert(slice, shapes),
                        None => slices.remove(&slice),
                    };
                }
            }
        }
        for change in commit.tables {
            let table = by_id(tables, change.table)?;
            table.rows = (table.rows + change.counts.added).saturating_sub(change.counts.removed);
            (table.updated, table.last_commit) = (commit.time, number);
            table.sole_source.take_if(|source| *source != commit.source);
            self.history.entry(change.table).or_default().push((number, change));
        }
        self.version = commit.version;
        Ok(())
    }
}

/// The cell that gives a table its schema, or with `None` drops it.
pub(crate) fn table_cell(name: &str, schema: Option<&TableSchema>) -> NewCell {
    NewCell { row_key: table_row_key(name), column: TABLE_COLUMN, body: schema.map(encode) }
}

pub(crate) fn shape_cell(table: Uuid, slice: &SliceKey, shapes: Option<Shapes>) -> NewCell {
    let body = encode(&ShapeBody { table, slice: slice.clone(), shapes });
    NewCell { row_key: Uuid::new_v5(&table, slice), column: SHAPE_COLUMN, body: Some(body) }
}

fn table_row_key(name: &str) -> RowKey {
    Uuid::new_v5(&NAMESPACE, name.as_bytes())
}

fn by_id(tables: &mut BTreeMap<String, TableInfo>, id: Uuid) -> Result<&mut TableInfo> {
    let table = tables.values_mut().find(|table| table.schema.id == id);
    table.ok_or_else(|| CubeError::damaged("a commit", format!("it names an unknown table, {id}")))
}

fn encode<T: Serialize>(value: &T) -> Vec<u8> {
    rmp_serde::to_vec_named(value).expect("catalog cells are plain data")
}

fn decode<T: DeserializeOwned>(body: &[u8]) -> Result<T> {
    rmp_serde::from_slice(body).map_err(|error| CubeError::damaged("the catalog", error))
}
