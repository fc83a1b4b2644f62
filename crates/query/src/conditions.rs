//! Conditions on rows, for loads and deletes.

use arrow::array::ArrayRef;
use arrow::datatypes::{DataType, SchemaRef};
use cellcube_cube::scan::Expr;
use datafusion::common::{DFSchema, ScalarValue};
use datafusion::execution::SessionState;
use datafusion::logical_expr::{ExprSchemable, ident, lit};

use crate::engine::Engine;
use crate::error::QueryError;
use crate::plan::TableExpr;
use crate::{session, sql};

impl Engine {
    /// Cuts a condition into those that must all hold.
    pub fn parts_of_condition(text: &str) -> Result<Vec<String>, QueryError> {
        sql::split_condition(text)
    }

    /// Compiles a condition on rows of `schema`. A column may be named by its title.
    pub fn condition(&self, text: &str, schema: &SchemaRef) -> Result<Expr, QueryError> {
        let columns = DFSchema::try_from(schema.clone())?;
        let logical = logical_condition(&self.state, text, schema)?;
        Ok(TableExpr::compile(&session::row_expr(&self.state, logical, &columns)?, schema)?)
    }

    /// The condition that a column of `schema` has the one value of an array of its type.
    pub fn equality(
        &self,
        column: usize,
        value: &ArrayRef,
        schema: &SchemaRef,
    ) -> Result<Expr, QueryError> {
        let logical =
            ident(schema.field(column).name()).eq(lit(ScalarValue::try_from_array(value, 0)?));
        let physical =
            self.state.create_physical_expr(logical, &DFSchema::try_from(schema.clone())?)?;
        Ok(TableExpr::compile(&physical, schema)?)
    }
}

pub(crate) fn logical_condition(
    state: &SessionState,
    text: &str,
    schema: &SchemaRef,
) -> Result<datafusion::logical_expr::Expr, QueryError> {
    let columns = DFSchema::try_from(schema.clone())?;
    let logical =
        state.create_logical_expr_from_sql_expr(sql::parse_condition(text, schema)?, &columns)?;
    if logical.get_type(&columns)? != DataType::Boolean || logical.is_volatile() {
        let problem = "it must be true or false by the row alone, as in desk = 'Rates'";
        return Err(QueryError::Invalid(problem.to_owned()));
    }
    Ok(logical)
}
