//! Checks one SQLite file from end to end: its pages, each cell, and each key.

use rusqlite::{Connection, OptionalExtension, Result};

use super::cells::{self, id_of};
use crate::cell::{AddedId, BatchId, RowKey};

pub(super) fn pages(connection: &Connection, report: &mut dyn FnMut(String)) -> Result<()> {
    for line in connection.prepare("PRAGMA integrity_check(20)")?.query_map([], |row| row.get(0))? {
        Some(line?).filter(|line: &String| line != "ok").into_iter().for_each(&mut *report);
    }
    Ok(())
}

/// An open load has yet to enter its keys, and an aborted one may have lost some cells.
pub(super) fn cells(
    connection: &Connection,
    committed: &dyn Fn(BatchId) -> bool,
    report: &mut dyn FnMut(String),
) -> Result<()> {
    let mut select = connection.prepare(
        "SELECT id, c.row_key, c.col, c.digest, body, c.ref_key, created_at, replaces, batched,
                k.added_id IS c.added_id AND k.digest IS c.digest,
                NOT batched OR EXISTS (SELECT 1 FROM batch_spans
                    WHERE batch = c.ref_key AND last_id >= c.added_id AND first_id <= c.added_id)
         FROM cells c LEFT JOIN cell_keys k USING (row_key, col, ref_key)",
    )?;
    let mut rows = select.query([])?;
    while let Some(row) = rows.next()? {
        if row.get(8)? && !committed(BatchId(row.get(5)?)) {
            continue;
        }
        let problem = match cells::view(row) {
            Err(_) => "does not match its checksum",
            Ok(cell) if id_of(cell.row_key, cell.added_id) != row.get::<_, u64>(0)? => {
                "is in the wrong shard"
            }
            _ if !row.get::<_, bool>(9)? => "cannot be found by its key",
            _ if !row.get::<_, bool>(10)? => "has been lost by its load",
            _ => continue,
        };
        let name = cells::name(row).or_else(|_| row.get(0).map(|id: i64| format!("row {id}")));
        report(format!("{} {problem}", name?));
    }
    Ok(())
}

pub(super) fn keys(connection: &Connection, report: &mut dyn FnMut(String)) -> Result<()> {
    let mut cell = connection.prepare("SELECT 1 FROM cells WHERE id = ?")?;
    let mut select = connection.prepare("SELECT row_key, col, added_id FROM cell_keys")?;
    for key in select.query_map([], |row| row.try_into())? {
        let (row_key, column, added_id): (_, String, u64) = key?;
        let row_key = RowKey::from_bytes(row_key);
        let id = id_of(row_key, AddedId(added_id.min(crate::cell::MAX_ADDED_ID)));
        if cell.query_row([id], |_| Ok(())).optional()?.is_none() {
            report(format!("cell {row_key}/{column} (added_id {added_id}) is missing"));
        }
    }
    Ok(())
}
