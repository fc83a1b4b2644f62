//! A table's segments as its follower holds them: rows can die, and runs of segments be merged.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::BooleanBufferBuilder;
use cellcube_store::RowKey;
use foldhash::HashMap;
use roaring::RoaringBitmap;

use super::compaction::{self, Size};
use super::segment::Segment;
use super::{LiveSegment, Serial, Serials, Slice};
use crate::catalog::SliceKey;

pub(super) type SegmentId = u32;

#[derive(Default)]
pub(super) struct Parts {
    segments: HashMap<SegmentId, Tracked>,
    /// Each slice's segments, oldest first.
    order: BTreeMap<SliceKey, Vec<SegmentId>>,
    pub next_id: SegmentId,
    next_serial: Serial,
}

struct Tracked {
    segment: Arc<Segment>,
    live: BooleanBufferBuilder,
    size: Size,
    serials: Serials,
    /// What snapshots share, until a row dies.
    frozen: Option<LiveSegment>,
    /// It is part of a merge that has begun.
    claimed: bool,
}

/// Neighbouring segments that are to become one, as they were when that began.
pub(crate) struct Merge {
    slice: SliceKey,
    ids: Vec<SegmentId>,
    pub(super) old: Vec<LiveSegment>,
}

impl Parts {
    pub fn slices(&self) -> impl Iterator<Item = &SliceKey> {
        self.order.keys()
    }

    /// The cells that its rows, live or dead, came from.
    pub fn cells(&self) -> impl Iterator<Item = RowKey> {
        self.segments.values().flat_map(|tracked| &tracked.segment.runs).map(|run| run.cell)
    }

    /// Its id is [`Self::next_id`].
    pub fn push(&mut self, slice: SliceKey, segment: Segment) {
        let serials = Serials::From(self.next_serial);
        self.next_serial += segment.rows() as u64;
        let id = self.track(segment, serials);
        self.order.entry(slice).or_default().push(id);
    }

    pub fn kill(&mut self, id: SegmentId, row: u32) {
        self.segments.get_mut(&id).expect("a live row's segment is kept").kill(row as usize);
    }

    /// Of these cells, in the segments with an id below `end`, only these ordinals stay.
    pub fn keep_only(&mut self, kept: &HashMap<RowKey, RoaringBitmap>, end: SegmentId) {
        for (_, tracked) in self.segments.iter_mut().filter(|(id, _)| **id < end) {
            let segment = tracked.segment.clone();
            if segment.runs.iter().any(|run| kept.contains_key(&run.cell)) {
                for (row, (cell, ordinal)) in segment.origins().enumerate() {
                    if kept.get(&cell).is_some_and(|ordinals| !ordinals.contains(ordinal)) {
                        tracked.kill(row);
                    }
                }
            }
        }
    }

    pub fn drop_dead(&mut self) {
        let before = self.segments.len();
        self.segments.retain(|_, tracked| tracked.size.live_rows > 0);
        if self.segments.len() < before {
            self.order.values_mut().for_each(|ids| ids.retain(|id| self.segments.contains_key(id)));
            self.order.retain(|_, ids| !ids.is_empty());
        }
    }

    /// Begins up to `most` of the merges that are due, and that copy no more than `most_bytes`.
    pub fn begin_merges(
        &mut self,
        garbage_factor: f64,
        most: usize,
        most_bytes: usize,
    ) -> Vec<Merge> {
        let mut merges = Vec::new();
        for (slice, ids) in &self.order {
            let claimed = ids.iter().rposition(|id| self.segments[id].claimed);
            let free = &ids[claimed.map_or(0, |last| last + 1)..];
            let due = compaction::plan(
                free.iter().map(|id| &self.segments[id].size),
                garbage_factor,
                most_bytes,
            );
            for range in due.into_iter().rev().take(most - merges.len()) {
                let claim = |id| {
                    let tracked = self.segments.get_mut(id).expect("listed");
                    tracked.claimed = true;
                    tracked.freeze().clone()
                };
                let (ids, old) =
                    (free[range.clone()].to_vec(), free[range].iter().map(claim).collect());
                merges.push(Merge { slice: slice.clone(), ids, old });
            }
        }
        merges
    }

