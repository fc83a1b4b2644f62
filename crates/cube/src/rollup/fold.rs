//! Works out the partials of new nodes: a leaf's from its rows, and a branch's from its children.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::ArrayRef;
use arrow::row::{RowConverter, SortField};
use cellcube_vector::Total;
use rayon::prelude::*;

use super::tree::{Node, Partial};
use crate::Result;
use crate::scan::{Accumulator, Aggregation, Input, Piece, Selection};
use crate::schema::TableSchema;
use crate::table::{LiveSegment, SEGMENT_ROWS, Segment};

/// Nodes are folded in batches of about this many members.
const BATCH_MEMBERS: usize = 2048;
/// A leaf of vectors takes about 3% of the memory of its rows, and is summed in microseconds.
const VECTOR_FAN_IN: usize = 32;
const SCALAR_FAN_IN: usize = 256;

#[derive(Debug)]
pub(super) struct Folder {
    pub aggregation: Aggregation,
    /// Encodes the states of all accumulated measures together.
    converter: RowConverter,
    /// Which of its columns are each measure's.
    state_columns: Vec<Range<usize>>,
    /// The columns that are copied out of the table: all but the vectors summed in place.
    copied: BTreeSet<usize>,
}

/// The rows of one slice.
#[derive(Clone, Copy)]
pub(super) struct Rows<'a> {
    pub schema: &'a Arc<TableSchema>,
    pub parts: &'a [LiveSegment],
}

impl Folder {
    pub fn new(aggregation: Aggregation) -> Result<Self> {
        let (mut fields, mut state_columns) = (Vec::new(), Vec::new());
        for measure in &aggregation.accumulated {
            let (start, states) = (fields.len(), measure.function.accumulator(1)?.states()?);
            fields.extend(states.iter().map(|state| SortField::new(state.data_type().clone())));
            state_columns.push(start..fields.len());
        }
        let accumulated = aggregation.accumulated.iter().flat_map(|measure| measure.columns());
        let beside = aggregation.vectors.iter().flat_map(|measure| measure.scalar_columns());
        let copied = accumulated.chain(beside).copied().collect();
        Ok(Self { aggregation, converter: RowConverter::new(fields)?, state_columns, copied })
    }

    pub fn fan_in(&self, schema: &TableSchema) -> usize {
        if self.copies_vectors(schema) || !self.aggregation.vectors.is_empty() {
            VECTOR_FAN_IN
        } else {
            SCALAR_FAN_IN
        }
    }

    fn copies_vectors(&self, schema: &TableSchema) -> bool {
        self.copied.iter().any(|&id| schema.columns[id].kind.element().is_some())
    }

