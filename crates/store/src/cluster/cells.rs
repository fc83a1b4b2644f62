//! Reads a log in order, from whichever sets now hold its cells.

use std::ops::{ControlFlow, Range};

use super::log::Log;
use super::mysql::{CELL, Stored, hex, list, typed};
use crate::backend::{Amount, Pick, Result, Shards, Span};
use crate::cell::{AddedId, Cell, CellView};
use crate::error::StoreError;
use crate::log::PAGE_BYTES;
use crate::shard::ShardMap;

/// With many more ids in a list, MySQL gives up its index.
pub(super) const MOST_IDS: usize = 4096;
/// A reader of a span may want only a few of its cells.
const FIRST_PAGE: u64 = 256;

/// How many of some items come to about `most` bytes: at least one, if there is any.
pub(super) fn fitting(bytes: impl IntoIterator<Item = usize>, most: usize) -> usize {
    let befores =
        bytes.into_iter().scan(0, |total, own| Some(std::mem::replace(total, *total + own)));
    befores.take_while(|&before| before < most.max(1)).count()
}

impl Log {
    /// Each set that may hold cells of this log after an id, and the condition that picks them.
    fn places(&self, map: &ShardMap, after: AddedId) -> Vec<(usize, String)> {
        let place = |holder| {
            let own = format!("log_id = {} AND added_id > {}", self.number, after.0);
            match map.strays(holder) {
                [] => (holder, own),
                strays => (holder, format!("{own} AND shard NOT IN {}", list(strays))),
            }
        };
        map.holders(self.number, after).into_iter().map(place).collect()
    }

