//! Shows DataFusion the tables of one snapshot.

use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use async_trait::async_trait;
use cellcube_cube::{Snapshot, Table};
use datafusion::catalog::{
    CatalogProvider, CatalogProviderList, MemoryCatalogProvider, MemoryCatalogProviderList,
    SchemaProvider, Session, TableProvider,
};
use datafusion::common::{Result, internal_datafusion_err};
use datafusion::logical_expr::{Expr, TableType};
use datafusion::physical_plan::ExecutionPlan;

use crate::plan::CubeScan;

pub const CATALOG: &str = "cellcube";
pub const SCHEMA: &str = "public";

pub fn of(snapshot: &Arc<Snapshot>) -> Result<Arc<dyn CatalogProviderList>> {
    let catalog = MemoryCatalogProvider::new();
    catalog.register_schema(SCHEMA, Arc::new(Tables(snapshot.clone())))?;
    let list = MemoryCatalogProviderList::new();
    list.register_catalog(CATALOG.to_owned(), Arc::new(catalog));
    Ok(Arc::new(list))
}

#[derive(Debug)]
struct Tables(Arc<Snapshot>);

#[async_trait]
impl SchemaProvider for Tables {
    fn table_names(&self) -> Vec<String> {
        self.0.tables.keys().cloned().collect()
    }

    async fn table(&self, name: &str) -> Result<Option<Arc<dyn TableProvider>>> {
        let rows = self.0.loaded.get(name).cloned();
        let info = self.0.tables.get(name);
        Ok(info.map(|info| Arc::new(CubeTable { schema: info.schema.arrow(), rows }) as _))
    }

    fn table_exist(&self, name: &str) -> bool {
        self.0.tables.contains_key(name)
    }
}

#[derive(Debug)]
pub struct CubeTable {
    schema: SchemaRef,
    /// `None` for a table that the query only lists, through `information_schema`.
    pub rows: Option<Arc<Table>>,
}

#[async_trait]
impl TableProvider for CubeTable {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    /// Filters reach the cube later, through the planner rule, with their subqueries in place.
    async fn scan(
        &self,
        _: &dyn Session,
        projection: Option<&Vec<usize>>,
        _: &[Expr],
        _: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let table =
            self.rows.clone().ok_or_else(|| internal_datafusion_err!("table not loaded"))?;
        let all = || (0..self.schema.fields().len()).collect();
        Ok(Arc::new(CubeScan::new(table, &projection.cloned().unwrap_or_else(all))?))
    }
}
