//! Sums each group's vectors straight from their blocks.
//!
//! Rows are first listed group by group. A total then stays in the nearest cache while its rows
//! stream past, however many groups there are, and no thread needs a copy of every group.

use std::ops::Range;

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::buffer::BooleanBuffer;
use arrow::datatypes::{Float64Type, Int64Type};
use cellcube_vector::{Element, Fold, Total, Weights};
use rayon::prelude::*;

use super::{Expr, Grouped, truths};
use crate::Result;
use crate::vectors::Vectors;

/// A group is cut into pieces of about this many bytes of vectors, each one thread's job.
const PIECE_BYTES: usize = 4 << 20;
/// Each piece makes a vector of its own, which must stay small beside what it reads.
const LEAST_PIECE_ROWS: usize = 32;
/// About the most that the totals of one batch of groups take.
const BATCH_BYTES: usize = 16 << 20;

/// `fold(column * weight) FILTER (WHERE filter)`.
#[derive(Clone, Debug)]
pub struct VectorMeasure {
    pub column: usize,
    pub fold: Fold,
    /// Of the weighted vectors.
    pub element: Element,
    /// Gives `Float64` or `Int64`.
    pub weight: Option<Expr>,
    pub filter: Option<Expr>,
}

/// The rows of every group, and what the measures need of each.
pub struct Members {
    measures: Vec<VectorMeasure>,
    segments: Vec<Grouped>,
    /// For each segment, for each measure.
    inputs: Vec<Vec<Input>>,
    /// A segment and a place in its selection, group by group and in table order within each.
    members: Vec<(u32, u32)>,
    /// Where each group starts in `members`, and where the last one ends.
    starts: Vec<usize>,
    /// The most that any row has in the measures' columns.
    row_bytes: usize,
}

struct Input {
    /// Which selected rows pass the filter and have a weight; `None` for all.
    counted: Option<BooleanBuffer>,
    weights: Option<ArrayRef>,
}

impl Members {
    pub fn new(
        measures: Vec<VectorMeasure>,
        segments: Vec<Grouped>,
        groups: usize,
    ) -> Result<Self> {
        let inputs =
            segments.par_iter().map(|s| measures.iter().map(|m| Input::new(m, s)).collect());
        let inputs = inputs.collect::<Result<_>>()?;

        let mut starts = vec![0; groups + 1];
        for Grouped { codes, numbers, selection } in &segments {
            match numbers[..] {
                [only] => starts[only + 1] += selection.len(),
                _ => codes.iter().for_each(|&code| starts[numbers[code as usize] + 1] += 1),
            }
        }
        (0..groups).for_each(|group| starts[group + 1] += starts[group]);
        let mut next = starts.clone();
        let mut members = vec![(0, 0); starts[groups]];
        for (Grouped { codes, numbers, .. }, segment) in segments.iter().zip(0..) {
            for (&code, place) in codes.iter().zip(0..) {
                let next = &mut next[numbers[code as usize]];
                members[*next] = (segment, place);
                *next += 1;
            }
        }

        let bytes = |grouped: &Grouped| -> usize {
            measures.iter().map(|m| grouped.selection.segment.vector_bytes(m.column)).sum()
        };
        let row_bytes = segments.iter().map(bytes).max().unwrap_or(0);
        Ok(Self { measures, segments, inputs, members, starts, row_bytes })
    }

    /// How many groups to ask for at once.
    pub fn batch_groups(&self) -> usize {
        (BATCH_BYTES / self.row_bytes.max(1)).max(1)
    }

    /// The totals of the measure at `index` for these groups, on all cores.
    pub fn totals(&self, index: usize, groups: Range<usize>) -> Result<Vec<Total>> {
        let measure = &self.measures[index];
        let column = |grouped| Vectors::new(&Grouped::columns(grouped)[measure.column]);
        let vectors: Vec<_> = self.segments.iter().map(column).collect();
        let mut pieces = Vec::new();
        for group in groups.clone() {
            let members = &self.members[self.starts[group]..self.starts[group + 1]];
            let Some(&(first, _)) = members.first() else { continue };
            let bytes =
                self.segments[first as usize].selection.segment.vector_bytes(measure.column);
            let rows = (PIECE_BYTES / bytes.max(1)).max(LEAST_PIECE_ROWS);
            pieces.extend(members.chunks(rows).map(|piece| (group - groups.start, piece)));
        }
        // Jobs stay small to the end, so that no core is left to finish a long one alone.
        let jobs = pieces.par_iter().with_max_len((pieces.len() / 256).max(1));
        let parts: Vec<_> = jobs.map(|(_, piece)| self.sum(index, &vectors, piece)).collect();

        let mut totals = vec![Total::new(measure.fold, measure.element); groups.len()];
        for (&(group, _), part) in pieces.iter().zip(parts) {
            match &mut totals[group] {
                total if total.rows() == 0 => *total = part?,
                total => total.merge(&part?)?,
            }
        }
        Ok(totals)
    }

    fn sum(
        &self,
        index: usize,
        vectors: &[Option<Vectors>],
        piece: &[(u32, u32)],
    ) -> Result<Total> {
        let mut rows = Vec::with_capacity(piece.len());
        let (mut floats, mut ints, mut element) = (Vec::new(), Vec::new(), None);
        for &(segment, place) in piece {
            let (segment, place) = (segment as usize, place as usize);
            let Input { counted, weights } = &self.inputs[segment][index];
            let row = self.segments[segment].selection.rows.value(place) as usize;
            if let Some(vectors) = &vectors[segment]
                && let Some(bytes) = vectors.bytes(row)
                && counted.as_ref().is_none_or(|counted| counted.value(place))
            {
                element = Some(vectors.element());
                rows.push(bytes);
                if let Some(weights) = weights {
                    match weights.as_primitive_opt::<Int64Type>() {
                        Some(weights) => ints.push(weights.value(place)),
                        None => floats.push(weights.as_primitive::<Float64Type>().value(place)),
                    }
                }
            }
        }
        let weights = match (&floats[..], &ints[..]) {
            ([], []) => Weights::None,
            ([], ints) => Weights::Int(ints),
            (floats, _) => Weights::Float(floats),
        };
        let VectorMeasure { fold, element: weighted, .. } = self.measures[index];
        let mut total = Total::new(fold, weighted);
        element.map(|element| total.add(element, &rows, weights)).transpose()?;
        Ok(total)
    }
}

impl Grouped {
    fn columns(&self) -> &[ArrayRef] {
        &self.selection.segment.columns
    }
}

impl Input {
    fn new(measure: &VectorMeasure, grouped: &Grouped) -> Result<Self> {
        let selection = &grouped.selection;
        let filter = measure.filter.as_ref().map(|expr| selection.evaluate(&**expr)).transpose()?;
        let passed = filter.map(|result| truths(&result));
        let Some(weight) = &measure.weight else {
            return Ok(Self { counted: passed, weights: None });
        };
        let weights = match &passed {
            Some(passed) => selection.evaluate_where(&**weight, passed)?,
            None => selection.evaluate(&**weight)?,
        };
        // A row that failed the filter has a null weight, so the weights alone say what counts.
        let counted = weights.nulls().map(|nulls| nulls.inner().clone());
        Ok(Self { counted, weights: Some(weights) })
    }
}
