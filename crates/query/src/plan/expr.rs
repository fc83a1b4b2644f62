//! DataFusion's expressions, in the form in which the cube evaluates them.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, RecordBatchOptions};
use arrow::datatypes::{Schema, SchemaRef};
use cellcube_cube::CubeError;
use cellcube_cube::scan::{Expr, RowExpr};
use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_expr::utils::collect_columns;

use crate::error::in_expression;

pub(super) type Physical = Arc<dyn PhysicalExpr>;

#[derive(Debug)]
pub(crate) struct TableExpr {
    columns: Vec<usize>,
    /// Of those columns alone, which is how `expr` counts them.
    schema: SchemaRef,
    expr: Physical,
}

impl TableExpr {
    /// `expr` counts columns as `table` does.
    pub fn compile(expr: &Physical, table: &Schema) -> Result<Expr> {
        let mut columns: Vec<usize> = collect_columns(expr).iter().map(Column::index).collect();
        columns.sort_unstable();
        columns.dedup();
        let expr = replace_columns(expr, |column| {
            let place = columns.partition_point(|&id| id < column.index());
            Arc::new(Column::new(column.name(), place))
        })?;
        Ok(Arc::new(Self { schema: Arc::new(table.project(&columns)?), columns, expr }))
    }
}

impl RowExpr for TableExpr {
    fn columns(&self) -> &[usize] {
        &self.columns
    }

    fn is_column(&self) -> bool {
        self.expr.is::<Column>()
    }

    fn evaluate(&self, inputs: Vec<ArrayRef>, rows: usize) -> Result<ArrayRef, CubeError> {
        let options = RecordBatchOptions::new().with_row_count(Some(rows));
        let batch = RecordBatch::try_new_with_options(self.schema.clone(), inputs, &options)?;
        self.expr.evaluate(&batch).and_then(|value| value.into_array(rows)).map_err(in_expression)
    }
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
