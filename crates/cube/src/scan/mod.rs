//! Answers from a table's segments where they lie: filter, then group, then sum.
//!
//! Invariant: work is cut into pieces by the data alone, and their results are merged in order,
//! so the digits of an answer do not depend on the number of cores or on which finishes first.

mod filter;
mod grouping;
mod selection;
mod totals;

use std::fmt::Debug;
use std::sync::Arc;

use arrow::array::ArrayRef;
pub use filter::{Scan, truths};

pub use grouping::{Grouped, Groups};
pub use selection::Selection;
pub(crate) use selection::take_column;
pub use totals::{Members, VectorMeasure};

use crate::Result;

/// An expression of one row's columns. It gives equal results for equal rows.
pub trait RowExpr: Debug + Send + Sync {
    /// The ids of the columns that it reads.
    fn columns(&self) -> &[usize];

    /// Whether it is just its one column.
    fn is_column(&self) -> bool;

    /// `inputs` has an array of `rows` rows for each of [`Self::columns`].
    fn evaluate(&self, inputs: Vec<ArrayRef>, rows: usize) -> Result<ArrayRef>;
}

pub type Expr = Arc<dyn RowExpr>;
