//! Moves shards between sets, a few at a time, while reads and writes go on.
//!
//! Each step is three maps: copying, closed while the last cells follow, and clearing. The map holds
//! all that there is to know of it, so any process can take up the work. One that does so writes a
//! new map first, which fences the one before.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::cells::{MOST_IDS, fitting};
use super::mysql::{CELL, Stored, hex, list, typed};
use super::transaction::Write;
use super::{Cluster, Freshness};
use crate::backend::{Held, Result, Transaction};
use crate::cell::AddedId;
use crate::error::{StoreError, invalid};
use crate::index::Standings;
use crate::log::PAGE_BYTES;
use crate::records::encode;
use crate::shard::{Move, SHARDS, Shard, ShardMap, Stage};

/// A crash loses the work of one step, and only its shards are ever closed.
const SHARDS_PER_STEP: usize = 128;
const ENTRIES_AT_ONCE: usize = 500;

/// For each shard, and for its loaded cells apart, the last added id that has been copied.
type Copied = BTreeMap<(u16, bool), u64>;

impl Cluster {
    fn number_of(&self, name: &str) -> Result<u16> {
        let map = self.map();
        let number = map.sets.iter().position(|(own, _)| own == name).ok_or_else(|| {
            let known = Vec::from_iter(map.sets.iter().map(|(own, _)| &**own)).join(", ");
            invalid!("the cluster has no set `{name}`; it has {known}, and `cellcube cluster add` adds one")
        })?;
        Ok(number as u16)
    }

    /// Plans to give some shards to a set, beside any moves that are planned already.
    pub fn plan_move(&self, shards: &[u16], to: &str) -> Result<()> {
        self.plan(|goal| {
            let to = self.number_of(to)?;
            for &shard in shards {
                let beyond =
                    || invalid!("there is no shard {shard}; they run from 0 to {}", SHARDS - 1);
                *goal.get_mut(usize::from(shard)).ok_or_else(beyond)? = to;
            }
            Ok(())
        })
    }

    /// Plans the fewest moves that spread the shards evenly over all sets but some.
    pub fn plan_rebalance(&self, without: &[String]) -> Result<()> {
        self.plan(|goal| {
            let without =
                without.iter().map(|name| self.number_of(name)).collect::<Result<Vec<_>>>()?;
            let map = self.map();
            let mut sets =
                Vec::from_iter((0..map.databases as u16).filter(|set| !without.contains(set)));
            if sets.is_empty() {
                return Err(invalid!("that leaves no set for the shards; keep at least one"));
            }
            sets.sort_by_cached_key(|&set| std::cmp::Reverse(map.shards_of(set.into()).count()));
            let mut room = vec![0_usize; map.databases];
            (0..goal.len()).for_each(|shard| room[usize::from(sets[shard % sets.len()])] += 1);
            let mut take = |set: u16| {
                let left = &mut room[usize::from(set)];
                left.checked_sub(1).map(|less| *left = less).is_some()
            };
            goal.clone_from(&map.owners);
            let leaving = Vec::from_iter(goal.iter_mut().filter(|owner| !take(**owner)));
            for owner in leaving {
                *owner =
                    *sets.iter().find(|&&set| take(set)).expect("there is room for every shard");
            }
            Ok(())
        })
    }

    fn plan(&self, change: impl Fn(&mut Vec<u16>) -> Result<()>) -> Result<()> {
        let write = self.begin(0, self.patience(), &[])?;
        self.check_not_importing()?;
        let map = self.map();
        let before = map.goal.as_ref().unwrap_or(&map.owners);
        let mut goal = before.clone();
        change(&mut goal)?;
        match goal == *before {
            true => Ok(()),
            false => self.publish_in(write, &map, |map| map.goal = Some(goal)).map(drop),
        }
    }

    /// How many shards are still to move, by the newest map; `None` once all is done.
    pub fn shards_to_move(&self) -> Result<Option<usize>> {
        self.head(0, self.patience())?;
        let map = self.map();
        let left = |goal: &Vec<u16>| goal.iter().zip(&map.owners).filter(|(a, b)| a != b).count();
        Ok(map.goal.as_ref().map(left))
    }

