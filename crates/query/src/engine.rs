//! Runs one query against one snapshot.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use cellcube_cube::scan::PartialCache;
use cellcube_cube::{Cube, Snapshot};
use datafusion::execution::SessionState;
use datafusion::execution::context::SQLOptions;
use datafusion::logical_expr::LogicalPlan;
use futures::executor::block_on;
use futures::{StreamExt, TryStreamExt};

use crate::context::Context;
use crate::cubes::{self, Dressing};
use crate::error::QueryError;
use crate::plan::{blocking, line};
use crate::plan_cache::{PlanCache, Prepared};
use crate::question::{About, Answer, Asking, Options, Question};
use crate::rollups::Rollups;
use crate::{catalog, session, slicer_rule, sql, system, table_functions};

/// Enough for the deepest syntax tree that the limits of [`sql`] let through.
pub const STACK_BYTES: usize = 32 << 20;
const PARTIAL_CACHE_BYTES: usize = 256 << 20;

type Result<T> = std::result::Result<T, QueryError>;

pub struct Engine {
    cube: Arc<Cube>,
    pub(crate) state: SessionState,
    /// The same with no functions, which an optimised plan carries itself. It is quicker to copy.
    lean: SessionState,
    pub(crate) partials: Arc<PartialCache>,
    pub(crate) plans: PlanCache,
    pub(crate) rollups: Rollups,
    /// Whether something calls [`Self::build_rollups`], so that no query need wait for a build.
    background: AtomicBool,
    into_cube: bool,
}

/// A runtime whose threads can run any query.
pub fn runtime() -> std::io::Result<tokio::runtime::Runtime> {
    tokio::runtime::Builder::new_multi_thread().thread_stack_size(STACK_BYTES).enable_all().build()
}

impl Engine {
    pub fn new(cube: Arc<Cube>) -> Self {
        Self::with(cube, true)
    }

    /// An engine that hands the cube nothing but the scan. Tests compare the two.
    pub fn plain(cube: Arc<Cube>) -> Self {
        Self::with(cube, false)
    }

    fn with(cube: Arc<Cube>, into_cube: bool) -> Self {
        let state = session::new(into_cube, cube.memory());
        let cache_bytes = PARTIAL_CACHE_BYTES.min(cube.memory().limits().budget_bytes / 16);
        Self {
            cube,
            lean: session::lean(&state),
            state,
            partials: Arc::new(PartialCache::new(cache_bytes)),
            plans: PlanCache::new(),
            rollups: Rollups::default(),
            background: AtomicBool::new(false),
            into_cube,
        }
    }

    pub fn cube(&self) -> &Arc<Cube> {
        &self.cube
    }

    pub async fn answer(self: &Arc<Self>, question: Question, options: Options) -> Result<Answer> {
        let this = self.clone();
        // Reading the log can wait for the disk, and planning can take long.
        let started = blocking(move || Ok(this.start(question, &options)));
        started.await?
    }

    fn start(&self, question: Question, options: &Options) -> Result<Answer> {
        let at = options.at.as_deref().map(|at| self.cube.version(Some(at))).transpose()?;
        let snapshot =
            |tables: &BTreeSet<String>| Ok(Arc::new(self.cube.snapshot_at(tables, at.as_ref())?));
        if let Some(prepared) = self.plans.get(&question) {
            let snapshot = snapshot(&prepared.tables)?;
            if prepared.fits(&snapshot) {
                self.plans.count(true);
                return execute(
                    &prepared,
                    &self.state_for(&self.lean, &snapshot, options),
                    &snapshot,
                );
            }
        }
        self.plans.count(false);
        let (snapshot, state, written, dressing) = match &question {
            Question::Sql(text) => {
                let (snapshot, state, plan) = self.plan_sql(text, options, snapshot)?;
                (snapshot, state, plan, Dressing::default())
            }
            Question::Cube(name, asking, query) => {
                let snapshot = cubes::snapshot_for(name, snapshot)?;
                let state = self.state_for(&self.state, &snapshot, options);
                if *asking == Asking::Facets {
                    return cubes::facets(&state, &snapshot, name, query);
                }
                let (plan, dressing) = cubes::plan(&state, &snapshot, name, *asking, query)?;
                (snapshot, state, plan, dressing)
            }
        };
        let prepared = Arc::new(Prepared::new(state.optimize(&written)?, dressing, &snapshot));
        self.plans.put(question, &written, &prepared, &snapshot);
        execute(&prepared, &state, &snapshot)
    }

