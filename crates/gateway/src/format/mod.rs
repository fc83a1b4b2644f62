//! Writes an answer, batch by batch. Only the table, which is for eyes, leaves anything out.

mod csv;
pub(crate) mod json;
mod table;
mod xlsx;

use std::io::{self, Write};

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use arrow::ipc::writer::StreamWriter;
use cellcube_query::{About, Look};
use parquet::arrow::ArrowWriter;
use parquet::basic::Compression;
use parquet::file::properties::WriterProperties;

/// Parquet holds a whole group of rows in memory before it writes any.
const ROW_GROUP_BYTES: usize = 64 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Format {
    Table,
    Csv,
    Json,
    Arrow,
    Parquet,
    Xlsx,
}

pub trait Encoder: Send {
    fn write(&mut self, batch: &RecordBatch) -> io::Result<()>;

    fn finish(self: Box<Self>) -> io::Result<()>;
}

impl Format {
    pub fn encoder<'a>(
        self,
        out: &'a mut (dyn Write + Send),
        schema: &SchemaRef,
        about: &About,
    ) -> io::Result<Box<dyn Encoder + 'a>> {
        Ok(match self {
            Self::Table => Box::new(table::Table::new(out, schema, about)),
            Self::Csv => Box::new(csv::Csv::new(out, schema)?),
            Self::Json => Box::new(json::Json::new(out, schema, about)?),
            Self::Xlsx => Box::new(xlsx::Xlsx::new(out, schema, about)?),
            Self::Arrow => Box::new(StreamWriter::try_new(out, schema).map_err(io::Error::other)?),
            Self::Parquet => {
                let properties = WriterProperties::builder()
                    .set_compression(Compression::SNAPPY)
                    .set_max_row_group_bytes(Some(ROW_GROUP_BYTES));
                Box::new(ArrowWriter::try_new(out, schema.clone(), Some(properties.build()))?)
            }
        })
    }
}

/// For each column that people are shown, which the marker of subtotals is not.
fn looks(schema: &SchemaRef, about: &About) -> Vec<Look> {
    let look = |place: usize| {
        let plain = || Look { title: schema.field(place).name().clone(), ..Look::default() };
        about.looks.get(place).cloned().unwrap_or_else(plain)
    };
    (0..schema.fields().len() - usize::from(about.totals)).map(look).collect()
}

/// The word that stands for a level's member, in a row that totals over so many levels.
fn member(look: &Look, totalled: usize, is_null: bool) -> Option<&'static str> {
    match look.totalled_from? {
        from if totalled == from => Some("Total"),
        from => (totalled < from && is_null).then_some("(none)"),
    }
}

impl<W: Write + Send> Encoder for StreamWriter<W> {
    fn write(&mut self, batch: &RecordBatch) -> io::Result<()> {
        StreamWriter::write(self, batch).map_err(io::Error::other)
    }

    fn finish(mut self: Box<Self>) -> io::Result<()> {
        StreamWriter::finish(&mut self).map_err(io::Error::other)
    }
}

impl<W: Write + Send> Encoder for ArrowWriter<W> {
    fn write(&mut self, batch: &RecordBatch) -> io::Result<()> {
        Ok(ArrowWriter::write(self, batch)?)
    }

    fn finish(self: Box<Self>) -> io::Result<()> {
        Ok(self.close().map(drop)?)
    }
}
