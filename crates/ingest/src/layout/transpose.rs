//! `--transpose`: a row for each scenario, and a column for each item.
//!
//! No vector is whole before the last line, so one file's numbers are held in memory.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, StringArray, UInt32Array};
use arrow::compute::take;
use cellcube_cube::vectors::{VectorsBuilder, as_vector};
use cellcube_cube::write::Rows;
use cellcube_cube::{Labels, quoted};
use cellcube_vector::{MAX_LENGTH, VectorBuf};

use super::Feed;
use crate::Result;
use crate::elements::missing;
use crate::plan::Plan;
use crate::source::Chunk;
use crate::survey::File;

/// About the most elements in one batch of rows.
pub(super) const BATCH_ELEMENTS: usize = 1 << 19;

pub(crate) struct Transposer<'a> {
    plan: &'a Plan,
    file: &'a File,
    /// The column of vectors, and the file's columns that fill it.
    id: usize,
    items: &'a [usize],
    vectors: Vec<VectorBuf>,
    labels: Vec<String>,
    lines: HashMap<String, u64>,
    /// Any chunk's columns, for the values of `--set`.
    sample: Vec<ArrayRef>,
}

impl<'a> Transposer<'a> {
    pub fn new(plan: &'a Plan, file: &'a File) -> Self {
        let items = |(id, feed): (usize, &'a Feed)| {
            matches!(feed, Feed::Items(_)).then(|| (id, feed.columns()))
        };
        let (id, items) = plan.feeds(file).enumerate().find_map(items).expect("it is transposed");
        let vectors = vec![VectorBuf::new(plan.elements(id).element); items.len()];
        Self {
            plan,
            file,
            id,
            items,
            vectors,
            labels: Vec::new(),
            lines: HashMap::new(),
            sample: Vec::new(),
        }
    }

    pub fn push(&mut self, chunk: &Chunk) -> Result<()> {
        let (source, elements) = (&self.file.source, self.plan.elements(self.id));
        for (label, &line) in
            self.plan.scenario_labels(self.file, chunk)?.iter().flatten().zip(&chunk.numbers)
        {
            if let Some(earlier) = self.lines.insert(label.to_owned(), line) {
                let (label, unit) = (quoted(label), source.place.unit);
                let problem = format!("scenario {label} is also on {unit} {earlier}; remove one");
                return Err(source.error(line, 0, problem));
            }
            if self.labels.len() == MAX_LENGTH {
                let problem =
                    format!("a vector may have at most {MAX_LENGTH} scenarios; split the file");
                return Err(source.error(line, 0, problem));
            }
            self.labels.push(label.to_owned());
        }
        for (&column, vector) in self.items.iter().zip(&mut self.vectors) {
            let values =
                self.file.read(chunk, column, |array, style| elements.read(array, style))?;
            let values = elements.complete(values).map_err(|row| {
                let problem = missing(&chunk.columns[column], row);
                let problem = format!("at position {}, {problem}", vector.len() + row + 1);
                source.error(chunk.numbers[row], column, problem)
            })?;
            vector.extend(as_vector(&values).expect("elements"));
        }
        self.sample = self.plan.convert(self.file, chunk)?;
        Ok(())
    }

    pub fn finish(mut self, emit: &mut dyn FnMut(Rows) -> Result<()>) -> Result<()> {
        if self.labels.is_empty() {
            return Ok(());
        }
        let (source, labels) = (&self.file.source, Labels::from(self.labels));
        let mut vectors = self.vectors.drain(..);
        for items in self.items.chunks(BATCH_ELEMENTS.div_ceil(labels.len())) {
            let mut columns = Vec::new();
            for (id, feed) in self.plan.feeds(self.file).enumerate() {
                columns.push(match feed {
                    Feed::ItemNames => {
                        let titles = items.iter().map(|&item| &source.columns[item].title);
                        Arc::new(StringArray::from_iter_values(titles))
                    }
                    Feed::Items(_) => {
                        let mut out = VectorsBuilder::new(self.plan.elements(id).element);
                        for vector in vectors.by_ref().take(items.len()) {
                            out.values.extend(vector.as_vector());
                            out.end_row(true);
                        }
                        out.finish()?
                    }
                    _ => take(&self.sample[id], &UInt32Array::from(vec![0; items.len()]), None)?,
                });
            }
            let (file, numbers) = (source.place.clone(), vec![source.place.number; items.len()]);
            emit(Rows { columns, labels: [(self.id, labels.clone())].into(), file, numbers })?;
        }
        Ok(())
    }
}
