//! The inserts, updates and deletes of some transactions, of which the last for each key counts.

use arrow::compute::take_arrays;
use arrow::row::{RowConverter, SortField};
use cellcube_cube::Cube;
use cellcube_cube::write::{TableWriter, WriteOptions};
use foldhash::{HashMap, HashSet};
use serde_json::Value;

use super::Result;
use super::mirror::{Mirror, Row, Texts};

/// A reading stops at the end of a transaction once it has this much.
const FULL_BYTES: usize = 16 << 20;
/// For one transaction that is larger, a copy needs less memory.
const MAX_BYTES: usize = 256 << 20;

#[derive(Clone)]
pub(in crate::feeds) enum Field {
    Is(Option<String>),
    /// PostgreSQL leaves a long value out of an update that did not touch it.
    Unchanged,
}

pub(in crate::feeds) struct Changes<'a> {
    cube: &'a Cube,
    pub mirror: &'a Mirror,
    /// When the last transaction committed, in microseconds since 1970.
    pub time: Option<i64>,
    /// Each with whether it is written, and not deleted.
    rows: Vec<(Row, bool)>,
    /// By the text of their keys, the places of as many of the rows as is given.
    latest: (HashMap<Row, usize>, usize),
    bytes: usize,
}

impl<'a> Changes<'a> {
    pub fn new(cube: &'a Cube, mirror: &'a Mirror) -> Self {
        Self { cube, mirror, time: None, rows: Vec::new(), latest: Default::default(), bytes: 0 }
    }

    pub fn is_empty(&self) -> bool {
        self.rows.is_empty()
    }

    pub fn is_full(&self) -> bool {
        self.bytes >= FULL_BYTES
    }

    pub fn is_overfull(&self) -> bool {
        self.bytes >= MAX_BYTES
    }

    pub fn write(&mut self, row: Row) {
        self.push(row, true);
    }

    /// Only its key is read.
    pub fn delete(&mut self, row: &Row) {
        self.push(self.key_of(row), false);
    }

    /// `old` has the key that the row had, if that has changed. Says whether all fields were found.
    pub fn update(&mut self, old: Option<Row>, new: Vec<Field>) -> Result<bool> {
        let is_unchanged = |field: &Field| matches!(field, Field::Unchanged);
        let known = |field| if let Field::Is(text) = field { text } else { None };
        let mut before = Row::new();
        if new.iter().any(is_unchanged) {
            let key = self
                .key_of(&old.clone().unwrap_or_else(|| new.iter().cloned().map(known).collect()));
            let Some(found) = self.standing(key)? else { return Ok(false) };
            before = found;
        }
        old.iter().for_each(|old| self.delete(old));
        let field = |(place, field): (usize, Field)| {
            if is_unchanged(&field) { before[place].take() } else { known(field) }
        };
        self.write(new.into_iter().enumerate().map(field).collect());
        Ok(true)
    }

    pub fn finish(self, message: String) -> Result<TableWriter<'a>> {
        let (schema, mut texts) = (&self.mirror.schema, Texts::new(self.mirror));
        self.rows.iter().for_each(|(row, _)| texts.push(row));
        let rows = texts.take()?;
        // By value, since one key may have two spellings.
        let keys = Vec::from_iter(schema.key.iter().map(|&id| rows.columns[id].clone()));
        let converter = RowConverter::new(
            keys.iter().map(|own| SortField::new(own.data_type().clone())).collect(),
        )?;
        let (keys, mut seen) = (converter.convert_columns(&keys)?, HashSet::default());
        let last =
            (0..self.rows.len() as u32).rev().filter(|&row| seen.insert(keys.row(row as usize)));
        let (written, deleted): (Vec<u32>, Vec<u32>) =
            last.partition(|&row| self.rows[row as usize].1);

        let mut writer = self.mirror.writer(self.cube, WriteOptions::default(), message);
        writer.write(rows.take(&Vec::from_iter(written.into_iter().rev()))?, None)?;
        writer.remove(&take_arrays(
            &rows.columns,
            &arrow::array::UInt32Array::from(deleted),
            None,
        )?);
        Ok(writer)
    }

    fn push(&mut self, row: Row, is_written: bool) {
        self.bytes += size_of_val(&row[..]) + row.iter().flatten().map(String::len).sum::<usize>();
        self.rows.push((row, is_written));
    }

    /// With nulls outside the key.
    fn key_of(&self, row: &Row) -> Row {
        let field = |(place, text): (usize, &Option<String>)| {
            text.as_ref().filter(|_| self.mirror.shape.key.contains(&place)).cloned()
        };
        row.iter().enumerate().map(field).collect()
    }

    /// The row with this key, as the changes so far leave it.
    fn standing(&mut self, key: Row) -> Result<Option<Row>> {
        for place in self.latest.1..self.rows.len() {
            self.latest.0.insert(self.key_of(&self.rows[place].0), place);
        }
        self.latest.1 = self.rows.len();
        if let Some((row, is_written)) = self.latest.0.get(&key).map(|&place| &self.rows[place]) {
            return Ok(is_written.then(|| row.clone()));
        }
        let (Mirror { schema, places, .. }, mut texts) = (self.mirror, Texts::new(self.mirror));
        texts.push(&key);
        let Some(mut stored) = self.cube.stored_rows(schema, &texts.take()?.columns)?.remove(0)
        else {
            return Ok(None);
        };
        let mut row = key;
        for (column, place) in schema.columns.iter().zip(places) {
            let text = match stored[&column.name].take() {
                Value::Null => None,
                Value::String(text) => Some(text),
                other => Some(other.to_string()),
            };
            place.iter().for_each(|&place| row[place] = row[place].take().or(text.clone()));
        }
        Ok(Some(row))
    }
}
