//! Arranges figures and their subtotals as a tree: siblings in the order asked, each total after
//! its parts. Filtering and cutting happen here, after every subtotal has been worked out.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{AsArray, RecordBatch, UInt32Array};
use arrow::compute::{concat_batches, take_record_batch};
use arrow::datatypes::Int64Type;
use arrow::row::{RowConverter, SortField};
use cellcube_cube::scan::truths;
use datafusion::common::Result;
use datafusion::execution::SendableRecordBatchStream;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use futures::{StreamExt, TryStreamExt, stream};

/// The column that counts the levels which a row totals over.
pub(super) const MARKER: &str = "_subtotal";

#[derive(Clone)]
pub(super) struct Subtotals {
    /// The columns of the levels, from the outermost in.
    pub nesting: Vec<usize>,
    pub limit: Option<usize>,
}

impl Subtotals {
    /// `rows` are in order. Their last columns are the marker, and whether each is wanted.
    pub fn arranged(&self, rows: SendableRecordBatchStream) -> SendableRecordBatchStream {
        let (this, given) = (self.clone(), rows.schema());
        let shown: Vec<usize> = (0..given.fields().len() - 1).collect();
        let schema = Arc::new(given.project(&shown).expect("they are its own columns"));
        let all = async move {
            this.arrange(&concat_batches(&given, &rows.try_collect::<Vec<_>>().await?)?)
        };
        Box::pin(RecordBatchStreamAdapter::new(schema, stream::once(all).boxed()))
    }

    pub fn arrange(&self, all: &RecordBatch) -> Result<RecordBatch> {
        let shown = all.project(&Vec::from_iter(0..all.num_columns() - 1))?;
        Ok(take_record_batch(&shown, &self.order(all)?)?)
    }

    fn order(&self, all: &RecordBatch) -> Result<UInt32Array> {
        let (levels, rows) = (self.nesting.len(), 0..all.num_rows());
        let marker = all.column(all.num_columns() - 2).as_primitive::<Int64Type>();
        let depth = |row: usize| levels - marker.value(row) as usize;

        // A node is a member under its parent. Each row's path starts at the root, which is 0.
        let (mut paths, mut nodes) = (vec![vec![0]; rows.len()], 1);
        for (level, &column) in self.nesting.iter().enumerate() {
            let members = all.column(column);
            let converter = RowConverter::new(vec![SortField::new(members.data_type().clone())])?;
            let (members, mut known) =
                (converter.convert_columns(std::slice::from_ref(members))?, HashMap::new());
            for row in rows.clone().filter(|&row| depth(row) > level) {
                let node = *known.entry((paths[row][level], members.row(row))).or_insert(nodes);
                nodes = nodes.max(node + 1);
                paths[row].push(node);
            }
        }
        // A node ranks as its own row does, or if it has none, as the first below it.
        let mut ranks = vec![0; nodes];
        rows.clone().rev().for_each(|row| paths[row].iter().for_each(|&node| ranks[node] = row));
        rows.clone().for_each(|row| ranks[paths[row][depth(row)]] = row);

        let wanted = truths(all.column(all.num_columns() - 1));
        let details = rows.clone().filter(|&row| depth(row) == levels && wanted.value(row));
        let mut kept = vec![false; nodes];
        kept[0] = levels > 0;
        for row in details.take(self.limit.unwrap_or(usize::MAX)) {
            paths[row].iter().for_each(|&node| kept[node] = true);
        }
        // The outermost totals are always shown.
        let outermost = rows.clone().map(depth).min().filter(|&least| least < levels);
        let mut shown: Vec<_> = rows
            .filter(|&row| kept[paths[row][depth(row)]] || Some(depth(row)) == outermost)
            .collect();
        shown.sort_by_cached_key(|&row| {
            Vec::from_iter(paths[row][1..].iter().map(|&node| ranks[node]).chain([usize::MAX]))
        });
        Ok(shown.into_iter().map(|row| row as u32).collect())
    }
}
