//! Files as chunks of columns, whatever their format. Each can be read any number of times.

mod csv;
mod dialect;
mod input;
mod ipc;
mod ipc_frames;
mod json_lines;
mod parquet;
mod records;
mod typed;

use std::io::{self, Read, Seek, SeekFrom};
use std::iter::repeat_n;
use std::path::Path;
use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray, StringArray};
use arrow::buffer::BooleanBuffer;
use arrow::compute::filter;
use arrow::datatypes::DataType;
use cellcube_cube::{Place, column_name};

use self::dialect::Dialect;
pub use self::input::{Format, Input};
pub(crate) use self::parquet::in_microseconds;
pub(crate) use self::typed::{plain, to_plain};
use crate::error::invalid;
use crate::{LoadError, LoadOptions, Result};

/// About how much of a file is in memory at a time.
const CHUNK_BYTES: usize = 4 << 20;
const CHUNK_ROWS: usize = 8192;

pub(crate) struct Source {
    /// The header.
    pub place: Place,
    pub bytes: u64,
    /// The file's own columns, and then those of `--set`.
    pub columns: Vec<SourceColumn>,
    pub notes: Vec<String>,
    input: Input,
    /// Only for CSV.
    dialect: Option<Dialect>,
    constants: Vec<String>,
}

pub(crate) struct SourceColumn {
    pub title: String,
    /// What the file says that the column holds; `None` where all is text to be interpreted.
    pub declared: Option<DataType>,
    /// It holds fractions of JSON, whose decimal mark is a point whatever else the file shows.
    pub has_plain_numbers: bool,
}

impl SourceColumn {
    fn text(title: &str) -> Self {
        Self { title: title.to_owned(), declared: None, has_plain_numbers: false }
    }
}

pub(crate) struct Chunk {
    /// Text is `Utf8`, and an empty field null. A column that was not asked for may be all nulls.
    pub columns: Vec<ArrayRef>,
    /// The line or row of each.
    pub numbers: Vec<u64>,
    /// How far into the file it ends.
    pub bytes_read: u64,
}

impl Source {
    pub fn open(input: Input, options: &LoadOptions) -> Result<Self> {
        let name = input.name.clone();
        let unreadable = LoadError::reading(&name);
        let bytes = input.length()?;
        let unit =
            if matches!(input.format, Format::Parquet | Format::Arrow) { "row" } else { "line" };
        let mut place = Place { file: name.as_str().into(), unit, number: 0 };
        let (mut dialect, mut notes) = (None, Vec::new());
        let mut columns = match input.format {
            Format::Parquet => parquet::columns(&input)?,
            Format::Arrow => ipc::columns(&input)?,
            Format::JsonLines => {
                place.number = 1;
                json_lines::columns(&input, &place, options.decimal)?
            }
            Format::Csv => {
                let dialect = dialect.insert(Dialect::find(&input, &place, options)?);
                place.number = dialect.header_line;
                notes.extend(dialect.title_note(&name));
                if ends_inside_a_value(input.open()?).map_err(&unreadable)? {
                    notes.push(format!(
                        "{name} does not end with a line break; if it was cut off, its last value is incomplete"
                    ));
                }
                dialect.titles.iter().map(|title| SourceColumn::text(title)).collect()
            }
        };
        for (title, value) in &options.set {
            if value.trim().is_empty() {
                return Err(invalid!("--set {title}= has no value; write --set {title}=VALUE"));
            }
            columns.push(SourceColumn::text(title.trim()));
        }
        let folders =
            Path::new(&name).parent().into_iter().flatten().filter_map(|part| part.to_str());
        for (column, value) in folders.filter_map(|folder| folder.split_once('=')) {
            if columns.iter().all(|own| column_name(&own.title) != column_name(column)) {
                notes.push(format!(
                    "{name}: a folder's name is not read as a column; load each such folder by itself, \
                     with --set {column}={value}"
                ));
            }
        }
        let constants = options.set.iter().map(|(_, value)| value.clone()).collect();
        Ok(Self { place, bytes, columns, notes, input, dialect, constants })
    }

    /// How many of the columns are in the file itself.
    pub fn own_columns(&self) -> usize {
        self.columns.len() - self.constants.len()
    }

    /// Files with this separator come from places where `1.234` is as often a thousand as not.
    pub fn has_semicolons(&self) -> bool {
        self.dialect.as_ref().is_some_and(|dialect| dialect.delimiter == b';')
    }

    pub fn read(
        &self,
        wanted: impl Fn(usize) -> bool,
        mut visit: impl FnMut(Chunk) -> Result<()>,
    ) -> Result<()> {
        let wanted: Vec<bool> = (0..self.own_columns()).map(wanted).collect();
        let visit = &mut |mut chunk: Chunk| {
            for value in &self.constants {
                let values = StringArray::from_iter_values(repeat_n(value, chunk.numbers.len()));
                chunk.columns.push(Arc::new(values));
            }
            visit(chunk)
        };
        let Self { input, place, bytes, .. } = self;
        match (&self.dialect, input.format) {
            (Some(dialect), _) => csv::read(input, place, dialect, &wanted, visit),
            (_, Format::JsonLines) => {
                json_lines::read(input, place, &self.columns[..wanted.len()], visit)
            }
            (_, Format::Arrow) => ipc::read(input, *bytes, visit),
            _ => parquet::read(input, &wanted, *bytes, visit),
        }
    }

    pub fn error(&self, number: u64, column: usize, problem: String) -> LoadError {
        match column.checked_sub(self.own_columns()) {
            Some(_) => {
                LoadError::Invalid(format!("--set {}: {problem}", self.columns[column].title))
            }
            None => self.place.at(number).error(Some(&self.columns[column].title), problem).into(),
        }
    }
}

/// A file that is cut off inside its last number is well formed, and this is the only sign.
fn ends_inside_a_value(mut file: impl Read + Seek) -> io::Result<bool> {
    let mut last = [0];
    file.seek(SeekFrom::End(-1))?;
    file.read_exact(&mut last)?;
    Ok(last[0].is_ascii_digit() || b".,;|-".contains(&last[0]))
}

impl Chunk {
    /// The fewest columns that are worth giving to another core.
    pub fn columns_per_job(&self) -> usize {
        let bytes: usize = self.columns.iter().map(|column| column.get_buffer_memory_size()).sum();
        if bytes < 128 << 10 { usize::MAX } else { 1 }
    }

    pub fn keep(self, wanted: BooleanBuffer) -> Result<Self> {
        let numbers = wanted.set_indices().map(|row| self.numbers[row]).collect();
        let wanted = BooleanArray::new(wanted, None);
        let columns = self.columns.iter().map(|column| Ok(filter(column, &wanted)?));
        Ok(Self { columns: columns.collect::<Result<_>>()?, numbers, ..self })
    }
}
