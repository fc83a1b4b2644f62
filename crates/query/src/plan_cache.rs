//! Keeps optimised plans, since planning takes longer than an answer from a rollup does.

use std::collections::BTreeSet;
use std::num::NonZeroUsize;
use std::sync::{Arc, OnceLock};

use cellcube_cube::model::Model;
use cellcube_cube::scan::CacheStatus;
use cellcube_cube::{Snapshot, TableInfo};
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::datasource::source_as_provider;
use datafusion::logical_expr::{Expr, LogicalPlan, Volatility};
use datafusion::physical_plan::ExecutionPlan;
use lru::LruCache;
use parking_lot::Mutex;

use crate::catalog::CubeTable;
use crate::context::Context;
use crate::cubes::Dressing;
use crate::question::Question;
use crate::sight::{RowFilter, Veil};

const PLANS: NonZeroUsize = NonZeroUsize::new(256).unwrap();
/// About the most that one plan's expressions may take.
const PLAN_BYTES: usize = 128 << 10;

/// The last is a branch, whose model may be another than main's.
type Key = (Question, Option<RowFilter>, Option<String>);

/// An optimised plan, and the state of the store that it was made for.
pub(crate) struct Prepared {
    pub plan: LogicalPlan,
    /// Its physical plan, over no rows, if that can be kept too.
    pub line: OnceLock<Option<Arc<dyn ExecutionPlan>>>,
    pub dressing: Dressing,
    pub tables: BTreeSet<String>,
    /// The tables that its answer depends on, if it is repeatable.
    pub basis: Option<Arc<[String]>>,
    pub veil: Option<Arc<Veil>>,
    model: Arc<Model>,
    infos: Vec<TableInfo>,
    /// The tables whose rows went into it, and their stamps.
    read: Vec<(String, u64)>,
}

pub(crate) struct PlanCache(Mutex<(LruCache<Key, Arc<Prepared>>, CacheStatus)>);

impl Prepared {
    /// If it is repeatable, `named` are the tables that it reads without a scan.
    pub fn new(
        plan: LogicalPlan,
        dressing: Dressing,
        named: Option<Vec<String>>,
        Context { snapshot, veil, .. }: &Context,
    ) -> Self {
        let with_scanned =
            |named| BTreeSet::from_iter(snapshot.loaded.keys().cloned().chain(named));
        let stamp = |name: &String| (name.clone(), snapshot.loaded[name].stamp);
        Self {
            plan,
            line: OnceLock::new(),
            read: dressing
                .read
                .iter()
                .chain(veil.iter().flat_map(|veil| &veil.read))
                .map(stamp)
                .collect(),
            basis: named.map(|named| with_scanned(named).into_iter().collect()),
            veil: veil.clone(),
            dressing,
            tables: snapshot.loaded.keys().cloned().collect(),
            model: snapshot.model.clone(),
            infos: snapshot.loaded.values().map(|table| table.info.clone()).collect(),
        }
    }

    /// The slicer rule and a cube's defaults go by which slices there are.
    pub fn fits(&self, snapshot: &Snapshot) -> bool {
        let is_alike = |then: &TableInfo| {
            snapshot.loaded.get(&then.schema.name).is_some_and(|table| {
                let now = &table.info;
                let same_slices = Arc::ptr_eq(&now.slices, &then.slices)
                    || now.slices.keys().eq(then.slices.keys());
                same_slices && (Arc::ptr_eq(&now.schema, &then.schema) || now.schema == then.schema)
            })
        };
        Arc::ptr_eq(&self.model, &snapshot.model)
            && self.infos.iter().all(is_alike)
            && self.read.iter().all(|(name, stamp)| {
                snapshot.loaded.get(name).is_some_and(|own| own.stamp == *stamp)
            })
    }

    /// Whether its own rows of some table are older than a snapshot's, and so only take up memory.
    fn is_behind(&self, snapshot: &Snapshot) -> bool {
        let is_newer = |(name, stamp): &(String, u64)| {
            snapshot.loaded.get(name).is_some_and(|t| t.stamp > *stamp)
        };
        !snapshot.past && self.read.iter().any(is_newer)
    }
}

impl PlanCache {
    pub fn new() -> Self {
        Self(Mutex::new((LruCache::new(PLANS), CacheStatus::default())))
    }

    pub fn get(&self, key: &Key) -> Option<Arc<Prepared>> {
        self.0.lock().0.get(key).cloned()
    }

    pub fn count(&self, hit: bool) {
        let status = &mut self.0.lock().1;
        *(if hit { &mut status.hits } else { &mut status.misses }) += 1;
    }

    /// `written` is the plan before it was optimised, which still shows any `now()`.
    pub fn put(&self, key: Key, written: &LogicalPlan, new: &Arc<Prepared>, snapshot: &Snapshot) {
        let is_whole = new.veil.as_ref().is_none_or(|veil| veil.narrowed.is_empty());
        let is_fit = is_whole && !new.dressing.is_fleeting && key.0.bytes() <= PLAN_BYTES;
        if is_fit && can_be_kept(written) && can_be_kept(&new.plan) {
            let plans = &mut self.0.lock().0;
            let behind = plans.iter().filter(|(_, old)| old.is_behind(snapshot));
            Vec::from_iter(behind.map(|(key, _)| key.clone()))
                .iter()
                .for_each(|key| _ = plans.pop(key));
            plans.put(key, new.clone());
        }
    }

    pub fn status(&self) -> CacheStatus {
        let (plans, status) = &*self.0.lock();
        CacheStatus { entries: plans.len() as u64, ..*status }
    }
}

/// Whether it is small, and depends on nothing but the cube's tables.
fn can_be_kept(plan: &LogicalPlan) -> bool {
    let mut bytes = 0;
    let mut is_unfit = |expr: &Expr| {
        bytes += size_of::<Expr>() + expr.as_literal().map_or(0, |value| value.size());
        let varies = matches!(expr, Expr::ScalarFunction(call) if call.func.signature().volatility != Volatility::Immutable);
        Ok(varies || bytes > PLAN_BYTES)
    };
    let stop_if = |unfit| if unfit { TreeNodeRecursion::Stop } else { TreeNodeRecursion::Continue };
    let walked = plan.apply_with_subqueries(|step| match step {
        LogicalPlan::TableScan(scan) => {
            Ok(stop_if(!source_as_provider(&scan.source)?.is::<CubeTable>()))
        }
        _ => step.apply_expressions(|expr| expr.exists(&mut is_unfit).map(stop_if)),
    });
    walked.is_ok_and(|end| end != TreeNodeRecursion::Stop)
}
