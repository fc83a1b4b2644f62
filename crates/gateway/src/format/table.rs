//! An aligned table for a terminal. Long vectors and long answers are cut, and say so.
//! A cube's answer has its titles and formats, and words in place of its subtotals' marker.

use std::io::{self, Write};

use arrow::array::{Array, AsArray, RecordBatch};
use arrow::datatypes::{Float64Type, Int64Type, SchemaRef};
use arrow::util::display::array_value_to_string;
use cellcube_query::{About, Look, NumberFormat};
use comfy_table::CellAlignment;

use super::{Encoder, looks, member};

const SHOWN_ROWS: usize = 10_000;
const SHOWN_ELEMENTS: usize = 10;
/// The digits after these come from the order of additions more than from the data.
const DIGITS: usize = 12;

pub(super) struct Table<'a> {
    out: &'a mut (dyn Write + Send),
    schema: SchemaRef,
    /// For each column that is shown.
    looks: Vec<Look>,
    totals: bool,
    columns: Vec<Vec<String>>,
    rows: usize,
}

impl<'a> Table<'a> {
    pub fn new(out: &'a mut (dyn Write + Send), schema: &SchemaRef, about: &About) -> Self {
        let looks = looks(schema, about);
        let columns = vec![Vec::new(); looks.len()];
        Self { out, schema: schema.clone(), looks, totals: about.totals, columns, rows: 0 }
    }
}

impl Encoder for Table<'_> {
    fn write(&mut self, batch: &RecordBatch) -> io::Result<()> {
        let shown = batch.num_rows().min(SHOWN_ROWS.saturating_sub(self.rows));
        let marker = batch
            .columns()
            .last()
            .filter(|_| self.totals)
            .map(|last| last.as_primitive::<Int64Type>());
        for ((cells, array), look) in self.columns.iter_mut().zip(batch.columns()).zip(&self.looks)
        {
            for row in 0..shown {
                let totalled = marker.map_or(0, |marker| marker.value(row) as usize);
                cells.push(match member(look, totalled, array.is_null(row)) {
                    Some(word) => word.to_owned(),
                    None => harmless(&cell(array, row, look.format.as_ref())?),
                });
            }
        }
        self.rows += batch.num_rows();
        Ok(())
    }

    fn finish(mut self: Box<Self>) -> io::Result<()> {
        let mut table = comfy_table::Table::new();
        // No frame: a rule under the header, and bars between columns.
        table.load_preset("     ─┼ │          ");
        table.set_header(self.looks.iter().map(|look| harmless(&look.title)));
        for ((field, cells), column) in
            self.schema.fields().iter().zip(&mut self.columns).zip(table.column_iter_mut())
        {
            if field.data_type().is_numeric() {
                column.set_cell_alignment(CellAlignment::Right);
                align_points(cells);
            }
        }
        for row in 0..self.rows.min(SHOWN_ROWS) {
            table.add_row(self.columns.iter().map(|cells| &cells[row]));
        }
        writeln!(self.out, "{}", table.trim_fmt())?;
        match self.rows {
            0 => writeln!(self.out, "(no rows)"),
            1..=SHOWN_ROWS => Ok(()),
            rows => writeln!(
                self.out,
                "(the first {SHOWN_ROWS} of {rows} rows; --format csv gives all)"
            ),
        }
    }
}

fn cell(array: &dyn Array, row: usize, format: Option<&NumberFormat>) -> io::Result<String> {
    if array.is_null(row) {
        return Ok(String::new());
    }
    if let Some(floats) = array.as_primitive_opt::<Float64Type>() {
        let value = floats.value(row);
        return Ok(format.map_or_else(|| rounded(value), |format| format.show(&value.to_string())));
    }
    let Some(lists) = array.as_list_opt::<i32>() else {
        let text = array_value_to_string(array, row).map_err(io::Error::other)?;
        let format = format.filter(|_| array.data_type().is_numeric());
        return Ok(format.map(|format| format.show(&text)).unwrap_or(text));
    };
    let list = lists.value(row);
    let shown = if list.len() > SHOWN_ELEMENTS { 3 } else { list.len() };
    let mut elements =
        (0..shown).map(|index| cell(&list, index, format)).collect::<io::Result<Vec<_>>>()?;
    elements.extend((shown < list.len()).then(|| format!("... {} values", list.len())));
    Ok(format!("[{}]", elements.join(", ")))
}

fn rounded(value: f64) -> String {
    let short: f64 = format!("{value:.*e}", DIGITS - 1).parse().unwrap_or(value);
    match value.abs() {
        0.0 => "0".to_owned(),
        1e-6..1e10 => short.to_string(),
        // A large amount keeps every whole digit, and its cents.
        1e10..1e15 => ((value * 100.0).round() / 100.0).to_string(),
        _ => format!("{short:e}"),
    }
}

fn align_points(cells: &mut [String]) {
    let fraction = |cell: &String| cell.find('.').map_or(0, |point| cell.len() - point);
    let widest = cells.iter().map(fraction).max().unwrap_or(0);
    cells.iter_mut().for_each(|cell| *cell += &" ".repeat(widest - fraction(cell)));
}

/// Stored text must not be able to drive the terminal.
fn harmless(text: &str) -> String {
    let mut shown = String::new();
    for c in text.trim_end_matches('\n').chars() {
        if c.is_control() && c != '\n' { shown.extend(c.escape_default()) } else { shown.push(c) }
    }
    shown
}
