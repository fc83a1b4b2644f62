//! `--scenario` and `--value`: a row for each key and scenario, in any order.
//!
//! One pass finds each slice's labels. In the next, a key's vector is written as soon as it has
//! them all, so a file that is sorted by key needs memory for one vector at a time.

use std::collections::BTreeMap;

use arrow::array::{Array, ArrayRef, StringArray};
use arrow::row::{OwnedRow, RowConverter, SortField};
use cellcube_cube::vectors::{VectorsBuilder, as_vector};
use cellcube_cube::write::Rows;
use cellcube_cube::{Labels, Place, quoted};
use cellcube_vector::{MAX_LENGTH, Vector};
use foldhash::{HashMap, HashMapExt, HashSet};

use super::Feed;
use super::transpose::BATCH_ELEMENTS;
use crate::convert::shown;
use crate::elements::{MISSING_REMEDY, missing};
use crate::options::Missing;
use crate::plan::Plan;
use crate::source::Chunk;
use crate::survey::File;
use crate::{LoadError, Result};

/// Turns some columns of each row into bytes that are equal where the values are.
struct Coder {
    columns: Vec<usize>,
    converter: RowConverter,
}

impl Coder {
    fn new(plan: &Plan, columns: Vec<usize>) -> Result<Self> {
        let field = |&id: &usize| SortField::new(plan.schema.columns[id].kind.arrow());
        Ok(Self { converter: RowConverter::new(columns.iter().map(field).collect())?, columns })
    }

    /// `None` if there are no columns, so that all rows are alike.
    fn code(&self, all: &[ArrayRef]) -> Result<Option<arrow::row::Rows>> {
        let chosen: Vec<_> = self.columns.iter().map(|&id| all[id].clone()).collect();
        Ok((!chosen.is_empty()).then(|| self.converter.convert_columns(&chosen)).transpose()?)
    }
}

fn bytes(codes: &Option<arrow::row::Rows>, row: usize) -> &[u8] {
    codes.as_ref().map_or(&[], |codes| codes.row(row).data())
}

/// A chunk in the table's types. Its column of vectors is still null.
pub(crate) struct LongRows {
    columns: Vec<ArrayRef>,
    labels: StringArray,
    /// An element from each row. The first pass reads none.
    values: Option<ArrayRef>,
    numbers: Vec<u64>,
}

impl LongRows {
    pub fn read(plan: &Plan, file: &File, chunk: &Chunk, with_values: bool) -> Result<Self> {
        let (columns, labels) = (plan.convert(file, chunk)?, plan.scenario_labels(file, chunk)?);
        let values = || {
            let mut feeds = plan.feeds(file).enumerate();
            let (id, feed) =
                feeds.find(|(_, feed)| matches!(feed, Feed::Long(_))).expect("--value");
            let (elements, column) = (plan.elements(id), feed.columns()[0]);
            let values = file.read(chunk, column, |array, style| elements.read(array, style))?;
            elements.complete(values).map_err(|row| {
                file.source.error(chunk.numbers[row], column, missing(&chunk.columns[column], row))
            })
        };
        let values = with_values.then(values).transpose()?;
        Ok(Self { columns, labels, values, numbers: chunk.numbers.clone() })
    }
}

/// The first pass.
pub(crate) struct ScenarioLabels {
    slicers: Coder,
    found: HashMap<Vec<u8>, HashSet<String>>,
}

impl ScenarioLabels {
    pub fn new(plan: &Plan) -> Result<Self> {
        Ok(Self { slicers: Coder::new(plan, plan.schema.slicers.clone())?, found: HashMap::new() })
    }

    pub fn push(&mut self, file: &File, chunk: &LongRows) -> Result<()> {
        let slices = self.slicers.code(&chunk.columns)?;
        for (row, label) in chunk.labels.iter().flatten().enumerate() {
            let slice = bytes(&slices, row);
            if !self.found.get(slice).is_some_and(|labels| labels.contains(label)) {
                let labels = self.found.entry(slice.to_vec()).or_default();
                labels.insert(label.to_owned());
                if labels.len() > MAX_LENGTH {
                    let problem =
                        format!("--scenario has over {MAX_LENGTH} values; name another column");
                    return Err(file
                        .source
                        .place
                        .at(chunk.numbers[row])
                        .error(None, problem)
                        .into());
                }
            }
        }
        Ok(())
    }
}

/// Dates have been given their ISO spelling, which sorts as text.
fn in_order(labels: HashSet<String>) -> Labels {
    let mut labels = Vec::from_iter(labels);
    labels.sort_unstable();
    let number = |label: &String| label.trim().parse::<f64>().ok().filter(|n| n.is_finite());
    if labels.iter().all(|label| number(label).is_some()) {
        labels.sort_by(|a, b| number(a).partial_cmp(&number(b)).expect("both are finite"));
    }
    labels.into()
}

