//! The running state of one group, for vectors, floats and integers.

use std::borrow::Borrow;
use std::fmt::Debug;
use std::ops::{AddAssign, Neg};
use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, Decimal128Array, Float64Array, Int64Array, LargeBinaryArray,
    UInt64Array,
};
use arrow::datatypes::{
    ArrowPrimitiveType, DataType, Decimal128Type, Float64Type, Int64Type, UInt64Type,
};
use cellcube_cube::vectors::VectorsBuilder;
use cellcube_vector::{Element, Fold, Total, VectorError, Weights};
use datafusion::common::Result;

use crate::error::external;
use crate::functions::vectors_of;

/// A partial state travels as two arrays: a total of [`Folder::state_type`], and a count of rows.
pub(crate) trait Folder: Debug + Send + Sync + 'static {
    type State: Clone + Debug + Send + Sync;

    fn empty(&self) -> Self::State;

    /// Folds in each `(row, group)`, skipping nulls.
    fn add(
        &self,
        states: &mut [Self::State],
        values: &ArrayRef,
        rows: impl Iterator<Item = (usize, usize)>,
    ) -> Result<()>;

    fn merge(&self, state: &mut Self::State, later: &Self::State) -> Result<()>;

    fn state_type(&self) -> DataType;

    fn export(&self, states: &[Self::State]) -> Vec<ArrayRef>;

    /// Merges in one row of what [`Self::export`] made.
    fn import(&self, state: &mut Self::State, exported: &[ArrayRef], row: usize) -> Result<()>;

    fn finish(&self, states: &[Self::State]) -> Result<ArrayRef>;

    fn heap_bytes(&self, _: &Self::State) -> usize {
        0
    }
}

fn counts(rows: impl Iterator<Item = u64>) -> ArrayRef {
    Arc::new(UInt64Array::from_iter_values(rows))
}

