//! One write transaction on SQLite.

use std::time::SystemTime;

use super::connection::Pooled;
use super::{ABORTED, OPEN, batch_state, log_head, span_parameters};
use crate::backend::{BatchState, Durability, KeyEntry, Result, Span, Transaction};
use crate::cell::{AddedId, BatchId, NewCell};
use crate::commit::Position;
use crate::shard::{SHARDS, Shard};

pub(super) struct Write<'a> {
    connection: Pooled<'a>,
    /// The last cell appended, here or before.
    head: Position,
    created_at: i64,
}

impl<'a> Write<'a> {
    pub fn begin(connection: Pooled<'a>, durability: Durability) -> Result<Self> {
        let (head, last_time) = connection.run(|connection| {
            connection.execute_batch(match durability {
                Durability::Staged => "PRAGMA synchronous = NORMAL; BEGIN IMMEDIATE",
                Durability::Durable => "PRAGMA synchronous = FULL; BEGIN IMMEDIATE",
            })?;
            log_head(connection)
        })?;
        let now = SystemTime::UNIX_EPOCH.elapsed().map_or(0, |since| since.as_micros() as i64);
        Ok(Self { connection, head, created_at: now.max(last_time) })
    }
}

impl Transaction for Write<'_> {
    fn next(&self) -> (Position, i64) {
        (Position { added_id: AddedId(self.head.added_id.0 + 1), ..self.head }, self.created_at)
    }

    fn append(&mut self, batch: Option<BatchId>, cells: &[NewCell]) -> Result<()> {
        if cells.is_empty() {
            return Ok(());
        }
        let first = self.head.added_id.0 + 1;
        let last = self.head.added_id.0 + cells.len() as u64;
        self.head.added_id = AddedId(last);
        self.connection.run(|connection| {
            let mut insert =
                connection.prepare_cached("INSERT INTO cells VALUES (?, ?, ?, ?, ?, ?, ?)")?;
            for (cell, added_id) in cells.iter().zip(first..) {
                insert.execute((
                    added_id * SHARDS + u64::from(Shard::of(cell.row_key).0),
                    cell.row_key.as_bytes(),
                    cell.column,
                    batch.map_or(added_id, |batch| batch.0),
                    batch.is_some(),
                    self.created_at,
                    &cell.body,
                ))?;
            }
            if let Some(batch) = batch {
                let bytes: usize = cells.iter().map(NewCell::stored_bytes).sum();
                let sql = "INSERT INTO batch_spans VALUES (?, ?, ?, ?)";
                connection.prepare_cached(sql)?.execute((batch.0, first, last, bytes))?;
            }
            let sql = "UPDATE log_head SET added_id = ?, created_at = ?";
            connection.prepare_cached(sql)?.execute((last, self.created_at)).map(drop)
        })
    }

    fn index(&mut self, entries: &[KeyEntry]) -> Result<()> {
        self.connection.run(|connection| {
            let sql = "INSERT INTO cell_keys VALUES (?, ?, ?, ?, ?)";
            let mut insert = connection.prepare_cached(sql)?;
            for KeyEntry { row_key, column, ref_key, added_id, digest } in entries {
                let digest = digest.map(|digest| digest.0);
                insert.execute((row_key.as_bytes(), column, ref_key, added_id.0, digest))?;
            }
            Ok(())
        })
    }

    fn move_batch(
        &mut self,
        batch: BatchId,
        from: Option<BatchState>,
        to: Option<BatchState>,
    ) -> Result<bool> {
        let state = to.map(|to| match to {
            BatchState::Open => OPEN,
            BatchState::Aborted => ABORTED,
            BatchState::Committed(commit) => commit.0.cast_signed(),
        });
        self.connection.run(|connection| {
            if batch_state(connection, batch)? != from {
                return Ok(false);
            }
            match state {
                Some(state) => connection
                    .prepare_cached("REPLACE INTO batches VALUES (?, ?)")?
                    .execute((batch.0, state))?,
                None => connection.execute("DELETE FROM batches WHERE batch = ?", [batch.0])?,
            };
            Ok(true)
        })
    }

    fn erase(&mut self, span: &Span) -> Result<()> {
        const CELLS: &str = "FROM cells WHERE id BETWEEN ? AND ? AND batched AND ref_key = ?";
        self.connection.run(|connection| {
            let keys = format!(
                "DELETE FROM cell_keys
                 WHERE (row_key, col, ref_key) IN (SELECT row_key, col, ref_key {CELLS})"
            );
            connection.execute(&keys, span_parameters(span))?;
            connection.execute(&format!("DELETE {CELLS}"), span_parameters(span))?;
            let sql = "DELETE FROM batch_spans WHERE batch = ? AND first_id = ?";
            connection.execute(sql, (span.batch.0, span.first.0)).map(drop)
        })
    }

    fn commit(self: Box<Self>) -> Result<()> {
        self.connection.commit()
    }
}
