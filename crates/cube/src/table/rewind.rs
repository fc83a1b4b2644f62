//! A part of a declared table, as it was a moment ago.
//!
//! A worker follows the log by itself, and so under a stream of puts is nearly always a little past
//! the version that it is asked for.

use std::collections::BTreeSet;
use std::sync::Arc;

use cellcube_store::{Cell, Shard, Version};

use super::declared::Row;
use super::{Edits, Table};
use crate::Result;
use crate::catalog::TableInfo;
use crate::codec::{ROW_COLUMN, slice_of_row, split_row};
use crate::cube::Cube;

/// With more to undo, it is quicker to go forward from a checkpoint.
const UNDONE_CELLS: usize = 20_000;

impl Cube {
    pub(crate) fn rewound(
        &self,
        then: &TableInfo,
        version: &Version,
    ) -> Result<Option<Arc<Table>>> {
        let (Some(declared), Some(shards)) = (&then.declared, self.home.shards()) else {
            return Ok(None);
        };
        let (store, schema, mut latest) =
            (self.store(), &then.schema, self.current(&then.schema.name)?);
        let now = latest.loaded.remove(&schema.name).filter(|now| now.info.schema == *schema);
        let Some(now) = now.filter(|_| version.is_within(&latest.version)) else { return Ok(None) };
        let page = store.read_log(
            &declared.filter(),
            &version.clone().into(),
            &latest.version,
            UNDONE_CELLS,
        )?;
        let keys = page.cells.iter().map(|cell| cell.row_key);
        let keys = BTreeSet::from_iter(keys.filter(|&key| shards.contains(&Shard::of(key).0)));
        if !page.ended || keys.is_empty() {
            return Ok(page.ended.then_some(now));
        }
        let (mut info, mut edits) = (now.info.clone(), Edits::default());
        for key in keys {
            let cell = |source: usize| {
                let found = store.latest(key, &declared.sources[source].column, version)?;
                Ok(found.and_then(|Cell { ref_key, body, .. }| Some((ref_key, body?))))
            };
            Arc::make_mut(&mut info.misfits).remove(&key);
            let body = match declared.row(key, cell)? {
                Row::Absent => None,
                Row::Misfit(misfit) => {
                    Arc::make_mut(&mut info.misfits).insert(key, misfit).and(None)
                }
                Row::Body(body) => {
                    let slice = slice_of_row(schema, &split_row(&body, schema.columns.len())?);
                    Arc::make_mut(&mut info.slices).insert(slice.into(), declared.shapes());
                    Some(body)
                }
            };
            edits.cells.push((key, ROW_COLUMN, body));
        }
        edits.slices = info.slices.keys().cloned().collect();
        let mut table = Arc::into_inner(now.fork(&info, edits)?.0).expect("it is new");
        Arc::make_mut(&mut table.info.slices).retain(|key, _| table.slices.contains_key(key));
        table.info.rows = table.held_rows();
        Ok(Some(Arc::new(table)))
    }
}