fn count(exported: &[ArrayRef], row: usize) -> u64 {
    exported[1].as_primitive::<UInt64Type>().value(row)
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct VectorFolder {
    pub fold: Fold,
    pub element: Element,
}

impl VectorFolder {
    pub fn export_each(&self, states: &[impl Borrow<Total>]) -> Vec<ArrayRef> {
        let states = || states.iter().map(Borrow::borrow);
        let totals = LargeBinaryArray::from_iter_values(states().map(Total::state));
        vec![Arc::new(totals), counts(states().map(Total::rows))]
    }

    pub fn finish_each(&self, states: &[impl Borrow<Total>]) -> Result<ArrayRef> {
        let states = || states.iter().map(Borrow::borrow);
        let mut out = VectorsBuilder::new(Total::result_element(self.fold, self.element));
        out.values.reserve(states().map(Total::length).sum());
        for state in states() {
            state.finish(&mut out.values).map_err(external)?;
            out.end_row(state.length() > 0);
        }
        Ok(out.finish()?)
    }
}

impl Folder for VectorFolder {
    type State = Total;

    fn empty(&self) -> Total {
        Total::new(self.fold, self.element)
    }

    fn add(
        &self,
        states: &mut [Total],
        values: &ArrayRef,
        rows: impl Iterator<Item = (usize, usize)>,
    ) -> Result<()> {
        let vectors = vectors_of(values)?;
        let present = rows.filter_map(|(row, group)| Some((group, vectors.bytes(row)?)));
        let (groups, packed): (Vec<_>, Vec<_>) = present.unzip();
        let mut rest = &packed[..];
        for run in groups.chunk_by(|a, b| a == b) {
            let rows = rest.split_off(..run.len()).expect("as many rows as groups");
            states[run[0]].add(self.element, rows, Weights::None).map_err(external)?;
        }
        Ok(())
    }

    fn merge(&self, state: &mut Total, later: &Total) -> Result<()> {
        state.merge(later).map_err(external)
    }

    fn state_type(&self) -> DataType {
        DataType::LargeBinary
    }

    fn export(&self, states: &[Total]) -> Vec<ArrayRef> {
        self.export_each(states)
    }

    fn import(&self, state: &mut Total, exported: &[ArrayRef], row: usize) -> Result<()> {
        let total = exported[0].as_binary::<i64>().value(row);
        state.merge_state(total, count(exported, row)).map_err(external)
    }

    fn finish(&self, states: &[Total]) -> Result<ArrayRef> {
        self.finish_each(states)
    }

    fn heap_bytes(&self, state: &Total) -> usize {
        state.state().len()
    }
}

/// Sums and means of `Float64`. The state is a total and a count.
#[derive(Debug)]
pub(super) struct FloatFolder(pub Fold);

impl Folder for FloatFolder {
    type State = (f64, u64);

    fn empty(&self) -> Self::State {
        (0.0, 0)
    }

    fn add(
        &self,
        states: &mut [Self::State],
        values: &ArrayRef,
        rows: impl Iterator<Item = (usize, usize)>,
    ) -> Result<()> {
        add_numbers::<Float64Type, f64>(self.0, states, values, rows);
        Ok(())
    }

    fn merge(&self, state: &mut Self::State, later: &Self::State) -> Result<()> {
        *state = (state.0 + later.0, state.1 + later.1);
        Ok(())
    }

    fn state_type(&self) -> DataType {
        DataType::Float64
    }

    fn export(&self, states: &[Self::State]) -> Vec<ArrayRef> {
        let totals = Float64Array::from_iter_values(states.iter().map(|state| state.0));
        vec![Arc::new(totals), counts(states.iter().map(|state| state.1))]
    }

    fn import(&self, state: &mut Self::State, exported: &[ArrayRef], row: usize) -> Result<()> {
        let total = exported[0].as_primitive::<Float64Type>().value(row);
        self.merge(state, &(total, count(exported, row)))
    }

    fn finish(&self, states: &[Self::State]) -> Result<ArrayRef> {
        let result = |&(total, rows): &Self::State| {
            (rows > 0).then(|| if self.0 == Fold::Mean { total / rows as f64 } else { total })
        };
        Ok(Arc::new(Float64Array::from_iter(states.iter().map(result))))
    }
}

/// Sums and means of `Int64`, added in 128 bits so that only a final result can overflow.
#[derive(Debug)]
pub(super) struct IntFolder(pub Fold);

impl Folder for IntFolder {
    type State = (i128, u64);

    fn empty(&self) -> Self::State {
        (0, 0)
    }

    fn add(
        &self,
        states: &mut [Self::State],
        values: &ArrayRef,
        rows: impl Iterator<Item = (usize, usize)>,
    ) -> Result<()> {
        add_numbers::<Int64Type, i128>(self.0, states, values, rows);
        Ok(())
    }

    fn merge(&self, state: &mut Self::State, later: &Self::State) -> Result<()> {
        *state = (state.0 + later.0, state.1 + later.1);
        Ok(())
    }

    fn state_type(&self) -> DataType {
        DataType::Decimal128(38, 0)
    }

    fn export(&self, states: &[Self::State]) -> Vec<ArrayRef> {
        let totals = Decimal128Array::from_iter_values(states.iter().map(|state| state.0));
        let totals = totals.with_data_type(self.state_type());
        vec![Arc::new(totals), counts(states.iter().map(|state| state.1))]
    }

    fn import(&self, state: &mut Self::State, exported: &[ArrayRef], row: usize) -> Result<()> {
        let total = exported[0].as_primitive::<Decimal128Type>().value(row);
        self.merge(state, &(total, count(exported, row)))
    }

    fn finish(&self, states: &[Self::State]) -> Result<ArrayRef> {
        if self.0 == Fold::Mean {
            let floats: Vec<_> = states.iter().map(|&(total, rows)| (total as f64, rows)).collect();
            return FloatFolder(Fold::Mean).finish(&floats);
        }
        let result =
            |&(total, rows): &Self::State| (rows > 0).then(|| total.try_into()).transpose();
        let totals: std::result::Result<Int64Array, _> = states.iter().map(result).collect();
        Ok(Arc::new(totals.map_err(|_| external(VectorError::Overflow))?))
    }
}

fn add_numbers<T: ArrowPrimitiveType, Wide>(
    fold: Fold,
    states: &mut [(Wide, u64)],
    values: &ArrayRef,
    rows: impl Iterator<Item = (usize, usize)>,
) where
    Wide: From<T::Native> + Copy + Default + PartialOrd + AddAssign + Neg<Output = Wide>,
{
    let (values, zero) = (values.as_primitive::<T>(), Wide::default());
    if matches!(fold, Fold::Sum | Fold::Mean) && values.null_count() == 0 {
        let values = &values.values()[..];
        return rows.for_each(|(row, group)| {
            let (total, count) = &mut states[group];
            *total += Wide::from(values[row]);
            *count += 1;
        });
    }
    for (row, group) in rows.filter(|&(row, _)| values.is_valid(row)) {
        let x = Wide::from(values.value(row));
        states[group].0 += match fold {
            Fold::SumPositive if x < zero => zero,
            Fold::SumNegative if x > zero => zero,
            Fold::SumAbs if x < zero => -x,
            _ => x,
        };
        states[group].1 += 1;
    }
}
