//! Files as chunks of columns, whatever their format. Each can be read any number of times.

mod csv;
mod dialect;
mod parquet;
mod records;

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::iter::repeat_n;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray, StringArray};
use arrow::buffer::BooleanBuffer;
use arrow::compute::filter;
use arrow::datatypes::DataType;
use cellcube_cube::{Place, column_name};
use tempfile::NamedTempFile;

use self::dialect::Dialect;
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
    path: PathBuf,
    /// `None` for Parquet.
    dialect: Option<Dialect>,
    constants: Vec<String>,
    /// A copy of what can be read only once, such as a pipe.
    _copy: Option<NamedTempFile>,
}

pub(crate) struct SourceColumn {
    pub title: String,
    /// What the file says that the column holds; `None` where all is text to be interpreted.
    pub declared: Option<DataType>,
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
    pub fn open(path: &Path, options: &LoadOptions) -> Result<Self> {
        let name = path.display().to_string();
        let unreadable = LoadError::reading(&name);
        if path.is_dir() {
            return Err(invalid!("{name} is a folder; name the files in it, as in {name}/*.csv"));
        }
        let mut file = File::open(path).map_err(&unreadable)?;
        let mut copy = None;
        if !file.metadata().map_err(&unreadable)?.is_file() {
            let mut spool = NamedTempFile::new().map_err(&unreadable)?;
            io::copy(&mut file, &mut spool).map_err(&unreadable)?;
            file = spool.reopen().map_err(&unreadable)?;
            copy = Some(spool);
        }
        let path = copy.as_ref().map_or(path, NamedTempFile::path).to_owned();
        let bytes = file.metadata().map_err(&unreadable)?.len();
        let mut magic = Vec::new();
        (&file).take(4).read_to_end(&mut magic).and_then(|_| file.rewind()).map_err(&unreadable)?;

        let mut place = Place { file: name.as_str().into(), unit: "row", number: 0 };
        let (mut columns, dialect, mut notes) = if magic == b"PAR1" {
            (parquet::columns(file, &name)?, None, Vec::new())
        } else {
            place.unit = "line";
            let dialect = Dialect::find(&path, &place, options)?;
            place.number = dialect.header_line;
            let column = |title: &String| SourceColumn { title: title.clone(), declared: None };
            let columns = dialect.titles.iter().map(column).collect();
            let mut notes = Vec::from_iter(dialect.title_note(&name));
            if ends_inside_a_value(file).map_err(&unreadable)? {
                notes.push(format!(
                    "{name} does not end with a line break; if it was cut off, its last value is incomplete"
                ));
            }
            (columns, Some(dialect), notes)
        };
        for (title, value) in &options.set {
            if value.trim().is_empty() {
                return Err(invalid!("--set {title}= has no value; write --set {title}=VALUE"));
            }
            Vec::push(
                &mut columns,
                SourceColumn { title: title.trim().to_owned(), declared: None },
            );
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
        Ok(Self { place, bytes, columns, notes, path, dialect, constants, _copy: copy })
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
        match &self.dialect {
            Some(dialect) => csv::read(&self.path, &self.place, dialect, &wanted, visit),
            None => parquet::read(&self.path, &self.place.file, &wanted, self.bytes, visit),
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
fn ends_inside_a_value(mut file: File) -> io::Result<bool> {
    let mut last = [0];
    file.seek(SeekFrom::End(-1))?;
    file.read_exact(&mut last)?;
    Ok(last[0].is_ascii_digit() || b".,;|-".contains(&last[0]))
}

impl Chunk {
    pub fn keep(self, wanted: BooleanBuffer) -> Result<Self> {
        let numbers = wanted.set_indices().map(|row| self.numbers[row]).collect();
        let wanted = BooleanArray::new(wanted, None);
        let columns = self.columns.iter().map(|column| Ok(filter(column, &wanted)?));
        Ok(Self { columns: columns.collect::<Result<_>>()?, numbers, ..self })
    }
}
