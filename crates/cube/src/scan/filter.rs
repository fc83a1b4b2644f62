//! Finds the live rows that meet every condition, at the least cost that each allows: once for a
//! slice, once for each word of a dictionary, or else row by row among those still left.

use std::sync::Arc;

use arrow::array::{Array, AsArray, UInt32Array, new_null_array};
use arrow::buffer::BooleanBuffer;
use arrow::compute::concat;
use arrow::datatypes::{DataType, UInt16Type};

use super::{Expr, RowExpr, Selection};
use crate::Result;
use crate::schema::TableSchema;
use crate::table::{LiveSegment, Table};

/// The segments of a table that may hold wanted rows, and the conditions yet to be tried on them.
pub struct Scan {
    schema: Arc<TableSchema>,
    segments: Vec<LiveSegment>,
    conditions: Vec<Expr>,
}

impl Scan {
    pub fn new(table: &Table, conditions: &[Expr]) -> Result<Self> {
        let schema = table.info.schema.clone();
        let (by_slice, conditions): (Vec<_>, Vec<_>) =
            conditions.iter().cloned().partition(|expr| schema.are_slicers(expr.columns()));
        let mut segments = Vec::new();
        for slice in table.slices.values() {
            let rows = UInt32Array::from(vec![0]);
            let sample =
                Selection { schema: schema.clone(), segment: slice[0].segment.clone(), rows };
            if !by_slice.iter().try_fold(sample, |rows, expr| rows.filter(&**expr))?.is_empty() {
                segments.extend_from_slice(slice);
            }
        }
        Ok(Self { schema, segments, conditions })
    }

    pub fn segments(&self) -> usize {
        self.segments.len()
    }

    /// The wanted rows of the segment at `index`.
    pub fn select(&self, index: usize) -> Result<Selection> {
        let LiveSegment { segment, live } = &self.segments[index];
        let mut rows = Vec::with_capacity(live.len());
        live.set_slices().for_each(|(start, end)| rows.extend(start as u32..end as u32));
        let all =
            Selection { schema: self.schema.clone(), segment: segment.clone(), rows: rows.into() };
        self.conditions.iter().try_fold(all, |rows, expr| rows.filter(&**expr))
    }
}

impl Selection {
    /// The rows for which `condition` is true.
    pub fn filter(self, condition: &dyn RowExpr) -> Result<Self> {
        if self.is_empty() {
            return Ok(self);
        }
        Ok(match self.filter_by_dictionary(condition) {
            Some(kept) => self.with_rows(kept.into()),
            None => self.keep(&truths(&self.evaluate(condition)?)),
        })
    }

    /// `None` if this way does not apply, or fails: the word at fault may be in no wanted row.
    fn filter_by_dictionary(&self, condition: &dyn RowExpr) -> Option<Vec<u32>> {
        let &[column] = condition.columns() else { return None };
        let coded = self.segment.columns[column].as_dictionary_opt::<UInt16Type>()?;
        let null_code = coded.values().len();
        if null_code > self.len() {
            return None;
        }
        let words = concat(&[coded.values(), &new_null_array(&DataType::Utf8, 1)]).ok()?;
        let passes = truths(&condition.evaluate(vec![words], null_code + 1).ok()?);
        let passes: Vec<u8> = passes.iter().map(u8::from).collect();
        let (codes, nulls) = (&coded.keys().values()[..], coded.nulls());
        let (mut kept, mut count) = (vec![0; self.len()], 0);
        for &row in self.rows.values() {
            let null = nulls.is_some_and(|nulls| nulls.is_null(row as usize));
            kept[count] = row;
            count += usize::from(passes[if null { null_code } else { codes[row as usize].into() }]);
        }
        kept.truncate(count);
        Some(kept)
    }
}

/// Where a condition's result is true, and not false or null.
pub fn truths(result: &dyn Array) -> BooleanBuffer {
    match (result.as_boolean_opt(), result.nulls()) {
        (Some(booleans), Some(nulls)) => booleans.values() & nulls.inner(),
        (Some(booleans), None) => booleans.values().clone(),
        (None, _) => BooleanBuffer::new_unset(result.len()),
    }
}
