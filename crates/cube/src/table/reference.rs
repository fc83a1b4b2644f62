//! A table made ready to be joined to: for any values of some columns, at most one row.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, UInt32Array, new_empty_array};
use arrow::compute::concat;
use arrow::datatypes::Date32Type;
use arrow::row::{RowConverter, SortField};
use foldhash::{HashMap, HashMapExt};

use super::{Open, Table};
use crate::Result;
use crate::checkpoint::Checked;
use crate::scan::take_column;

/// How rows are found. The columns cover the table's key.
#[derive(Clone, Debug, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
pub struct Matching {
    pub equal: Vec<usize>,
    /// A column of dates, in which the latest on or before the wanted one is taken.
    pub as_of: Option<usize>,
}

#[derive(Debug)]
pub struct Reference {
    /// Differs between any two references, and so between versions of a table.
    pub stamp: u64,
    /// By column id, and `None` for vectors.
    columns: Vec<Option<ArrayRef>>,
    converter: RowConverter,
    /// Where in `dated` the rows with each key are.
    keys: HashMap<Box<[u8]>, Range<u32>>,
    /// Dates and rows, oldest first within each key.
    dated: Vec<(i32, u32)>,
}

impl Table {
    pub fn reference(&self, matching: &Matching) -> Result<Arc<Reference>> {
        let mut known = self.references.lock();
        if !known.contains_key(matching) {
            known.insert(matching.clone(), Arc::new(Reference::new(self, matching)?));
        }
        Ok(known[matching].clone())
    }

    fn whole_column(&self, slices: &[Open], id: usize) -> Result<ArrayRef> {
        let kind = self.info.schema.columns[id].kind;
        let mut pieces = vec![new_empty_array(&kind.arrow())];
        for part in slices.iter().flat_map(|open| open.parts.iter()) {
            let rows = UInt32Array::from_iter_values(part.live.set_indices_u32());
            pieces.push(take_column(part.segment.column(id), kind, &rows)?);
        }
        Ok(concat(&pieces.iter().map(Arc::as_ref).collect::<Vec<_>>())?)
    }
}

impl Reference {
    fn new(table: &Table, Matching { equal, as_of }: &Matching) -> Result<Self> {
        let kinds = table.info.schema.kinds();
        let slices = table.open(&Vec::from_iter(table.slices.keys()), Checked::Scalars)?;
        let column =
            |id: usize| kinds[id].element().is_none().then(|| table.whole_column(&slices, id));
        let columns = (0..kinds.len()).map(|id| column(id).transpose());
        let fields = equal.iter().map(|&id| SortField::new(kinds[id].arrow()));
        let mut this = Self {
            stamp: super::next_stamp(),
            columns: columns.collect::<Result<_>>()?,
            converter: RowConverter::new(fields.collect())?,
            keys: HashMap::new(),
            dated: Vec::new(),
        };

        let keys: Vec<_> = equal.iter().map(|&id| this.column(id).clone()).collect();
        let encoded = this.converter.convert_columns(&keys)?;
        let dates = as_of.map(|id| this.column(id).as_primitive::<Date32Type>().clone());
        let entry = |row: usize| {
            let key = if keys.is_empty() { &[][..] } else { encoded.row(row).data() };
            (key, dates.as_ref().map_or(0, |dates| dates.value(row)), row as u32)
        };
        let rows =
            0..slices.iter().flat_map(|open| open.parts.iter()).map(|part| part.live_rows).sum();
        // A null equals nothing.
        let whole = rows.filter(|&row| keys.iter().all(|key| key.is_valid(row)));
        let mut entries: Vec<_> = whole.map(entry).collect();
        entries.sort_unstable();
        for alike in entries.chunk_by(|a, b| a.0 == b.0) {
            let start = this.dated.len() as u32;
            this.dated.extend(alike.iter().map(|&(_, date, row)| (date, row)));
            this.keys.insert(alike[0].0.into(), start..this.dated.len() as u32);
        }
        Ok(this)
    }

    /// A column that holds no vectors, with a value for each row that [`Self::find`] can give.
    pub fn column(&self, id: usize) -> &ArrayRef {
        self.columns[id].as_ref().expect("vectors are not looked up")
    }

    /// The row that matches each of `rows` rows, or null. `wanted` has an array for each equal
    /// column, and then one of dates if the matching has those.
    pub fn find(&self, wanted: &[ArrayRef], rows: usize, as_of: bool) -> Result<UInt32Array> {
        let (keys, dates) = wanted.split_at(wanted.len() - usize::from(as_of));
        let encoded = self.converter.convert_columns(keys)?;
        let dates = dates.first().map(|dates| dates.as_primitive::<Date32Type>());
        let find = |row: usize| {
            let key = if keys.is_empty() { &[][..] } else { encoded.row(row).data() };
            let Range { start, end } = *self.keys.get(key)?;
            let mut dated = &self.dated[start as usize..end as usize];
            if let Some(dates) = dates {
                let wanted = dates.is_valid(row).then(|| dates.value(row))?;
                dated = &dated[..dated.partition_point(|&(date, _)| date <= wanted)];
            }
            Some(dated.last()?.1)
        };
        Ok((0..rows).map(find).collect())
    }
}
