//! Reads delimited text as chunks of text columns.

use std::sync::Arc;

use arrow::array::{ArrayRef, NullArray, StringBuilder};
use cellcube_cube::{CubeError, Place};

use super::dialect::Dialect;
use super::records::{Record, Records};
use super::{CHUNK_BYTES, CHUNK_ROWS, Chunk, Input};
use crate::Result;

pub(super) fn read(
    input: &Input,
    place: &Place,
    dialect: &Dialect,
    wanted: &[bool],
    visit: &mut dyn FnMut(Chunk) -> Result<()>,
) -> Result<()> {
    let mut records = Records::open(input, place, dialect.delimiter)?;
    let builder = |&wanted: &bool| wanted.then(|| StringBuilder::with_capacity(0, 0));
    let mut builders: Vec<_> = wanted.iter().map(builder).collect();
    let (mut numbers, mut start, mut bytes_read) = (Vec::new(), 0, 0);
    loop {
        let record = records.next()?;
        if let Some(record) = record.as_ref().filter(|record| is_data(record, dialect)) {
            check_width(record, dialect, place)?;
            for (field, builder) in record.fields().zip(&mut builders) {
                let Some(builder) = builder else { continue };
                let trimmed = field.trim();
                let kept = if dialect.padded { trimmed } else { field };
                builder.append_option((!trimmed.is_empty()).then_some(kept));
            }
            numbers.push(record.line);
            bytes_read = record.bytes_read;
        }
        let full = numbers.len() == CHUNK_ROWS || bytes_read - start >= CHUNK_BYTES as u64;
        if full || (record.is_none() && !numbers.is_empty()) {
            let finish = |builder: &mut Option<StringBuilder>| match builder {
                Some(builder) => Arc::new(builder.finish()) as ArrayRef,
                None => Arc::new(NullArray::new(numbers.len())),
            };
            let columns = builders.iter_mut().map(finish).collect();
            visit(Chunk { columns, numbers: std::mem::take(&mut numbers), bytes_read })?;
            start = bytes_read;
        }
        if record.is_none() {
            return Ok(());
        }
    }
}

/// Files joined end to end repeat their header. Of a single column, that could as well be a value.
fn is_data(record: &Record<'_>, dialect: &Dialect) -> bool {
    let fields = record.fields().map(|field| field.trim_start_matches('\u{feff}').trim());
    let repeats_header =
        dialect.titles.len() > 1 && fields.take(dialect.titles.len()).eq(&dialect.titles);
    record.line > dialect.header_line && !record.is_blank() && !repeats_header
}

fn check_width(record: &Record<'_>, dialect: &Dialect, place: &Place) -> Result<(), CubeError> {
    let (found, expected) = (record.fields().len(), dialect.titles.len());
    let spare_are_empty = || record.fields().skip(expected).all(|field| field.trim().is_empty());
    if found >= expected && dialect.widths.contains(&found) && spare_are_empty() {
        return Ok(());
    }
    let counts = format!(
        "the row has {found} field{}, but the header on line {} has {expected}",
        if found == 1 { "" } else { "s" },
        dialect.header_line
    );
    let separator = char::from(dialect.delimiter).escape_default();
    Err(match dialect.titles.get(found) {
        Some(first_missing) => place.at(record.line).error(
            Some(first_missing),
            format!(
                "{counts}; complete or remove the row, or if the file is cut off, save it again"
            ),
        ),
        None => place.at(record.line).error(
            dialect.titles.last().map(String::as_str),
            format!(
                "{counts}; put double quotes around a value that holds `{separator}`, \
                 or name another separator with --delimiter"
            ),
        ),
    })
}
