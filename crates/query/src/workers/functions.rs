//! How expressions travel. Most functions go by name; these three kinds are made for one query.

use std::collections::BTreeSet;
use std::sync::Arc;

use cellcube_cube::{Matching, SliceKey, Spread};
use cellcube_vector::Operator;
use datafusion::common::{Result, internal_err};
use datafusion::execution::TaskContext;
use datafusion::logical_expr::ScalarUDF;
use datafusion::physical_plan::ExecutionPlan;
use datafusion_proto::physical_plan::{PhysicalExtensionCodec, PhysicalProtoConverterExtension};
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use super::blobs;
use crate::context::Context;
use crate::engine::Engine;
use crate::error::external;
use crate::functions::{Arithmetic, Lookup, Recall};

const OPERATORS: [Operator; 4] =
    [Operator::Add, Operator::Subtract, Operator::Multiply, Operator::Divide];

#[derive(Serialize, Deserialize)]
enum Definition {
    Arithmetic(Option<usize>),
    /// The worker has the table too. `slices` are those that a row filter leaves.
    Lookup {
        table: String,
        matching: Matching,
        column: usize,
        slices: Option<BTreeSet<SliceKey>>,
    },
    /// Its keys, and then its values.
    Recall {
        columns: ByteBuf,
        complaint: Option<String>,
    },
}

pub(super) enum Functions {
    Leaving(Arc<Context>),
    Arriving(Arc<Engine>, Spread),
}

impl std::fmt::Debug for Functions {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Functions")
    }
}

fn look_up(lookup: &Lookup, context: &Context) -> Result<Definition> {
    let (name, (stamp, column)) = (&lookup.table, lookup.identity());
    let is_own = |table: &&Arc<_>| {
        cellcube_cube::Table::reference(table, &lookup.matching).is_ok_and(|own| own.stamp == stamp)
    };
    // A row filter looks at the whole of a table, and the query at the slices that it leaves.
    let whole = context.veil.as_ref().and_then(|veil| veil.narrowed.get(name));
    let slices = match (context.snapshot.loaded.get(name).filter(is_own), whole) {
        (Some(seen), Some(_)) => Some(seen.info.slices.keys().cloned().collect()),
        (Some(_), None) => None,
        (None, Some(whole)) if is_own(&whole) => None,
        _ => return internal_err!("`{name}` is looked up at another version"),
    };
    Ok(Definition::Lookup {
        table: name.clone(),
        matching: lookup.matching.clone(),
        column,
        slices,
    })
}

impl PhysicalExtensionCodec for Functions {
    fn try_encode_udf(&self, function: &ScalarUDF, out: &mut Vec<u8>) -> Result<()> {
        let own = function.inner();
        let definition = if let Some(Arithmetic { operator, .. }) = own.downcast_ref() {
            Definition::Arithmetic(OPERATORS.iter().position(|own| Some(*own) == *operator))
        } else if let (Some(lookup), Self::Leaving(context)) = (own.downcast_ref(), self) {
            look_up(lookup, context)?
        } else if let Some(recall) = own.downcast_ref::<Recall>() {
            let columns = recall.columns();
            let columns = blobs::of_columns(&columns, columns[0].len())?.into();
            Definition::Recall { columns, complaint: recall.complaint.clone() }
        } else {
            return Ok(());
        };
        out.extend(blobs::encode(&definition));
        Ok(())
    }

    fn try_decode_udf(&self, name: &str, bytes: &[u8]) -> Result<Arc<ScalarUDF>> {
        let (Self::Arriving(engine, spread), false) = (self, bytes.is_empty()) else {
            return datafusion::common::plan_err!(
                "the workers have no function `{name}`; apply it to the result of a subquery with a LIMIT"
            );
        };
        Ok(Arc::new(match blobs::decode(bytes)? {
            Definition::Arithmetic(place) => {
                Arithmetic::new(place.and_then(|own| OPERATORS.get(own).copied())).into()
            }
            Definition::Recall { columns, complaint } => {
                let batch = blobs::batch(&columns)?;
                let Some((values, keys)) = batch.columns().split_last() else {
                    return internal_err!("no values");
                };
                let mut recall = Recall::new(keys, values.clone())?;
                recall.complaint = complaint;
                recall.into()
            }
            Definition::Lookup { table: name, matching, column, slices } => {
                let snapshot = engine.cube().snapshot_for(&name, spread).map_err(external)?;
                let schema = &snapshot.info(&name).map_err(external)?.schema;
                let table = &snapshot.loaded[&name];
                let narrowed = slices.map(|slices| table.with_slices(&slices.iter().collect()));
                let reference =
                    narrowed.as_ref().unwrap_or(table).reference(&matching).map_err(external)?;
                Lookup::function(&name, schema, &reference, &matching, column)
            }
        }))
    }

    fn try_encode(
        &self,
        step: Arc<dyn ExecutionPlan>,
        _: &mut Vec<u8>,
        _: &dyn PhysicalProtoConverterExtension,
    ) -> Result<()> {
        internal_err!("a fragment cannot have a step {}", step.name())
    }

    fn try_decode(
        &self,
        _: &[u8],
        _: &[Arc<dyn ExecutionPlan>],
        _: &TaskContext,
        _: &dyn PhysicalProtoConverterExtension,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        internal_err!("a fragment has only DataFusion's own steps")
    }
}
