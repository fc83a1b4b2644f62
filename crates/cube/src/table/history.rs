//! Every change to a table's rows up to a version, read from the log a page at a time.
//!
//! It keeps a few words for each key, and no rows: one that is removed is fetched again.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, StringArray, TimestampMicrosecondArray, UInt32Array};
use arrow::datatypes::{Field, Schema, SchemaRef};
use cellcube_store::{AddedId, Cell, Cursor, Digest, Filter, RowKey, Version};
use roaring::RoaringBitmap;

use super::Placement;
use super::builder::SegmentBuilder;
use super::declared::Row;
use crate::catalog::TableInfo;
use crate::codec::{KEPT_COLUMN, ROW_COLUMN, decode_batch, decode_kept, split_row};
use crate::cube::Cube;
use crate::model::Declared;
use crate::scan::take_column;
use crate::schema::{ColumnType, TableSchema};
use crate::{CubeError, Result};

const PAGE_CELLS: usize = 4096;
const OWN_COLUMNS: [(&str, ColumnType); 3] = [
    ("_change", ColumnType::Text),
    ("_version", ColumnType::Text),
    ("_time", ColumnType::TimestampTz),
];
const ADDED: &str = "added";
const CHANGED: &str = "changed";
const REMOVED: &str = "removed";

pub struct History {
    cube: Arc<Cube>,
    info: TableInfo,
    until: Version,
    /// `None` at the end of the log.
    cursor: Option<Cursor>,
    waiting: VecDeque<Cell>,
    /// The version of the last cell taken, as it is and as text.
    version: (Version, Arc<str>),
    keys: HashMap<RowKey, Known>,
    building: Option<(SegmentBuilder, Vec<Stamp>)>,
    ready: VecDeque<RecordBatch>,
}

#[derive(Default)]
struct Known {
    /// For each source, the `ref_key` and the added id of the cell that holds its values.
    cells: Vec<Option<(u64, AddedId)>>,
    /// Of its row, while it has one.
    digest: Option<Digest>,
    /// For a cell of rows with no key, the ordinals that are there.
    live: RoaringBitmap,
}

#[derive(Clone)]
struct Stamp {
    change: &'static str,
    version: Arc<str>,
    time: i64,
}

impl History {
    /// The table's columns, then `_change`, `_version` and `_time`.
    pub fn schema(table: &TableSchema) -> SchemaRef {
        let own = OWN_COLUMNS.map(|(name, kind)| Arc::new(Field::new(name, kind.arrow(), true)));
        Arc::new(Schema::new([&table.arrow().fields()[..], &own].concat()))
    }

    pub fn new(cube: Arc<Cube>, info: TableInfo, until: Version) -> Self {
        Self {
            version: (until.emptied(), "".into()),
            cube,
            info,
            until,
            cursor: Some(Cursor::default()),
            waiting: VecDeque::new(),
            keys: HashMap::new(),
            building: None,
            ready: VecDeque::new(),
        }
    }

    pub fn next_batch(&mut self) -> Result<Option<RecordBatch>> {
        while self.ready.is_empty() {
            // One cell is kept in hand, since a `$kept` cell may belong with the one before it.
            if let Some(cursor) = self.cursor.take_if(|_| self.waiting.len() < 2) {
                let loaded = || Filter {
                    columns: Some(Vec::new()),
                    tables: Some(vec![self.info.schema.id]),
                    shard: None,
                };
                let filter = self.info.declared.as_deref().map_or_else(loaded, Declared::filter);
                let page = self.cube.store().read_log(&filter, &cursor, &self.until, PAGE_CELLS)?;
                self.cursor = (!page.ended).then_some(page.next);
                self.waiting.extend(page.cells);
                self.flush()?;
            } else if let Some(cell) = self.waiting.pop_front() {
                self.take(cell)?;
            } else {
                self.flush()?;
                break;
            }
        }
        Ok(self.ready.pop_front())
    }

