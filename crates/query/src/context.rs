//! What one query runs against. A plan names tables and holds none, so it can be run again on
//! another snapshot; its steps find their rows here.

use std::collections::HashMap;
use std::sync::Arc;

use cellcube_cube::Snapshot;
use cellcube_cube::scan::PartialCache;
use datafusion::config::ConfigOptions;
use datafusion::execution::SessionState;

use crate::rollups::Declared;

#[derive(Debug)]
pub(crate) struct Context {
    pub snapshot: Arc<Snapshot>,
    pub config: Arc<ConfigOptions>,
    pub partials: Option<Arc<PartialCache>>,
    /// By table, those that the query may use.
    pub rollups: HashMap<String, Vec<Arc<Declared>>>,
    /// Whether it builds a rollup that it could use, as nothing else will.
    pub builds_rollups: bool,
}

impl Context {
    /// With no cache and no rollup.
    pub fn alone(snapshot: Arc<Snapshot>, state: &SessionState) -> Self {
        let config = state.config_options().clone();
        Self { snapshot, config, partials: None, rollups: HashMap::new(), builds_rollups: false }
    }
}
