//! The four ways in which DataFusion drives an aggregate, for any [`Folder`].

use std::collections::HashMap;
use std::slice::{from_mut, from_ref};

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray};
use arrow::datatypes::DataType;
use datafusion::common::{Result, ScalarValue, internal_err};
use datafusion::logical_expr::{Accumulator, EmitTo, GroupsAccumulator};

use super::Folder;

/// Many groups at once.
pub(super) struct Grouped<F: Folder> {
    folder: F,
    states: Vec<F::State>,
}

impl<F: Folder> Grouped<F> {
    pub fn new(folder: F) -> Self {
        Self { folder, states: Vec::new() }
    }
}

fn passes(filter: Option<&BooleanArray>, row: usize) -> bool {
    filter.is_none_or(|filter| filter.is_valid(row) && filter.value(row))
}

impl<F: Folder> GroupsAccumulator for Grouped<F> {
    fn update_batch(
        &mut self,
        values: &[ArrayRef],
        groups: &[usize],
        filter: Option<&BooleanArray>,
        count: usize,
    ) -> Result<()> {
        self.states.resize(count, self.folder.empty());
        let rows = groups.iter().copied().enumerate();
        match filter {
            None => self.folder.add(&mut self.states, &values[0], rows),
            _ => self.folder.add(
                &mut self.states,
                &values[0],
                rows.filter(|&(row, _)| passes(filter, row)),
            ),
        }
    }

    fn merge_batch(&mut self, exported: &[ArrayRef], groups: &[usize], count: usize) -> Result<()> {
        self.states.resize(count, self.folder.empty());
        let mut rows = groups.iter().enumerate();
        rows.try_for_each(|(row, &group)| {
            self.folder.import(&mut self.states[group], exported, row)
        })
    }

    fn evaluate(&mut self, emit: EmitTo) -> Result<ArrayRef> {
        self.folder.finish(&emit.take_needed(&mut self.states))
    }

    fn state(&mut self, emit: EmitTo) -> Result<Vec<ArrayRef>> {
        Ok(self.folder.export(&emit.take_needed(&mut self.states)))
    }

    fn convert_to_state(
        &self,
        values: &[ArrayRef],
        filter: Option<&BooleanArray>,
    ) -> Result<Vec<ArrayRef>> {
        let mut states = vec![self.folder.empty(); values[0].len()];
        let rows = (0..states.len()).filter(|&row| passes(filter, row)).map(|row| (row, row));
        self.folder.add(&mut states, &values[0], rows)?;
        Ok(self.folder.export(&states))
    }

    /// Asked after every batch, so it takes the first group as typical.
    fn size(&self) -> usize {
        let heap = self.states.first().map_or(0, |state| self.folder.heap_bytes(state));
        self.states.len() * (size_of::<F::State>() + heap)
    }
}

/// One group, which only grows.
#[derive(Debug)]
pub(super) struct Single<F: Folder> {
    folder: F,
    state: F::State,
}

impl<F: Folder> Single<F> {
    pub fn new(folder: F) -> Self {
        Self { state: folder.empty(), folder }
    }
}

fn add_all<F: Folder>(folder: &F, state: &mut F::State, values: &ArrayRef) -> Result<()> {
    folder.add(from_mut(state), values, (0..values.len()).map(|row| (row, 0)))
}

fn result<F: Folder>(folder: &F, state: &F::State) -> Result<ScalarValue> {
    ScalarValue::try_from_array(&folder.finish(from_ref(state))?, 0)
}

impl<F: Folder> Accumulator for Single<F> {
    fn update_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        add_all(&self.folder, &mut self.state, &values[0])
    }

    fn merge_batch(&mut self, exported: &[ArrayRef]) -> Result<()> {
        (0..exported[0].len())
            .try_for_each(|row| self.folder.import(&mut self.state, exported, row))
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        result(&self.folder, &self.state)
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        let exported = self.folder.export(from_ref(&self.state));
        exported.iter().map(|array| ScalarValue::try_from_array(array, 0)).collect()
    }

    fn size(&self) -> usize {
        size_of_val(self) + self.folder.heap_bytes(&self.state)
    }
}

