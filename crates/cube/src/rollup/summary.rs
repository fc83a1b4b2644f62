//! A rollup at one state of its table. Its groups are laid out as the rows of a small table, so
//! that they are filtered and grouped as any rows are.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, NullArray};
use arrow::buffer::BooleanBuffer;
use parking_lot::Mutex;
use rayon::prelude::*;

use super::Rollup;
use super::diff::{Change, changes};
use super::fold::Rows;
use super::tree::{Edit, Node, edited};
use crate::Result;
use crate::catalog::SliceKey;
use crate::scan::{Groups, Selection, group_segment};
use crate::table::{LiveSegment, Open, Segment, Segments, Serials, Table, seal_scalars};

/// Groups to a segment. A correction copies the list of roots of one.
const CHUNK_GROUPS: usize = 512;
/// Fewer segments or trees than this are not worth waking another core for.
const JOBS_PER_CORE: usize = 64;

#[derive(Debug, Default)]
pub(super) struct Summary {
    pub lineage: u64,
    /// That of its table.
    pub stamp: u64,
    /// That of the cube, which decides the slices that it has: those that are open and not cold.
    pub arrangement: u64,
    pub slices: BTreeMap<SliceKey, Arc<SliceSummary>>,
}

/// `None` for a group that has no row.
type Roots = Arc<[Option<Arc<Node>>]>;

#[derive(Clone, Debug)]
pub(super) struct SliceSummary {
    /// The rows that it sums.
    base: Open,
    /// Shared with other states of the slice, to which it only ever adds.
    numbers: Arc<Mutex<Groups>>,
    /// The keys of the groups, in the order of their numbers. One is live if it has rows.
    pub keys: Segments,
    /// For each segment of `keys`.
    pub roots: Vec<Roots>,
    groups: usize,
}

impl Summary {
    pub fn groups(&self) -> usize {
        self.slices.values().map(|slice| slice.groups).sum()
    }

    /// Its groups and bytes.
    pub fn size(&self) -> (u64, u64) {
        let bytes = |slice: &Arc<SliceSummary>| {
            let trees = slice.trees().map(|(_, root)| root.partial().bytes);
            // Each key is held in its segment, and twice in the numbering.
            trees.chain(slice.keys.iter().map(|part| 3 * part.segment.bytes())).sum::<usize>()
        };
        (self.groups() as u64, self.slices.values().map(bytes).sum::<usize>() as u64)
    }

    /// `table` is of its lineage, unless it is empty.
    pub fn brought_to(&self, rollup: &Rollup, table: &Table) -> Result<Self> {
        let (arrangement, mut slices) = (table.home().arrangement(), BTreeMap::new());
        for (key, slice) in table.slices.iter().filter(|(_, slice)| !slice.heat.is_cold()) {
            let Some(open) = slice.ready() else { continue };
            let summary = match self.slices.get(key).filter(|old| old.base.lineage == open.lineage)
            {
                Some(old) if Arc::ptr_eq(&old.base.parts, &open.parts) => old.clone(),
                old => {
                    let old =
                        old.map_or_else(|| SliceSummary::new(rollup), |old| Ok((**old).clone()))?;
                    Arc::new(old.brought_to(rollup, table, &open)?)
                }
            };
            slices.insert(key.clone(), summary);
        }
        Ok(Self { lineage: table.lineage, stamp: table.stamp, arrangement, slices })
    }
}

impl SliceSummary {
    fn new(rollup: &Rollup) -> Result<Self> {
        let numbers = Arc::new(Mutex::new(Groups::new(&rollup.aggregation().keys)?));
        let base = Open { lineage: 0, parts: Arc::new([]) };
        Ok(Self { base, numbers, keys: Arc::new([]), roots: Vec::new(), groups: 0 })
    }

    fn root(&self, group: usize) -> Option<&Arc<Node>> {
        self.roots.get(group / CHUNK_GROUPS)?.get(group % CHUNK_GROUPS)?.as_ref()
    }

    fn trees(&self) -> impl Iterator<Item = (usize, &Arc<Node>)> {
        let roots = self.roots.iter().flat_map(|roots| roots.iter()).enumerate();
        roots.filter_map(|(group, root)| Some((group, root.as_ref()?)))
    }

