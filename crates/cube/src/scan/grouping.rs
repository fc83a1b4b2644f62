//! Sorts rows into groups: within each segment by small codes, then across segments by value.

use std::hash::Hash;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, UInt32Array};
use arrow::compute::take;
use arrow::datatypes::{DataType, Float64Type, UInt16Type};
use arrow::row::{RowConverter, Rows, SortField};
use foldhash::{HashMap, HashMapExt};
use rayon::prelude::*;

use super::{Expr, RowExpr, Scan, Selection};
use crate::Result;

/// Up to this many combinations of codes are numbered through a plain array, not a hash table.
const DENSE_CODES: usize = 1 << 16;

/// The wanted rows of one segment, by group.
pub struct Grouped {
    pub selection: Selection,
    /// For each selected row, its group within this segment.
    pub codes: Vec<u32>,
    /// For each of those groups, its number in the whole table. Filled in when it is merged.
    pub numbers: Vec<usize>,
}

/// The groups of a whole table, numbered in the order of their first rows.
pub struct Groups {
    converter: RowConverter,
    keys: Rows,
    numbers: HashMap<Box<[u8]>, usize>,
    count: usize,
}

impl Groups {
    /// Groups the rows of `scan` by `keys`, of the given types. With no keys there is one group,
    /// even of no rows. `partial` works on segments side by side; `merge` takes its results in
    /// order, with the number of groups so far.
    pub fn find<P: Send>(
        scan: &Scan,
        keys: &[(Expr, DataType)],
        partial: impl Fn(&Grouped) -> Result<P> + Sync,
        mut merge: impl FnMut(Grouped, P, usize) -> Result<()>,
    ) -> Result<Self> {
        let fields = keys.iter().map(|(_, data_type)| SortField::new(data_type.clone()));
        let converter = RowConverter::new(fields.collect())?;
        let (stored, count) = (converter.empty_rows(0, 0), usize::from(keys.is_empty()));
        let mut groups = Self { converter, keys: stored, numbers: HashMap::new(), count };
        let segments: Vec<usize> = (0..scan.segments()).collect();
        for wave in segments.chunks(8 * rayon::current_num_threads()) {
            let work = |&index: &usize| {
                let selection = scan.select(index)?;
                if selection.is_empty() {
                    return Ok(None);
                }
                let (grouped, values) = group_segment(selection, keys, &groups.converter)?;
                Ok(Some((partial(&grouped)?, grouped, values)))
            };
            // Collected apart from their errors, so that the error reported is always the first.
            for result in wave.par_iter().map(work).collect::<Vec<Result<_>>>() {
                let Some((part, mut grouped, values)) = result? else { continue };
                if let Some(values) = values {
                    groups.number(&values, &mut grouped.numbers);
                }
                merge(grouped, part, groups.count)?;
            }
        }
        Ok(groups)
    }

    pub fn count(&self) -> usize {
        self.count
    }

    /// An array for each key, with a row for each group.
    pub fn keys(&self) -> Result<Vec<ArrayRef>> {
        Ok(self.converter.convert_rows(&self.keys)?)
    }

    fn number(&mut self, values: &Rows, numbers: &mut [usize]) {
        for (value, number) in values.iter().zip(numbers) {
            *number = self.numbers.get(value.data()).copied().unwrap_or(self.count);
            if *number == self.count {
                self.numbers.insert(value.data().into(), self.count);
                self.keys.push(value);
                self.count += 1;
            }
        }
    }
}

/// Also gives the values of each group's keys, unless there are no keys.
fn group_segment(
    selection: Selection,
    keys: &[(Expr, DataType)],
    converter: &RowConverter,
) -> Result<(Grouped, Option<Rows>)> {
    let mut codes = vec![0; selection.len()];
    // For each group, the first selected row that is in it.
    let mut firsts = vec![0];
    let mut coded_keys = Vec::new();
    for (expr, _) in keys {
        let key = CodedKey::new(&selection, &**expr)?;
        let pairs = codes.iter().zip(&key.codes);
        let combined = pairs.map(|(&group, &code)| group as usize * key.count + code as usize);
        (codes, firsts) = if firsts.len() * key.count <= DENSE_CODES {
            let mut seen = vec![u32::MAX; firsts.len() * key.count];
            renumber(combined, |code, next| {
                seen[code] = seen[code].min(next);
                seen[code]
            })
        } else {
            renumber_by_hash(combined)
        };
        coded_keys.push(key);
    }
    let of_firsts = |key: &CodedKey| {
        let codes = firsts.iter().map(|&first| key.codes[first as usize]);
        let places = codes.map(|code| Some(code).filter(|&code| code < key.values.len() as u32));
        Ok(take(&key.values, &places.collect::<UInt32Array>(), None)?)
    };
    let values = coded_keys.iter().map(of_firsts).collect::<Result<Vec<_>>>()?;
    let values = (!keys.is_empty()).then(|| converter.convert_columns(&values)).transpose()?;
    Ok((Grouped { selection, codes, numbers: vec![0; firsts.len()] }, values))
}

/// One key of the selected rows. Rows have equal codes exactly where they have equal values.
struct CodedKey {
    codes: Vec<u32>,
    /// By code. A code past the end stands for null.
    values: ArrayRef,
    count: usize,
}

impl CodedKey {
    fn new(selection: &Selection, expr: &dyn RowExpr) -> Result<Self> {
        if expr.is_column()
            && let column = &selection.segment.columns[expr.columns()[0]]
            && let Some(coded) = column.as_dictionary_opt::<UInt16Type>()
        {
            let (values, keys) = (coded.values().clone(), coded.keys());
            let code = |row: usize| {
                if keys.is_null(row) { values.len() as u32 } else { keys.value(row).into() }
            };
            let codes = selection.rows.values().iter().map(|&row| code(row as usize)).collect();
            return Ok(Self { codes, count: values.len() + 1, values });
        }
        if selection.schema.are_slicers(expr.columns()) {
            let values = selection.slice(0..1).evaluate(expr)?;
            return Ok(Self { codes: vec![0; selection.len()], values, count: 1 });
        }
        let mut values = selection.evaluate(expr)?;
        if let Some(floats) = values.as_primitive_opt::<Float64Type>() {
            // Adding zero makes -0 into 0, so that the two are one group.
            values = Arc::new(floats.unary::<_, Float64Type>(|x| x + 0.0));
        }
        let converter = RowConverter::new(vec![SortField::new(values.data_type().clone())])?;
        let rows = converter.convert_columns(std::slice::from_ref(&values))?;
        let (codes, firsts) = renumber_by_hash(rows.iter());
        let count = firsts.len();
        Ok(Self { codes, values: take(&values, &UInt32Array::from(firsts), None)?, count })
    }
}

/// Numbers items in the order in which they first appear, and says where each first does.
/// `number` is given an item and the next free number, and returns the item's own.
fn renumber<T>(
    items: impl Iterator<Item = T>,
    mut number: impl FnMut(T, u32) -> u32,
) -> (Vec<u32>, Vec<u32>) {
    let mut firsts = Vec::new();
    let codes = items.enumerate().map(|(place, item)| {
        let code = number(item, firsts.len() as u32);
        if code as usize == firsts.len() {
            firsts.push(place as u32);
        }
        code
    });
    (codes.collect(), firsts)
}

fn renumber_by_hash<T: Eq + Hash>(items: impl Iterator<Item = T>) -> (Vec<u32>, Vec<u32>) {
    let mut seen = HashMap::new();
    renumber(items, |item, next| *seen.entry(item).or_insert(next))
}
