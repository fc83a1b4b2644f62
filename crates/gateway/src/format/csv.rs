//! CSV that `load` reads back: a vector as `1.5;-2`, other lists and maps as JSON.

use std::io::{self, Write};

use arrow::array::{ArrayRef, AsArray, RecordBatch};
use arrow::datatypes::{FieldRef, Schema};
use arrow::util::display::{ArrayFormatter, FormatOptions};

use super::{Encoder, json};

const PLAIN: FormatOptions<'_> = FormatOptions::new();

pub(super) struct Csv<'a>(csv::Writer<&'a mut (dyn Write + Send)>);

/// Appends the text of one row's value.
pub(super) type Field<'a> = Box<dyn FnMut(usize, &mut Vec<u8>) -> io::Result<()> + 'a>;

impl<'a> Csv<'a> {
    pub fn new(out: &'a mut (dyn Write + Send), schema: &Schema) -> io::Result<Self> {
        let mut writer = csv::Writer::from_writer(out);
        writer.write_record(schema.fields().iter().map(|field| field.name()))?;
        Ok(Self(writer))
    }
}

impl Encoder for Csv<'_> {
    fn write(&mut self, batch: &RecordBatch) -> io::Result<()> {
        let columns = batch.schema_ref().fields().iter().zip(batch.columns());
        let columns =
            columns.map(|(column, array)| Ok((array.logical_nulls(), field(column, array)?)));
        let (mut columns, mut text) = (columns.collect::<io::Result<Vec<_>>>()?, Vec::new());
        for row in 0..batch.num_rows() {
            for (nulls, field) in &mut columns {
                text.clear();
                if nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row)) {
                    field(row, &mut text)?;
                }
                self.0.write_field(&text)?;
            }
            self.0.write_record(None::<&[u8]>)?;
        }
        Ok(())
    }

    fn finish(mut self: Box<Self>) -> io::Result<()> {
        self.0.flush()
    }
}

pub(super) fn field<'a>(column: &'a FieldRef, array: &'a ArrayRef) -> io::Result<Field<'a>> {
    let plain = |array| ArrayFormatter::try_new(array, &PLAIN).map_err(io::Error::other);
    if let Some(lists) = array.as_list_opt::<i32>().filter(|lists| lists.value_type().is_numeric())
    {
        let (elements, offsets) = (plain(lists.values())?, lists.value_offsets());
        return Ok(Box::new(move |row, out| {
            (offsets[row]..offsets[row + 1]).try_for_each(|index| {
                let separator = if index > offsets[row] { ";" } else { "" };
                write!(out, "{separator}{}", elements.value(index as usize))
            })
        }));
    }
    if array.data_type().is_nested() {
        let mut values = json::values(column, array)?;
        return Ok(Box::new(move |row, out| {
            values.encode(row, out);
            Ok(())
        }));
    }
    let values = plain(array)?;
    Ok(Box::new(move |row, out| write!(out, "{}", values.value(row))))
}