    fn take(&mut self, cell: Cell) -> Result<()> {
        let (cube, declared) = (self.cube.clone(), self.info.declared.clone());
        let (store, (version, text)) = (cube.store(), &mut self.version);
        if declared.is_some() || version.commit_number().0 != cell.ref_key {
            store.move_to(version, &cell)?;
            *text = version.to_string().into();
        }
        if declared.is_none() && cell.column != ROW_COLUMN {
            return self.take_keyless(cell);
        }
        let Some(source) = declared.as_ref().map_or(Some(0), |table| table.source_of(&cell)) else {
            return Ok(());
        };
        let row = |cells: &[Option<(u64, AddedId)>]| {
            let read = |source: usize| {
                let Some((ref_key, added_id)) = cells[source] else { return Ok(None) };
                let own = added_id == cell.added_id;
                let body =
                    if own { cell.body.clone() } else { store.body(cell.row_key, added_id)? };
                Ok(body.map(|body| (ref_key, body)))
            };
            Ok::<_, CubeError>(match &declared {
                Some(table) => match table.row(cell.row_key, read)? {
                    Row::Body(body) => Some(body),
                    Row::Absent | Row::Misfit(_) => None,
                },
                None => read(0)?.map(|(_, body)| body),
            })
        };
        let known = self.keys.entry(cell.row_key).or_default();
        known.cells.resize(declared.as_ref().map_or(1, |table| table.sources.len()), None);
        let before = known.cells.clone();
        known.cells[source] = Some((cell.ref_key, cell.added_id));
        let after = row(&known.cells)?;
        let digest = after.as_deref().map(Digest::of);
        let (change, body) = match (std::mem::replace(&mut known.digest, digest), after) {
            (old, _) if old == digest => return Ok(()),
            (old, Some(body)) => (if old.is_some() { CHANGED } else { ADDED }, body),
            (_, None) => (REMOVED, row(&before)?.unwrap_or_default()),
        };
        self.push(self.stamp(change, &cell), cell.row_key, &body)
    }

    fn take_keyless(&mut self, cell: Cell) -> Result<()> {
        let known = self.keys.entry(cell.row_key).or_default();
        let (is_bitmap, kinds) = (cell.column == KEPT_COLUMN, self.info.schema.kinds());
        let fetched = match (cell.body.is_some() && !is_bitmap, known.cells.first()) {
            (false, Some(&Some((_, rows)))) => self.cube.store().body(cell.row_key, rows)?,
            _ => {
                known.cells = vec![Some((cell.ref_key, cell.added_id))];
                None
            }
        };
        let columns =
            decode_batch(fetched.as_deref().or(cell.body.as_deref()).unwrap_or_default(), &kinds)?;
        let belongs =
            |next: &mut Cell| (next.row_key, next.ref_key) == (cell.row_key, cell.ref_key);
        let last = self.waiting.pop_front_if(belongs);
        let last = last.as_ref().unwrap_or(&cell);
        let after = match &last.body {
            Some(body) if last.column == KEPT_COLUMN => decode_kept(body)?,
            Some(_) => (0..columns[0].len() as u32).collect(),
            None => RoaringBitmap::new(),
        };
        let before = std::mem::replace(&mut known.live, after.clone());
        known.live.optimize();
        for (change, rows) in [(REMOVED, &before - &after), (ADDED, &after - &before)] {
            let stamps = vec![self.stamp(change, &cell); rows.len() as usize];
            self.emit(&columns, &UInt32Array::from_iter_values(rows), &stamps)?;
        }
        Ok(())
    }

    fn stamp(&self, change: &'static str, cell: &Cell) -> Stamp {
        Stamp { change, version: self.version.1.clone(), time: cell.created_at }
    }

    fn push(&mut self, stamp: Stamp, row_key: RowKey, body: &[u8]) -> Result<()> {
        let kinds: Vec<_> = self.info.schema.kinds().into_iter().map(Some).collect();
        let values = split_row(body, kinds.len())?;
        loop {
            let placement =
                || Placement::new(self.cube.memory(), &Default::default(), &self.info.schema);
            let begin = || (SegmentBuilder::new(&kinds, &Arc::new(placement())), Vec::new());
            let (builder, stamps) = self.building.get_or_insert_with(begin);
            if builder.push(row_key, &values)?.is_some() {
                stamps.push(stamp);
                return Ok(());
            }
            self.flush()?;
        }
    }

    fn flush(&mut self) -> Result<()> {
        let Some((builder, stamps)) = self.building.take() else { return Ok(()) };
        let all = UInt32Array::from_iter_values(0..stamps.len() as u32);
        self.emit(builder.finish(&self.info.schema.kinds())?.columns(), &all, &stamps)
    }

    fn emit(&mut self, stored: &[ArrayRef], rows: &UInt32Array, stamps: &[Stamp]) -> Result<()> {
        if rows.is_empty() {
            return Ok(());
        }
        let plain = stored.iter().zip(self.info.schema.kinds());
        let mut columns = plain
            .map(|(column, kind)| take_column(column, kind, rows))
            .collect::<Result<Vec<_>>>()?;
        let times =
            TimestampMicrosecondArray::from_iter_values(stamps.iter().map(|stamp| stamp.time));
        columns
            .push(Arc::new(StringArray::from_iter_values(stamps.iter().map(|stamp| stamp.change))));
        columns.push(Arc::new(StringArray::from_iter_values(
            stamps.iter().map(|stamp| &stamp.version),
        )));
        columns.push(Arc::new(times.with_data_type(ColumnType::TimestampTz.arrow())));
        self.ready.push_back(RecordBatch::try_new(Self::schema(&self.info.schema), columns)?);
        Ok(())
    }
}
