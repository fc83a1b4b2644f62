//! Reads delimited text as chunks of text columns.

use std::sync::Arc;

use arrow::array::{ArrayRef, NullArray, StringBuilder};
use cellcube_cube::{CubeError, Place};

use super::blocks::{Block, Blocks};
use super::dialect::Dialect;
use super::records::{Fault, Record, Records, trimmed};
use super::{Chunk, Source};
use crate::error::invalid;
use crate::{LoadError, Result};

pub(super) fn blocks(source: &Source, delimiter: u8) -> Result<Blocks<'_>> {
    Ok(Blocks::new(source.stream()?, &source.place, Some(delimiter)))
}

pub(super) fn chunk(
    source: &Source,
    dialect: &Dialect,
    Block { bytes, line, bytes_read }: Block,
    wanted: &[bool],
) -> Result<Chunk> {
    let text = source.coding.text(bytes);
    let mut records = Records::new(&text, line, dialect.delimiter, source.margin());
    let (mut builders, mut numbers) = (Vec::new(), Vec::new());
    while let Some(record) = records.next() {
        if let Some(fault) = record.fault {
            source.reject(error(source, record.line, fault))?;
        } else if !is_data(&record, dialect) {
        } else if let Err(error) = check_width(&record, dialect, source) {
            source.reject(error.into())?;
        } else {
            if builders.is_empty() {
                builders = builders_like(&record, text.len(), wanted);
            }
            for (field, builder) in record.fields.iter().zip(&mut builders) {
                match (builder, trimmed(field)) {
                    (None, _) => {}
                    (Some(builder), "") => builder.append_null(),
                    (Some(builder), bare) => {
                        builder.append_value(if dialect.padded { bare } else { field })
                    }
                }
            }
            numbers.push(record.line);
        }
    }
    builders.resize_with(wanted.len(), || None);
    let finish = |builder: Option<StringBuilder>| match builder {
        Some(mut builder) => Arc::new(builder.finish()) as ArrayRef,
        None => Arc::new(NullArray::new(numbers.len())),
    };
    Ok(Chunk { columns: builders.into_iter().map(finish).collect(), numbers, bytes_read })
}

/// Visits each record as it is written.
pub(super) fn texts(
    source: &Source,
    dialect: &Dialect,
    visit: &mut dyn FnMut(u64, &str) -> Result<()>,
) -> Result<()> {
    let mut blocks = blocks(source, dialect.delimiter)?;
    while let Some(Block { bytes, line, .. }) = blocks.next()? {
        let text = source.coding.text(bytes);
        let mut records = Records::new(&text, line, dialect.delimiter, source.margin());
        while let Some(record) = records.next() {
            visit(record.line, record.text)?;
        }
    }
    Ok(())
}

pub(super) fn error(source: &Source, line: u64, fault: Fault) -> LoadError {
    let problem = fault.problem().unwrap_or_else(|| source.coding.complaint());
    let error = source.place.at(line).error(None, problem);
    if fault.spoils_the_rest() { invalid!("{error}") } else { error.into() }
}

/// With room for a block of rows that are somewhat longer or shorter than this one.
fn builders_like(
    record: &Record<'_, '_>,
    bytes: usize,
    wanted: &[bool],
) -> Vec<Option<StringBuilder>> {
    let rows = bytes / (record.text.len() + 1) * 5 / 4 + 1;
    let builder = |(&wanted, field): (&bool, &std::borrow::Cow<'_, str>)| {
        wanted.then(|| StringBuilder::with_capacity(rows, rows * (field.len() + 2)))
    };
    wanted.iter().zip(record.fields).map(builder).collect()
}

/// Files joined end to end repeat their header. Of a single column, that could as well be a value.
fn is_data(record: &Record<'_, '_>, dialect: &Dialect) -> bool {
    let bare = |field| trimmed(str::strip_prefix(field, '\u{feff}').unwrap_or(field));
    let fields = record.fields.iter().map(|field| bare(field));
    let repeats_header =
        dialect.titles.len() > 1 && fields.take(dialect.titles.len()).eq(&dialect.titles);
    record.line > dialect.header_line && !record.is_blank() && !repeats_header
}

fn check_width(
    record: &Record<'_, '_>,
    dialect: &Dialect,
    source: &Source,
) -> Result<(), CubeError> {
    let (found, expected) = (record.fields.len(), dialect.titles.len());
    let spare_are_empty = || record.fields[expected..].iter().all(|field| field.trim().is_empty());
    let is_sheet = source.margin().is_some();
    if found >= expected && (is_sheet || dialect.widths.contains(&found)) && spare_are_empty() {
        return Ok(());
    }
    let (place, header): (Place, _) = (source.place.at(record.line), dialect.header_line);
    if is_sheet {
        let problem = format!(
            "the row has a value to the right of the header on row {header}; give its column a title, or remove it"
        );
        return Err(place.error(None, problem));
    }
    let counts = format!(
        "the row has {found} field{}, but the header on line {header} has {expected}",
        if found == 1 { "" } else { "s" },
    );
    let separator = char::from(dialect.delimiter).escape_default();
    Err(match dialect.titles.get(found) {
        Some(first_missing) => place.error(
            Some(first_missing),
            format!(
                "{counts}; complete or remove the row, or if the file is cut off, save it again"
            ),
        ),
        None => place.error(
            dialect.titles.last().map(String::as_str),
            format!(
                "{counts}; put double quotes around a value that holds `{separator}`, \
                 or name another separator with --delimiter"
            ),
        ),
    })
}
