//! `--wide`: a column for each scenario.

use arrow::array::{Array, ArrayRef};
use arrow::compute::interleave;
use cellcube_cube::vectors::{VectorsBuilder, as_vector};

use crate::Result;
use crate::elements::{Elements, missing};
use crate::source::Chunk;
use crate::survey::File;

/// A row whose fields are all empty has a null vector.
pub(crate) fn read_wide(
    file: &File,
    chunk: &Chunk,
    columns: &[usize],
    elements: Elements,
) -> Result<ArrayRef> {
    let read = columns.iter().map(|&column| file.read(chunk, column, |a, s| elements.read(a, s)));
    let read = read.collect::<Result<Vec<_>>>()?;
    let given: Vec<bool> = (0..chunk.numbers.len())
        .map(|row| columns.iter().any(|&column| chunk.columns[column].is_valid(row)))
        .collect();
    let rows = (0..given.len()).filter(|&row| given[row]);
    let cells: Vec<_> = rows.flat_map(|row| (0..columns.len()).map(move |at| (at, row))).collect();
    let values = interleave(&read.iter().map(AsRef::as_ref).collect::<Vec<_>>(), &cells)?;
    let values = elements.complete(values).map_err(|index| {
        let (at, row) = cells[index];
        let problem = missing(&chunk.columns[columns[at]], row);
        file.source.error(
            chunk.numbers[row],
            columns[at],
            format!("at position {}, {problem}", at + 1),
        )
    })?;

    let (mut out, mut start) = (VectorsBuilder::new(elements.element), 0);
    for given in given {
        if given {
            out.values.extend(as_vector(&values.slice(start, columns.len())).expect("elements"));
            start += columns.len();
        }
        out.end_row(given);
    }
    Ok(out.finish()?)
}
