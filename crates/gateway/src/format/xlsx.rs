//! A workbook: the answer under its titles and formats, and a second sheet that says what it is of.
//! Text is written as text, so none is ever taken for a formula.

use std::io::{self, Write};

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Float64Type, Int64Type, SchemaRef, TimeUnit};
use cellcube_query::{About, Look};
use rust_xlsxwriter::{Format, FormatBorder, Workbook, Worksheet, XlsxError};

use super::{Encoder, csv, looks, member};

const MAX_ROWS: usize = (1 << 20) - 1;
const MAX_CHARS: usize = 32_767;
/// A spreadsheet keeps this many digits. A number with more that matter is written as text.
const DIGITS: usize = 15;
/// A spreadsheet counts days from 1899-12-30, and does so rightly from March 1900 to the year 9999.
const DAYS_TO_1970: f64 = 25_569.0;
const DAYS: std::ops::Range<f64> = 61.0..2_958_466.0;
const WIDTHS: (usize, usize) = (12, 50);

pub(super) struct Xlsx<'a> {
    out: &'a mut (dyn Write + Send),
    book: Workbook,
    about: About,
    /// For each column that is shown, with its plain format and that of a total.
    columns: Vec<(Look, [Format; 2])>,
    widths: Vec<usize>,
    rows: usize,
}

fn unfit(error: XlsxError) -> io::Error {
    match error {
        XlsxError::IoError(error) => error,
        other => io::Error::other(format!(
            "the answer does not fit a workbook ({other}); ask for less, or for CSV"
        )),
    }
}

impl<'a> Xlsx<'a> {
    pub fn new(
        out: &'a mut (dyn Write + Send),
        schema: &SchemaRef,
        about: &About,
    ) -> io::Result<Self> {
        let column = |(look, field): (Look, &arrow::datatypes::FieldRef)| {
            let pattern = match field.data_type() {
                DataType::Date32 | DataType::Date64 => "yyyy-mm-dd",
                DataType::Timestamp(..) => "yyyy-mm-dd hh:mm:ss",
                _ => look.format.as_ref().map_or("General", |format| &format.text),
            };
            let plain = Format::new().set_num_format(pattern);
            (look, [plain.clone(), plain.set_bold()])
        };
        let columns =
            Vec::from_iter(looks(schema, about).into_iter().zip(schema.fields()).map(column));
        let (mut book, heading) =
            (Workbook::new(), Format::new().set_bold().set_border_bottom(FormatBorder::Thin));
        let mut begin = || {
            let sheet = book
                .add_worksheet_with_constant_memory()?
                .set_name("Report")?
                .set_freeze_panes(1, 0)?;
            columns.iter().zip(0..=u16::MAX).try_for_each(|((look, _), place)| {
                sheet.write_string_with_format(0, place, &look.title, &heading).map(drop)
            })
        };
        begin().map_err(unfit)?;
        let widths = columns.iter().map(|(look, _)| look.title.chars().count()).collect();
        Ok(Self { out, book, about: about.clone(), columns, widths, rows: 0 })
    }
}