    pub(super) fn first_cells(
        &self,
        pick: &Pick<'_>,
        (after, until): (AddedId, AddedId),
        most: Amount,
    ) -> Result<(Vec<Cell>, AddedId)> {
        let limit = most.cells.min(MOST_IDS);
        let by_column = |column: &&str| format!("(by_column) WHERE col = {} AND", hex(column));
        let mut ways = Vec::from_iter(pick.columns.iter().map(by_column));
        ways.extend(match pick.shards {
            Shards::None => None,
            Shards::One(shard) => Some(format!("(by_shard) WHERE shard = {} AND", shard.0)),
            Shards::All => Some("(by_kind) WHERE".to_owned()),
        });
        self.cluster.under_map(|map| {
            let (places, mut ids) = (self.places(map, after), Vec::new());
            for (holder, own) in places.iter().filter(|_| !ways.is_empty()) {
                let select = |way: &String| {
                    format!(
                        "(SELECT added_id, bytes FROM cells FORCE INDEX {way} batched = 0 AND {own}
                          AND added_id <= {} ORDER BY added_id LIMIT {limit})",
                        until.0
                    )
                };
                let sql = Vec::from_iter(ways.iter().map(select)).join(" UNION ALL ");
                let found: Vec<(u64, usize)> = typed(self.rows(*holder, &sql)?)?;
                ids.extend(found.into_iter().map(|(id, bytes)| (id, *holder, bytes)));
            }
            let is_all = ids.len() < limit;
            ids.sort_unstable();
            ids.dedup();
            let (found, wanted) = (ids.len(), fitting(ids.iter().map(|own| own.2), most.bytes));
            ids.truncate(wanted.min(limit));
            let mut cells = Vec::new();
            for (holder, _) in places.iter().filter(|own| ids.iter().any(|id| id.1 == own.0)) {
                let own = list(ids.iter().filter(|id| id.1 == *holder).map(|id| id.0));
                let sql = format!(
                    "SELECT {CELL} FROM cells WHERE log_id = {} AND added_id IN {own}",
                    self.number
                );
                for stored in Stored::all(self.rows(*holder, &sql)?)? {
                    cells.push(stored.into_cell()?);
                }
            }
            cells.sort_unstable_by_key(|cell| cell.added_id);
            cells.truncate(fitting(cells.iter().map(Cell::bytes), most.bytes));
            let last = cells.last().filter(|_| !is_all || cells.len() < found);
            let reached = last.map_or(until, |cell| cell.added_id);
            Ok((cells, reached))
        })
    }

    pub(super) fn count_cells(
        &self,
        column: &str,
        (after, until): (AddedId, AddedId),
    ) -> Result<u64> {
        let count = |(holder, own): (usize, String)| {
            let sql = format!(
                "SELECT COUNT(*) FROM cells FORCE INDEX (by_column)
                 WHERE col = {} AND {own} AND added_id <= {}",
                hex(column),
                until.0
            );
            Ok(typed::<u64>(self.rows(holder, &sql)?)?.into_iter().sum::<u64>())
        };
        match after < until {
            true => {
                self.cluster.under_map(|map| self.places(map, after).into_iter().map(count).sum())
            }
            false => Ok(0),
        }
    }

    /// The added id and the time of the last cell of no batch, in a column or in any.
    pub(super) fn last_cell(
        &self,
        column: Option<&str>,
        until: AddedId,
    ) -> Result<Option<(AddedId, i64)>> {
        let way = column.map_or("(by_kind) WHERE".to_owned(), |own| {
            format!("(by_column) WHERE col = {} AND", hex(own))
        });
        self.cluster.under_map(|map| {
            let mut last = None;
            for (holder, own) in self.places(map, AddedId(0)) {
                let sql = format!(
                    "SELECT added_id, created_at FROM cells FORCE INDEX {way} batched = 0 AND {own}
                     AND added_id <= {} ORDER BY added_id DESC LIMIT 1",
                    until.0
                );
                last = last.max(typed(self.rows(holder, &sql)?)?.pop());
            }
            Ok(last.map(|(id, time)| (AddedId(id), time)))
        })
    }

    /// Times never fall along the log, so this is a binary search.
    pub(super) fn last_by(&self, time: i64, until: AddedId) -> Result<AddedId> {
        let (mut low, mut high, mut found) = (0, until.0, AddedId(0));
        while low < high {
            let middle = (low + high).div_ceil(2);
            match self.last_cell(None, AddedId(middle))? {
                Some((id, created)) if created > time => high = id.0 - 1,
                last => (low, found) = (middle, last.map_or(found, |own| own.0)),
            }
        }
        Ok(found)
    }

    pub(super) fn each_cell(
        &self,
        span: &Span,
        shards: Option<Range<u16>>,
        visit: &mut dyn FnMut(CellView) -> ControlFlow<()>,
    ) -> Result<()> {
        let cells = span.last.0 - span.first.0 + 1;
        let most = (cells * PAGE_BYTES as u64).div_ceil(span.bytes.max(1) as u64);
        // Other shards' cells come without their bodies, so that a missing one is still noticed.
        let lone = shards.as_ref().filter(|own| own.len() == 1).map(|own| own.start);
        let select = match (&shards, lone) {
            (_, Some(shard)) => {
                format!("{CELL} FROM cells FORCE INDEX (by_shard) WHERE shard = {shard} AND")
            }
            (Some(Range { start, end }), _) => {
                let body = format!("IF(shard >= {start} AND shard < {end}, body, NULL)");
                format!("{} FROM cells FORCE INDEX (PRIMARY) WHERE", CELL.replace("body", &body))
            }
            (None, _) => format!("{CELL} FROM cells FORCE INDEX (PRIMARY) WHERE"),
        };
        let (mut after, mut size) =
            (span.first.0 - 1, if lone.is_some() { cells } else { FIRST_PAGE.min(most) });
        while after < span.last.0 {
            let last = span.last.0.min(after + size);
            let (page, found) = self.cluster.under_map(|map| {
                let (mut page, mut counted) = (Vec::new(), 0);
                for (holder, own) in self.places(map, AddedId(after)) {
                    let sql = format!(
                        "SELECT {select} batched = 1 AND {own} AND added_id <= {last} AND ref_key = {}",
                        span.batch.0
                    );
                    page.extend(Stored::all(self.rows(holder, &sql)?)?);
                    if lone.is_some() {
                        let sql = format!(
                            "SELECT COUNT(*) FROM cells FORCE INDEX (by_kind) WHERE batched = 1 AND {own} AND added_id <= {last}"
                        );
                        counted += typed::<usize>(self.rows(holder, &sql)?)?.into_iter().sum::<usize>();
                    }
                }
                page.sort_unstable_by_key(|cell| cell.added_id);
                let found = counted.max(page.len());
                Ok((page, found))
            })?;
            if found as u64 != last - after {
                let set = &self.cluster.map().sets[self.number].0;
                return Err(StoreError::Damaged(format!("set `{set}` has lost cells of a load")));
            }
            for cell in page
                .iter()
                .filter(|cell| shards.as_ref().is_none_or(|own| own.contains(&cell.shard)))
            {
                if visit(cell.view()?).is_break() {
                    return Ok(());
                }
            }
            (after, size) = (last, most.min(4 * size));
        }
        Ok(())
    }
}
