//! The parts that a worker holds, each with an engine of its own, and the running of a fragment on one.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use cellcube_cube::scan::{Facet, Stop};
use cellcube_cube::{Part, Snapshot};
use datafusion::common::{DataFusionError, internal_datafusion_err};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion_proto::bytes::physical_plan_from_bytes_with_extension_codec;
use futures::StreamExt;
use futures::stream::{self, BoxStream};
use parking_lot::Mutex;

use super::fragment::{Counted, Fragment, Task};
use super::functions::Functions;
use super::{Result, blobs};
use crate::engine::Engine;
use crate::error::QueryError;
use crate::plan::{CubeScan, Physical, partial_on};
use crate::question::Options;

/// After the ring has changed, other workers may ask for a part of the old one for a while.
const LINGER: Duration = Duration::from_secs(5);

/// Each with when it was last wanted.
#[derive(Default)]
pub(crate) struct Parts(Mutex<HashMap<Part, (Arc<Engine>, Instant)>>);

impl Engine {
    /// In the order of their shards.
    pub fn parts(&self) -> Vec<Arc<Self>> {
        let mut all =
            Vec::from_iter(self.parts.0.lock().values().map(|(engine, _)| engine.clone()));
        all.sort_by_key(|engine| engine.cube().part().map(|part| part.shards.start));
        all
    }

    /// Any worker can hold any part: it is read from the log when it is first asked for.
    fn part(&self, part: &Part) -> Arc<Self> {
        let mut parts = self.parts.0.lock();
        let new = || (Arc::new(self.of_part(part.clone())), Instant::now());
        let (engine, wanted) = parts.entry(part.clone()).or_insert_with(new);
        *wanted = Instant::now();
        engine.clone()
    }

    /// Takes on the parts that the ring gives this worker, and lets others go. Says whether any is new.
    pub fn take_places(&self) -> bool {
        let Some(workers) = self.workers() else { return false };
        let Some(name) = workers.name.get() else { return false };
        let mut places = workers.roster.lock().places.clone();
        places.retain(|place| place.copies.iter().any(|peer| peer.name == *name));
        let is_new = places.iter().any(|place| !self.parts.0.lock().contains_key(&place.part));
        places.iter().for_each(|place| _ = self.part(&place.part));
        let is_old = |part: &Part, (_, wanted): &mut (_, Instant)| {
            wanted.elapsed() > LINGER && !places.iter().any(|place| place.part == *part)
        };
        let old = Vec::from_iter(self.parts.0.lock().extract_if(is_old));
        old.into_iter().for_each(|(_, (engine, _))| engine.cube().remove_checkpoints());
        is_new
    }

    /// Gives the messages of its result. It blocks.
    pub(super) fn run_fragment(
        self: Arc<Self>,
        fragment: Fragment,
        stop: Stop,
    ) -> Result<BoxStream<'static, Result<Vec<u8>>>> {
        let Fragment { table: name, spread, part, slices, no_cache, no_rollups, conditions, task } =
            fragment;
        self.workers()
            .iter()
            .for_each(|workers| _ = workers.served.fetch_add(1, Ordering::Relaxed));
        let engine = self.part(&part);
        let snapshot = engine.cube().snapshot_for(&name, &spread)?;
        snapshot.info(&name)?;
        let table = spread.applied(&snapshot.loaded[&name])?;
        if !table.covers(&slices) {
            return Err(QueryError::Unavailable(format!(
                "a slice of `{name}` has just turned cold"
            )));
        }
        let past = snapshot.past || !Arc::ptr_eq(&table, &snapshot.loaded[&name]);
        let mut snapshot = Snapshot::clone(&snapshot);
        (snapshot.past, snapshot.loaded) = (past, [(name, table.clone())].into());
        let options = Options { no_cache, no_rollups, stop, ..Options::default() };
        let context = Arc::new(engine.context(Arc::new(snapshot), None, &options));

        let (session, functions) =
            (self.state.task_ctx(), Functions::Arriving(self.clone(), spread));
        let plan = |bytes: &[u8]| {
            physical_plan_from_bytes_with_extension_codec(bytes, &session, &functions)
        };
        let list = |plan: &Arc<dyn ExecutionPlan>| {
            let all = plan
                .downcast_ref::<ProjectionExec>()
                .ok_or_else(|| internal_datafusion_err!("no list"))?;
            Ok::<Vec<Physical>, DataFusionError>(
                all.expr().iter().map(|own| own.expr.clone()).collect(),
            )
        };
        let all = Vec::from_iter(0..table.info.schema.columns.len());
        let scan = CubeScan::new(context, table.clone(), &all)?.given(list(&plan(&conditions)?)?);
        let only = |message| Ok(stream::iter([Ok(message)]).boxed());
        let step = match task {
            Task::Census => return only(blobs::encode(&table.info)),
            Task::Facets(attributes) => {
                let counted = |Facet { attribute, entry, values, counts }| {
                    Ok::<Counted, QueryError>((
                        attribute,
                        entry,
                        blobs::of_columns(&[values], counts.len())?.into(),
                        counts,
                    ))
                };
                let facets = scan.facets(&list(&plan(&attributes)?)?)?.into_iter().map(counted);
                return only(blobs::encode(&facets.collect::<Result<Vec<_>>>()?));
            }
            Task::Rows(outputs) => {
                let outputs = plan(&outputs)?;
                Arc::new(scan.giving(list(&outputs)?, outputs.schema()))
            }
            Task::Aggregate(partial) => partial_on(&scan, &*plan(&partial)?)?,
        };
        let batches = step.execute(0, session)?;
        Ok(batches
            .map(
                |batch| Ok(batch.and_then(|own| blobs::of_columns(own.columns(), own.num_rows()))?),
            )
            .boxed())
    }
}
