//! The embedded backend: one SQLite file in WAL mode, which several processes may share.

mod checkpoint;
mod connection;
mod hold;
mod transaction;

use std::ops::ControlFlow;

pub(crate) use connection::Sqlite;
use rusqlite::{OptionalExtension, Row};

use crate::backend::{Backend, BatchState, Durability, Hold, Result, Span, Transaction};
use crate::cell::{AddedId, BatchId, Cell, CellView, Digest, RowKey};
use crate::commit::Position;
use crate::shard::SHARDS;

impl Backend for Sqlite {
    fn begin(&self, durability: Durability) -> Result<Box<dyn Transaction + '_>> {
        Ok(Box::new(transaction::Write::begin(self.take()?, durability)?))
    }

    fn position(&self) -> Result<Position> {
        Ok(self.with(log_head)?.0)
    }

    fn shard_map(&self) -> Result<Vec<u8>> {
        let sql = "SELECT body FROM shard_maps ORDER BY epoch DESC LIMIT 1";
        self.with(|connection| connection.query_row(sql, [], |row| row.get(0)))
    }

    fn log(&self, columns: &[&str], after: AddedId) -> Result<Vec<Cell>> {
        self.with(|connection| {
            // One transaction, so that all columns end at the same commit.
            connection.prepare_cached("BEGIN")?.execute([])?;
            let mut select = connection.prepare_cached(
                "SELECT row_key, added_id, body FROM cells INDEXED BY unbatched_cells
                 WHERE batched = 0 AND col = ? AND id > ?",
            )?;
            let mut cells = Vec::new();
            for &column in columns {
                let mut rows = select.query((column, id_range(after, after).1))?;
                while let Some(row) = rows.next()? {
                    let (added_id, body) = (AddedId(row.get(1)?), row.get(2)?);
                    let column = column.to_owned();
                    cells.push(Cell { added_id, row_key: row_key(row)?, column, body });
                }
            }
            cells.sort_by_key(|cell| cell.added_id);
            Ok(cells)
        })
    }

    fn spans(&self, batch: BatchId) -> Result<Vec<Span>> {
        self.with(|connection| {
            let sql = "SELECT first_id, last_id, bytes FROM batch_spans WHERE batch = ? ORDER BY 1";
            let span = |row: &Row<'_>| {
                let (first, last, bytes) = row.try_into()?;
                Ok(Span { database: 0, batch, first: AddedId(first), last: AddedId(last), bytes })
            };
            connection.prepare_cached(sql)?.query_map([batch.0], span)?.collect()
        })
    }

    fn read(&self, span: &Span, visit: &mut dyn FnMut(CellView) -> ControlFlow<()>) -> Result<()> {
        self.with(|connection| {
            let mut select = connection.prepare_cached(
                "SELECT row_key, col, body FROM cells
                 WHERE id BETWEEN ? AND ? AND batched AND ref_key = ? ORDER BY id",
            )?;
            let mut rows = select.query(span_parameters(span))?;
            while let Some(row) = rows.next()? {
                let (column, body) =
                    (row.get_ref(1)?.as_str()?, row.get_ref(2)?.as_blob_or_null()?);
                if visit(CellView { row_key: row_key(row)?, column, body }).is_break() {
                    break;
                }
            }
            Ok(())
        })
    }

    fn look_up(
        &self,
        column: &str,
        keys: &mut dyn Iterator<Item = (usize, RowKey)>,
        visit: &mut dyn FnMut(usize, BatchId, Option<Digest>),
    ) -> Result<()> {
        self.with(|connection| {
            // Without a transaction each look-up would take and release a lock.
            connection.prepare_cached("BEGIN")?.execute([])?;
            let sql = "SELECT ref_key, digest FROM cell_keys WHERE row_key = ? AND col = ?";
            let mut select = connection.prepare_cached(sql)?;
            for (index, key) in keys {
                let mut rows = select.query((key.as_bytes(), column))?;
                while let Some(row) = rows.next()? {
                    visit(index, BatchId(row.get(0)?), row.get::<_, Option<i64>>(1)?.map(Digest));
                }
            }
            Ok(())
        })
    }

    fn batch_state(&self, batch: BatchId) -> Result<Option<BatchState>> {
        self.with(|connection| batch_state(connection, batch))
    }

    fn unfinished_batches(&self) -> Result<Vec<BatchId>> {
        let mut batches = hold::listed(&self.path)?;
        self.with(|connection| {
            let mut select = connection.prepare("SELECT batch FROM batches WHERE state <= 0")?;
            for batch in select.query_map([], |row| row.get(0).map(BatchId))? {
                batches.push(batch?);
            }
            Ok(())
        })?;
        batches.sort_unstable_by_key(|batch| batch.0);
        batches.dedup();
        Ok(batches)
    }

    fn hold(&self, batch: BatchId) -> Result<Option<Hold>> {
        hold::try_hold(&self.path, batch)
    }
}

fn log_head(connection: &rusqlite::Connection) -> rusqlite::Result<(Position, i64)> {
    let sql = "SELECT epoch, added_id, created_at FROM log_head";
    let (epoch, id, time) = connection.prepare_cached(sql)?.query_row([], |row| row.try_into())?;
    Ok((Position { epoch, added_id: AddedId(id) }, time))
}

const OPEN: i64 = 0;
const ABORTED: i64 = -1;

fn batch_state(
    connection: &rusqlite::Connection,
    batch: BatchId,
) -> rusqlite::Result<Option<BatchState>> {
    let mut select = connection.prepare_cached("SELECT state FROM batches WHERE batch = ?")?;
    let state = select.query_row([batch.0], |row| row.get(0)).optional()?;
    Ok(state.map(|state: i64| match state {
        OPEN => BatchState::Open,
        ABORTED => BatchState::Aborted,
        commit => BatchState::Committed(AddedId(commit.cast_unsigned())),
    }))
}

/// Reads the first column.
fn row_key(row: &Row<'_>) -> rusqlite::Result<RowKey> {
    row.get(0).map(RowKey::from_bytes)
}

/// The least and the greatest `cells.id` that these added ids can have.
fn id_range(first: AddedId, last: AddedId) -> (u64, u64) {
    (first.0 * SHARDS, last.0 * SHARDS + SHARDS - 1)
}

fn span_parameters(span: &Span) -> (u64, u64, u64) {
    let (first, last) = id_range(span.first, span.last);
    (first, last, span.batch.0)
}
