//! Takes out the rows that would fail a load, for one that is to go on without them.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::{Load, Rows};
use crate::catalog::SliceKey;
use crate::vectors::Vectors;
use crate::{CubeError, Result};

/// Is given the error of each such row. If it fails, so does the load.
pub type Reject<'a> = &'a mut dyn FnMut(CubeError) -> Result<()>;

impl Load<'_> {
    /// Halves the rows until each bad one stands alone.
    pub(super) fn sift(&self, rows: Rows, reject: Reject<'_>) -> Result<Rows> {
        let Err(CubeError::Row { .. }) = self.check_each(&rows) else { return Ok(rows) };
        let all = Vec::from_iter(0..rows.numbers.len() as u32);
        let (mut kept, mut untried) = (Vec::new(), vec![&all[..]]);
        while let Some(some) = untried.pop() {
            match self.check_each(&rows.take(some)?) {
                Ok(()) => kept.extend(some),
                Err(error @ CubeError::Row { .. }) if some.len() == 1 => reject(error)?,
                Err(CubeError::Row { .. }) => {
                    let (first, second) = some.split_at(some.len() / 2);
                    untried.extend([second, first]);
                }
                Err(other) => return Err(other),
            }
        }
        rows.take(&kept)
    }

    /// Where the slice has no length yet, the commonest one counts, and not the first.
    pub(super) fn sift_lengths(
        &mut self,
        slice: &SliceKey,
        mut rows: Rows,
        reject: Reject<'_>,
    ) -> Result<Rows> {
        let is_new = !self.slices.contains_key(slice);
        self.enter(slice, &rows)?;
        for (id, column) in self.schema.columns.iter().enumerate() {
            let Some(vectors) = Vectors::new(&rows.columns[id]) else { continue };
            let lengths = (0..rows.numbers.len()).map(|row| Some(vectors.get(row)?.len()));
            let lengths = Vec::from_iter(lengths);
            let labelled = rows.labels.get(&id).map(|labels| labels.len());
            let known = labelled.or(self.slices[slice].length_of(id));
            let expected = known.or_else(|| commonest(&lengths));
            let mut kept = Vec::new();
            for (row, length) in lengths.into_iter().enumerate() {
                let problem = match (length, expected) {
                    (Some(0), _) => "the vector has no values; give it some, or none at all".into(),
                    (Some(found), Some(expected)) if found != expected => format!(
                        "the vector has {found} values, but the others have {expected}; give it the same scenarios"
                    ),
                    _ => {
                        kept.push(row as u32);
                        continue;
                    }
                };
                reject(rows.place(row).error(Some(&column.title), problem))?;
            }
            if kept.len() < rows.numbers.len() {
                rows = rows.take(&kept)?;
            }
        }
        if is_new && rows.numbers.is_empty() {
            self.slices.remove(slice);
        }
        Ok(rows)
    }
}

/// Among equals, the first.
fn commonest(lengths: &[Option<usize>]) -> Option<usize> {
    let mut counts = BTreeMap::new();
    for (row, &length) in lengths.iter().flatten().filter(|&&length| length > 0).enumerate() {
        counts.entry(length).or_insert((0, Reverse(row))).0 += 1;
    }
    counts.into_iter().max_by_key(|&(_, count)| count).map(|(length, _)| length)
}
