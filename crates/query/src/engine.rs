//! Runs one query against one snapshot.

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::datatypes::{DataType, SchemaRef};
use cellcube_cube::scan::Expr;
use cellcube_cube::{Cube, Snapshot};
use datafusion::common::{DFSchema, ScalarValue};
use datafusion::execution::context::SQLOptions;
use datafusion::execution::disk_manager::{DiskManagerBuilder, DiskManagerMode};
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::execution::{FunctionRegistry, SessionState, SessionStateBuilder};
use datafusion::logical_expr::{ExprSchemable, ident, lit};
use datafusion::optimizer::Optimizer;

use datafusion::physical_optimizer::optimizer::PhysicalOptimizer;
use datafusion::physical_plan::execute_stream;
use datafusion::prelude::SessionConfig;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};

use crate::error::QueryError;
use crate::guards::DatesAreNotNumbers;
use crate::plan::{IntoCube, TableExpr, blocking};
use crate::{aggregates, catalog, functions, slicer_rule, sql, table_functions};

/// DataFusion counts a batch in rows. With long vectors it is given fewer, to hold about this many
/// elements of each column.
const BATCH_ELEMENTS: usize = 4 << 20;
/// Enough for the deepest syntax tree that the limits of [`sql`] let through.
const STACK_BYTES: usize = 32 << 20;

pub struct Engine {
    cube: Arc<Cube>,
    state: SessionState,
}

pub struct Answer {
    pub schema: SchemaRef,
    /// Names the snapshot that the query reads.
    pub version: String,
    pub warnings: Vec<String>,
    pub batches: BoxStream<'static, Result<RecordBatch, QueryError>>,
}

/// A runtime whose threads can run any query.
pub fn runtime() -> std::io::Result<tokio::runtime::Runtime> {
    tokio::runtime::Builder::new_multi_thread().thread_stack_size(STACK_BYTES).enable_all().build()
}

impl Engine {
    pub fn new(cube: Arc<Cube>) -> Self {
        Self { cube, state: session_state(true) }
    }

    /// An engine that hands the cube nothing but the scan. Tests compare the two.
    pub fn plain(cube: Arc<Cube>) -> Self {
        Self { cube, state: session_state(false) }
    }

    pub fn cube(&self) -> &Arc<Cube> {
        &self.cube
    }

    /// `at` is a version, a time or a tag. With none, the answer holds every write that was
    /// acknowledged before the call.
    pub async fn query(&self, text: &str, at: Option<String>) -> Result<Answer, QueryError> {
        let statement = sql::parse_query(text)?;
        let references = self.state.resolve_table_references(&statement)?;
        let names: BTreeSet<String> = references
            .iter()
            .filter(|table| table.schema() != Some("information_schema"))
            .map(|table| table.table().to_owned())
            .collect();
        let (cube, mut wanted) = (self.cube.clone(), names.clone());
        let arguments = sql::first_arguments(&statement, &table_functions::READING_ROWS);
        let snapshot = blocking(move || {
            let at = at.map(|at| cube.version(Some(&at))).transpose()?;
            if !arguments.is_empty() {
                let declared = &cube.snapshot_at(&BTreeSet::new(), at.as_ref())?.model.tables;
                wanted.extend(arguments.into_iter().filter(|name| declared.contains_key(name)));
            }
            cube.snapshot_at(&wanted, at.as_ref())
        });
        let snapshot = Arc::new(snapshot.await?);

        let state = self.state_at(&snapshot)?;
        for name in names.iter().filter(|name| !state.table_functions().contains_key(*name)) {
            snapshot.info(name)?;
        }
        let logical = state.statement_to_plan(statement).await?;

        let read_only = SQLOptions::new()
            .with_allow_ddl(false)
            .with_allow_dml(false)
            .with_allow_statements(false);
        read_only.verify_plan(&logical).map_err(|_| sql::not_a_query())?;
        slicer_rule::check(&logical, &snapshot)?;
        let physical = state.create_physical_plan(&logical).await?;
        let stream = execute_stream(physical, state.task_ctx())?;
        Ok(Answer {
            schema: stream.schema(),
            version: snapshot.version.to_string(),
            warnings: snapshot.warnings(),
            batches: stream.map_err(QueryError::from).boxed(),
        })
    }

    /// Cuts a condition into those that must all hold.
    pub fn parts_of_condition(text: &str) -> Result<Vec<String>, QueryError> {
        sql::split_condition(text)
    }

    /// Compiles a condition on rows of `schema`. A column may be named by its title.
    pub fn condition(&self, text: &str, schema: &SchemaRef) -> Result<Expr, QueryError> {
        let mut state = self.state.clone();
        state.mark_start_execution();
        let columns = DFSchema::try_from(schema.clone())?;
        let parsed = sql::parse_condition(text, schema)?;
        let logical = state.create_logical_expr_from_sql_expr(parsed, &columns)?;
        if logical.get_type(&columns)? != DataType::Boolean || logical.is_volatile() {
            let problem = "it must be true or false by the row alone, as in desk = 'Rates'";
            return Err(QueryError::Invalid(problem.to_owned()));
        }
        Ok(TableExpr::compile(&state.create_physical_expr(logical, &columns)?, schema)?)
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

    fn state_at(&self, snapshot: &Arc<Snapshot>) -> Result<SessionState, QueryError> {
        let mut state = self.state.clone();
        state.mark_start_execution();
        state.register_catalog_list(catalog::of(snapshot)?);
        table_functions::register(&mut state, &self.cube, snapshot);
        let longest = snapshot.loaded.values().map(|table| table.info.longest_vector()).max();
        let rows = (BATCH_ELEMENTS / longest.unwrap_or(0).max(1)).clamp(1, 8192);
        *state.config_mut() = state.config().clone().with_batch_size(rows);
        Ok(state)
    }
}

fn session_state(into_cube: bool) -> SessionState {
    // One partition: the cube spreads its own work over the cores and merges it in a fixed order.
    // DataFusion's partitions merge as they finish, which would vary the last digits of a sum.
    let mut config = SessionConfig::new()
        .with_target_partitions(1)
        .with_information_schema(true)
        .with_default_catalog_and_schema(catalog::CATALOG, catalog::SCHEMA);
    config.options_mut().sql_parser.map_string_types_to_utf8view = false;
    let no_files = DiskManagerBuilder::default().with_mode(DiskManagerMode::Disabled);
    let environment = RuntimeEnvBuilder::new().with_disk_manager_builder(no_files).build_arc();

    // That rule would group vectors by the distinct column first, and so copy them all.
    let mut logical_rules = Optimizer::new().rules;
    logical_rules.retain(|rule| rule.name() != "single_distinct_aggregation_to_group_by");
    let mut physical_rules = PhysicalOptimizer::new().rules;
    if into_cube {
        physical_rules.insert(0, Arc::new(IntoCube));
    }
    let mut builder = SessionStateBuilder::new()
        .with_config(config)
        .with_runtime_env(environment.expect("it has nothing to open"))
        .with_default_features()
        .with_optimizer_rules(logical_rules)
        .with_physical_optimizer_rules(physical_rules);
    builder.expr_planners().get_or_insert_default().insert(0, Arc::new(functions::Operators));

    let mut state = builder.build();
    state
        .register_function_rewrite(Arc::new(DatesAreNotNumbers))
        .expect("a session takes any rewrite");
    for function in functions::all(&state) {
        state.register_udf(Arc::new(function)).expect("a session takes any function");
    }
    for aggregate in aggregates::all(&state) {
        state.register_udaf(Arc::new(aggregate)).expect("a session takes any aggregate");
    }
    state
}