struct Slice {
    labels: Labels,
    positions: HashMap<String, u32>,
}

/// One key's vector, as far as it has come.
struct Partial {
    slice: usize,
    /// Its other columns, as its first row has them.
    attributes: Option<OwnedRow>,
    cells: Vec<Cell>,
}

#[derive(Clone, Copy)]
struct Cell {
    position: u32,
    file: u32,
    number: u64,
    /// The element's bytes, from the start.
    value: u64,
}

/// The second pass.
pub(crate) struct Assembler<'a> {
    plan: &'a Plan,
    files: &'a [File],
    /// The column of vectors.
    id: usize,
    slicers: Coder,
    keys: Coder,
    attributes: Coder,
    slice_numbers: HashMap<Vec<u8>, usize>,
    slices: Vec<Slice>,
    open: HashMap<Vec<u8>, Partial>,
    /// The first row of each key that is whole.
    closed: HashMap<Vec<u8>, Cell>,
}

impl<'a> Assembler<'a> {
    pub fn new(plan: &'a Plan, files: &'a [File], labels: ScenarioLabels) -> Result<Self> {
        let id =
            plan.feeds(&files[0]).position(|feed| matches!(feed, Feed::Long(_))).expect("--value");
        let others: Vec<_> = (0..plan.schema.columns.len()).filter(|&other| other != id).collect();
        let key = if plan.schema.key.is_empty() { &others } else { &plan.schema.key };
        let (mut slice_numbers, mut slices) = (HashMap::new(), Vec::new());
        for (slice, labels) in BTreeMap::from_iter(labels.found) {
            let labels = in_order(labels);
            slice_numbers.insert(slice, slices.len());
            slices.push(Slice { positions: labels.iter().cloned().zip(0..).collect(), labels });
        }
        let (keys, attributes) = (Coder::new(plan, key.clone())?, Coder::new(plan, others)?);
        let (open, closed, slicers) = (HashMap::new(), HashMap::new(), labels.slicers);
        Ok(Self { plan, files, id, slicers, keys, attributes, slice_numbers, slices, open, closed })
    }

    pub fn push(
        &mut self,
        index: usize,
        LongRows { columns, labels, values, numbers }: LongRows,
        emit: &mut dyn FnMut(Rows) -> Result<()>,
    ) -> Result<()> {
        let file = &self.files[index];
        let values = values.as_ref().and_then(|values| as_vector(values)).expect("elements");
        let values = values.bytes().chunks(values.element().bytes());
        let (slices, keys) = (self.slicers.code(&columns)?, self.keys.code(&columns)?);
        let attributes = self.attributes.code(&columns)?;

        let mut whole = Vec::new();
        for (row, element) in values.enumerate() {
            let place = || file.source.place.at(numbers[row]);
            let slice = self.slice_numbers.get(bytes(&slices, row)).copied();
            let position =
                slice.and_then(|slice| self.slices[slice].positions.get(labels.value(row)));
            let (Some(slice), Some(&position)) = (slice, position) else {
                return Err(place()
                    .error(None, "the file changed during the load; run it again")
                    .into());
            };
            let mut value = [0; 8];
            value[..element.len()].copy_from_slice(element);
            let (number, value) = (numbers[row], u64::from_le_bytes(value));
            let cell = Cell { position, file: index as u32, number, value };

            let key = bytes(&keys, row);
            if !self.open.contains_key(key) {
                if let Some(first) = self.closed.get(key) {
                    return Err(self.twice(slice, &cell, first, "its rows begin on"));
                }
                let attributes = attributes.as_ref().map(|all| all.row(row).owned());
                self.open.insert(key.to_vec(), Partial { slice, attributes, cells: Vec::new() });
            }
            let partial = self.open.get_mut(key).expect("just entered");
            if partial
                .attributes
                .as_ref()
                .is_some_and(|first| first.as_ref() != bytes(&attributes, row))
            {
                return Err(self.disagreement(&self.open[key], &columns, row, place())?);
            }
            partial.cells.push(cell);
            if partial.cells.len() == self.slices[slice].labels.len() {
                let (key, partial) = self.open.remove_entry(key).expect("just used");
                self.closed.insert(key, partial.cells[0]);
                whole.push(partial);
            }
        }
        self.write(whole, emit)
    }

    /// Writes the vectors that still lack scenarios, if that is allowed.
    pub fn finish(mut self, emit: &mut dyn FnMut(Rows) -> Result<()>) -> Result<()> {
        let mut rest: Vec<_> = std::mem::take(&mut self.open).into_values().collect();
        rest.sort_by_key(|partial| (partial.cells[0].file, partial.cells[0].number));
        self.write(rest, emit)
    }

