//! Moves the keys of replaced loaded cells out of `cell_keys`, where each load of their row would
//! read them, and write their pages again.
//!
//! Invariant: a folded cell committed on main before every such cell of its row and column that is
//! not folded. Only home knows the commits, so no other database folds.

use rusqlite::{Connection, OptionalExtension, Result};

use super::cells::{self, damaged};
use crate::backend::{BatchState, Key, KeyEntry};
use crate::cell::{AddedId, Digest, RowKey, is_reserved};

/// In place of a `ref_key`. Such an entry has the last fold's id for its `added_id`, and for its
/// `digest` the commit that replaced the latest cell there.
const POINTER: i64 = -1;
/// One new version in so many looks at the others, as doing so for all would slow every load.
const SAMPLED: u64 = 8;
const LEAST_FOLDED: usize = 4;

/// Frozen: a `ref_key`, an added id and a digest.
type Folded = (u64, u64, Option<i64>);

/// For an entry that has just been made.
pub(super) fn consider(connection: &Connection, entry: &KeyEntry<'_>) -> Result<()> {
    let KeyEntry { row_key, column, key } = entry;
    let is_loaded = is_reserved(column) && key.ref_key != key.added_id.0;
    let is_drawn =
        Digest::of(&key.added_id.0.to_le_bytes()).0.cast_unsigned().is_multiple_of(SAMPLED);
    if is_loaded && is_drawn { fold(connection, (row_key.as_bytes(), column)) } else { Ok(()) }
}

fn fold(connection: &Connection, (row_key, column): (&[u8; 16], &str)) -> Result<()> {
    let mut select = connection.prepare_cached(
        "SELECT ref_key, added_id, digest, state FROM cell_keys CROSS JOIN batches ON batch = ref_key
         WHERE row_key = ? AND col = ?",
    )?;
    let mut committed = Vec::new();
    for row in select.query_map((row_key, column), |row| Ok((cells::key(row)?, row.get(3)?)))? {
        let (key, state) = row?;
        if let BatchState::Committed(commit) = BatchState::of_code(state) {
            committed.push((commit, (key.ref_key, key.added_id.0, key.digest.map(|own| own.0))));
        }
    }
    committed.sort_unstable();
    let Some((latest, _)) = committed.pop().filter(|_| committed.len() >= LEAST_FOLDED) else {
        return Ok(());
    };
    let folded: Vec<Folded> = committed.into_iter().map(|(_, key)| key).collect();
    let sql = "DELETE FROM cell_keys WHERE row_key = ? AND col = ? AND ref_key = ?";
    for (ref_key, ..) in &folded {
        connection.prepare_cached(sql)?.execute((row_key, column, ref_key))?;
    }
    let sql = "INSERT INTO folded_keys (earlier, keys) VALUES
               ((SELECT added_id FROM cell_keys WHERE row_key = ? AND col = ? AND ref_key = ?), ?)";
    let id = connection.prepare_cached(sql)?.insert((
        row_key,
        column,
        POINTER,
        crate::encode(&folded),
    ))?;
    let sql = "REPLACE INTO cell_keys VALUES (?, ?, ?, ?, ?)";
    connection.prepare_cached(sql)?.execute((row_key, column, POINTER, id, latest.0)).map(drop)
}

/// Visits the keys of a column's cells, but not the folds that a commit up to `as_of` replaced.
pub(super) fn each_key(
    connection: &Connection,
    (row_key, column): (RowKey, &str),
    as_of: Option<AddedId>,
    visit: &mut dyn FnMut(Key),
) -> Result<()> {
    let sql = "SELECT ref_key, added_id, digest FROM cell_keys WHERE row_key = ? AND col = ?";
    let mut select = connection.prepare_cached(sql)?;
    let mut rows = select.query((row_key.as_bytes(), column))?;
    while let Some(row) = rows.next()? {
        if row.get::<_, i64>(0)? != POINTER {
            visit(cells::key(row)?);
        } else if as_of.is_none() || as_of < Some(AddedId(row.get(2)?)) {
            unfold(connection, row.get(1)?, as_of, &mut |key| {
                visit(key);
                Ok(())
            })?;
        }
    }
    Ok(())
}

/// Visits every folded key whose pointer names a commit of its row and column, as a reader trusts it to.
pub(super) fn each_folded(
    connection: &Connection,
    visit: &mut dyn FnMut(KeyEntry<'_>) -> Result<()>,
) -> Result<()> {
    let sql = "SELECT row_key, col, added_id FROM cell_keys p WHERE ref_key = ? AND EXISTS (
                   SELECT 1 FROM cell_keys k CROSS JOIN batches ON batch = k.ref_key
                   WHERE k.row_key = p.row_key AND k.col = p.col AND state = p.digest)";
    for pointer in connection.prepare(sql)?.query_map([POINTER], |row| row.try_into())? {
        let (row_key, column, id): (_, String, _) = pointer?;
        let (row_key, column) = (RowKey::from_bytes(row_key), &*column);
        unfold(connection, id, None, &mut |key| visit(KeyEntry { row_key, column, key }))?;
    }
    Ok(())
}

fn unfold(
    connection: &Connection,
    last: i64,
    as_of: Option<AddedId>,
    visit: &mut dyn FnMut(Key) -> Result<()>,
) -> Result<()> {
    let sql = "SELECT earlier, keys FROM folded_keys WHERE id = ? AND coalesce(earlier < id, true)";
    let (mut select, mut next) = (connection.prepare_cached(sql)?, Some(last));
    while let Some(id) = next {
        let lost = || damaged(format!("the keys of fold {id} cannot be read"));
        let found = select.query_row([id], |row| row.try_into()).optional()?;
        let (earlier, keys): (_, Vec<u8>) = found.ok_or_else(lost)?;
        let keys: Vec<Folded> = rmp_serde::from_slice(&keys).map_err(|_| lost())?;
        for &(ref_key, added_id, digest) in &keys {
            visit(Key { ref_key, added_id: AddedId(added_id), digest: digest.map(Digest) })?;
        }
        next = match (as_of, keys.first()) {
            (Some(as_of), Some(&(oldest, ..))) if is_committed(connection, oldest, as_of)? => None,
            _ => earlier,
        };
    }
    Ok(())
}

fn is_committed(connection: &Connection, batch: u64, as_of: AddedId) -> Result<bool> {
    let mut select = connection.prepare_cached("SELECT state FROM batches WHERE batch = ?")?;
    let state = select.query_row([batch], |row| row.get(0)).optional()?.map(BatchState::of_code);
    Ok(matches!(state, Some(BatchState::Committed(commit)) if commit <= as_of))
}
