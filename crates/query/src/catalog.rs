//! Shows DataFusion the tables of one snapshot.

use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use async_trait::async_trait;
use cellcube_cube::{Snapshot, TableInfo};
use datafusion::catalog::{
    CatalogProvider, CatalogProviderList, MemoryCatalogProvider, MemoryCatalogProviderList,
    SchemaProvider, Session, TableProvider,
};
use datafusion::common::{Result, internal_datafusion_err};
use datafusion::logical_expr::{Expr, TableType};
use datafusion::physical_plan::ExecutionPlan;

use crate::context::Context;
use crate::outside::OutsideTable;
use crate::plan::CubeScan;

pub const CATALOG: &str = "cellcube";
pub const SCHEMA: &str = "public";

pub fn of(
    snapshot: &Arc<Snapshot>,
    others: Vec<(&str, Arc<dyn SchemaProvider>)>,
) -> Result<Arc<dyn CatalogProviderList>> {
    let catalog = MemoryCatalogProvider::new();
    catalog.register_schema(SCHEMA, Arc::new(Tables(snapshot.clone())))?;
    for (name, schema) in others {
        catalog.register_schema(name, schema)?;
    }
    let list = MemoryCatalogProviderList::new();
    list.register_catalog(CATALOG.to_owned(), Arc::new(catalog));
    Ok(Arc::new(list))
}

#[derive(Debug)]
struct Tables(Arc<Snapshot>);

#[async_trait]
impl SchemaProvider for Tables {
    fn table_names(&self) -> Vec<String> {
        self.0.tables.keys().chain(self.0.model.sources.keys()).cloned().collect()
    }

    async fn table(&self, name: &str) -> Result<Option<Arc<dyn TableProvider>>> {
        let outside =
            || Some(Arc::new(OutsideTable::new(name, self.0.model.sources.get(name)?)) as _);
        Ok(self.0.info(name).ok().map(|info| Arc::new(CubeTable::new(info)) as _).or_else(outside))
    }

    fn table_exist(&self, name: &str) -> bool {
        self.0.tables.contains_key(name) || self.0.model.sources.contains_key(name)
    }
}

/// It holds no rows, so that a plan which is kept keeps none alive.
#[derive(Debug)]
pub struct CubeTable {
    schema: SchemaRef,
    pub info: TableInfo,
}

impl CubeTable {
    pub fn new(info: &TableInfo) -> Self {
        Self { schema: info.schema.arrow(), info: info.clone() }
    }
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
        session: &dyn Session,
        projection: Option<&Vec<usize>>,
        _: &[Expr],
        _: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let context = session.config().get_extension::<Context>().expect("every query has one");
        let table = context.snapshot.loaded.get(&self.info.schema.name).cloned();
        let table = table.ok_or_else(|| internal_datafusion_err!("table not loaded"))?;
        let all = || (0..self.schema.fields().len()).collect();
        Ok(Arc::new(CubeScan::new(context, table, &projection.cloned().unwrap_or_else(all))?))
    }
}