    /// Puts the merged segment in place, without the rows that have died meanwhile. `moved` is told
    /// the cell, the segment and the row of each of the others.
    pub fn end_merge(
        &mut self,
        merge: &Merge,
        merged: Segment,
        mut moved: impl FnMut(RowKey, SegmentId, u32),
    ) {
        let order = self.order.get(&merge.slice);
        let Some(place) = order.and_then(|ids| ids.iter().position(|id| merge.ids.contains(id)))
        else {
            return;
        };
        let serials =
            Serials::Listed(merge.old.iter().flat_map(LiveSegment::live_serials).collect());
        let now = Vec::from_iter(merge.ids.iter().map(|id| self.segments.remove(id)));
        let id = self.track(merged, serials);
        let tracked = self.segments.get_mut(&id).expect("just tracked");
        let survivors = merge.old.iter().zip(&now).flat_map(|(then, now)| {
            then.live
                .set_indices()
                .map(move |row| now.as_ref().is_some_and(|now| now.live.get_bit(row)))
        });
        for (row, (is_live, (cell, _))) in
            survivors.zip(tracked.segment.clone().origins()).enumerate()
        {
            if is_live { moved(cell, id, row as u32) } else { tracked.kill(row) }
        }
        let ids = self.order.get_mut(&merge.slice).expect("just read");
        ids.splice(place..place + now.iter().flatten().count(), [id]);
    }

    pub fn abandon(&mut self, merge: &Merge) {
        merge
            .ids
            .iter()
            .for_each(|id| _ = self.segments.entry(*id).and_modify(|own| own.claimed = false));
    }

    /// The slices as a snapshot holds them. One that is as it was `before` is shared with that.
    pub fn freeze(
        &mut self,
        before: Option<&BTreeMap<SliceKey, Slice>>,
    ) -> BTreeMap<SliceKey, Slice> {
        self.segments.values_mut().for_each(|tracked| _ = tracked.freeze());
        let slice = |(key, ids): (&SliceKey, &Vec<SegmentId>)| {
            let parts = || ids.iter().flat_map(|id| &self.segments[id].frozen);
            let same = |old: &&Slice| old.iter().map(|p| p.stamp).eq(parts().map(|p| p.stamp));
            let old = before.and_then(|slices| slices.get(key)).filter(same);
            (key.clone(), old.cloned().unwrap_or_else(|| parts().cloned().collect()))
        };
        self.order.iter().map(slice).collect()
    }

    fn track(&mut self, segment: Segment, serials: Serials) -> SegmentId {
        let (size, mut live) = (Size::of(&segment), BooleanBufferBuilder::new(segment.rows()));
        live.append_n(segment.rows(), true);
        let segment = Arc::new(segment);
        self.segments.insert(
            self.next_id,
            Tracked { segment, live, size, serials, frozen: None, claimed: false },
        );
        self.next_id += 1;
        self.next_id - 1
    }
}

impl Tracked {
    fn kill(&mut self, row: usize) {
        if self.live.get_bit(row) {
            self.live.set_bit(row, false);
            self.size.live_rows -= 1;
            self.frozen = None;
        }
    }

    fn freeze(&mut self) -> &LiveSegment {
        self.frozen.get_or_insert_with(|| {
            LiveSegment::new(self.segment.clone(), self.live.finish_cloned(), self.serials.clone())
        })
    }
}

#[cfg(test)]
mod tests {
    use arrow::array::{AsArray, Int64Array};
    use arrow::datatypes::Int64Type;

    use super::*;
    use crate::schema::ColumnType;
    use crate::table::segment::Run;

    fn segment(values: std::ops::Range<i64>) -> Segment {
        let run = |value| Run { cell: RowKey::from_u128(value as u128), first_ordinal: 0, rows: 1 };
        Segment::new(
            vec![Arc::new(Int64Array::from_iter_values(values.clone()))],
            values.map(run).collect(),
        )
    }

    #[test]
    fn rows_that_die_during_a_merge_stay_dead() {
        let mut parts = Parts::default();
        [0..2, 2..4, 4..7]
            .into_iter()
            .for_each(|values| parts.push(SliceKey::new(), segment(values)));
        parts.kill(2, 0);
        let [merge] = &parts.begin_merges(0.5, 9, usize::MAX)[..] else {
            panic!("one merge is due")
        };
        assert!(parts.begin_merges(0.5, 9, usize::MAX).is_empty());

        [(0, 0), (0, 1), (2, 1)].into_iter().for_each(|(id, row)| parts.kill(id, row));
        parts.push(SliceKey::new(), segment(7..8));
        parts.drop_dead();
        let (merged, mut moved) = (merge.run(&[ColumnType::Int]).unwrap(), Vec::new());
        parts.end_merge(merge, merged, |cell, _, row| moved.push((cell.as_u128(), row)));
        assert_eq!(moved, [(2, 2), (3, 3), (6, 5)]);

        let slice = parts.freeze(None).pop_first().unwrap().1;
        let values = slice.iter().flat_map(|part| {
            part.live
                .set_indices()
                .map(|row| part.segment.columns[0].as_primitive::<Int64Type>().value(row))
        });
        assert_eq!(Vec::from_iter(values), [2, 3, 6, 7]);
        assert_eq!(Vec::from_iter(slice.iter().flat_map(LiveSegment::live_serials)), [2, 3, 6, 7]);
    }
}
