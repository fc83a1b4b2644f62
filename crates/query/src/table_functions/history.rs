//! `history('table')`: each version of each row, streamed from the log.

use std::fmt;
use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use async_trait::async_trait;
use cellcube_cube::{Cube, History, TableInfo};
use cellcube_store::Version;
use datafusion::catalog::streaming::StreamingTable;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::{Result, plan_err};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::{Expr, TableType};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::streaming::PartitionStream;
use futures::StreamExt;

use super::{Call, Provider};
use crate::error::external;
use crate::plan::blocking;
use crate::sight::Visible;

#[derive(Clone)]
pub(crate) struct HistoryTable {
    pub info: TableInfo,
    cube: Arc<Cube>,
    until: Version,
    schema: SchemaRef,
    visible: Option<Visible>,
}

pub(super) fn call(Call { cube, context, table, .. }: Call<'_>) -> Provider {
    if context.snapshot.branch.is_some() {
        return plan_err!(
            "history() is of main alone; leave out the branch, or list its loads with `cellcube log`"
        );
    }
    let (until, schema) = (context.snapshot.version.clone(), History::schema(&table.schema));
    let visible = context.visible(&table.schema.name).map_err(external)?.cloned();
    Ok(Arc::new(HistoryTable { info: table.clone(), cube: cube.clone(), until, schema, visible }))
}

#[async_trait]
impl TableProvider for HistoryTable {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn table_type(&self) -> TableType {
        TableType::View
    }

    async fn scan(
        &self,
        session: &dyn Session,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        limit: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let streamed = StreamingTable::try_new(self.schema.clone(), vec![Arc::new(self.clone())])?;
        streamed.scan(session, projection, filters, limit).await
    }
}

impl PartitionStream for HistoryTable {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn execute(&self, _: Arc<TaskContext>) -> SendableRecordBatchStream {
        let history = History::new(self.cube.clone(), self.info.clone(), self.until.clone());
        let batches = futures::stream::try_unfold(history, |mut history| {
            blocking(move || Ok(history.next_batch()?.map(|batch| (batch, history))))
        });
        let visible = self.visible.clone();
        let batches =
            batches.map(move |batch| visible.iter().try_fold(batch?, |rows, own| own.rows(rows)));
        Box::pin(RecordBatchStreamAdapter::new(self.schema.clone(), batches))
    }
}

impl fmt::Debug for HistoryTable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "history('{}')", self.info.schema.name)
    }
}