/// A window that rows enter and leave, as a queue of two stacks, so that nothing is subtracted.
#[derive(Debug)]
pub(super) struct Sliding<F: Folder> {
    /// Each is the total of one row and of those below it. The top is the next to leave.
    leaving: Vec<F::State>,
    /// The later rows, each alone, and their total.
    entered: Vec<F::State>,
    total: Single<F>,
}

impl<F: Folder> Sliding<F> {
    pub fn new(folder: F) -> Self {
        Self { leaving: Vec::new(), entered: Vec::new(), total: Single::new(folder) }
    }
}

impl<F: Folder> Accumulator for Sliding<F> {
    fn update_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        let (start, rows) = (self.entered.len(), values[0].len());
        self.entered.resize(start + rows, self.total.folder.empty());
        let places = (0..rows).map(|row| (row, start + row));
        self.total.folder.add(&mut self.entered, &values[0], places)?;
        self.total.update_batch(values)
    }

    fn retract_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        for _ in 0..values[0].len() {
            if self.leaving.is_empty() {
                while let Some(mut state) = self.entered.pop() {
                    if let Some(later) = self.leaving.last() {
                        self.total.folder.merge(&mut state, later)?;
                    }
                    self.leaving.push(state);
                }
                self.total.state = self.total.folder.empty();
            }
            self.leaving.pop();
        }
        Ok(())
    }

    fn supports_retract_batch(&self) -> bool {
        true
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        let Single { folder, state } = &self.total;
        let mut window = self.leaving.last().cloned().unwrap_or_else(|| folder.empty());
        folder.merge(&mut window, state)?;
        result(folder, &window)
    }

    fn merge_batch(&mut self, _: &[ArrayRef]) -> Result<()> {
        internal_err!("a window has no partial states")
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        internal_err!("a window has no partial states")
    }

    fn size(&self) -> usize {
        self.total.size() * (1 + self.leaving.len() + self.entered.len())
    }
}

/// `DISTINCT`: each value once, folded in the order in which they came.
#[derive(Debug)]
pub(super) struct Distinct<F: Folder> {
    folder: F,
    data_type: DataType,
    /// When each value first came, and how many rows hold it.
    seen: HashMap<ScalarValue, (usize, usize)>,
    arrivals: usize,
}

impl<F: Folder> Distinct<F> {
    pub fn new(folder: F, data_type: DataType) -> Self {
        Self { folder, data_type, seen: HashMap::new(), arrivals: 0 }
    }

    fn list(&self) -> ScalarValue {
        let mut values: Vec<_> = self.seen.iter().collect();
        values.sort_unstable_by_key(|&(_, &(arrival, _))| arrival);
        let values: Vec<_> = values.into_iter().map(|(value, _)| value.clone()).collect();
        ScalarValue::List(ScalarValue::new_list_nullable(&values, &self.data_type))
    }
}

impl<F: Folder> Accumulator for Distinct<F> {
    fn update_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        for row in 0..values[0].len() {
            self.arrivals += 1;
            let value = ScalarValue::try_from_array(&values[0], row)?;
            self.seen.entry(value).or_insert((self.arrivals, 0)).1 += 1;
        }
        Ok(())
    }

    fn retract_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        for row in 0..values[0].len() {
            let value = ScalarValue::try_from_array(&values[0], row)?;
            match self.seen.get_mut(&value) {
                Some((_, rows @ 2..)) => *rows -= 1,
                _ => _ = self.seen.remove(&value),
            }
        }
        Ok(())
    }

    fn supports_retract_batch(&self) -> bool {
        true
    }

    fn merge_batch(&mut self, exported: &[ArrayRef]) -> Result<()> {
        exported[0]
            .as_list::<i32>()
            .iter()
            .flatten()
            .try_for_each(|seen| self.update_batch(&[seen]))
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        let mut state = self.folder.empty();
        add_all(&self.folder, &mut state, self.list().to_array()?.as_list::<i32>().values())?;
        result(&self.folder, &state)
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        Ok(vec![self.list()])
    }

    fn size(&self) -> usize {
        size_of_val(self) + self.seen.capacity() * size_of::<(ScalarValue, usize, usize)>()
    }
}
