//! A load that is checked as any other, and then laid over a snapshot in place of being stored.

use std::sync::Arc;

use cellcube_store::NewCell;

use super::TableWriter;
use crate::catalog::TableInfo;
use crate::snapshot::Snapshot;
use crate::spread::{Proposed, Spread};
use crate::table::{Edits, Table};
use crate::{CubeError, Result};

pub struct Proposal {
    pub after: Snapshot,
    /// The proposed rows, and any whose keys they take.
    pub touched: Arc<Table>,
}

impl TableWriter<'_> {
    /// Its target is of `before`, which has the table's rows.
    pub fn propose(self, before: &Snapshot) -> Result<Proposal> {
        let Self { mut batch, mut pending, load, .. } = self;
        pending.flush(&load.schema, &mut batch)?;
        let too_many = || {
            CubeError::Invalid(
                "these rows are too many to propose; load them on a branch".to_owned(),
            )
        };
        let cells = batch.into_cells().ok_or_else(too_many)?;
        let table = &before.loaded[&load.schema.name];
        load.check_types(&table.info.schema, "a proposed row")?;

        let mut info = TableInfo { rows: table.info.rows + load.rows, ..table.info.clone() };
        for (slice, lineup) in &load.slices {
            let shapes = lineup.settle(&load.schema, info.slices.get(slice))?;
            if info.slices.get(slice) != Some(&shapes) {
                Arc::make_mut(&mut info.slices).insert(slice.clone(), shapes);
            }
        }
        let (counts, _) = load.keys.count(load.cube.store(), before)?;
        let edits = Edits {
            slices: load.slices.into_keys().collect(),
            cells: cells.into_iter().map(NewCell::into_parts).collect(),
            only_add: counts.changed + counts.unchanged == 0,
            spans: Vec::new(),
        };
        let (forked, touched) = match table.spread() {
            Some(spread) => {
                let Edits { slices, cells, only_add, .. } = edits;
                let cells =
                    cells.into_iter().map(|(key, _, body)| (key, body.map(Into::into))).collect();
                let proposed = Some(Arc::new(Proposed { slices, cells, only_add }));
                let stand_in = |is_touched| {
                    let spread =
                        Spread { proposed: proposed.clone(), is_touched, ..spread.clone() };
                    Table::stand_in(table.home(), info.clone(), spread)
                };
                (stand_in(false), stand_in(true))
            }
            None => table.fork(&info, edits)?,
        };
        let mut after = before.clone();
        after.loaded.insert(load.schema.name, forked);
        Ok(Proposal { after: Snapshot { past: true, ..after }, touched })
    }
}
