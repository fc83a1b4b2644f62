//! The work on one table that goes to each of its parts, and how the parts' results are put together.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, RecordBatch, RecordBatchOptions, UInt32Array, new_null_array};
use arrow::compute::{cast, concat, take};
use arrow::datatypes::{DataType, SchemaRef};
use cellcube_cube::scan::Facet;
use cellcube_cube::{Divide, Part, SliceKey, Snapshot, Spread, Table, TableInfo, Tier};
use datafusion::common::{Result, ScalarValue, internal_datafusion_err};
use datafusion::execution::SendableRecordBatchStream;
use datafusion::logical_expr::Operator;
use datafusion::physical_expr::expressions::{BinaryExpr, Column, lit};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::empty::EmptyExec;
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion_proto::bytes::physical_plan_to_bytes_with_extension_codec;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use super::functions::Functions;
use super::gather::Blob;
use super::{Place, Workers, blobs};
use crate::context::Context;
use crate::error::external;
use crate::functions::Index;
use crate::plan::{Physical, TableExpr, settled};

#[derive(Serialize, Deserialize)]
pub(super) struct Fragment {
    pub table: String,
    pub spread: Spread,
    pub part: Part,
    /// Those that a hot part must have.
    pub slices: BTreeSet<SliceKey>,
    pub no_cache: bool,
    pub no_rollups: bool,
    /// A projection, as a list of expressions: a row filter's conditions, then the query's.
    pub conditions: ByteBuf,
    pub task: Task,
}

/// Each but the last holds a plan over no rows of the table.
#[derive(Clone, Serialize, Deserialize)]
pub(super) enum Task {
    Rows(ByteBuf),
    Aggregate(ByteBuf),
    Facets(ByteBuf),
    Census,
}

/// A facet's attribute, its entry, its values and their counts.
pub(super) type Counted = (usize, Option<String>, ByteBuf, Vec<u64>);

/// A tier, the condition that keeps it to its own slices, and those that it must have.
type Share = (Tier, Option<Physical>, BTreeSet<SliceKey>);

/// What the parts have found of one facet: values, and their counts.
type Pieces = (Vec<ArrayRef>, Vec<u64>);

pub(crate) enum Asked<'a> {
    Rows(&'a [Physical]),
    /// A partial aggregate over no rows of the table.
    States(Arc<dyn ExecutionPlan>),
}

struct Asking<'a> {
    context: &'a Arc<Context>,
    table: &'a Table,
}

impl Asking<'_> {
    fn workers(&self) -> Result<&Arc<Workers>> {
        self.context
            .workers
            .as_ref()
            .ok_or_else(|| internal_datafusion_err!("no workers are known"))
    }

    fn plan(&self, plan: Arc<dyn ExecutionPlan>) -> Result<ByteBuf> {
        let functions = Functions::Leaving(self.context.clone());
        Ok(physical_plan_to_bytes_with_extension_codec(plan, &functions)?.to_vec().into())
    }

    fn list<'a>(&self, exprs: impl IntoIterator<Item = &'a Physical>) -> Result<ByteBuf> {
        let named = |(expr, place): (&Physical, usize)| Ok((settled(expr)?, place.to_string()));
        let exprs = exprs.into_iter().zip(0..).map(named).collect::<Result<Vec<_>>>()?;
        let input = Arc::new(EmptyExec::new(self.table.info.schema.arrow()));
        self.plan(Arc::new(ProjectionExec::try_new(exprs, input)?))
    }

    /// Those of the tiers that hold wanted slices.
    fn tiers(&self, spread: &Spread, conditions: &[Physical]) -> Result<Vec<Share>> {
        let (Snapshot { tables, model, .. }, schema) =
            (&*self.context.snapshot, &self.table.info.schema);
        // By all of its slices, whichever a row filter hides.
        let Some(divide) = Divide::of(&tables[&schema.name], model, 0).map_err(external)? else {
            return Ok(vec![(Tier::Hot, None, BTreeSet::new())]);
        };
        if spread.is_past {
            return Ok(vec![(Tier::Cold, None, BTreeSet::new())]);
        }
        let compiled = conditions.iter().map(|own| TableExpr::compile(own, &schema.arrow()));
        let mut on_slices = compiled.collect::<Result<Vec<_>>>()?;
        on_slices.retain(|own| schema.are_slicers(own.columns()));
        let wanted = self.table.within(&on_slices).map_err(external)?.info.slices;
        let (recent, old): (BTreeSet<_>, _) =
            wanted.keys().cloned().partition(|key| divide.recent.contains(key));
        let from = lit(ScalarValue::try_from_array(&divide.from, 0)?);
        let column = Arc::new(Column::new(&schema.columns[divide.column].name, divide.column));
        let side =
            |operator| Some(Arc::new(BinaryExpr::new(column.clone(), operator, from.clone())) as _);
        let cold = (!old.is_empty()).then(|| (Tier::Cold, side(Operator::Lt), BTreeSet::new()));
        // With no wanted slice, some part must still give the total of nothing.
        let hot = (!recent.is_empty() || cold.is_none())
            .then(|| (Tier::Hot, side(Operator::GtEq), recent));
        Ok(cold.into_iter().chain(hot).collect())
    }

    fn send(
        &self,
        conditions: &[Physical],
        task: &Task,
    ) -> Result<BoxStream<'static, Result<Blob>>> {
        let (workers, name) = (self.workers()?, &self.table.info.schema.name);
        let spread =
            self.table.spread().ok_or_else(|| internal_datafusion_err!("`{name}` is here"))?;
        let places = workers.roster.lock().to_ask();
        let tiers = match places.iter().any(|place| place.part.tier.is_some()) {
            true => self.tiers(spread, conditions)?,
            false => vec![(Tier::Hot, None, BTreeSet::new())],
        };
        let mut all = Vec::new();
        for (tier, own, slices) in tiers {
            let conditions = self.list(conditions.iter().chain(&own))?;
            let is_asked = |place: &&Place| place.part.tier.is_none_or(|own| own == tier);
            all.extend(places.iter().filter(is_asked).map(|place| {
                let fragment = Fragment {
                    table: name.clone(),
                    spread: spread.clone(),
                    part: place.part.clone(),
                    slices: slices.clone(),
                    no_cache: self.context.no_cache,
                    no_rollups: !self.context.rollups.contains_key(name),
                    conditions: conditions.clone(),
                    task: task.clone(),
                };
                (place.clone(), blobs::encode(&fragment))
            }));
        }
        Ok(workers.gather(all))
    }

    /// One for each part. It blocks.
    fn each<T: serde::de::DeserializeOwned>(
        &self,
        conditions: &[Physical],
        task: &Task,
    ) -> Result<Vec<T>> {
        let gathering =
            self.workers()?.runtime.spawn(self.send(conditions, task)?.try_collect::<Vec<_>>());
        let all = futures::executor::block_on(gathering).map_err(external)??;
        all.iter().map(|blob| blobs::decode(blob.bytes())).collect()
    }
}

