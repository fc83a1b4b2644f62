//! Makes the rows of a table that the model declares over cells.
//!
//! Such a row is encoded as a loaded one is, and from there on nothing tells them apart.

use std::collections::HashMap;

use cellcube_store::{Body, Cell, Filter, Origin, RowKey, Store, Version};
use rayon::prelude::*;
use rmp::encode::{self, ByteBuf};
use serde::{Deserialize, Serialize};

use crate::Result;
use crate::catalog::{Shape, Shapes};
use crate::field::Typed;
use crate::model::Declared;

/// Why a row is left out.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Misfit {
    /// The cell to blame, or if a cell is lacking, the row's first.
    pub column: String,
    pub ref_key: u64,
    pub problem: String,
}

pub(crate) enum Row {
    Absent,
    Misfit(Misfit),
    Body(Vec<u8>),
}

impl Declared {
    pub(crate) fn filter(&self) -> Filter {
        let columns = self.sources.iter().map(|source| source.column.clone()).collect();
        Filter { columns: Some(columns), tables: Some(Vec::new()), shard: None }
    }

    pub(super) fn shapes(&self) -> Shapes {
        let lengths = (1..).zip(self.fields()).filter_map(|(id, field)| Some((id, field.length?)));
        lengths.map(|(id, length)| (id, Shape { length, labels: None })).collect()
    }

    /// Which source a cell of [`Self::filter`] is of; `None` if it was never current.
    pub(crate) fn source_of(&self, cell: &Cell) -> Option<usize> {
        let place = self.sources.iter().position(|source| source.column == cell.column);
        place.filter(|_| cell.origin != Origin::Late)
    }

    /// The rows that some of the log touches. Their other cells are read as they are at `until`:
    /// a row that mixes two moments is touched again before the log gets there.
    pub(super) fn touched(
        &self,
        store: &Store,
        cells: &[Cell],
        until: &Version,
    ) -> Result<Vec<(RowKey, Row)>> {
        let (mut places, mut rows) = (HashMap::new(), Vec::new());
        for (cell, source) in cells.iter().filter_map(|cell| Some((cell, self.source_of(cell)?))) {
            let place = *places.entry(cell.row_key).or_insert(rows.len());
            if place == rows.len() {
                rows.push((cell.row_key, vec![None; self.sources.len()]));
            }
            rows[place].1[source] = Some(cell);
        }
        let row = |(row_key, met): (RowKey, Vec<Option<&Cell>>)| {
            let cell = |source: usize| {
                let parts = |cell: Cell| Some((cell.ref_key, cell.body?));
                Ok(match met[source] {
                    Some(cell) => parts(cell.clone()),
                    None => {
                        store.latest(row_key, &self.sources[source].column, until)?.and_then(parts)
                    }
                })
            };
            Ok((row_key, self.row(row_key, cell)?))
        };
        rows.into_par_iter().with_min_len(64).map(row).collect()
    }

    /// `cell` gives the `ref_key` and the stored body of a source's current cell, if it has one.
    pub(crate) fn row(
        &self,
        row_key: RowKey,
        mut cell: impl FnMut(usize) -> Result<Option<(u64, Vec<u8>)>>,
    ) -> Result<Row> {
        let mut out = ByteBuf::new();
        let _ = encode::write_array_len(&mut out, 1 + self.fields().count() as u32);
        Typed::Text(&row_key.to_string()).write_value(&mut out);
        let mut first = None;
        for (place, source) in self.sources.iter().enumerate() {
            let current = cell(place)?;
            let own = current.as_ref().map(|&(ref_key, _)| (&source.column, ref_key));
            first = first.or(own);
            let Some((column, ref_key)) = own.or(first) else { return Ok(Row::Absent) };
            let body =
                current.map(|(_, body)| Body::unpack(&body)).transpose()?.unwrap_or_default();
            for field in &source.fields {
                let problem = match field.read(&body) {
                    Ok(Typed::Null) if self.slicers.contains(&field.name) => {
                        format!(
                            "the slicer `{}` is missing from {}",
                            field.path.join("."),
                            source.column
                        )
                    }
                    Ok(value) => {
                        value.write_value(&mut out);
                        continue;
                    }
                    Err(problem) => problem,
                };
                return Ok(Row::Misfit(Misfit { column: column.clone(), ref_key, problem }));
            }
        }
        Ok(Row::Body(out.into_vec()))
    }
}
