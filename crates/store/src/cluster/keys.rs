//! The statements that find a set's cells by key.

use std::collections::HashMap;
use std::ops::ControlFlow;

use ::mysql::Row;

use super::log::Log;
use super::mysql::{CELL, Link, Stored, hex, list};
use crate::backend::{Key, PutKey, Result, Standing, Versions};
use crate::cell::{AddedId, Cell, Digest, RowKey};
use crate::error::StoreError;

const KEY: &str = "ref_key, added_id, digest FROM cells FORCE INDEX (by_key)";
/// So many fit in the least packet that is allowed.
const PUTS_AT_ONCE: usize = 256;
const ROWS_AT_ONCE: usize = 2000;
const LARGEST_PAGE: usize = 4096;

fn key(ref_key: u64, added_id: u64, digest: Option<i64>) -> Key {
    Key { ref_key, added_id: AddedId(added_id), digest: digest.map(Digest) }
}

/// Added ids are unique within a shard.
pub(super) fn cell(shard: u16, AddedId(id): AddedId) -> String {
    format!(
        "SELECT {CELL} FROM cells FORCE INDEX (by_shard)
         WHERE shard = {shard} AND batched IN (0, 1) AND added_id = {id}"
    )
}

pub(super) fn only(rows: Vec<Row>, added_id: AddedId) -> Result<Cell> {
    Stored::all(rows)?.pop().ok_or_else(|| StoreError::missing_cell(added_id))?.into_cell()
}

/// One statement for each column's highest key, and another only if some put is not above that.
pub(super) fn standing(link: &mut Link, wanted: &[PutKey<'_>]) -> Result<Vec<Standing>> {
    let mut find = |places: &[usize], condition: &dyn Fn(u64) -> String| {
        let mut found = HashMap::new();
        for places in places.chunks(PUTS_AT_ONCE) {
            let select = |&place: &usize| {
                let (row_key, column, ref_key) = wanted[place];
                let (row_key, column, rest) = (hex(row_key), hex(column), condition(ref_key));
                format!(
                    "(SELECT {place}, {KEY} WHERE row_key = {row_key} AND col = {column} {rest})"
                )
            };
            let sql = Vec::from_iter(places.iter().map(select)).join(" UNION ALL ");
            for (place, ref_key, added_id, digest) in link.select(&sql)? {
                found.insert(place, key(ref_key, added_id, digest));
            }
        }
        Ok::<HashMap<usize, Key>, StoreError>(found)
    };
    let all = Vec::from_iter(0..wanted.len());
    let highest = find(&all, &|_| "ORDER BY ref_key DESC LIMIT 1".to_owned())?;
    let is_below =
        |place: &&usize| highest.get(place).is_some_and(|key| key.ref_key > wanted[**place].2);
    let below = Vec::from_iter(all.iter().filter(is_below).copied());
    let same = find(&below, &|ref_key| format!("AND ref_key = {ref_key}"))?;
    let standing = |place: &usize| {
        let highest = highest.get(place).copied();
        let on_top = highest.filter(|key| key.ref_key == wanted[*place].2);
        Standing { highest, same: same.get(place).copied().or(on_top) }
    };
    Ok(all.iter().map(standing).collect())
}

impl Log {
    pub(super) fn each_version(
        &self,
        Versions { row_key, column, ref_keys, descending }: &Versions<'_>,
        visit: &mut dyn FnMut(Key) -> ControlFlow<()>,
    ) -> Result<()> {
        let (row_key, column, order) =
            (hex(row_key), hex(column), if *descending { "DESC" } else { "" });
        let (mut low, mut high) = (i128::from(*ref_keys.start()), i128::from(*ref_keys.end()));
        let mut limit = 4;
        loop {
            let page: Vec<(u64, u64, Option<i64>)> = self.select(&format!(
                "SELECT {KEY} WHERE row_key = {row_key} AND col = {column}
                 AND ref_key BETWEEN {low} AND {high} ORDER BY ref_key {order} LIMIT {limit}"
            ))?;
            let is_stopped = page
                .iter()
                .any(|&(ref_key, id, digest)| visit(key(ref_key, id, digest)).is_break());
            match page.last().filter(|_| !is_stopped && page.len() == limit) {
                Some(&(last, ..)) if *descending => high = i128::from(last) - 1,
                Some(&(last, ..)) => low = i128::from(last) + 1,
                None => return Ok(()),
            }
            limit = LARGEST_PAGE.min(8 * limit);
        }
    }

    pub(super) fn each_key(
        &self,
        column: &str,
        row_keys: &mut dyn Iterator<Item = (usize, RowKey)>,
        visit: &mut dyn FnMut(usize, Key),
    ) -> Result<()> {
        loop {
            let mut places = HashMap::<RowKey, Vec<usize>>::new();
            row_keys
                .take(ROWS_AT_ONCE)
                .for_each(|(place, own)| places.entry(own).or_default().push(place));
            if places.is_empty() {
                return Ok(());
            }
            let (rows, column) = (list(places.keys().map(hex)), hex(column));
            let sql = format!("SELECT row_key, {KEY} WHERE row_key IN {rows} AND col = {column}");
            for (row_key, ref_key, added_id, digest) in self.select(&sql)? {
                for &place in &places[&RowKey::from_bytes(row_key)] {
                    visit(place, key(ref_key, added_id, digest));
                }
            }
        }
    }
}
