//! What a dry run shows.

use arrow::array::RecordBatch;
use arrow::compute::concat_batches;
use cellcube_cube::write::Rows;
use cellcube_cube::{TableSchema, quoted};

use crate::Result;
use crate::layout::Feed;
use crate::survey::File;

const FIRST_ROWS: usize = 5;

/// How a load reads its files.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Preview {
    /// Each file's name, and its format, encoding, separator and header, in words.
    pub files: Vec<(String, String)>,
    /// The table's columns after the load.
    pub columns: Vec<PreviewColumn>,
    /// The first few rows, as they would be stored.
    pub rows: RecordBatch,
}

/// One column of a [`Preview`].
#[derive(Clone, Debug, serde::Serialize)]
#[non_exhaustive]
pub struct PreviewColumn {
    /// What SQL calls it.
    pub name: String,
    /// As `--type` spells it.
    #[serde(rename = "type")]
    pub kind: String,
    /// `slicer`, `key`, or empty.
    pub role: &'static str,
    /// What the first file makes it of, in words.
    pub from: String,
    /// The table does not have it yet.
    pub is_new: bool,
}

#[derive(Default)]
pub(crate) struct FirstRows(Vec<Rows>);

impl FirstRows {
    pub fn observe(&mut self, rows: &Rows) -> Result<()> {
        let room = FIRST_ROWS - self.0.iter().map(|own| own.numbers.len()).sum::<usize>();
        if room > 0 {
            self.0.push(rows.take(&Vec::from_iter(0..room.min(rows.numbers.len()) as u32))?);
        }
        Ok(())
    }

    /// The table has the first `stored` of the columns.
    pub fn preview(self, schema: &TableSchema, stored: usize, files: &[File]) -> Result<Preview> {
        let fields = schema
            .arrow()
            .fields()
            .iter()
            .map(|own| own.as_ref().clone().with_nullable(true))
            .collect::<Vec<_>>();
        let arrow = std::sync::Arc::new(arrow::datatypes::Schema::new(fields));
        let batches =
            self.0.into_iter().map(|rows| RecordBatch::try_new(arrow.clone(), rows.columns));
        let column = |(id, column): (usize, &cellcube_cube::Column)| PreviewColumn {
            name: column.name.clone(),
            kind: column.kind.to_string(),
            role: match (schema.slicers.contains(&id), schema.key.contains(&id)) {
                (true, _) => "slicer",
                (_, true) => "key",
                _ => "",
            },
            from: origin(&files[0], files[0].layout.feed(&column.name)),
            is_new: id >= stored,
        };
        let file =
            |File { source, .. }: &File| (source.place.file.to_string(), source.description());
        Ok(Preview {
            files: files.iter().map(file).collect(),
            columns: schema.columns.iter().enumerate().map(column).collect(),
            rows: concat_batches(&arrow, &batches.collect::<Result<Vec<_>, _>>()?)?,
        })
    }
}

fn origin(file: &File, feed: &Feed) -> String {
    let title = |at: usize| quoted(&file.source.columns[at].title);
    let span = |all: &[usize]| {
        format!("{} columns, {} to {}", all.len(), title(all[0]), title(all[all.len() - 1]))
    };
    match feed {
        Feed::Column(at) if *at >= file.source.own_columns() => "one value for the file".to_owned(),
        Feed::Column(at) => title(*at),
        Feed::Wide(columns) => format!("across {}", span(columns)),
        Feed::Long(at) => {
            format!(
                "{}, a row for each {}",
                title(*at),
                file.layout.scenario.map(title).unwrap_or_default()
            )
        }
        Feed::ItemNames => "the header".to_owned(),
        Feed::Items(columns) => format!("down each of {}", span(columns)),
        Feed::Absent => "nothing: it is null".to_owned(),
    }
}