    fn plan_sql(
        &self,
        text: &str,
        options: &Options,
        snapshot: impl Fn(&BTreeSet<String>) -> Result<Arc<Snapshot>>,
    ) -> Result<(Arc<Snapshot>, SessionState, LogicalPlan)> {
        let statement = sql::parse_query(text)?;
        let references = self.state.resolve_table_references(&statement)?;
        let own = references
            .iter()
            .filter(|table| !matches!(table.schema(), Some("information_schema" | system::SCHEMA)));
        let names: BTreeSet<String> = own.map(|table| table.table().to_owned()).collect();
        let arguments = sql::first_arguments(&statement, &table_functions::READING_ROWS);
        let mut wanted = names.clone();
        if !arguments.is_empty() {
            let declared = &snapshot(&BTreeSet::new())?.model.tables;
            wanted.extend(arguments.into_iter().filter(|name| declared.contains_key(name)));
        }
        let snapshot = snapshot(&wanted)?;

        let mut state = self.state_for(&self.state, &snapshot, options);
        let system = references.iter().filter(|table| table.schema() == Some(system::SCHEMA));
        let system = system::tables(self, system.map(|table| table.table()))?;
        state.register_catalog_list(catalog::of(&snapshot, system)?);
        table_functions::register(&mut state, &self.cube, &snapshot);
        for name in names.iter().filter(|name| !state.table_functions().contains_key(*name)) {
            snapshot.info(name)?;
        }
        let plan = block_on(state.statement_to_plan(statement))?;
        let read_only = SQLOptions::new()
            .with_allow_ddl(false)
            .with_allow_dml(false)
            .with_allow_statements(false);
        read_only.verify_plan(&plan).map_err(|_| sql::not_a_query())?;
        slicer_rule::check(&plan, &snapshot, &[])?;
        Ok((snapshot, state, plan))
    }

    fn state_for(
        &self,
        base: &SessionState,
        snapshot: &Arc<Snapshot>,
        options: &Options,
    ) -> SessionState {
        let mut rollups = HashMap::new();
        for name in snapshot.loaded.keys().filter(|_| self.into_cube && !options.no_rollups) {
            let listed = self.rollups.of(&self.state, snapshot, name);
            rollups.insert(name.clone(), listed.iter().flatten().cloned().collect());
        }
        let context = Context {
            snapshot: snapshot.clone(),
            config: self.state.config_options().clone(),
            partials: (!options.no_cache).then(|| self.partials.clone()),
            rollups,
            builds_rollups: !self.builds_in_background(),
        };
        session::of_query(base, context)
    }

    pub(crate) fn builds_in_background(&self) -> bool {
        self.background.load(Ordering::Relaxed)
    }

    /// From now on no query builds a rollup: the caller is to run [`Self::build_rollups`].
    pub fn leave_rollups_to_background(&self) {
        self.background.store(true, Ordering::Relaxed);
    }

    /// Brings every table into memory, and it and its built rollups up to date.
    pub fn refresh(&self) -> Result<()> {
        let outline = self.cube.outline()?;
        self.rollups.retain(&outline);
        self.each_rollup(outline.tables.keys(), |rollup, table| rollup.follow(table))
    }

    /// Builds the rollups that are new, and tries again those that have failed.
    pub fn build_rollups(&self) -> Result<()> {
        let model = self.cube.model()?;
        let tables = model.cubes.values().filter(|cube| !cube.rollups.is_empty());
        self.each_rollup(tables.map(|cube| &cube.table), |rollup, table| {
            if rollup.needs_building(table, false) {
                rollup.build(table, false);
            }
        })
    }

    fn each_rollup<'a>(
        &self,
        tables: impl Iterator<Item = &'a String>,
        visit: impl Fn(&cellcube_cube::rollup::Rollup, &cellcube_cube::Table),
    ) -> Result<()> {
        for name in tables {
            let snapshot = self.cube.current(name)?;
            let Some(table) = snapshot.loaded.get(name) else { continue };
            let listed = self.rollups.of(&self.state, &snapshot, name);
            listed.iter().flatten().for_each(|declared| visit(&declared.rollup, table));
        }
        Ok(())
    }
}

fn execute(prepared: &Prepared, state: &SessionState, snapshot: &Snapshot) -> Result<Answer> {
    let context = state.config().get_extension::<Context>().expect("every query has one");
    let kept =
        prepared.line.get().and_then(Option::as_ref).map(|plan| line::rebound(plan, &context));
    let plan = match kept.transpose()?.flatten() {
        Some(plan) => plan,
        None => {
            let plan = block_on(state.query_planner().create_physical_plan(&prepared.plan, state))?;
            let hollow = || Arc::new(Context::alone(Arc::new(snapshot.hollow()), state));
            prepared.line.get_or_init(|| line::rebound(&plan, &hollow()).ok().flatten());
            plan
        }
    };
    let stream = prepared.dressing.arranged(line::start(plan, state.task_ctx())?);
    let mut about =
        About { version: snapshot.version.to_string(), ..prepared.dressing.about.clone() };
    about.warnings.extend(snapshot.warnings());
    Ok(Answer { schema: stream.schema(), about, batches: stream.map_err(QueryError::from).boxed() })
}
