//! DataFusion's expressions, in the form in which the cube evaluates them.

use std::fmt::Write;
use std::sync::{Arc, OnceLock};

use arrow::array::{ArrayRef, RecordBatch, RecordBatchOptions};
use arrow::datatypes::{Schema, SchemaRef};
use arrow::row::{RowConverter, SortField};
use cellcube_cube::CubeError;
use cellcube_cube::scan::{Expr, RowExpr, Selector};
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::common::{Result, ScalarValue};
use datafusion::physical_expr::expressions::{Column, Literal};
use datafusion::physical_expr::scalar_subquery::ScalarSubqueryExpr;
use datafusion::physical_expr::utils::collect_columns;
use datafusion::physical_expr::{PhysicalExpr, ScalarFunctionExpr};

use super::selector::selector;
use crate::error::in_expression;
use crate::functions::Lookup;

pub(crate) type Physical = Arc<dyn PhysicalExpr>;

#[derive(Debug)]
pub(crate) struct TableExpr {
    columns: Vec<usize>,
    /// Of those columns alone, which is how `expr` counts them.
    schema: SchemaRef,
    expr: Physical,
    signature: String,
    selector: OnceLock<Option<Selector>>,
}

impl TableExpr {
    /// `expr` counts columns as `table` does. Any subquery in it must have run.
    pub fn compile(expr: &Physical, table: &Schema) -> Result<Expr> {
        let expr = settled(expr)?;
        let mut columns: Vec<usize> = collect_columns(&expr).iter().map(Column::index).collect();
        columns.sort_unstable();
        columns.dedup();
        let signature = signature(&expr)?;
        let expr = replace_columns(&expr, |column| {
            let place = columns.partition_point(|&id| id < column.index());
            Arc::new(Column::new(column.name(), place))
        })?;
        let schema = Arc::new(table.project(&columns)?);
        Ok(Arc::new(Self { schema, columns, expr, signature, selector: OnceLock::new() }))
    }
}

impl RowExpr for TableExpr {
    fn columns(&self) -> &[usize] {
        &self.columns
    }

    fn is_column(&self) -> bool {
        self.expr.is::<Column>()
    }

    fn signature(&self) -> &str {
        &self.signature
    }

    fn selector(&self) -> Option<&Selector> {
        self.selector.get_or_init(|| selector(&self.expr, &self.schema, &self.columns)).as_ref()
    }

    fn evaluate(&self, inputs: Vec<ArrayRef>, rows: usize) -> Result<ArrayRef, CubeError> {
        let options = RecordBatchOptions::new().with_row_count(Some(rows));
        let batch = RecordBatch::try_new_with_options(self.schema.clone(), inputs, &options)?;
        self.expr.evaluate(&batch).and_then(|value| value.into_array(rows)).map_err(in_expression)
    }
}

/// With the value of each subquery, which must have run, in its place.
pub(crate) fn settled(expr: &Physical) -> Result<Physical> {
    let settle = |node: Physical| match node.is::<ScalarSubqueryExpr>() {
        true => {
            let value = node.evaluate(&RecordBatch::new_empty(Schema::empty().into()))?;
            let value = ScalarValue::try_from_array(&value.into_array(1)?, 0)?;
            Ok(Transformed::yes(Arc::new(Literal::new(value)) as Physical))
        }
        false => Ok(Transformed::no(node)),
    };
    expr.clone().transform_up(settle).data()
}

/// Its text, and what that leaves out: the shape of its tree, the types and exact values of its
/// literals, and the version of each table that it looks up.
pub(super) fn signature(expr: &Physical) -> Result<String> {
    let mut text = format!("{:?}", expr.to_string());
    expr.apply(|node| {
        write!(text, " {}", node.children().len())?;
        if let Some(literal) = node.downcast_ref::<Literal>() {
            let value = literal.value().to_array()?;
            let converter = RowConverter::new(vec![SortField::new(value.data_type().clone())])?;
            write!(text, "{}", value.data_type())?;
            write!(text, "{:x?}", converter.convert_columns(&[value])?.row(0).data())?;
        } else if let Some(lookup) = ScalarFunctionExpr::try_downcast_func::<Lookup>(&**node) {
            write!(text, "{:?}", lookup.fun().inner().downcast_ref().map(Lookup::identity))?;
        }
        Ok(TreeNodeRecursion::Continue)
    })?;
    Ok(text)
}

pub(super) fn replace_columns(
    expr: &Physical,
    by: impl Fn(&Column) -> Physical,
) -> Result<Physical> {
    let replace = |node: Physical| {
        Ok(node.downcast_ref().map(&by).map_or(Transformed::no(node.clone()), Transformed::yes))
    };
    expr.clone().transform_up(replace).data()
}
