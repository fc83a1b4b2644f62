//! Sorts rows into groups: within each segment by small codes, then across segments by value.

use std::hash::Hash;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, UInt32Array};
use arrow::datatypes::{DataType, Float64Type, UInt16Type};
use arrow::row::{RowConverter, Rows, SortField};
use foldhash::{HashMap, HashMapExt};

use super::{Expr, RowExpr, Selection};
use crate::Result;
use crate::schema::ColumnType;
use crate::table::wholes;

/// The wanted rows of one segment, by group.
pub(crate) struct Grouped {
    pub selection: Selection,
    /// For each selected row, its group within this segment.
    pub codes: Vec<u32>,
    /// For each of those groups, its number among the [`Groups`] that it has been entered in.
    pub numbers: Vec<usize>,
}

/// Groups, numbered in the order in which they are met. With no keys there is one, even of no rows.
#[derive(Debug)]
pub(crate) struct Groups {
    converter: RowConverter,
    keys: Rows,
    numbers: HashMap<Box<[u8]>, usize>,
    count: usize,
}

impl Groups {
    pub fn new(keys: &[(Expr, DataType)]) -> Result<Self> {
        let fields = keys.iter().map(|(_, data_type)| SortField::new(data_type.clone()));
        let converter = RowConverter::new(fields.collect())?;
        let (stored, count) = (converter.empty_rows(0, 0), usize::from(keys.is_empty()));
        Ok(Self { converter, keys: stored, numbers: HashMap::new(), count })
    }

    pub fn count(&self) -> usize {
        self.count
    }

    pub fn bytes(&self) -> usize {
        /// What a key takes in the map, beside its own bytes.
        const ENTRY_BYTES: usize = 48;
        2 * self.keys.size() + ENTRY_BYTES * self.count
    }

    /// An array for each key, with a row for each of these groups.
    pub fn keys(&self, groups: impl Iterator<Item = usize>) -> Result<Vec<ArrayRef>> {
        let stored = groups.take(self.keys.num_rows()).map(|group| self.keys.row(group));
        Ok(self.converter.convert_rows(stored)?)
    }

    /// The number of each row of `keys`, which has an array for each key.
    pub fn number(&mut self, keys: &[ArrayRef]) -> Result<Vec<usize>> {
        if keys.is_empty() {
            return Ok(vec![0]);
        }
        let values = self.converter.convert_columns(keys)?;
        let number = |value: arrow::row::Row<'_>| {
            self.numbers.get(value.data()).copied().unwrap_or_else(|| {
                self.numbers.insert(value.data().into(), self.count);
                self.keys.push(value);
                self.count += 1;
                self.count - 1
            })
        };
        Ok(values.iter().map(number).collect())
    }
}

/// Each selected row's group within the segment, and an array for each key with a row for each group.
pub(crate) fn group_segment(
    selection: &Selection,
    keys: &[(Expr, DataType)],
) -> Result<(Vec<u32>, Vec<ArrayRef>)> {
    let codes = Codes::of_all(selection, keys.iter().map(|(key, _)| selection.codes(&**key)))?;
    let firsts = selection.at(&codes.firsts);
    let values = keys.iter().map(|(key, _)| Ok(without_negative_zero(firsts.evaluate(&**key)?)));
    Ok((codes.of_rows, values.collect::<Result<_>>()?))
}

/// Rows have equal codes exactly where they have equal values. Codes count up as they are met.
struct Codes {
    of_rows: Vec<u32>,
    /// For each code, the place of the first row that has it.
    firsts: Vec<u32>,
}

impl Selection {
    /// Evaluates `expr` once for each mix of its inputs. Gives each row's place among the results.
    pub(super) fn evaluate_distinct(&self, expr: &dyn RowExpr) -> Result<(Vec<u32>, ArrayRef)> {
        let inputs = Codes::of_all(self, expr.columns().iter().map(|&id| self.column_codes(id)))?;
        Ok((inputs.of_rows, self.at(&inputs.firsts).evaluate(expr)?))
    }

    fn codes(&self, expr: &dyn RowExpr) -> Result<Codes> {
        if expr.is_column() {
            return self.column_codes(expr.columns()[0]);
        }
        use ColumnType::{Bool, Date, Int, Text};
        let repeats =
            |&id: &usize| matches!(self.schema.columns[id].kind, Text | Int | Date | Bool);
        if !expr.columns().iter().all(repeats) {
            return Codes::of_values(self.evaluate(expr)?);
        }
        let (places, results) = self.evaluate_distinct(expr)?;
        let results = Codes::of_values(results)?;
        let codes = places.iter().map(|&place| results.of_rows[place as usize] as usize);
        Ok(Codes::of_small(codes, results.firsts.len()))
    }

