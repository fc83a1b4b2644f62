//! Which blocks each column of a table goes to, by the model or else by the budget.

use std::sync::Arc;

use cellcube_vector::memory::{Lane, Memory, page_bytes};

use super::segment::SEGMENT_ROWS;
use crate::model::Model;
use crate::schema::TableSchema;

/// A block holds this much, or 16 vectors, whatever is set: a segment takes some 4 kB of the heap.
const LEAST_SEGMENT_BYTES: usize = 64 << 10;

#[derive(Clone, Debug)]
pub(crate) struct Placement {
    pub memory: Arc<Memory>,
    store_block_bytes: Option<usize>,
    /// By column id: its own block size, and whether it always goes to a file.
    columns: Vec<(Option<usize>, bool)>,
}

impl Placement {
    pub fn new(memory: &Arc<Memory>, model: &Model, schema: &TableSchema) -> Self {
        let rule = model.memory.tables.get(&schema.name);
        let column = |name: &String| {
            rule.map(|rule| (rule.block_bytes.get(name).copied(), rule.swap.contains(name)))
        };
        Self {
            memory: memory.clone(),
            store_block_bytes: model.memory.block_bytes,
            columns: schema
                .columns
                .iter()
                .map(|own| column(&own.name).unwrap_or_default())
                .collect(),
        }
    }

    /// For a column whose vectors take `vector_bytes` each.
    pub fn lane(&self, column: usize, vector_bytes: usize) -> Lane {
        let (own, swapped) = self.columns.get(column).copied().unwrap_or_default();
        let least = (16 * vector_bytes).min(LEAST_SEGMENT_BYTES).next_multiple_of(page_bytes());
        Lane { block_bytes: own.unwrap_or(self.block_bytes(vector_bytes)).max(least), swapped }
    }

    /// For all that is no vector.
    pub fn scalar_lane(&self) -> Lane {
        Lane { block_bytes: self.block_bytes(0), swapped: false }
    }

    /// The most rows of a segment, given the bytes of a vector in each column: each fills a block at most.
    pub fn capacity(&self, widths: &[usize]) -> usize {
        let fitting = |(id, &bytes)| self.lane(id, bytes).block_bytes.checked_div(bytes);
        widths.iter().enumerate().filter_map(fitting).fold(SEGMENT_ROWS, usize::min).max(1)
    }

    fn block_bytes(&self, vector_bytes: usize) -> usize {
        self.store_block_bytes.unwrap_or_else(|| self.memory.block_bytes(vector_bytes))
    }
}

impl PartialEq for Placement {
    fn eq(&self, other: &Self) -> bool {
        (self.store_block_bytes, &self.columns) == (other.store_block_bytes, &other.columns)
    }
}
