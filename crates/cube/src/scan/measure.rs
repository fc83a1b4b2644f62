//! The two kinds of aggregate: vectors that the cube sums in place, and all others.

use std::fmt::Debug;
use std::sync::Arc;

use arrow::array::ArrayRef;
use cellcube_vector::{Element, Fold};

use super::{Expr, Selection, truths};
use crate::Result;

/// `fold(column * weight) FILTER (WHERE filter)`.
#[derive(Clone, Debug)]
pub struct VectorMeasure {
    pub column: usize,
    pub fold: Fold,
    /// Of the weighted vectors.
    pub element: Element,
    /// Gives `Float64` or `Int64`.
    pub weight: Option<Expr>,
    pub filter: Option<Expr>,
}

/// `function(arguments) FILTER (WHERE filter)`.
#[derive(Clone, Debug)]
pub struct Accumulated {
    pub function: Arc<dyn Aggregate>,
    pub arguments: Vec<Expr>,
    pub filter: Option<Expr>,
}

pub trait Aggregate: Debug + Send + Sync {
    /// Equal only for functions that give equal states for equal arguments.
    fn signature(&self) -> &str;

    /// One that has seen `groups` groups, and no rows.
    fn accumulator(&self, groups: usize) -> Result<Box<dyn Accumulator>>;
}

/// The running states of many groups. `groups` gives each row's, and `count` is how many there are.
pub trait Accumulator: Send {
    /// With no `arguments` it only makes room for the groups.
    fn add(&mut self, arguments: &[ArrayRef], groups: &[usize], count: usize) -> Result<()>;

    /// Takes in what [`Self::states`] gave.
    fn merge(&mut self, states: &[ArrayRef], groups: &[usize], count: usize) -> Result<()>;

    fn bytes(&self) -> usize;

    /// Arrays with a row for each group.
    fn states(self: Box<Self>) -> Result<Vec<ArrayRef>>;

    fn results(self: Box<Self>) -> Result<ArrayRef>;
}

impl VectorMeasure {
    /// Equal for measures whose totals can stand in for each other, as a sum's does for a mean's.
    pub fn signature(&self) -> String {
        let fold = if self.fold == Fold::Mean { Fold::Sum } else { self.fold };
        format!("{:?}", (fold, self.column, signature(&self.weight), signature(&self.filter)))
    }

    pub(crate) fn scalar_columns(&self) -> impl Iterator<Item = &usize> {
        self.weight.iter().chain(&self.filter).flat_map(|expr| expr.columns())
    }
}

impl Accumulated {
    pub fn signature(&self) -> String {
        let arguments: Vec<_> = self.arguments.iter().map(|expr| expr.signature()).collect();
        format!("{:?}", (self.function.signature(), arguments, signature(&self.filter)))
    }

    pub(crate) fn columns(&self) -> impl Iterator<Item = &usize> {
        self.arguments.iter().chain(&self.filter).flat_map(|expr| expr.columns())
    }

    /// Adds the selected rows, which are of these `groups`, out of `count`.
    pub(crate) fn feed(
        &self,
        accumulator: &mut dyn Accumulator,
        selection: &Selection,
        groups: &[usize],
        count: usize,
    ) -> Result<()> {
        let (kept, kept_groups);
        let (mut selection, mut groups) = (selection, groups);
        if let Some(filter) = &self.filter {
            (kept, kept_groups) = passing(filter, selection, groups)?;
            (selection, groups) = (&kept, &kept_groups);
        }
        let columns = self.arguments.iter().flat_map(|argument| argument.columns());
        for window in selection.windows(&columns.copied().collect::<Vec<_>>()) {
            let rows = selection.slice(window.clone());
            let values = self.arguments.iter().map(|argument| rows.evaluate_whole(&**argument));
            accumulator.add(&values.collect::<Result<Vec<_>>>()?, &groups[window], count)?;
        }
        Ok(())
    }
}

/// The rows that pass a filter, and their groups.
pub(crate) fn passing(
    filter: &Expr,
    selection: &Selection,
    groups: &[usize],
) -> Result<(Selection, Vec<usize>)> {
    let passed = truths(&selection.evaluate(&**filter)?);
    Ok((selection.keep(&passed), passed.set_indices().map(|place| groups[place]).collect()))
}

fn signature(expr: &Option<Expr>) -> Option<&str> {
    expr.as_ref().map(|expr| expr.signature())
}
