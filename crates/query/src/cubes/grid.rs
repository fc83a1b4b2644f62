//! Figures that are worked out at once and held, for a later step of the same question.

use arrow::array::{ArrayRef, RecordBatch, UInt32Array};
use arrow::compute::{cast, concat, concat_batches, take_arrays};
use arrow::datatypes::SchemaRef;
use cellcube_cube::memory::{Memory, Reservation};
use cellcube_cube::{CubeError, Snapshot};
use datafusion::logical_expr::{Expr, LogicalPlanBuilder, ident};
use futures::executor::{block_on, block_on_stream};
use futures::{Stream, TryStreamExt};

use super::figures::{Figures, level_column};
use super::levels::Level;
use super::{Resolved, Result, fault};
use crate::budget::bytes_of;
use crate::error::QueryError;
use crate::functions::Index;
use crate::plan::{line, stoppable};
use crate::{session, slicer_rule};

const MAX_GRIDS: usize = 256;
/// What a row takes beside its values, in an index of its keys.
const ROW_BYTES: usize = 64;

pub(super) struct Grid {
    pub keys: Vec<ArrayRef>,
    pub values: Vec<ArrayRef>,
    pub rows: usize,
    pub held: Reservation,
}

/// Members: a column for each level.
pub(super) struct United {
    pub keys: Vec<ArrayRef>,
    pub rows: usize,
}

impl Resolved<'_> {
    /// A column for each level, and then one for each measure.
    pub(super) fn grid_plan(
        &self,
        levels: &[Level],
        conditions: &[Expr],
        measures: &[Expr],
    ) -> Result<LogicalPlanBuilder> {
        let figures = Figures::new(self, levels.to_vec(), conditions, measures, false)?;
        let value =
            |(place, measure)| Ok(figures.restated(measure)?.alias(format!("_value{place}")));
        let values = measures.iter().enumerate().map(value).collect::<Result<Vec<_>>>()?;
        Ok(figures
            .plan(self.filtered(conditions)?)?
            .project((0..levels.len()).map(level_column).chain(values))?)
    }

    pub(super) fn grid(
        &self,
        levels: &[Level],
        conditions: &[Expr],
        measures: &[Expr],
    ) -> Result<Grid> {
        self.run(self.grid_plan(levels, conditions, measures)?, levels.len())
    }

    /// Its first columns are the keys.
    pub(super) fn run(&self, plan: LogicalPlanBuilder, keys: usize) -> Result<Grid> {
        if self.grids.replace(self.grids.get() + 1) == MAX_GRIDS {
            return Err(fault!(
                "a question may look around its cube {MAX_GRIDS} times; ask for fewer measures or levels"
            ));
        }
        let plan = plan.build()?;
        let physical = match &self.context {
            Some(context) => {
                slicer_rule::check(&plan, self.snapshot, &self.added_slicers())?;
                stoppable(block_on(self.state.create_physical_plan(&plan))?, context)?
            }
            // A model is checked over no rows, and in no one slice.
            None => session::plan_alone(self.state, self.snapshot, &plan)?,
        };
        let batches = line::start(physical, self.state.task_ctx())?;
        Grid::of(self.snapshot, &batches.schema(), batches.map_err(QueryError::from), keys)
    }
}

impl Grid {
    pub fn of(
        snapshot: &Snapshot,
        schema: &SchemaRef,
        batches: impl Stream<Item = std::result::Result<RecordBatch, QueryError>> + Unpin,
        keys: usize,
    ) -> Result<Self> {
        let (held, mut all) = (Memory::reservation(snapshot.memory()), Vec::new());
        for batch in block_on_stream(batches) {
            let batch = batch?;
            // Once as they come, and once joined.
            let bytes = 2 * batch.columns().iter().map(bytes_of).sum::<usize>()
                + ROW_BYTES * batch.num_rows();
            held.grow(bytes).map_err(CubeError::from)?;
            all.push(batch);
        }
        let (_, mut columns, rows) = concat_batches(schema, &all)?.into_parts();
        let values = columns.split_off(keys);
        Ok(Self { keys: columns, values, rows, held })
    }

    /// Its row for each member, or null.
    pub fn find(&self, members: &United) -> Result<UInt32Array> {
        Ok(Index::new(&self.keys)?.find(&members.keys, members.rows)?)
    }

    pub fn values_at(&self, rows: &UInt32Array) -> Result<Vec<ArrayRef>> {
        Ok(take_arrays(&self.values, rows, None)?)
    }
}

impl United {
    /// The distinct rows of some columns. With no columns there is one.
    pub fn distinct(columns: &[ArrayRef]) -> Result<Self> {
        let rows = columns.first().map_or(1, |column| column.len());
        let firsts = Index::new(columns)?.find(columns, rows)?;
        let own = UInt32Array::from_iter_values(
            (0..rows as u32).filter(|&row| firsts.value(row as usize) == row),
        );
        Ok(Self { keys: take_arrays(columns, &own, None)?, rows: own.len() })
    }

    pub fn of(one: &[ArrayRef], other: &[ArrayRef]) -> Result<Self> {
        let joined =
            |(own, more): (&ArrayRef, _)| Ok(concat(&[own, &cast(more, own.data_type())?])?);
        Self::distinct(
            &one.iter()
                .zip(other)
                .map(|(own, more)| joined((own, &**more)))
                .collect::<Result<Vec<_>>>()?,
        )
    }
}

pub(super) fn value_column(place: usize) -> Expr {
    ident(format!("_value{place}"))
}