    /// Gives a partial to every node of these trees that lacks one.
    pub fn fold<'a>(
        &self,
        rows: Rows<'_>,
        roots: impl Iterator<Item = &'a Arc<Node>>,
    ) -> Result<()> {
        let mut levels = Vec::new();
        roots.for_each(|root| root.list_unfolded(&mut levels));
        for (height, nodes) in levels.iter().enumerate() {
            nodes.par_chunks(BATCH_MEMBERS / self.fan_in(rows.schema)).try_for_each(|nodes| {
                let accumulated = self.aggregation.accumulated.iter();
                let accumulators =
                    accumulated.map(|measure| measure.function.accumulator(nodes.len()));
                let vectors = self.aggregation.vectors.iter();
                let mut batch = Batch {
                    accumulators: accumulators.collect::<Result<_>>()?,
                    totals: vectors
                        .map(|m| vec![Total::new(m.fold, m.element); nodes.len()])
                        .collect(),
                    groups: (0..nodes.len()).flat_map(|at| vec![at; nodes[at].width()]).collect(),
                };
                match height {
                    0 => self.add_rows(rows, nodes, &mut batch)?,
                    _ => self.add_children(nodes, &mut batch)?,
                }
                self.finish(nodes, batch)
            })?;
        }
        Ok(())
    }

    /// For each accumulated measure, its states in these nodes.
    pub fn states<'a>(&self, nodes: impl Iterator<Item = &'a Node>) -> Result<Vec<Vec<ArrayRef>>> {
        let parser = self.converter.parser();
        let all =
            self.converter.convert_rows(nodes.map(|node| parser.parse(&node.partial().states)))?;
        Ok(self.state_columns.iter().map(|own| all[own.clone()].to_vec()).collect())
    }

    fn add_rows(&self, rows: Rows<'_>, leaves: &[&Node], batch: &mut Batch) -> Result<()> {
        let (segments, places) = rows.locate(leaves);
        let bounding = if self.copies_vectors(rows.schema) { &segments[..] } else { &[] };
        let window = bounding.iter().map(|own| own.capacity).min().unwrap_or(SEGMENT_ROWS);
        for (places, groups) in places.chunks(window).zip(batch.groups.chunks(window)) {
            let copy = Selection::copied(rows.schema, &self.copied, &segments, places)?;
            for (measure, running) in
                self.aggregation.accumulated.iter().zip(&mut batch.accumulators)
            {
                measure.feed(&mut **running, &copy, groups, leaves.len())?;
            }
            for (measure, totals) in self.aggregation.vectors.iter().zip(&mut batch.totals) {
                let input = Input::new(measure, &copy)?;
                let vectors =
                    Vec::from_iter(segments.iter().map(|own| own.vectors(measure.column)));
                let any_cold = segments.iter().any(|own| own.is_cold(measure.column));
                let mut members = places.iter().enumerate();
                for leaf in groups.chunk_by(|a, b| a == b) {
                    let mut piece = Piece::with_capacity(leaf.len());
                    for (place, &(segment, row)) in members.by_ref().take(leaf.len()) {
                        piece.take(&input, place, vectors[segment].as_ref(), row);
                        if any_cold {
                            segments[segment].touch(measure.column);
                            std::mem::take(&mut piece).add_to(&mut totals[leaf[0]])?;
                        }
                    }
                    piece.add_to(&mut totals[leaf[0]])?;
                }
            }
        }
        Ok(())
    }

    fn add_children(&self, branches: &[&Node], batch: &mut Batch) -> Result<()> {
        let children = || branches.iter().flat_map(|branch| branch.children()).map(Arc::as_ref);
        for (running, states) in batch.accumulators.iter_mut().zip(self.states(children())?) {
            running.merge(&states, &batch.groups, branches.len())?;
        }
        for (child, &group) in children().zip(&batch.groups) {
            for (totals, own) in batch.totals.iter_mut().zip(&child.partial().totals) {
                totals[group].merge(own)?;
            }
        }
        Ok(())
    }

    fn finish(&self, nodes: &[&Node], batch: Batch) -> Result<()> {
        let states = batch.accumulators.into_iter().map(Accumulator::states);
        let encoded =
            self.converter.convert_columns(&states.collect::<Result<Vec<_>>>()?.concat())?;
        let mut totals: Vec<_> = batch.totals.into_iter().map(Vec::into_iter).collect();
        for (node, states) in nodes.iter().zip(&encoded) {
            let totals: Box<[_]> =
                totals.iter_mut().flat_map(Iterator::next).map(Arc::new).collect();
            let own = size_of::<Node>() + size_of::<u64>() * node.width() + states.data().len();
            let below = node.children().iter().map(|child| child.partial().bytes);
            let bytes = own + below.chain(totals.iter().map(|total| total.bytes())).sum::<usize>();
            let _ = node.partial.set(Partial { states: states.data().into(), totals, bytes });
        }
        Ok(())
    }
}

/// The running totals of some nodes.
struct Batch {
    accumulators: Vec<Box<dyn Accumulator>>,
    /// For each measure of vectors, for each node.
    totals: Vec<Vec<Total>>,
    /// For each member, the place of its node.
    groups: Vec<usize>,
}

impl<'a> Rows<'a> {
    /// The segments that hold the leaves' rows, and for each row its segment's place and its own.
    fn locate(self, leaves: &[&Node]) -> (Vec<&'a Segment>, Vec<(usize, usize)>) {
        let firsts: Vec<_> = self.parts.iter().map(|part| part.serials.of(0)).collect();
        let (mut segments, mut listed) = (Vec::new(), vec![None; self.parts.len()]);
        let place = |&serial: &u64| {
            let index = firsts.partition_point(|&first| first <= serial) - 1;
            let LiveSegment { segment, serials, .. } = &self.parts[index];
            let place = *listed[index].get_or_insert_with(|| {
                segments.push(&**segment);
                segments.len() - 1
            });
            (place, serials.row(serial))
        };
        let places = leaves.iter().flat_map(|leaf| leaf.rows()).map(place).collect();
        (segments, places)
    }
}
