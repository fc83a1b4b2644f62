//! Answers from a table's segments where they lie: filter, then group, then sum.
//!
//! Invariant: work is cut into pieces by the data alone, and their results are merged in order,
//! so the digits of an answer do not depend on the number of cores, on which finishes first, or on
//! what the partial cache holds.

mod aggregation;
mod collector;
mod facets;
mod filter;
mod grouping;
mod measure;
mod partials;
mod selection;
mod selector;
mod totals;

use std::fmt::Debug;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

pub use aggregation::Aggregation;
use arrow::array::ArrayRef;
pub use collector::Aggregated;
pub(crate) use collector::{Collector, Partial};
pub use facets::{Facet, facets};
pub use filter::{SCANNED_ROWS, Scan, truths};
pub(crate) use grouping::{Grouped, Groups, group_segment};
pub(crate) use measure::passing;
pub use measure::{Accumulated, Accumulator, Aggregate, VectorMeasure};
pub use partials::{CacheStatus, PartialCache};
pub use selection::Selection;
pub(crate) use selection::take_column;
pub use selector::{Selector, Test, Wanted};
pub(crate) use totals::{Input, Piece};

pub use crate::table::{Key, KeyRange};
use crate::{CubeError, Result};

/// An expression of one row's columns. It gives equal results for equal rows.
pub trait RowExpr: Debug + Send + Sync {
    /// The ids of the columns that it reads.
    fn columns(&self) -> &[usize];

    /// Whether it is just its one column.
    fn is_column(&self) -> bool;

    /// Equal only for expressions that give equal results on the same table.
    fn signature(&self) -> &str;

    /// The same condition, in the form in which bitmaps can answer it, if it has one.
    fn selector(&self) -> Option<&Selector>;

    /// `inputs` has an array of `rows` rows for each of [`Self::columns`].
    fn evaluate(&self, inputs: Vec<ArrayRef>, rows: usize) -> Result<ArrayRef>;
}

pub type Expr = Arc<dyn RowExpr>;

/// Raised when nobody waits for an answer any longer.
#[derive(Clone, Debug, Default)]
pub struct Stop(Arc<AtomicBool>);

impl Stop {
    pub fn raise(&self) {
        self.0.store(true, Ordering::Relaxed);
    }

    pub fn check(&self) -> Result<()> {
        match self.0.load(Ordering::Relaxed) {
            true => Err(CubeError::Invalid("the query was cancelled".to_owned())),
            false => Ok(()),
        }
    }
}
