//! Gathers the groups of some segments into a partial aggregate, and partials into the whole.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, new_null_array};
use cellcube_vector::Total;
use cellcube_vector::memory::{Memory, Reservation};
use rayon::prelude::*;

use super::totals::Members;
use super::{Accumulator, Aggregation, Grouped, Groups, Selection, group_segment};
use crate::Result;

/// About the most that the totals of one batch of groups take.
const BATCH_BYTES: usize = 16 << 20;
/// Merging less than this is not worth waking another core for.
const JOB_BYTES: usize = 1 << 20;

/// What is kept of a row whose vector is yet to be summed: its place, its group, and a weight.
const ROW_BYTES: usize = 20;

/// Parts of groups' totals, each with the number of its group.
type Sums = Vec<(usize, Arc<Total>)>;

/// What a run of segments adds to an aggregate.
pub(crate) struct Partial {
    /// An array for each key, with a row for each group.
    keys: Vec<ArrayRef>,
    /// For each accumulated measure.
    states: Vec<Vec<ArrayRef>>,
    /// For each measure of vectors.
    sums: Vec<Sums>,
    /// Of those sums that were made for it, and are not a rollup's.
    own_sums_bytes: usize,
}

pub(crate) struct Collector<'a> {
    aggregation: &'a Aggregation,
    pub groups: Groups,
    pub accumulators: Vec<Box<dyn Accumulator>>,
    pub sums: Vec<Sums>,
    /// Rows whose vectors have yet to be summed.
    pub unsummed: Vec<Grouped>,
    /// What the sums and rows that it has merged take.
    merged_bytes: usize,
}

/// All that is known of every group before its vectors are summed.
pub struct Aggregated {
    pub groups: usize,
    /// No row passed the filter: the one group stands for the grand total of nothing.
    pub hollow: bool,
    pub keys: Vec<ArrayRef>,
    /// The columns of each accumulated measure.
    pub accumulated: Vec<Vec<ArrayRef>>,
    /// In the order of their groups.
    sums: Vec<Sums>,
    members: Members,
    _memory: Reservation,
}

impl<'a> Collector<'a> {
    pub fn new(aggregation: &'a Aggregation) -> Result<Self> {
        let groups = Groups::new(&aggregation.keys)?;
        let accumulators =
            aggregation.accumulated.iter().map(|measure| measure.function.accumulator(1));
        Ok(Self {
            aggregation,
            accumulators: accumulators.collect::<Result<_>>()?,
            groups,
            sums: vec![Vec::new(); aggregation.vectors.len()],
            unsummed: Vec::new(),
            merged_bytes: 0,
        })
    }

    /// Finds the groups of some rows, of which there is at least one.
    pub fn enter(&mut self, selection: Selection) -> Result<Grouped> {
        let (codes, keys) = group_segment(&selection, &self.aggregation.keys)?;
        Ok(Grouped { selection, codes, numbers: self.groups.number(&keys)? })
    }

    /// Adds rows of the table itself.
    pub fn add(&mut self, selection: Selection) -> Result<()> {
        if selection.is_empty() {
            return Ok(());
        }
        let grouped = self.enter(selection)?;
        if !self.accumulators.is_empty() {
            let (groups, count) = (grouped.of_rows(), self.groups.count());
            for (measure, running) in
                self.aggregation.accumulated.iter().zip(&mut self.accumulators)
            {
                measure.feed(&mut **running, &grouped.selection, &groups, count)?;
            }
        }
        self.unsummed.extend((!self.sums.is_empty()).then_some(grouped));
        Ok(())
    }

    /// Adds a few rows from each of some segments of one slice. Only `columns` are read.
    pub fn add_together(&mut self, parts: &[Selection], columns: &BTreeSet<usize>) -> Result<()> {
        let Some(first) = parts.first() else { return Ok(()) };
        let segments = Vec::from_iter(parts.iter().map(|part| &*part.segment));
        let places = parts
            .iter()
            .enumerate()
            .flat_map(|(at, part)| part.rows.values().iter().map(move |&row| (at, row as usize)));
        self.add(Selection::copied(&first.schema, columns, &segments, &Vec::from_iter(places))?)
    }

    /// Sums the vectors now, so that the partial is whole.
    pub fn sum(&mut self, memory: &Arc<Memory>) -> Result<()> {
        let (segments, count) = (std::mem::take(&mut self.unsummed), self.groups.count());
        let members = Members::new(self.aggregation.vectors.clone(), segments, count, memory)?;
        for (index, sums) in self.sums.iter_mut().enumerate() {
            sums.extend(members.totals(index, 0..count)?.into_iter().map(Arc::new).enumerate());
        }
        Ok(())
    }

    /// `None` if it has no group.
    pub fn finish(mut self) -> Result<(Option<Partial>, Vec<Grouped>)> {
        if self.groups.count() == 0 {
            return Ok((None, Vec::new()));
        }
        let keys = self.groups.keys(0..self.groups.count())?;
        let states = self.whole_accumulators()?.into_iter().map(Accumulator::states);
        let states = states.collect::<Result<_>>()?;
        let own = self.sums.iter().flatten().filter(|(_, total)| Arc::strong_count(total) == 1);
        let own_sums_bytes = own.map(|(_, total)| total.bytes()).sum();
        Ok((Some(Partial { keys, states, sums: self.sums, own_sums_bytes }), self.unsummed))
    }