    fn brought_to(mut self, rollup: &Rollup, table: &Table, open: &Open) -> Result<Self> {
        let rows = Rows { schema: &table.info.schema, parts: &open.parts };
        let fan_in = rollup.folder.fan_in(rows.schema);
        let edits = Vec::from_iter(self.edits(rollup, rows)?).into_par_iter();
        let trees = edits.with_min_len(JOBS_PER_CORE).map(|(group, mut edits)| {
            edits.sort_unstable();
            (group, edited(self.root(group), &edits, fan_in))
        });
        let trees: Vec<_> = trees.collect();
        rollup.folder.fold(rows, trees.iter().flat_map(|(_, root)| root))?;
        self.base = open.clone();
        self.plant(&trees)?;
        let numbered = self.numbers.lock().count();
        if numbered > 2 * self.groups + CHUNK_GROUPS { self.renumbered(rollup) } else { Ok(self) }
    }

    /// By group.
    fn edits(&self, rollup: &Rollup, new: Rows<'_>) -> Result<BTreeMap<usize, Vec<Edit>>> {
        let mut edits: BTreeMap<usize, Vec<Edit>> = BTreeMap::new();
        let sort = |Change { part, rows, came }: &Change<'_>| {
            let selection = Selection::new(new.schema, &part.segment, rows.clone());
            let (codes, keys) = group_segment(&selection, &rollup.aggregation().keys)?;
            let mut own = vec![Vec::new(); keys.first().map_or(1, |key| key.len())];
            for (&row, code) in rows.iter().zip(codes) {
                own[code as usize].push(Edit::new(part.serials.of(row as usize), *came));
            }
            Ok((keys, own))
        };
        for wave in changes(&self.base.parts, new.parts).chunks(4 * JOBS_PER_CORE) {
            let sorted = wave.par_iter().with_min_len(JOBS_PER_CORE).map(sort);
            for (keys, own) in sorted.collect::<Result<Vec<_>>>()? {
                let numbers = self.numbers.lock().number(&keys)?;
                numbers
                    .into_iter()
                    .zip(own)
                    .for_each(|(n, own)| edits.entry(n).or_default().extend(own));
            }
        }
        Ok(edits)
    }

    /// Gives groups new trees. They are in the order of their numbers.
    fn plant(&mut self, trees: &[(usize, Option<Arc<Node>>)]) -> Result<()> {
        let Some(&(last, _)) = trees.last() else { return Ok(()) };
        let mut keys = self.keys.to_vec();
        let covered = self.roots.iter().map(|roots| roots.len()).sum::<usize>();
        if last >= covered {
            keys.truncate(covered / CHUNK_GROUPS);
            self.roots.resize(last / CHUNK_GROUPS + 1, Arc::new([]));
            for (chunk, roots) in self.roots.iter_mut().enumerate().skip(keys.len()) {
                let groups = chunk * CHUNK_GROUPS..(last + 1).min((chunk + 1) * CHUNK_GROUPS);
                *roots = (0..groups.len()).map(|at| roots.get(at).cloned().flatten()).collect();
                let columns = self.numbers.lock().keys(groups)?.into_iter().map(seal_scalars);
                let mut columns = columns.collect::<Result<Vec<_>>>()?;
                // A segment takes its number of rows from a column.
                columns.push(Arc::new(NullArray::new(roots.len())) as ArrayRef);
                keys.push(live(Arc::new(Segment::of_columns(columns)), roots));
            }
        }
        for together in trees.chunk_by(|a, b| a.0 / CHUNK_GROUPS == b.0 / CHUNK_GROUPS) {
            let chunk = together[0].0 / CHUNK_GROUPS;
            let roots = Arc::make_mut(&mut self.roots[chunk]);
            for (group, root) in together {
                let old = std::mem::replace(&mut roots[group % CHUNK_GROUPS], root.clone());
                self.groups =
                    self.groups + usize::from(root.is_some()) - usize::from(old.is_some());
            }
            keys[chunk] = live(keys[chunk].segment.clone(), roots);
        }
        self.keys = keys.into();
        Ok(())
    }

    /// Forgets the groups that have no rows.
    fn renumbered(&self, rollup: &Rollup) -> Result<Self> {
        let mut new = Self { base: self.base.clone(), ..Self::new(rollup)? };
        let keys = self.numbers.lock().keys(self.trees().map(|(group, _)| group))?;
        let numbers = new.numbers.lock().number(&keys)?;
        let roots = self.trees().map(|(_, root)| Some(root.clone()));
        new.plant(&numbers.into_iter().zip(roots).collect::<Vec<_>>()).map(|()| new)
    }
}

fn live(keys: Arc<Segment>, roots: &[Option<Arc<Node>>]) -> LiveSegment {
    let live = BooleanBuffer::collect_bool(roots.len(), |at| roots[at].is_some());
    LiveSegment::new(keys, live, Serials::From(0))
}
