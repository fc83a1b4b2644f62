//! What can be asked, and what comes back.

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use futures::stream::BoxStream;

use crate::error::QueryError;
use crate::number_format::NumberFormat;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Question {
    Sql(String),
    /// Of the cube with this name.
    Cube(String, Asking, CubeQuery),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Asking {
    Figures,
    Members,
    Rows,
    Facets,
}

/// A question for a cube. An item of `measures`, `by` or `order` may list several, with commas.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct CubeQuery {
    /// Names of measures, or SQL of them. With none, all that are not vectors.
    pub measures: Vec<String>,
    /// Levels or hierarchies: to group by, to list the members of, or to show.
    pub by: Vec<String>,
    /// SQL conditions on levels, all of which a row must meet.
    pub filter: Vec<String>,
    /// An SQL condition on measures. It leaves out figures, and changes no subtotal.
    pub having: Option<String>,
    /// Measures or levels, each ascending unless it has `-` before it or `desc` after it.
    pub order: Vec<String>,
    /// The most rows, not counting subtotals; for facets, the most values of each attribute.
    pub limit: Option<usize>,
    /// Add a subtotal for each level, and a last column that marks them.
    pub totals: bool,
    /// For members: text that each must hold, in any letter case.
    pub search: Option<String>,
    /// Give the plan, and not the answer.
    pub explain: bool,
}

#[derive(Clone, Debug, Default)]
pub struct Options {
    /// A version, a time or a tag. With none, the answer holds every write that was acknowledged
    /// before the call.
    pub at: Option<String>,
    pub no_cache: bool,
    pub no_rollups: bool,
}

pub struct Answer {
    pub schema: SchemaRef,
    pub about: About,
    pub batches: BoxStream<'static, Result<RecordBatch, QueryError>>,
}

/// All that an answer says beside its rows.
#[derive(Clone, Debug, Default)]
pub struct About {
    /// Names the snapshot that the query reads.
    pub version: String,
    pub warnings: Vec<String>,
    /// The slicers that a cube has given a value unasked, with those values.
    pub slicers: Vec<(String, String)>,
    /// How people are shown each column of a cube's answer. Empty for SQL.
    pub looks: Vec<Look>,
    /// Whether the last column counts the levels that each row totals over.
    pub totals: bool,
}

#[derive(Clone, Debug, Default)]
pub struct Look {
    pub title: String,
    pub format: Option<NumberFormat>,
    /// For a level: a row totals over it if it totals over at least this many.
    pub totalled_from: Option<usize>,
}

impl Question {
    pub(crate) fn bytes(&self) -> usize {
        match self {
            Self::Sql(text) => text.len(),
            Self::Cube(_, _, query) => {
                let lists =
                    [&query.measures, &query.by, &query.filter, &query.order].into_iter().flatten();
                lists.chain(&query.having).chain(&query.search).map(String::len).sum()
            }
        }
    }
}
