//! One aggregate of a `CubeAggregate`: summed in place if it can be, else fed to an accumulator.

use std::sync::Arc;

use arrow::array::{ArrayRef, new_empty_array};
use arrow::datatypes::DataType;
use cellcube_cube::CubeError;
use cellcube_cube::scan::{Expr, Grouped, VectorMeasure, truths};
use cellcube_vector::Operator;
use datafusion::common::Result;
use datafusion::logical_expr::{EmitTo, GroupsAccumulator};
use datafusion::physical_expr::aggregate::AggregateFunctionExpr;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_expr::{GroupsAccumulatorAdapter, ScalarFunctionExpr};

use super::expr::Physical;
use super::scan::CubeScan;
use crate::aggregates::Folding;
use crate::error::in_expression;
use crate::functions::{Arithmetic, vector_element};

#[derive(Clone, Debug)]
pub(super) struct Measure {
    pub name: String,
    pub way: Way,
}

#[derive(Clone, Debug)]
pub(super) enum Way {
    InPlace(VectorMeasure),
    Accumulated(Accumulated),
}

#[derive(Clone, Debug)]
pub(super) struct Accumulated {
    function: Arc<AggregateFunctionExpr>,
    arguments: Vec<(Expr, DataType)>,
    filter: Option<Expr>,
}

impl Measure {
    /// `None` if the cube cannot take this aggregate.
    pub fn new(
        scan: &CubeScan,
        function: &Arc<AggregateFunctionExpr>,
        filter: Option<&Physical>,
    ) -> Option<Self> {
        if !function.order_bys().is_empty() {
            return None;
        }
        let filter = match filter {
            Some(filter) => Some(scan.compile(&scan.inline(filter)?).ok()?),
            None => None,
        };
        let arguments = function.expressions().into_iter().map(|argument| scan.inline(&argument));
        let arguments = arguments.collect::<Option<Vec<_>>>()?;
        let way = match in_place(scan, function, &arguments) {
            Some(measure) => Way::InPlace(VectorMeasure { filter, ..measure }),
            None => {
                let arguments = arguments.iter().map(|argument| typed(scan, argument));
                let arguments = arguments.collect::<Option<_>>()?;
                Way::Accumulated(Accumulated { function: function.clone(), arguments, filter })
            }
        };
        Some(Self { name: function.name().to_owned(), way })
    }
}

pub(super) fn typed(scan: &CubeScan, inlined: &Physical) -> Option<(Expr, DataType)> {
    Some((scan.compile(inlined).ok()?, inlined.data_type(scan.table_schema()).ok()?))
}

/// Recognises a fold of a column of vectors, perhaps multiplied by a number of its own row.
fn in_place(
    scan: &CubeScan,
    function: &AggregateFunctionExpr,
    arguments: &[Physical],
) -> Option<VectorMeasure> {
    let fold = Folding::of(function.fun()).filter(|_| !function.is_distinct())?.fold;
    let element_of = |expr: &Physical| vector_element(&expr.data_type(scan.table_schema()).ok()?);
    let element = element_of(&arguments[0])?;
    let (vector, weight) = match arguments[0].downcast_ref::<ScalarFunctionExpr>() {
        Some(call) => {
            let arithmetic = call.fun().inner().downcast_ref::<Arithmetic>()?;
            let (Some(Operator::Multiply), [left, right]) = (arithmetic.operator, call.args())
            else {
                return None;
            };
            match (element_of(left), element_of(right)) {
                (Some(_), None) => (left, Some(scan.compile(right).ok()?)),
                (None, Some(_)) => (right, Some(scan.compile(left).ok()?)),
                _ => return None,
            }
        }
        None => (&arguments[0], None),
    };
    let column = vector.downcast_ref::<Column>()?.index();
    Some(VectorMeasure { column, fold, element, weight, filter: None })
}

impl Accumulated {
    /// An accumulator that has seen `groups` groups, and no rows.
    pub fn accumulator(&self, groups: usize) -> Result<Box<dyn GroupsAccumulator>> {
        let function = self.function.clone();
        let mut accumulator = match function.groups_accumulator_supported() {
            true => function.create_groups_accumulator()?,
            false => Box::new(GroupsAccumulatorAdapter::new(move || function.create_accumulator())),
        };
        let none: Vec<_> = self.arguments.iter().map(|(_, kind)| new_empty_array(kind)).collect();
        accumulator.update_batch(&none, &[], None, groups)?;
        Ok(accumulator)
    }

    /// The partial state of each of a segment's groups.
    pub fn partial(&self, grouped: &Grouped) -> Result<Vec<ArrayRef>, CubeError> {
        let mut selection = grouped.selection.clone();
        let mut codes: Vec<usize> = grouped.codes.iter().map(|&code| code as usize).collect();
        if let Some(filter) = &self.filter {
            let passed = truths(&selection.evaluate(&**filter)?);
            codes = passed.set_indices().map(|place| codes[place]).collect();
            selection = selection.keep(&passed);
        }
        let groups = grouped.numbers.len();
        let mut accumulator = self.accumulator(groups).map_err(in_expression)?;
        let columns = self.arguments.iter().flat_map(|(argument, _)| argument.columns());
        for window in selection.windows(&columns.copied().collect::<Vec<_>>()) {
            let rows = selection.slice(window.clone());
            let values =
                self.arguments.iter().map(|(argument, _)| rows.evaluate_whole(&**argument));
            let values = values.collect::<Result<Vec<_>, _>>()?;
            accumulator
                .update_batch(&values, &codes[window], None, groups)
                .map_err(in_expression)?;
        }
        accumulator.state(EmitTo::All).map_err(in_expression)
    }
}