/// The batches of all the parts, in `schema`. Any subquery in the expressions must have run.
pub(crate) fn rows(
    context: &Arc<Context>,
    table: &Table,
    conditions: &[Physical],
    asked: Asked<'_>,
    schema: SchemaRef,
) -> Result<SendableRecordBatchStream> {
    let asking = Asking { context, table };
    let task = match asked {
        Asked::Rows(outputs) => Task::Rows(asking.list(outputs)?),
        Asked::States(plan) => Task::Aggregate(asking.plan(plan)?),
    };
    let own = schema.clone();
    let typed = move |blob: Result<Blob>| {
        let batch = blobs::batch(blob?.bytes())?;
        let columns = batch
            .columns()
            .iter()
            .zip(own.fields())
            .map(|(column, field)| cast(column, field.data_type()));
        let options = RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
        Ok(RecordBatch::try_new_with_options(
            own.clone(),
            columns.collect::<Result<_, _>>()?,
            &options,
        )?)
    };
    Ok(Box::pin(RecordBatchStreamAdapter::new(schema, asking.send(conditions, &task)?.map(typed))))
}

pub(crate) fn facets(
    context: &Arc<Context>,
    table: &Table,
    conditions: &[Physical],
    attributes: &[Physical],
) -> Result<Vec<Facet>> {
    // A constant counts the rows, of which a part that has no entry in a map says nothing.
    let (asking, constant) = (Asking { context, table }, lit(true));
    let task = Task::Facets(asking.list(attributes.iter().chain([&constant]))?);
    let (mut pieces, mut rows) = (BTreeMap::<_, Pieces>::new(), 0);
    for (attribute, entry, values, counts) in
        asking.each::<Vec<Counted>>(conditions, &task)?.into_iter().flatten()
    {
        if attribute == attributes.len() {
            rows += counts.iter().sum::<u64>();
            continue;
        }
        let own = pieces.entry((attribute, entry)).or_default();
        own.0.push(blobs::batch(&values)?.column(0).clone());
        own.1.extend(counts);
    }
    let merged =
        |((attribute, entry), (mut values, mut counts)): ((usize, Option<String>), Pieces)| {
            let lacking = entry.as_ref().map_or(0, |_| rows - counts.iter().sum::<u64>());
            if lacking > 0 {
                values.push(new_null_array(&DataType::Utf8, 1));
                counts.push(lacking);
            }
            let values = [concat(&Vec::from_iter(values.iter().map(Arc::as_ref)))?];
            let mut totals = BTreeMap::<u32, u64>::new();
            let firsts = Index::new(&values)?.find(&values, values[0].len())?;
            firsts
                .values()
                .iter()
                .zip(counts)
                .for_each(|(&first, count)| *totals.entry(first).or_default() += count);
            let values =
                take(&values[0], &UInt32Array::from_iter_values(totals.keys().copied()), None)?;
            Ok(Facet { attribute, entry, values, counts: totals.into_values().collect() })
        };
    pieces.into_iter().map(merged).collect()
}

/// A declared table's stand-in, with what only its cells can tell: its slices, rows and misfits.
pub(crate) fn census(context: &Arc<Context>, table: &Table) -> Result<Arc<Table>> {
    let mut info = table.info.clone();
    for part in (Asking { context, table }).each::<TableInfo>(&[], &Task::Census)? {
        (info.rows, info.updated) = (info.rows + part.rows, info.updated.max(part.updated));
        Arc::make_mut(&mut info.slices).extend(Arc::unwrap_or_clone(part.slices));
        Arc::make_mut(&mut info.misfits).extend(Arc::unwrap_or_clone(part.misfits));
    }
    Ok(table.restated(info))
}
