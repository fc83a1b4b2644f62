//! Writes results to standard output.

use std::io::{self, BufWriter, IsTerminal, Write};

use crate::{Answer, Database, Error, Past};
use arrow::array::{ArrayRef, RecordBatch};
use arrow::datatypes::SchemaRef;
use cellcube_gateway::Format;
use cellcube_query::{About, Options, Question};
use cellcube_store::Version;
use clap::{Args, ValueEnum};
use serde::Serialize;

#[derive(Args, Clone, Copy, Default)]
pub struct Output {
    /// A table rounds numbers and shortens vectors, and xlsx is for a spreadsheet; the others are for programs
    #[arg(long, value_enum, default_value_t, ignore_case = true)]
    format: FormatName,
}

#[derive(Args)]
pub struct At {
    /// Read the store as it was: at a version, a time with its offset, or a tag
    #[arg(long, value_name = "VERSION|TIME|TAG")]
    at: Option<String>,
}

/// What every query takes.
#[derive(Args)]
pub struct Reading {
    #[command(flatten)]
    pub at: At,
    /// Read this branch, and not main
    #[arg(long, value_name = "NAME")]
    branch: Option<String>,
    #[command(flatten)]
    pub output: Output,
    /// With `off`, read the rows even where a rollup could answer
    #[arg(long, value_enum, default_value_t, ignore_case = true)]
    rollups: Switch,
    /// With `off`, use no partial aggregate twice, and ask each source afresh
    #[arg(long, value_enum, default_value_t, ignore_case = true)]
    cache: Switch,
}

#[derive(ValueEnum, Clone, Copy, Default, PartialEq)]
enum Switch {
    #[default]
    On,
    Off,
}

impl Reading {
    pub fn options(&self) -> Options {
        let (no_cache, no_rollups) = (self.cache == Switch::Off, self.rollups == Switch::Off);
        Options {
            at: self.at.at.clone(),
            branch: self.branch.clone(),
            no_cache,
            no_rollups,
            ..Options::default()
        }
    }

    pub fn ask(self, database: &Database, question: Question) -> Result<(), Error> {
        self.print(database.ask(question, self.options())?, ", by default")
    }

    /// Not every format has a place for what the answer is of, so that goes to standard error too.
    pub fn print(&self, answer: Answer<'_>, why_this_slice: &str) -> Result<(), Error> {
        let About { slicers, parameters, from, measure, branch, version, .. } =
            answer.about().clone();
        self.output.answer(answer)?;
        let pairs = |all: Vec<(String, String)>| {
            all.into_iter()
                .map(|(name, value)| format!("{name} = {}", value.replace(char::is_control, " ")))
        };
        pairs(slicers).for_each(|slicer| note!("{slicer}{why_this_slice}"));
        let own = [("measure", measure), ("branch", branch)]
            .into_iter()
            .filter_map(|(name, value)| Some((name.to_owned(), value?)));
        for (start, all) in [("", own.chain(parameters).collect()), ("from ", from)] {
            if !Vec::is_empty(&all) {
                note!("{start}{}", Vec::from_iter(pairs(all)).join(", "));
            }
        }
        self.output.name_version(&version);
        Ok(())
    }
}

impl At {
    pub fn text(&self) -> Option<&str> {
        self.at.as_deref()
    }

    pub fn of<'a>(&self, database: &'a Database) -> Result<Past<'a>, Error> {
        database.at(self.text().unwrap_or("now"))
    }
}

#[derive(ValueEnum, Clone, Copy, Default, PartialEq)]
enum FormatName {
    #[default]
    Table,
    Csv,
    Json,
    Parquet,
    Xlsx,
}

impl Output {
    pub fn answer(self, answer: Answer<'_>) -> Result<(), Error> {
        let (schema, about) = (answer.schema().clone(), answer.about().clone());
        self.write(&schema, &about, answer)?;
        about.warnings.iter().for_each(|warning| note!("warning: {warning}"));
        Ok(())
    }

    fn name_version(self, version: &str) {
        if self.format != FormatName::Json {
            note!("version {version}");
        }
    }

    pub fn columns<'a>(
        self,
        columns: impl IntoIterator<Item = (&'a str, ArrayRef)>,
        version: &Version,
    ) -> Result<(), Error> {
        let batch = RecordBatch::try_from_iter(columns).expect("the columns are of one length");
        let about = About { version: version.to_string(), ..About::default() };
        self.batch(batch, &about).map(|()| self.name_version(&about.version))
    }

    pub fn batch(self, batch: RecordBatch, about: &About) -> Result<(), Error> {
        self.write(&batch.schema(), about, [Ok(batch)].into_iter())
    }

    fn write(
        self,
        schema: &SchemaRef,
        about: &About,
        mut batches: impl Iterator<Item = Result<RecordBatch, Error>>,
    ) -> Result<(), Error> {
        let format = match self.format {
            FormatName::Table => Format::Table,
            FormatName::Csv => Format::Csv,
            FormatName::Json => Format::Json,
            FormatName::Parquet | FormatName::Xlsx if io::stdout().is_terminal() => {
                let name = if self.format == FormatName::Xlsx { "xlsx" } else { "parquet" };
                return Err(Error::Invalid(format!(
                    "that format is not text; add `> answer.{name}`"
                )));
            }
            FormatName::Xlsx => Format::Xlsx,
            FormatName::Parquet => Format::Parquet,
        };
        // Most queries that fail do so before their first row, and then nothing is printed.
        let first = batches.next().transpose()?;
        let mut out = BufWriter::new(Stdout::default());
        let write = || {
            let mut encoder = format.encoder(&mut out, schema, about)?;
            for batch in first.map(Ok).into_iter().chain(batches) {
                encoder.write(&batch?)?;
            }
            encoder.finish()?;
            Ok(out.flush()?)
        };
        let written = write();
        if out.get_ref().closed { Ok(()) } else { written }
    }
}

pub fn say(line: &str) -> Result<(), Error> {
    let mut out = Stdout::default();
    let written = writeln!(out, "{line}");
    if out.closed { Ok(()) } else { Ok(written?) }
}

/// Says whether the reader is still there.
pub fn json_lines(items: &[impl Serialize]) -> Result<bool, Error> {
    let mut out = BufWriter::new(Stdout::default());
    let line = |item| {
        serde_json::to_writer(&mut out, item).map_err(io::Error::from).and_then(|()| writeln!(out))
    };
    let written = items.iter().try_for_each(line).and_then(|()| out.flush());
    if out.get_ref().closed { Ok(false) } else { Ok(written.map(|()| true)?) }
}

/// Notes whether the reader has gone, as `head` does, which is no failure of ours.
#[derive(Default)]
struct Stdout {
    closed: bool,
}

impl Stdout {
    fn watch<T>(&mut self, result: io::Result<T>) -> io::Result<T> {
        result.inspect_err(|error| self.closed |= error.kind() == io::ErrorKind::BrokenPipe)
    }
}

impl Write for Stdout {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.watch(io::stdout().write(bytes))
    }

    fn flush(&mut self) -> io::Result<()> {
        self.watch(io::stdout().flush())
    }
}