    /// Each has a state for every group, even if its filter has let no row of the last ones pass.
    fn whole_accumulators(&mut self) -> Result<Vec<Box<dyn Accumulator>>> {
        let mut all = std::mem::take(&mut self.accumulators);
        all.iter_mut().try_for_each(|running| running.add(&[], &[], self.groups.count().max(1)))?;
        Ok(all)
    }

    /// Takes in a later partial, and the rows whose vectors it lacks.
    pub fn merge(&mut self, later: &Partial, unsummed: Vec<Grouped>) -> Result<()> {
        let numbers = self.groups.number(&later.keys)?;
        for (running, states) in self.accumulators.iter_mut().zip(&later.states) {
            running.merge(states, &numbers, self.groups.count())?;
        }
        for (sums, later) in self.sums.iter_mut().zip(&later.sums) {
            sums.extend(later.iter().map(|(group, total)| (numbers[*group], total.clone())));
        }
        self.merged_bytes += later.own_sums_bytes;
        for mut grouped in unsummed {
            self.merged_bytes +=
                ROW_BYTES * grouped.codes.len() + size_of_val(&grouped.numbers[..]);
            grouped.numbers.iter_mut().for_each(|number| *number = numbers[*number]);
            self.unsummed.push(grouped);
        }
        Ok(())
    }

    pub fn bytes(&self) -> usize {
        let states = self.accumulators.iter().map(|running| running.bytes());
        self.groups.bytes() + states.sum::<usize>() + self.merged_bytes
    }

    /// With `finished` the accumulated measures give their results, and otherwise their states.
    pub fn conclude(
        mut self,
        finished: bool,
        memory: &Arc<Memory>,
        held: Reservation,
    ) -> Result<Aggregated> {
        let (hollow, groups) = (self.groups.count() == 0, self.groups.count().max(1));
        let keys = match hollow {
            true => self.aggregation.keys.iter().map(|(_, kind)| new_null_array(kind, 1)).collect(),
            false => self.groups.keys(0..groups)?,
        };
        let accumulated = self.whole_accumulators()?.into_iter().map(|running| match finished {
            true => running.results().map(|array| vec![array]),
            false => running.states(),
        });
        let accumulated = accumulated.collect::<Result<_>>()?;
        self.sums.iter_mut().for_each(|sums| sums.sort_by_key(|&(group, _)| group));
        let members =
            Members::new(self.aggregation.vectors.clone(), self.unsummed, groups, memory)?;
        Ok(Aggregated {
            groups,
            hollow,
            keys,
            accumulated,
            sums: self.sums,
            members,
            _memory: held,
        })
    }
}

impl Grouped {
    /// The number of each selected row's group.
    pub fn of_rows(&self) -> Vec<usize> {
        let numbers = &self.numbers[..];
        self.codes.iter().map(|&code| numbers[code as usize]).collect()
    }
}

impl Partial {
    pub fn bytes(&self) -> usize {
        let arrays = self.keys.iter().chain(self.states.iter().flatten());
        arrays.map(Array::get_array_memory_size).sum::<usize>() + self.own_sums_bytes
    }
}

impl Aggregated {
    /// How many groups to ask for at once.
    pub fn batch_groups(&self) -> usize {
        let widest = |sums: &Sums| sums.iter().map(|(_, total)| total.state().len()).max();
        let summed_bytes = self.sums.iter().filter_map(widest).sum();
        let batch_bytes = BATCH_BYTES.min(self.members.memory.query_bytes() / 16);
        (batch_bytes / self.members.row_bytes.max(summed_bytes).max(1)).max(1)
    }

    /// The totals of the measure of vectors at `index` for these groups, on all cores.
    pub fn totals(&self, index: usize, groups: Range<usize>) -> Result<Vec<Cow<'_, Total>>> {
        let (totals, sums) = (self.members.totals(index, groups.clone())?, &self.sums[index]);
        // A group's only part is not copied.
        let merged_bytes =
            sums.len().saturating_sub(self.groups) * sums.first().map_or(0, |sum| sum.1.bytes());
        let per_job = (groups.len() * JOB_BYTES).checked_div(merged_bytes).unwrap_or(usize::MAX);
        let whole = |(mut total, group): (Total, usize)| {
            let own = &sums[sums.partition_point(|&(other, _)| other < group)..];
            match &own[..own.partition_point(|&(other, _)| other == group)] {
                [(_, only)] if total.rows() == 0 && only.fold() == total.fold() => {
                    Ok(Cow::Borrowed(&**only))
                }
                parts => {
                    parts.iter().try_for_each(|(_, part)| total.merge(part))?;
                    Ok(Cow::Owned(total))
                }
            }
        };
        totals.into_par_iter().zip(groups).with_min_len(per_job).map(whole).collect()
    }
}
