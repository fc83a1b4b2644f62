//! What can be asked, and what comes back.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use cellcube_cube::Snapshot;
use cellcube_cube::scan::Stop;
use futures::stream::BoxStream;
use parking_lot::Mutex;

use crate::error::QueryError;
use crate::number_format::NumberFormat;
use crate::outside::SourceRead;
use crate::sight::Sight;
use crate::sql::Parameter;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Question {
    Sql(String),
    Bound(Bound),
    /// Of the cube with this name.
    Cube(String, Asking, CubeQuery),
}

/// SQL with values for its parameters.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Bound {
    pub sql: String,
    pub parameters: Vec<Parameter>,
    /// It may use Postgres's catalog and spellings.
    pub is_postgres: bool,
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
    pub sight: Sight,
    pub stop: Stop,
}

pub struct Answer {
    pub schema: SchemaRef,
    pub about: About,
    /// `None` if the same tables and sources could give another.
    pub basis: Option<Basis>,
    pub batches: BoxStream<'static, Result<RecordBatch, QueryError>>,
}

/// All that an answer depends on, beside its question.
pub struct Basis {
    /// With no rows.
    pub store: Snapshot,
    pub tables: Arc<[String]>,
    /// Whole only once the last batch has been taken.
    pub reads: Arc<Mutex<Vec<SourceRead>>>,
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
    pub fn bytes(&self) -> usize {
        match self {
            Self::Sql(text) => text.len(),
            Self::Bound(Bound { sql, parameters, .. }) => {
                let values = parameters.iter().flat_map(|parameter| &parameter.values);
                sql.len()
                    + values.map(|value| 1 + value.as_ref().map_or(0, String::len)).sum::<usize>()
            }
            Self::Cube(_, _, query) => {
                let lists =
                    [&query.measures, &query.by, &query.filter, &query.order].into_iter().flatten();
                lists.chain(&query.having).chain(&query.search).map(String::len).sum()
            }
        }
    }
}
