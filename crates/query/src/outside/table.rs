//! A source as a table of a plan: which filters and columns it is asked for, and in how many calls.

use std::collections::BTreeSet;
use std::fmt;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use arrow::util::display::array_value_to_string;
use async_trait::async_trait;
use cellcube_cube::model::{SourceKind, SourceSpec};
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::stats::Precision;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{Result, ScalarValue, Statistics, plan_err};
use datafusion::execution::memory_pool::MemoryConsumer;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::utils::split_conjunction;
use datafusion::logical_expr::{Expr, Operator, TableProviderFilterPushDown, TableType};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties};
use futures::{StreamExt, TryFutureExt, TryStreamExt, stream};

use super::{Filter, Request, Test};
use crate::context::Context;
use crate::error::{QueryError, external};
use crate::plan::{Physical, explain, leaf_methods, listed, one_partition};
use crate::sight::Visible;

/// Values in one call to a database.
const DATABASE_BATCH: usize = 1000;
/// With more values than so many calls take, a source is read without that filter.
const MAX_CALLS: usize = 100;
const CALLS_AT_ONCE: usize = 4;
/// A guess, so small that a join holds a source's rows and streams those of a large table.
const ESTIMATED_ROWS: usize = 1000;

#[derive(Clone, Debug)]
pub(crate) struct OutsideTable {
    name: String,
    spec: Arc<SourceSpec>,
    schema: SchemaRef,
}

#[derive(Clone, Debug)]
pub(super) struct OutsideScan {
    context: Arc<Context>,
    table: OutsideTable,
    /// Places among the source's columns.
    pub outputs: Vec<usize>,
    pub filters: Vec<Filter>,
    limit: Option<usize>,
    visible: Option<Visible>,
    properties: Arc<PlanProperties>,
}

impl OutsideTable {
    pub fn new(name: &str, spec: &Arc<SourceSpec>) -> Self {
        Self { name: name.to_owned(), schema: spec.arrow(), spec: spec.clone() }
    }

    /// Whether the source can leave out the rows that fail it.
    fn takes(&self, Filter { column, test }: &Filter) -> bool {
        let column = &self.spec.columns[*column];
        let kind = column.kind.arrow();
        let fits = match test {
            Test::Among(_) => !kind.is_nested() && !kind.is_floating(),
            Test::AtLeast(_) | Test::AtMost(_) => {
                kind.is_integer() || kind.is_decimal() || kind.is_temporal()
            }
            Test::IsNull | Test::IsNotNull => !kind.is_nested(),
        };
        fits && match &self.spec.kind {
            SourceKind::Csv(_) => false,
            SourceKind::Http(service) => {
                matches!(test, Test::Among(_)) && service.filters.contains_key(&column.name)
            }
            _ => true,
        }
    }

    fn filter(&self, condition: &Expr) -> Option<Filter> {
        let place = |expr: &Expr| self.schema.index_of(&expr.try_as_col()?.name).ok();
        let value = |column: usize, expr: &Expr| {
            let own = self.schema.field(column).data_type();
            text_of(expr.as_literal().filter(|value| value.data_type() == *own)?)
        };
        let is_null = |expr: &Expr| expr.as_literal().is_some_and(ScalarValue::is_null);
        let (column, test) = match condition {
            Expr::IsNull(subject) => (place(subject)?, Test::IsNull),
            Expr::IsNotNull(subject) => (place(subject)?, Test::IsNotNull),
            Expr::InList(list) if !list.negated => {
                let column = place(&list.expr)?;
                let values =
                    list.list.iter().filter(|item| !is_null(item)).map(|item| value(column, item));
                (column, Test::Among(values.collect::<Option<_>>()?))
            }
            Expr::BinaryExpr(both) if both.op == Operator::Or => {
                if is_null(&both.left) || is_null(&both.right) {
                    return self.filter(&both.left).or_else(|| self.filter(&both.right));
                }
                let (left, right) = (self.filter(&both.left)?, self.filter(&both.right)?);
                let (Test::Among(some), Test::Among(more)) = (left.test, right.test) else {
                    return None;
                };
                (left.column == right.column)
                    .then_some((left.column, Test::Among([some, more].concat())))?
            }
            Expr::BinaryExpr(both) => {
                let column = place(&both.left)?;
                let value = value(column, &both.right)?;
                match both.op {
                    Operator::Eq => (column, Test::Among(vec![value])),
                    Operator::Gt | Operator::GtEq => (column, Test::AtLeast(value)),
                    Operator::Lt | Operator::LtEq => (column, Test::AtMost(value)),
                    _ => return None,
                }
            }
            _ => return None,
        };
        Some(Filter { column, test }).filter(|filter| self.takes(filter))
    }