impl Encoder for Xlsx<'_> {
    fn write(&mut self, batch: &RecordBatch) -> io::Result<()> {
        if self.rows + batch.num_rows() > MAX_ROWS {
            return Err(io::Error::other(format!(
                "a workbook holds {MAX_ROWS} rows; ask for fewer, or for CSV"
            )));
        }
        let sheet = self.book.worksheet_from_index(0).map_err(unfit)?;
        let marker = batch
            .columns()
            .last()
            .filter(|_| self.about.totals)
            .map(|last| last.as_primitive::<Int64Type>());
        let fields = batch.schema_ref().fields().iter().zip(batch.columns());
        let sources = fields.map(|(field, array)| {
            Ok((array, array.logical_nulls(), numbers(array)?, csv::field(field, array)?))
        });
        let (mut sources, mut bytes) = (sources.collect::<io::Result<Vec<_>>>()?, Vec::new());
        for row in 0..batch.num_rows() {
            self.rows += 1;
            let (line, totalled) =
                (self.rows as u32, marker.map_or(0, |marker| marker.value(row) as usize));
            for (place, ((look, formats), (array, nulls, numbers, text))) in
                self.columns.iter().zip(&mut sources).enumerate()
            {
                let (format, is_null) = (
                    &formats[usize::from(totalled > 0)],
                    nulls.as_ref().is_some_and(|own| own.is_null(row)),
                );
                bytes.clear();
                match member(look, totalled, is_null) {
                    Some(word) => bytes.extend(word.bytes()),
                    None if is_null => continue,
                    None => text(row, &mut bytes)?,
                }
                let text = String::from_utf8_lossy(&bytes);
                let number = numbers
                    .as_ref()
                    .filter(|_| !is_null)
                    .map(|own| own.as_primitive::<Float64Type>().value(row));
                let written = match (
                    number.and_then(|number| fitted(number, array.data_type(), &text)),
                    array.as_boolean_opt(),
                ) {
                    (Some(number), _) => {
                        sheet.write_number_with_format(line, place as u16, number, format)
                    }
                    (_, Some(truths)) if !is_null => sheet.write_boolean_with_format(
                        line,
                        place as u16,
                        truths.value(row),
                        format,
                    ),
                    _ if text.chars().count() > MAX_CHARS => {
                        return Err(io::Error::other(format!(
                            "a cell of a workbook holds {MAX_CHARS} characters; `scenarios` gives a vector as rows"
                        )));
                    }
                    _ => sheet.write_string_with_format(line, place as u16, &*text, format),
                };
                written.map_err(unfit)?;
                self.widths[place] = self.widths[place].max(text.chars().count());
            }
        }
        Ok(())
    }

    fn finish(self: Box<Self>) -> io::Result<()> {
        let Self { out, mut book, about, widths, .. } = *self;
        let end = || {
            let sheet = book.worksheet_from_index(0)?;
            for (width, place) in widths.into_iter().zip(0..) {
                sheet.set_column_width(place, (width + 2).clamp(WIDTHS.0, WIDTHS.1) as f64)?;
            }
            describe(book.add_worksheet().set_name("About")?, &about)?;
            book.save_to_writer(out)
        };
        end().map_err(unfit)
    }
}

/// Numbers as they are, and dates and instants as milliseconds since 1970, UTC.
fn numbers(array: &ArrayRef) -> io::Result<Option<ArrayRef>> {
    let steps: &[DataType] = match array.data_type() {
        DataType::Timestamp(_, zone) => &[
            DataType::Timestamp(TimeUnit::Millisecond, zone.clone()),
            DataType::Int64,
            DataType::Float64,
        ],
        DataType::Date32 | DataType::Date64 => {
            &[DataType::Date64, DataType::Int64, DataType::Float64]
        }
        number if number.is_numeric() => &[DataType::Float64],
        _ => return Ok(None),
    };
    steps
        .iter()
        .try_fold(array.clone(), |array, step| cast(&array, step))
        .map(Some)
        .map_err(io::Error::other)
}

/// `None` if a spreadsheet's number would be another.
fn fitted(number: f64, data_type: &DataType, text: &str) -> Option<f64> {
    if data_type.is_temporal() {
        return Some(number / 86_400_000.0 + DAYS_TO_1970).filter(|days| DAYS.contains(days));
    }
    let digits = text.trim_matches(['-', '0', '.']).bytes().filter(u8::is_ascii_digit).count();
    Some(number)
        .filter(|_| if data_type.is_floating() { number.is_finite() } else { digits <= DIGITS })
}

fn describe(sheet: &mut Worksheet, about: &About) -> Result<(), XlsxError> {
    let About {
        title, version, branch, measure, slicers, parameters, from, filter, warnings, ..
    } = about.clone();
    let own =
        [("title", title), ("version", Some(version)), ("branch", branch), ("measure", measure)];
    let mut lines =
        Vec::from_iter(own.into_iter().filter_map(|(name, value)| Some((name.to_owned(), value?))));
    lines.extend(from.into_iter().map(|(name, value)| (format!("from {name}"), value)));
    lines.extend(slicers.into_iter().chain(parameters));
    lines.extend(filter.into_iter().map(|text| ("where".to_owned(), text)));
    lines.extend(warnings.into_iter().map(|text| ("warning".to_owned(), text)));
    for ((name, value), row) in lines.into_iter().zip(0..) {
        sheet.write_string_with_format(row, 0, name, &Format::new().set_bold())?;
        sheet.write_string(row, 1, String::from_iter(value.chars().take(MAX_CHARS)))?;
    }
    sheet.autofit();
    Ok(())
}
