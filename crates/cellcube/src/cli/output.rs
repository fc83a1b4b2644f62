//! Writes results to standard output.

use std::io::{self, BufWriter, IsTerminal, Write};

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use cellcube::{Answer, Error};
use cellcube_gateway::Format;
use clap::{Args, ValueEnum};

#[derive(Args, Clone, Copy, Default)]
pub struct Output {
    /// A table rounds numbers and shortens vectors; the others lose nothing
    #[arg(long, value_enum, default_value_t, ignore_case = true)]
    format: FormatName,
}

#[derive(ValueEnum, Clone, Copy, Default)]
enum FormatName {
    #[default]
    Table,
    Csv,
    Json,
    Parquet,
}

impl Output {
    pub fn answer(self, answer: Answer<'_>) -> Result<(), Error> {
        let (schema, version) = (answer.schema().clone(), answer.version().to_owned());
        self.write(&schema, &version, answer)
    }

    pub fn write(
        self,
        schema: &SchemaRef,
        version: &str,
        mut batches: impl Iterator<Item = Result<RecordBatch, Error>>,
    ) -> Result<(), Error> {
        let format = match self.format {
            FormatName::Table => Format::Table,
            FormatName::Csv => Format::Csv,
            FormatName::Json => Format::Json,
            FormatName::Parquet if io::stdout().is_terminal() => {
                return Err(Error::Invalid(
                    "Parquet is not text; add `> answer.parquet`".to_owned(),
                ));
            }
            FormatName::Parquet => Format::Parquet,
        };
        // Most queries that fail do so before their first row, and then nothing is printed.
        let first = batches.next().transpose()?;
        let mut out = BufWriter::new(Stdout::default());
        let write = || {
            let mut encoder = format.encoder(&mut out, schema, version)?;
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
