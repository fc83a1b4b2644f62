//! The steps of a plan that run in the cube, and the rule that puts them there.

mod aggregate;
mod detour;
mod expr;
mod held;
mod join;
pub(crate) mod line;
mod measure;
mod rule;
mod scan;
mod selector;
mod stoppable;

use std::fmt;
use std::sync::Arc;

pub(crate) use aggregate::{partial_on, work_of};
use arrow::datatypes::SchemaRef;
use cellcube_cube::CubeError;
use datafusion::common::{DataFusionError, Result};
use datafusion::physical_expr::EquivalenceProperties;
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType};
use datafusion::physical_plan::{DisplayFormatType, Partitioning, PlanProperties};
pub(crate) use expr::{Physical, TableExpr, settled};
pub(crate) use held::HoldWindows;
pub(crate) use measure::Work;
pub(crate) use rule::IntoCube;
pub(crate) use scan::CubeScan;
pub(crate) use stoppable::stoppable;

use crate::error::external;

/// Runs the cube's work off the threads that serve requests.
pub(crate) async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> std::result::Result<T, CubeError> + Send + 'static,
) -> Result<T> {
    if line::MAY_BLOCK.get() {
        return work().map_err(external);
    }
    let joined = tokio::task::spawn_blocking(work).await;
    joined.map_err(|error| DataFusionError::ExecutionJoin(error.into()))?.map_err(external)
}

pub(crate) fn one_partition(schema: SchemaRef) -> Arc<PlanProperties> {
    Arc::new(PlanProperties::new(
        EquivalenceProperties::new(schema),
        Partitioning::UnknownPartitioning(1),
        EmissionType::Incremental,
        Boundedness::Bounded,
    ))
}

pub(crate) fn listed<T: ToString>(items: impl IntoIterator<Item = T>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(", ")
}

/// Writes one step of `EXPLAIN`, leaving out the parts that are empty.
pub(crate) fn explain(
    name: &str,
    parts: &[(&str, String)],
    style: DisplayFormatType,
    f: &mut fmt::Formatter<'_>,
) -> fmt::Result {
    let mut parts = parts.iter().filter(|(_, value)| !value.is_empty());
    match style {
        DisplayFormatType::TreeRender => {
            parts.try_for_each(|(key, value)| writeln!(f, "{key}={value}"))
        }
        _ => write!(f, "{name}: {}", listed(parts.map(|(key, value)| format!("{key}=[{value}]")))),
    }
}

/// The methods of `ExecutionPlan` for a step that has a `properties` field and no input.
macro_rules! leaf_methods {
    ($name:literal) => {
        fn name(&self) -> &str {
            $name
        }

        fn properties(&self) -> &Arc<PlanProperties> {
            &self.properties
        }

        fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
            Vec::new()
        }

        fn with_new_children(
            self: Arc<Self>,
            _: Vec<Arc<dyn ExecutionPlan>>,
        ) -> Result<Arc<dyn ExecutionPlan>> {
            Ok(self)
        }
    };
}
pub(crate) use leaf_methods;