    /// Carries out planned moves for as long as `go_on` says, unless another process is at it.
    pub fn move_shards(self: &Arc<Self>, go_on: &mut dyn FnMut(usize) -> bool) -> Result<()> {
        let hold = self.shards_to_move()?.map(|_| self.hold(Held::Moves)).transpose()?.flatten();
        while hold.as_ref().is_some_and(|hold| hold.is_held())
            && self.shards_to_move()?.is_some_and(&mut *go_on)
        {
            let map = self.map();
            match map.underway.clone().or_else(|| Some((next_move(&map)?, Stage::Copying))) {
                Some((own, Stage::Clearing)) => self.clear_source(&map, &own)?,
                Some((own, _)) => self.carry(&map, own)?,
                None => _ = self.publish(&map, |map| map.goal = None)?,
            }
        }
        Ok(())
    }

    fn carry(&self, map: &ShardMap, own: Move) -> Result<()> {
        let (from, to) = (own.from, own.to);
        // Every map is kept, so none is written for a try that cannot succeed.
        [from, to].into_iter().try_for_each(|set| self.head(set, self.patience()).map(drop))?;
        let map = self.publish(map, |map| map.underway = Some((own.clone(), Stage::Copying)))?;
        self.clear(&map, to, &own.shards)?;
        let standings = |set| Standings::of(&self.view(set)?);
        self.head(from, self.patience())?;
        let (source, target) = (standings(from)?, standings(to)?);
        self.copy_entries(&map, &own)?;
        let mut copied = Copied::from_iter(
            own.shards.iter().flat_map(|&shard| [((shard, false), 0), ((shard, true), 0)]),
        );
        // The second round takes what came during the first, so that little is left for the third.
        (0..2).try_for_each(|_| self.copy_cells(&map, &own, &mut copied))?;

        let map = self.publish(&map, |map| map.underway = Some((own.clone(), Stage::Closed)))?;
        let end = self.fenced(&map, from)?.finish()?;
        self.copy_cells(&map, &own, &mut copied)?;
        let later = standings(from)?;
        let mut write = self.fenced(&map, to)?;
        write.head.added_id = write.head.added_id.max(end.added_id);
        write.head.created_at = write.head.created_at.max(end.created_at + 1);
        target.inherit(&mut write, &source, &later)?;
        self.secure(to, &write.finish()?)?;

        let map = self.publish(&map, |map| {
            let own = Move { last: AddedId(end.added_id), epoch: map.epoch, ..own.clone() };
            own.shards.iter().for_each(|&shard| map.owners[usize::from(shard)] = to as u16);
            map.moves.push(own.clone());
            map.underway = Some((own, Stage::Clearing));
        })?;
        self.clear_source(&map, &own)
    }

    fn clear_source(&self, map: &ShardMap, own: &Move) -> Result<()> {
        self.fenced(map, own.to)?.finish()?;
        self.clear(map, own.from, &own.shards)?;
        self.publish(map, |map| map.underway = None).map(drop)
    }

    fn copy_cells(&self, map: &ShardMap, own: &Move, copied: &mut Copied) -> Result<()> {
        self.head(own.from, self.patience())?;
        loop {
            let later = |(&(shard, batched), last): (&(u16, bool), &u64)| {
                format!("(shard = {shard} AND batched = {batched} AND added_id > {last})")
            };
            let condition = Vec::from_iter(copied.iter().map(later)).join(" OR ");
            let Some((page, is_last)) = self.page(own.from, &condition)? else { return Ok(()) };
            let sql = format!("SELECT {CELL} FROM cells WHERE {page}");
            let cells = Stored::all(self.select(own.from, Freshness::Latest, &sql)?)?;
            for cell in &cells {
                let last = copied.entry((cell.shard, cell.batched)).or_default();
                *last = cell.added_id.0.max(*last);
            }
            let mut write = self.fenced(map, own.to)?;
            Stored::write(&mut *write.link()?, cells)?;
            write.finish()?;
            if is_last {
                return Ok(());
            }
        }
    }

