//! What a load can be told.

use std::path::PathBuf;

/// The flags of `cellcube load`. A column may be given by its name or by its title.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct LoadOptions {
    /// The columns that identify a row. A later load replaces the rows whose keys it repeats.
    pub key: Vec<String>,
    /// Columns, such as a business date, across whose values vectors are never added unasked.
    pub slicers: Vec<String>,
    /// Columns to add, each with its one value.
    pub set: Vec<(String, String)>,
    /// Columns and the names of their types, in place of those that would be found.
    pub types: Vec<(String, String)>,
    /// An SQL condition on the files' rows. Others are left out.
    pub filter: Option<String>,
    /// Columns to leave out.
    pub ignore: Vec<String>,
    /// An SQL condition. The stored rows that meet it give way to this load's.
    pub replace: Option<String>,
    /// A file that names the scenarios, one to a line.
    pub labels: Option<PathBuf>,
    /// What such a file would hold, from a caller who may name no file.
    #[doc(hidden)]
    pub label_text: Option<String>,
    /// What a missing, NaN or infinite element of a vector means.
    pub missing: Missing,
    /// Columns that hold vectors, each as `name` or `name:f32`.
    pub vectors: Vec<String>,
    /// For files with a row for each key and scenario: the scenario's column, and the value's.
    pub scenario: Option<(String, String)>,
    /// For files with a column for each scenario: a vector's name, and a glob of its columns.
    pub wide: Vec<(String, String)>,
    /// The files have a row for each scenario and a column for each item.
    pub transpose: bool,
    /// The byte between fields, where it cannot be found.
    pub delimiter: Option<u8>,
    /// Settles numbers such as `1,234`.
    pub decimal: Option<DecimalMark>,
    /// Settles dates such as `03/04/2026`.
    pub date_order: Option<DateOrder>,
    /// Kept with the commit.
    pub message: Option<String>,
    /// Who is recorded as having made the load.
    pub author: Option<String>,
    /// The branch that takes the rows; `None` for main.
    pub branch: Option<String>,
    /// Who loads, if not a user. Such a loader never writes to a table that another has touched.
    #[doc(hidden)]
    pub owner: Option<String>,
}

/// What is recorded with an update or a delete, and the branch that takes it.
#[derive(Clone, Debug, Default)]
pub struct Signed {
    pub message: Option<String>,
    pub author: Option<String>,
    pub branch: Option<String>,
}

/// What a missing, NaN or infinite element of a vector means.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Missing {
    /// The load fails.
    #[default]
    Error,
    /// It counts as zero.
    Zero,
}

/// What stands between a number's whole part and its fraction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DecimalMark {
    /// As in `1,234.5`.
    Point,
    /// As in `1.234,5`.
    Comma,
}

/// Which comes first in a date that ends with its year.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum DateOrder {
    /// As in `31/12/2026`.
    DayFirst,
    /// As in `12/31/2026`.
    MonthFirst,
}

/// Reads `NAME=VALUE`.
pub fn parse_pair(typed: &str) -> Result<(String, String), &'static str> {
    let (name, value) = typed.split_once('=').ok_or("it needs a name, then =, then a value")?;
    let named = name.chars().any(char::is_alphanumeric);
    named.then(|| (name.to_owned(), value.to_owned())).ok_or("it needs a name before the =")
}

pub fn parse_delimiter(typed: &str) -> Result<u8, &'static str> {
    match typed.as_bytes() {
        b"tab" | b"\\t" => Ok(b'\t'),
        &[byte] if !b"\"\r\n".contains(&byte) => Ok(byte),
        _ => Err("it must be one character, such as ';', or `tab`"),
    }
}