    fn column_codes(&self, id: usize) -> Result<Codes> {
        if self.schema.slicers.contains(&id) {
            return Ok(Codes::constant(self.len()));
        }
        let Some(coded) = self.segment.column(id).as_dictionary_opt::<UInt16Type>() else {
            return Codes::of_values(self.column(id)?);
        };
        let (codes, null) = (&coded.keys().values()[..], coded.values().len());
        let rows = self.rows.values().iter().map(|&row| row as usize);
        Ok(match coded.nulls() {
            None => Codes::of_small(rows.map(|row| codes[row].into()), null + 1),
            Some(nulls) => {
                let code = |row| if nulls.is_null(row) { null } else { codes[row].into() };
                Codes::of_small(rows.map(code), null + 1)
            }
        })
    }

    fn at(&self, places: &[u32]) -> Self {
        let rows = places.iter().map(|&place| self.rows.value(place as usize));
        self.with_rows(UInt32Array::from_iter_values(rows))
    }
}

impl Codes {
    fn constant(rows: usize) -> Self {
        Self { of_rows: vec![0; rows], firsts: vec![0] }
    }

    fn of_all(selection: &Selection, parts: impl Iterator<Item = Result<Self>>) -> Result<Self> {
        let mut all: Option<Self> = None;
        for part in parts {
            let part = part?;
            all = Some(match all {
                Some(so_far) if part.firsts.len() == 1 => so_far,
                Some(so_far) if so_far.firsts.len() > 1 => {
                    let (pairs, count) =
                        (so_far.of_rows.iter().zip(&part.of_rows), part.firsts.len());
                    let both =
                        pairs.map(|(&first, &second)| first as usize * count + second as usize);
                    Self::of_small(both, so_far.firsts.len() * count)
                }
                _ => part,
            });
        }
        Ok(all.unwrap_or_else(|| Self::constant(selection.len())))
    }

    fn of_values(values: ArrayRef) -> Result<Self> {
        if let Some(wholes) = wholes(&values) {
            let value = |row| values.is_valid(row).then(|| wholes[row]);
            return Ok(match values.null_count() {
                0 => Self::of_any(wholes.iter()),
                _ => Self::of_any((0..values.len()).map(value)),
            });
        }
        if let Some(texts) = values.as_string_opt::<i32>() {
            return Ok(Self::of_any(texts.iter()));
        }
        let converter = RowConverter::new(vec![SortField::new(values.data_type().clone())])?;
        Ok(Self::of_any(converter.convert_columns(&[without_negative_zero(values)])?.iter()))
    }

    /// Every item is below `count`. A plain array numbers them, unless clearing it would cost more.
    fn of_small(items: impl ExactSizeIterator<Item = usize>, count: usize) -> Self {
        if count > 2048 + 16 * items.len() {
            return Self::of_any(items);
        }
        let (mut seen, mut of_rows, mut firsts) =
            (vec![u32::MAX; count], vec![0; items.len()], Vec::new());
        for (place, (code, item)) in of_rows.iter_mut().zip(items).enumerate() {
            let own = &mut seen[item];
            if *own == u32::MAX {
                std::hint::cold_path();
                *own = firsts.len() as u32;
                firsts.push(place as u32);
            }
            *code = *own;
        }
        Self { of_rows, firsts }
    }

    fn of_any<T: Eq + Hash>(items: impl Iterator<Item = T>) -> Self {
        let (mut seen, mut firsts) = (HashMap::new(), Vec::new());
        let codes = items.enumerate().map(|(place, item)| {
            let code = *seen.entry(item).or_insert(firsts.len() as u32);
            if code as usize == firsts.len() {
                firsts.push(place as u32);
            }
            code
        });
        Self { of_rows: codes.collect(), firsts }
    }
}

/// Adding zero makes -0 into 0, so that the two are one group.
fn without_negative_zero(values: ArrayRef) -> ArrayRef {
    match values.as_primitive_opt::<Float64Type>() {
        Some(floats) => Arc::new(floats.unary::<_, Float64Type>(|x| x + 0.0)),
        None => values,
    }
}