    /// A condition that picks the first few megabytes of some cells, and whether they are all.
    fn page(&self, set: usize, condition: &str) -> Result<Option<(String, bool)>> {
        let sql = format!(
            "SELECT log_id, added_id, bytes FROM cells FORCE INDEX (by_shard) WHERE {condition}
             ORDER BY shard, batched, added_id LIMIT {MOST_IDS}"
        );
        let found: Vec<(usize, u64, usize)> = typed(self.select(set, Freshness::Latest, &sql)?)?;
        let count = fitting(found.iter().map(|own| own.2), PAGE_BYTES);
        let mut logs = BTreeMap::<usize, Vec<u64>>::new();
        found[..count].iter().for_each(|&(log, id, _)| logs.entry(log).or_default().push(id));
        let part = |(log, ids)| format!("(log_id = {log} AND added_id IN {})", list(ids));
        let page = Vec::from_iter(logs.into_iter().map(part)).join(" OR ");
        Ok((count > 0).then_some((page, count == found.len() && count < MOST_IDS)))
    }

    /// They may change meanwhile: see [`Standings::inherit`].
    fn copy_entries(&self, map: &ShardMap, own: &Move) -> Result<()> {
        let (mut after, shards) = ("TRUE".to_owned(), list(&own.shards));
        loop {
            let sql = format!(
                "SELECT shard, name, body FROM records FORCE INDEX (by_shard)
                 WHERE shard IN {shards} AND {after} ORDER BY shard, name LIMIT {ENTRIES_AT_ONCE}"
            );
            let page: Vec<(u16, Vec<u8>, Vec<u8>)> =
                typed(self.select(own.from, Freshness::Latest, &sql)?)?;
            let Some((shard, name, _)) = page.last() else { return Ok(()) };
            after = format!("(shard > {shard} OR (shard = {shard} AND name > {}))", hex(name));
            let mut write = self.fenced(map, own.to)?;
            page.iter().try_for_each(|(shard, name, body)| {
                write.set_in(Some(Shard(*shard)), name, Some(body))
            })?;
            write.finish()?;
        }
    }

    /// Deletes a set's cells and index entries of shards that it does not own.
    pub(super) fn clear(&self, map: &ShardMap, set: usize, shards: &[u16]) -> Result<()> {
        let condition = format!("shard IN {}", list(shards));
        loop {
            let mut write = self.fenced(map, set)?;
            let page = self.page(set, &condition)?;
            let (cells, is_last) = page.unwrap_or(("FALSE".to_owned(), true));
            let entries: Vec<usize> = write.link()?.select(&format!(
                "DELETE FROM cells WHERE {cells};
                 DELETE FROM records WHERE {condition} LIMIT {ENTRIES_AT_ONCE}; SELECT ROW_COUNT()"
            ))?;
            write.finish()?;
            if is_last && entries != [ENTRIES_AT_ONCE] {
                return Ok(());
            }
        }
    }

    /// A transaction that tells the set of this map, unless there is a newer one.
    pub(super) fn fenced(&self, map: &ShardMap, set: usize) -> Result<Write<'_>> {
        let mut write = self.begin(set, self.patience(), &[])?;
        write.fence();
        let overtaken =
            || StoreError::Unavailable("another process has changed the shard map".to_owned());
        (self.map().epoch == map.epoch).then_some(write).ok_or_else(overtaken)
    }

    pub(super) fn publish(
        &self,
        map: &ShardMap,
        change: impl FnOnce(&mut ShardMap),
    ) -> Result<ShardMap> {
        self.publish_in(self.fenced(map, 0)?, map, change)
    }

    pub(super) fn publish_in(
        &self,
        mut home: Write<'_>,
        map: &ShardMap,
        change: impl FnOnce(&mut ShardMap),
    ) -> Result<ShardMap> {
        let mut map = ShardMap { epoch: map.epoch + 1, ..map.clone() };
        change(&mut map);
        home.head.map_epoch = map.epoch;
        home.link()?.insert(
            "INSERT INTO shard_maps",
            "",
            [[map.epoch.into(), encode(&map).into()]],
        )?;
        home.finish().map(|_| map)
    }
}

fn next_move(map: &ShardMap) -> Option<Move> {
    let ways = map.owners.iter().zip(map.goal.as_ref()?).zip(0_u16..);
    let ((&from, &to), _) = ways.clone().find(|((from, to), _)| from != to)?;
    let alike = ways.filter(|(way, _)| *way == (&from, &to)).map(|(_, shard)| shard);
    let shards = alike.take(SHARDS_PER_STEP).collect();
    Some(Move { shards, from: from.into(), to: to.into(), last: AddedId(0), epoch: 0 })
}