    fn batch(&self) -> usize {
        match &self.spec.kind {
            SourceKind::Http(service) => service.batch,
            SourceKind::Postgres(_) | SourceKind::Mysql(_) => DATABASE_BATCH,
            SourceKind::Parquet | SourceKind::Csv(_) => DATABASE_BATCH * MAX_CALLS,
        }
    }

    /// The column without whose values it cannot be asked.
    fn key(&self) -> Option<usize> {
        self.schema.index_of(self.spec.service()?.key.as_ref()?).ok()
    }
}

fn text_of(value: &ScalarValue) -> Option<String> {
    array_value_to_string(&value.to_array().ok().filter(|_| !value.is_null())?, 0).ok()
}

#[async_trait]
impl TableProvider for OutsideTable {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn table_type(&self) -> TableType {
        TableType::View
    }

    fn supports_filters_pushdown(&self, all: &[&Expr]) -> Result<Vec<TableProviderFilterPushDown>> {
        let way = |condition: &&Expr| match self.filter(condition) {
            Some(_) => TableProviderFilterPushDown::Inexact,
            None => TableProviderFilterPushDown::Unsupported,
        };
        Ok(all.iter().map(way).collect())
    }

    async fn scan(
        &self,
        session: &dyn Session,
        projection: Option<&Vec<usize>>,
        conditions: &[Expr],
        limit: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let context = session.config().get_extension::<Context>().expect("every query has one");
        let visible = context.visible(&self.name).map_err(external)?.cloned();
        let visible = visible.filter(|visible| !visible.parts.is_empty());
        let own = visible.iter().flat_map(|visible| split_conjunction(&visible.condition));
        let filters = Vec::from_iter(own.chain(conditions).filter_map(|each| self.filter(each)));
        let outputs = projection.cloned().unwrap_or_else(|| (0..self.spec.columns.len()).collect());
        Ok(Arc::new(OutsideScan {
            properties: one_partition(self.schema.project(&outputs)?.into()),
            limit: limit.filter(|_| conditions.is_empty() && visible.is_none()),
            table: self.clone(),
            context,
            outputs,
            filters,
            visible,
        }))
    }
}

impl OutsideScan {
    pub fn takes_keys(&self, column: usize) -> bool {
        self.limit.is_none() && self.table.takes(&Filter { column, test: Test::Among(Vec::new()) })
    }

    pub fn needs_keys(&self, column: usize) -> bool {
        self.table.key() == Some(column)
    }

    pub fn most_keys(&self) -> usize {
        (self.table.batch() * MAX_CALLS).min(DATABASE_BATCH * MAX_CALLS)
    }

    pub fn query_bytes(&self) -> usize {
        self.context.snapshot.memory().query_bytes()
    }

    /// The columns that are fetched. All are where that costs the source nothing more, so that
    /// queries share its cached rows.
    fn columns(&self) -> Vec<usize> {
        let is_whole = match &self.table.spec.kind {
            SourceKind::Http(service) => service.select.is_none(),
            kind => matches!(kind, SourceKind::Csv(_)),
        };
        let mut wanted = BTreeSet::from_iter(self.outputs.iter().copied());
        wanted.extend(self.filters.iter().map(|filter| filter.column));
        wanted.extend(
            (0..self.table.spec.columns.len()).filter(|_| is_whole || self.visible.is_some()),
        );
        wanted.into_iter().collect()
    }

    /// With the column whose values they share out, if there are several.
    fn requests(&self) -> Result<(Vec<Request>, Option<usize>)> {
        let (mut lists, mut others) = (Vec::<(usize, BTreeSet<String>)>::new(), Vec::new());
        for filter in &self.filters {
            let Test::Among(values) = &filter.test else {
                others.push(filter.clone());
                continue;
            };
            let values = BTreeSet::from_iter(values.iter().cloned());
            match lists.iter_mut().find(|(column, _)| *column == filter.column) {
                Some((_, known)) => known.retain(|value| values.contains(value)),
                None => lists.push((filter.column, values)),
            }
        }
        if lists.iter().any(|(_, values)| values.is_empty()) {
            return Ok((Vec::new(), None));
        }
        lists.retain(|(_, values)| values.len() <= self.most_keys());
        lists.sort_by_key(|(column, values)| (self.needs_keys(*column), values.len(), *column));
        let split = lists.pop();
        if let Some(key) =
            self.table.key().filter(|&key| split.as_ref().is_none_or(|own| own.0 != key))
        {
            let (name, key) = (&self.table.name, self.table.schema.field(key).name());
            return plan_err!(
                "the source `{name}` must be asked for certain values of `{key}`, {} at most; \
                 join on that column, or compare it with constants by = or IN",
                self.most_keys()
            );
        }
        let among = |column, values: Vec<String>| Filter { column, test: Test::Among(values) };
        lists.retain(|(_, values)| values.len() <= self.table.batch());
        others.extend(
            lists.into_iter().map(|(column, all)| among(column, all.into_iter().collect())),
        );
        let is_csv = matches!(self.table.spec.kind, SourceKind::Csv(_));
        let request = |more: Option<Filter>| Request {
            columns: self.columns(),
            filters: others.iter().cloned().chain(more).collect(),
            limit: self.limit.filter(|_| !is_csv),
        };
        let Some((column, values)) = split else { return Ok((vec![request(None)], None)) };
        let values = Vec::from_iter(values);
        let batches = values.chunks(self.table.batch());
        let several = (batches.len() > 1).then_some(column);
        Ok((batches.map(|some| request(Some(among(column, some.to_vec())))).collect(), several))
    }

