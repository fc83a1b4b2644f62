//! One aggregate of a `CubeAggregate`: summed in place if it can be, else fed to an accumulator.

use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray, new_empty_array};
use arrow::datatypes::{DataType, Schema};
use cellcube_cube::CubeError;
use cellcube_cube::scan::{Accumulated, Accumulator, Aggregate, Aggregation, VectorMeasure};
use cellcube_vector::{Element, Fold, Operator};
use datafusion::common::Result;
use datafusion::logical_expr::{EmitTo, GroupsAccumulator};
use datafusion::physical_expr::aggregate::AggregateFunctionExpr;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_expr::{GroupsAccumulatorAdapter, ScalarFunctionExpr};

use super::expr::{Physical, TableExpr};
use super::scan::CubeScan;
use crate::aggregates::Folding;
use crate::error::in_expression;
use crate::functions::{Arithmetic, vector_element};

/// The keys and measures of an aggregate, over the columns of a table or of a rollup.
#[derive(Clone, Debug)]
pub(crate) struct Work {
    pub keys: Vec<Physical>,
    pub measures: Vec<Measure>,
}

#[derive(Clone, Debug)]
pub(crate) struct Measure {
    pub name: String,
    pub(super) way: Way,
    pub(super) filter: Option<Physical>,
}

#[derive(Clone, Debug)]
pub(super) enum Way {
    InPlace { column: usize, fold: Fold, element: Element, weight: Option<Physical> },
    Accumulated { function: Arc<Function>, arguments: Vec<Physical> },
}

#[derive(Debug)]
pub(super) struct Function {
    pub call: Arc<AggregateFunctionExpr>,
    types: Vec<DataType>,
    signature: String,
}

impl Work {
    pub fn compile(&self, schema: &Schema) -> Result<Aggregation> {
        let key = |key| Ok((TableExpr::compile(key, schema)?, key.data_type(schema)?));
        let keys = self.keys.iter().map(key).collect::<Result<_>>()?;
        let mut all = Aggregation { keys, ..Aggregation::default() };
        self.measures.iter().try_for_each(|measure| measure.compile(schema, &mut all))?;
        Ok(all)
    }
}

impl Measure {
    /// `None` if the cube cannot take this aggregate.
    pub(super) fn new(
        scan: &CubeScan,
        call: &Arc<AggregateFunctionExpr>,
        filter: Option<&Physical>,
    ) -> Option<Self> {
        if !call.order_bys().is_empty() {
            return None;
        }
        let filter = filter.map_or(Some(None), |filter| scan.inline(filter).map(Some))?;
        let arguments = call.expressions().into_iter().map(|argument| scan.inline(&argument));
        let arguments = arguments.collect::<Option<Vec<_>>>()?;
        let types = arguments.iter().map(|argument| argument.data_type(scan.table_schema()).ok());
        let types: Vec<_> = types.collect::<Option<_>>()?;
        let way = in_place(scan, call, &arguments).unwrap_or_else(|| {
            let flags = (call.is_distinct(), call.ignore_nulls(), call.is_reversed());
            let signature = format!("{:?}", (call.fun().name(), flags, &types));
            let function = Arc::new(Function { call: call.clone(), types, signature });
            Way::Accumulated { function, arguments }
        });
        Some(Self { name: call.name().to_owned(), way, filter })
    }

    pub(super) fn is_in_place(&self) -> bool {
        matches!(self.way, Way::InPlace { .. })
    }

    /// Adds it to `all`.
    pub(super) fn compile(&self, schema: &Schema, all: &mut Aggregation) -> Result<()> {
        let compile = |expr| TableExpr::compile(expr, schema);
        let filter = self.filter.as_ref().map(compile).transpose()?;
        match self.way {
            Way::InPlace { column, fold, element, ref weight } => {
                let weight = weight.as_ref().map(compile).transpose()?;
                all.vectors.push(VectorMeasure { column, fold, element, weight, filter });
            }
            Way::Accumulated { ref function, ref arguments } => {
                let arguments = arguments.iter().map(compile).collect::<Result<_>>()?;
                all.accumulated.push(Accumulated { function: function.clone(), arguments, filter });
            }
        }
        Ok(())
    }
}

/// Recognises a fold of a column of vectors, perhaps multiplied by a number of its own row.
fn in_place(scan: &CubeScan, call: &AggregateFunctionExpr, arguments: &[Physical]) -> Option<Way> {
    let fold = Folding::of(call.fun()).filter(|_| !call.is_distinct())?.fold;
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
                (Some(_), None) => (left, Some(right.clone())),
                (None, Some(_)) => (right, Some(left.clone())),
                _ => return None,
            }
        }
        None => (&arguments[0], None),
    };
    Some(Way::InPlace { column: vector.downcast_ref::<Column>()?.index(), fold, element, weight })
}

impl Aggregate for Function {
    fn signature(&self) -> &str {
        &self.signature
    }

    fn accumulator(&self, groups: usize) -> Result<Box<dyn Accumulator>, CubeError> {
        let call = self.call.clone();
        let states = match call.groups_accumulator_supported() {
            true => call.create_groups_accumulator().map_err(in_expression)?,
            false => Box::new(GroupsAccumulatorAdapter::new(move || call.create_accumulator())),
        };
        let mut running =
            Running { states, no_rows: self.types.iter().map(new_empty_array).collect() };
        running.add(&[], &[], groups)?;
        Ok(Box::new(running))
    }
}

struct Running {
    states: Box<dyn GroupsAccumulator>,
    no_rows: Vec<ArrayRef>,
}

impl Accumulator for Running {
    fn add(
        &mut self,
        arguments: &[ArrayRef],
        groups: &[usize],
        count: usize,
    ) -> Result<(), CubeError> {
        // Until it has been given a filter, DataFusion takes every group to have had a row. This one
        // is given first, so that the minimum of no rows is null, and not the largest number.
        let filter = arguments.is_empty().then(|| BooleanArray::new_null(0));
        let arguments = if arguments.is_empty() { &self.no_rows } else { arguments };
        self.states.update_batch(arguments, groups, filter.as_ref(), count).map_err(in_expression)
    }

    fn merge(
        &mut self,
        states: &[ArrayRef],
        groups: &[usize],
        count: usize,
    ) -> Result<(), CubeError> {
        self.states.merge_batch(states, groups, count).map_err(in_expression)
    }

    fn bytes(&self) -> usize {
        self.states.size()
    }

    fn states(mut self: Box<Self>) -> Result<Vec<ArrayRef>, CubeError> {
        self.states.state(EmitTo::All).map_err(in_expression)
    }

    fn results(mut self: Box<Self>) -> Result<ArrayRef, CubeError> {
        self.states.evaluate(EmitTo::All).map_err(in_expression)
    }
}
