//! What one query runs against. A plan names tables and holds none, so it can be run again on
//! another snapshot; its steps find their rows here.

use std::collections::HashMap;
use std::sync::Arc;

use cellcube_cube::Snapshot;
use cellcube_cube::scan::{PartialCache, Stop};
use datafusion::config::ConfigOptions;
use datafusion::execution::SessionState;
use parking_lot::Mutex;

use crate::error::QueryError;
use crate::outside::{SourceRead, Sources};
use crate::plan::Physical;
use crate::question::{About, Basis};
use crate::rollups::Declared;
use crate::sight::{Veil, Visible};
use crate::workers::Workers;

#[derive(Debug)]
pub(crate) struct Context {
    pub snapshot: Arc<Snapshot>,
    pub config: Arc<ConfigOptions>,
    pub partials: Option<Arc<PartialCache>>,
    /// By table, those that the query may use.
    pub rollups: HashMap<String, Vec<Arc<Declared>>>,
    /// Whether it builds a rollup that it could use, as nothing else will.
    pub builds_rollups: bool,
    pub veil: Option<Arc<Veil>>,
    pub sources: Option<Arc<Sources>>,
    pub workers: Option<Arc<Workers>>,
    pub no_cache: bool,
    /// What it has had from them.
    pub reads: Arc<Mutex<Vec<SourceRead>>>,
    pub stop: Stop,
    /// More conditions on the one table that its plan scans, which are no part of that plan.
    pub within: Vec<Physical>,
}

impl Context {
    /// With no cache, no rollup and no source.
    pub fn alone(snapshot: Arc<Snapshot>, state: &SessionState) -> Self {
        let config = state.config_options().clone();
        let (partials, rollups, veil, sources, reads, stop, within) = Default::default();
        let (builds_rollups, no_cache) = (false, true);
        Self {
            snapshot,
            config,
            partials,
            rollups,
            builds_rollups,
            veil,
            sources,
            workers: None,
            no_cache,
            reads,
            stop,
            within,
        }
    }

    pub fn of(state: &SessionState) -> Arc<Self> {
        state.config().get_extension().expect("every query has one")
    }

    /// Which rows of a table or a source may be read; `None` for all. Whatever reads rows asks this.
    pub fn visible(&self, table: &str) -> Result<Option<&Visible>, QueryError> {
        self.veil.as_ref().map(|veil| veil.of(table)).transpose()
    }

    /// With the version, the branch, and the warnings of its tables.
    pub fn about(&self, mut about: About) -> About {
        about.version = self.snapshot.version.to_string();
        about.branch = self.snapshot.branch.as_ref().map(|branch| branch.name.clone());
        about.warnings.extend(self.warnings());
        about
    }

    /// A count of the rows that a table leaves out would tell a filtered role of other rows.
    fn warnings(&self) -> Vec<String> {
        let all = self.snapshot.warnings();
        match self.veil {
            Some(_) if !all.is_empty() => vec![
                "a table leaves out rows whose cells do not fit it; an administrator can list them"
                    .to_owned(),
            ],
            _ => all,
        }
    }

    pub fn basis(&self, tables: Arc<[String]>) -> Basis {
        Basis { store: self.snapshot.outline(), tables, reads: self.reads.clone() }
    }
}
