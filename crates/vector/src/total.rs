//! Folds many vectors into one, element by element.
//!
//! Invariant: each element meets the rows one by one in the order given, however many rows a
//! kernel reads at once. Floats are added in `f64`. Integers are added in `i128`, so that only a
//! final result can overflow, and whether it does is independent of the order of the rows.

use crate::cpu::{Cpu, prefetch};
use crate::element::{Element, Scalar, VectorBuf, view};
use crate::error::VectorError;

/// Rows read side by side. One stream alone cannot keep a core's loads from memory in flight.
const STREAMS: usize = 4;
/// Elements of each row handled in one step.
const STEP: usize = 16;
const CACHE_LINE_BYTES: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Fold {
    Sum,
    SumPositive,
    SumNegative,
    SumAbs,
    Mean,
    Min,
    Max,
}

/// A number for each row, by which it is multiplied before it is folded.
#[derive(Clone, Copy, Debug)]
pub enum Weights<'a> {
    None,
    Float(&'a [f64]),
    Int(&'a [i64]),
}

/// The fold of the vectors seen so far. The first one sets the length.
#[derive(Clone, Debug)]
pub struct Total {
    fold: Fold,
    values: Values,
    rows: u64,
    cpu: Cpu,
}

#[derive(Clone, Debug)]
enum Values {
    Float(Vec<f64>),
    Int(Vec<i128>),
}

impl Total {
    /// A total of rows whose elements, once weighted, are of the kind of `element`.
    pub fn new(fold: Fold, element: Element) -> Self {
        Self::on(Cpu::default(), fold, element)
    }

    pub fn on(cpu: Cpu, fold: Fold, element: Element) -> Self {
        let values =
            if element.is_integer() { Values::Int(Vec::new()) } else { Values::Float(Vec::new()) };
        Self { fold, values, rows: 0, cpu }
    }

    /// The type of the elements that [`Self::finish`] gives.
    pub fn result_element(fold: Fold, element: Element) -> Element {
        if fold == Fold::Mean { Element::F64 } else { element.wide() }
    }

    pub fn rows(&self) -> u64 {
        self.rows
    }

    /// Folds in `rows`, each the packed elements of one vector.
    pub fn add(
        &mut self,
        element: Element,
        rows: &[&[u8]],
        weights: Weights<'_>,
    ) -> Result<(), VectorError> {
        let Some(first) = rows.first() else { return Ok(()) };
        self.expect_length(first.len() / element.bytes())?;
        if let Some(odd) = rows.iter().find(|row| row.len() != first.len()) {
            return Err(VectorError::Lengths(self.length(), odd.len() / element.bytes()));
        }
        self.rows += rows.len() as u64;
        let (cpu, fold) = (self.cpu, self.fold);
        match (&mut self.values, element) {
            (Values::Float(out), Element::F64) => add_floats::<f64>(cpu, fold, out, rows, weights),
            (Values::Float(out), Element::F32) => add_floats::<f32>(cpu, fold, out, rows, weights),
            (Values::Float(out), Element::I64) => add_floats::<i64>(cpu, fold, out, rows, weights),
            (Values::Float(out), Element::I32) => add_floats::<i32>(cpu, fold, out, rows, weights),
            (Values::Int(out), Element::I64) => add_ints::<i64>(cpu, fold, out, rows, weights)?,
            (Values::Int(out), Element::I32) => add_ints::<i32>(cpu, fold, out, rows, weights)?,
            (Values::Int(_), _) => unreachable!("an integer total is given integer rows"),
        }
        Ok(())
    }

    /// Folds in the total of later rows.
    pub fn merge(&mut self, later: &Self) -> Result<(), VectorError> {
        self.merge_state(later.state(), later.rows)
    }

    /// The running values as bytes, which with [`Self::rows`] are all that a merge needs.
    pub fn state(&self) -> &[u8] {
        match &self.values {
            Values::Float(values) => bytemuck::cast_slice(values),
            Values::Int(values) => bytemuck::cast_slice(values),
        }
    }

    /// Folds in the [`Self::state`] of another total, at any alignment.
    pub fn merge_state(&mut self, state: &[u8], rows: u64) -> Result<(), VectorError> {
        if rows == 0 {
            return Ok(());
        }
        let width = if matches!(self.values, Values::Float(_)) { 8 } else { 16 };
        self.expect_length(state.len() / width)?;
        self.rows += rows;
        match &mut self.values {
            Values::Float(out) => {
                let later = state.as_chunks().0.iter().map(|&bytes| f64::from_le_bytes(bytes));
                let pairs = out.iter_mut().zip(later);
                match self.fold {
                    Fold::Min => pairs.for_each(|(total, x)| *total = least(*total, x)),
                    Fold::Max => pairs.for_each(|(total, x)| *total = greatest(*total, x)),
                    _ => pairs.for_each(|(total, x)| *total += x),
                }
            }
            Values::Int(out) => {
                let later = state.as_chunks().0.iter().map(|&bytes| i128::from_le_bytes(bytes));
                let pairs = out.iter_mut().zip(later);
                match self.fold {
                    Fold::Min => pairs.for_each(|(total, x)| *total = x.min(*total)),
                    Fold::Max => pairs.for_each(|(total, x)| *total = x.max(*total)),
                    _ => pairs.for_each(|(total, x)| *total += x),
                }
            }
        }
        Ok(())
    }

    /// Appends the result to `out`, of [`Self::result_element`]. With no rows it appends nothing.
    pub fn finish(&self, out: &mut VectorBuf) -> Result<(), VectorError> {
        let rows = self.rows as f64;
        match (&self.values, out) {
            (Values::Float(values), VectorBuf::F64(out)) if self.fold == Fold::Mean => {
                out.extend(values.iter().map(|total| total / rows));
            }
            (Values::Float(values), VectorBuf::F64(out)) => out.extend_from_slice(values),
            (Values::Int(values), VectorBuf::F64(out)) => {
                out.extend(values.iter().map(|&total| total as f64 / rows));
            }
            (Values::Int(values), VectorBuf::I64(out)) => {
                for &total in values {
                    out.push(total.try_into().map_err(|_| VectorError::Overflow)?);
                }
            }
            _ => unreachable!("the output is of the result's type"),
        }
        Ok(())
    }

    pub fn length(&self) -> usize {
        match &self.values {
            Values::Float(values) => values.len(),
            Values::Int(values) => values.len(),
        }
    }

    fn expect_length(&mut self, length: usize) -> Result<(), VectorError> {
        if self.rows == 0 {
            let (float, int) = match self.fold {
                Fold::Min => (f64::INFINITY, i128::MAX),
                Fold::Max => (f64::NEG_INFINITY, i128::MIN),
                _ => (0.0, 0),
            };
            match &mut self.values {
                Values::Float(values) => values.resize(length, float),
                Values::Int(values) => values.resize(length, int),
            }
        }
        if self.length() == length {
            Ok(())
        } else {
            Err(VectorError::Lengths(self.length(), length))
        }
    }
}

/// Unlike `f64::min`, keeps a NaN.
#[inline(always)]
pub(crate) fn least(a: f64, b: f64) -> f64 {
    if (b < a) | b.is_nan() { b } else { a }
}

#[inline(always)]
pub(crate) fn greatest(a: f64, b: f64) -> f64 {
    if (b > a) | b.is_nan() { b } else { a }
}

#[inline(always)]
pub(crate) fn positive(x: f64) -> f64 {
    if x <= 0.0 { 0.0 } else { x }
}

#[inline(always)]
pub(crate) fn negative(x: f64) -> f64 {
    if x >= 0.0 { 0.0 } else { x }
}

fn add_floats<T: Scalar>(cpu: Cpu, fold: Fold, out: &mut [f64], rows: &[&[u8]], by: Weights<'_>) {
    // Multiplying by one changes no digit, and costs nothing beside the wait for memory.
    let weight = |row: usize| match by {
        Weights::None => 1.0,
        Weights::Float(weights) => weights[row],
        Weights::Int(weights) => weights[row] as f64,
    };
    macro_rules! sweep {
        (|$total:ident, $x:ident| $step:expr) => {
            cpu.run(
                #[inline(always)]
                || sweep::<T>(out, rows, &weight, |$total: f64, $x: f64| $step),
            )
        };
    }
    match fold {
        Fold::Sum | Fold::Mean => sweep!(|total, x| total + x),
        Fold::SumPositive => sweep!(|total, x| total + positive(x)),
        Fold::SumNegative => sweep!(|total, x| total + negative(x)),
        Fold::SumAbs => sweep!(|total, x| total + x.abs()),
        Fold::Min => sweep!(|total, x| least(total, x)),
        Fold::Max => sweep!(|total, x| greatest(total, x)),
    }
}

#[inline(always)]
fn sweep<T: Scalar>(
    out: &mut [f64],
    rows: &[&[u8]],
    weight: &impl Fn(usize) -> f64,
    step: impl Fn(f64, f64) -> f64 + Copy,
) {
    let whole = rows.len() - rows.len() % STREAMS;
    for first in (0..whole).step_by(STREAMS) {
        sweep_streams::<T, STREAMS>(out, rows, first, weight, step);
    }
    for first in whole..rows.len() {
        sweep_streams::<T, 1>(out, rows, first, weight, step);
    }
}

/// Folds in the `N` rows from `first` on, and meanwhile fetches the `N` after them.
#[inline(always)]
fn sweep_streams<T: Scalar, const N: usize>(
    out: &mut [f64],
    rows: &[&[u8]],
    first: usize,
    weight: &impl Fn(usize) -> f64,
    step: impl Fn(f64, f64) -> f64,
) {
    let length = out.len();
    let streams: [&[T]; N] = std::array::from_fn(|s| &view(rows[first + s])[..length]);
    let weights: [f64; N] = std::array::from_fn(|s| weight(first + s));
    let ahead: [*const u8; N] =
        std::array::from_fn(|s| rows[(first + N + s).min(rows.len() - 1)].as_ptr());
    let (steps, rest) = out.as_chunks_mut::<STEP>();
    for (index, totals) in steps.iter_mut().enumerate() {
        let mut running = *totals;
        for s in 0..N {
            for line in 0..STEP * size_of::<T>() / CACHE_LINE_BYTES {
                let offset = index * STEP * size_of::<T>() + line * CACHE_LINE_BYTES;
                prefetch(ahead[s].wrapping_add(offset));
            }
            let values = &streams[s].as_chunks::<STEP>().0[index];
            for lane in 0..STEP {
                running[lane] = step(running[lane], values[lane].float() * weights[s]);
            }
        }
        *totals = running;
    }
    let start = length - rest.len();
    for s in 0..N {
        prefetch(ahead[s].wrapping_add(start * size_of::<T>()));
        prefetch(ahead[s].wrapping_add((length * size_of::<T>()).saturating_sub(1)));
        for (total, x) in rest.iter_mut().zip(&streams[s][start..]) {
            *total = step(*total, x.float() * weights[s]);
        }
    }
}

fn add_ints<T: Scalar>(
    cpu: Cpu,
    fold: Fold,
    out: &mut [i128],
    rows: &[&[u8]],
    weights: Weights<'_>,
) -> Result<(), VectorError> {
    let mut weighted = Vec::new();
    for (index, row) in rows.iter().enumerate() {
        let row = view::<T>(row);
        match weights {
            Weights::None => add_int_row(cpu, fold, out, row),
            Weights::Int(weights) => {
                weighted.clear();
                for x in row {
                    let product = x.int().checked_mul(weights[index]);
                    weighted.push(product.ok_or(VectorError::Overflow)?);
                }
                add_int_row(cpu, fold, out, &weighted);
            }
            Weights::Float(_) => unreachable!("float weights give a float total"),
        }
    }
    Ok(())
}

fn add_int_row<T: Scalar>(cpu: Cpu, fold: Fold, out: &mut [i128], row: &[T]) {
    cpu.run(
        #[inline(always)]
        || {
            let pairs = out.iter_mut().zip(row.iter().map(|x| i128::from(x.int())));
            match fold {
                Fold::Sum | Fold::Mean => pairs.for_each(|(total, x)| *total += x),
                Fold::SumPositive => pairs.for_each(|(total, x)| *total += x.max(0)),
                Fold::SumNegative => pairs.for_each(|(total, x)| *total += x.min(0)),
                Fold::SumAbs => pairs.for_each(|(total, x)| *total += x.abs()),
                Fold::Min => pairs.for_each(|(total, x)| *total = x.min(*total)),
                Fold::Max => pairs.for_each(|(total, x)| *total = x.max(*total)),
            }
        },
    );
}