    fn write(
        &self,
        mut partials: Vec<Partial>,
        emit: &mut dyn FnMut(Rows) -> Result<()>,
    ) -> Result<()> {
        let home = |partial: &Partial| (partial.cells[0].file, partial.slice);
        partials.sort_by_key(home);
        for alike in partials.chunk_by(|a, b| home(a) == home(b)) {
            let labels = &self.slices[alike[0].slice].labels;
            for batch in alike.chunks(BATCH_ELEMENTS.div_ceil(labels.len())) {
                let mut vectors = VectorsBuilder::new(self.plan.elements(self.id).element);
                batch.iter().try_for_each(|partial| self.append(partial, &mut vectors))?;
                let attributes = batch.iter().flat_map(|partial| &partial.attributes);
                let mut columns =
                    self.attributes.converter.convert_rows(attributes.map(OwnedRow::row))?;
                columns.insert(self.id, vectors.finish()?);
                emit(Rows {
                    columns,
                    labels: [(self.id, labels.clone())].into(),
                    file: self.place(&batch[0].cells[0]),
                    numbers: batch.iter().map(|partial| partial.cells[0].number).collect(),
                })?;
            }
        }
        Ok(())
    }

    /// For each scenario, its cell.
    fn placed<'p>(&self, partial: &'p Partial) -> Result<Vec<Option<&'p Cell>>> {
        let (labels, elements) = (&self.slices[partial.slice].labels, self.plan.elements(self.id));
        let mut placed: Vec<Option<&Cell>> = vec![None; labels.len()];
        for cell in &partial.cells {
            if let Some(earlier) = placed[cell.position as usize].replace(cell) {
                return Err(self.twice(partial.slice, cell, earlier, "it is also on"));
            }
        }
        for (position, cell) in placed.iter().enumerate() {
            if cell.is_none() && elements.missing != Missing::Zero {
                let grouping = match self.plan.schema.key[..] {
                    [] => {
                        ". With no --key, rows that differ in any other column are apart; see --ignore"
                    }
                    _ => "",
                };
                let problem = format!(
                    "the key that begins here, ({}), has {} of {} scenarios, and no row for {} at \
                     position {}; {MISSING_REMEDY}{grouping}",
                    self.key_text(partial)?,
                    partial.cells.len(),
                    labels.len(),
                    quoted(&labels[position]),
                    position + 1,
                );
                let column = &self.plan.schema.columns[self.id].title;
                return Err(self.place(&partial.cells[0]).error(Some(column), problem).into());
            }
        }
        Ok(placed)
    }

    fn append(&self, partial: &Partial, out: &mut VectorsBuilder) -> Result<()> {
        let elements = self.plan.elements(self.id);
        for cell in self.placed(partial)? {
            let value = [cell.map_or(0, |cell| cell.value).cast_signed()];
            let bytes = &Vector::I64(&value).bytes()[..elements.element.bytes()];
            out.values.extend(Vector::from_bytes(elements.element, bytes));
        }
        out.end_row(true);
        Ok(())
    }

    fn attributes_of(&self, partial: &Partial) -> Result<Vec<ArrayRef>> {
        Ok(self.attributes.converter.convert_rows(partial.attributes.iter().map(OwnedRow::row))?)
    }

    fn key_text(&self, partial: &Partial) -> Result<String> {
        let values = self.attributes.columns.iter().zip(self.attributes_of(partial)?);
        let key = values.filter(|(id, _)| self.keys.columns.contains(id));
        Ok(key.map(|(_, value)| shown(&value, 0)).collect::<Vec<_>>().join(", "))
    }

    fn place(&self, cell: &Cell) -> Place {
        self.files[cell.file as usize].source.place.at(cell.number)
    }

    fn twice(&self, slice: usize, cell: &Cell, earlier: &Cell, relation: &str) -> LoadError {
        let (place, file) = (self.place(cell), &self.files[cell.file as usize]);
        let problem = format!(
            "this row's key has scenario {} twice: {relation} {}; \
             remove one of the rows, or add a column that tells them apart to --key",
            quoted(&self.slices[slice].labels[cell.position as usize]),
            self.place(earlier).beside(&place),
        );
        let column = file.layout.scenario.map(|column| &*file.source.columns[column].title);
        place.error(column, problem).into()
    }

    fn disagreement(
        &self,
        partial: &Partial,
        columns: &[ArrayRef],
        row: usize,
        place: Place,
    ) -> Result<LoadError> {
        let firsts = self.attributes_of(partial)?;
        let mut pairs = self.attributes.columns.iter().zip(&firsts);
        let differs = |&(&id, first): &(&usize, &ArrayRef)| {
            columns[id].slice(row, 1).as_ref() != first.as_ref()
        };
        let (&id, first) = pairs.find(differs).expect("their codes differ");
        let problem = format!(
            "{} differs from {} on {}, which has the same key; \
             add the column to --key, or leave it out with --ignore",
            shown(&columns[id], row),
            shown(first, 0),
            self.place(&partial.cells[0]).beside(&place),
        );
        Ok(place.error(Some(&self.plan.schema.columns[id].title), problem).into())
    }
}