    /// A failure may quote a row, and so its cause is kept from a role that sees only some.
    fn told(&self, error: QueryError) -> QueryError {
        let name = &self.table.name;
        let bare =
            format!("the source `{name}` failed; an administrator finds why in system.sources");
        match error {
            QueryError::Source(_) if self.visible.is_some() => QueryError::Source(bare),
            QueryError::Unavailable(_) if self.visible.is_some() => QueryError::Unavailable(bare),
            other => other,
        }
    }

    async fn rows(&self, request: Request, split: Option<usize>) -> Result<Vec<RecordBatch>> {
        let Context { sources, reads, no_cache, .. } = &*self.context;
        let sources = sources.as_ref().expect("a query that can name a source has them");
        let fetch = sources.fetch(&self.table.name, &self.table.spec, request.clone(), *no_cache);
        let fetched = fetch.await.map_err(|error| external(self.told(error)))?;
        reads.lock().push(fetched.read);
        let place = |column: &usize| request.columns.binary_search(column).expect("it was fetched");
        let own = |batch: &RecordBatch| {
            let mut batch = batch.clone();
            // A source that gives more than it was asked for would give it in each of the calls.
            if let (Some(column), Some(Filter { test: Test::Among(values), .. })) =
                (split, request.filters.last())
            {
                let keys = batch.column(place(&column));
                let is_asked = |row| {
                    let key = array_value_to_string(keys, row)?;
                    Ok(Some(keys.is_valid(row) && values.binary_search(&key).is_ok()))
                };
                let wanted = (0..keys.len()).map(is_asked).collect::<Result<_>>()?;
                batch = arrow::compute::filter_record_batch(&batch, &wanted)?;
            }
            let batch =
                self.visible.iter().try_fold(batch, |batch, visible| visible.rows(batch))?;
            Ok(batch.project(&Vec::from_iter(self.outputs.iter().map(place)))?)
        };
        fetched.batches.iter().map(own).collect()
    }
}

impl ExecutionPlan for OutsideScan {
    leaf_methods!("OutsideScan");

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Physical) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn partition_statistics(&self, _: Option<usize>) -> Result<Arc<Statistics>> {
        let bytes = ESTIMATED_ROWS * size_of::<i64>() * self.outputs.len();
        let rows = Statistics::new_unknown(&self.schema())
            .with_num_rows(Precision::Inexact(ESTIMATED_ROWS));
        Ok(Arc::new(rows.with_total_byte_size(Precision::Inexact(bytes))))
    }

    fn execute(&self, _: usize, task: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let (this, held) =
            (self.clone(), MemoryConsumer::new("source").register(task.memory_pool()));
        // All of it is read before any is given, so that a failure is never taken for the end.
        let all = async move {
            let (requests, split) = this.requests()?;
            let calls =
                Vec::from_iter(requests.into_iter().map(|request| this.rows(request, split)));
            let (mut calls, mut all) = (stream::iter(calls).buffered(CALLS_AT_ONCE), Vec::new());
            while let Some(batches) = calls.try_next().await? {
                held.try_grow(batches.iter().map(RecordBatch::get_array_memory_size).sum())?;
                all.extend(batches);
            }
            Ok(stream::iter(all).map(move |batch| {
                let _until_the_end = &held;
                Ok(batch)
            }))
        };
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), all.try_flatten_stream())))
    }
}

impl DisplayAs for OutsideScan {
    fn fmt_as(&self, style: DisplayFormatType, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = |column: usize| self.table.schema.field(column).name();
        let filter = |Filter { column, test }: &Filter| match test {
            Test::Among(values) => format!("{} IN ({})", name(*column), listed(values)),
            Test::AtLeast(value) => format!("{} >= {value}", name(*column)),
            Test::AtMost(value) => format!("{} <= {value}", name(*column)),
            Test::IsNull => format!("{} IS NULL", name(*column)),
            Test::IsNotNull => format!("{} IS NOT NULL", name(*column)),
        };
        let parts = [
            ("source", self.table.name.clone()),
            ("where", listed(self.filters.iter().map(filter))),
            ("select", listed(self.columns().into_iter().map(name))),
            ("limit", listed(self.limit)),
        ];
        explain(self.name(), &parts, style, f)
    }
}
