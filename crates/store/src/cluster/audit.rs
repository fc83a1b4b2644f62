//! Checks every cell that a set holds.

use super::cells::{MOST_IDS, fitting};
use super::log::Log;
use super::mysql::{CELL, PINNED, Stored};
use crate::backend::Result;
use crate::cell::BatchId;
use crate::log::PAGE_BYTES;
use crate::shard::Shard;

impl Log {
    pub(super) fn audit_cells(
        &self,
        committed: &dyn Fn(BatchId) -> bool,
        report: &mut dyn FnMut(String),
    ) -> Result<()> {
        let name = self.cluster.map().sets[self.number].0.clone();
        let report = &mut |fault: String| report(format!("set `{name}`: {fault}"));
        for log in 0..self.cluster.map().databases {
            let (mut after, mut time) = (0, i64::MIN);
            let until = self.cluster.head(log, self.cluster.patience())?.added_id;
            loop {
                let own = format!(
                    "FROM cells WHERE log_id = {log} AND added_id > {after} AND added_id <="
                );
                let sql = format!(
                    "SELECT added_id, bytes {own} {until} ORDER BY added_id LIMIT {MOST_IDS}"
                );
                let ids: Vec<(u64, usize)> = self.select(&sql)?;
                let count = fitting(ids.iter().map(|own| own.1), PAGE_BYTES);
                let Some(&(last, _)) = ids[..count].last() else { break };
                let sql = format!("SELECT {CELL} {own} {last} ORDER BY added_id");
                let (rows, map) = self
                    .cluster
                    .under_map(|map| Ok((self.rows(self.number, &sql)?, map.clone())))?;
                for cell in Stored::all(rows)? {
                    let (shard, is_pinned) = (Shard::of(cell.row_key), cell.shard == PINNED);
                    let is_placed = map.owner(shard) == self.number
                        || map.strays(self.number).contains(&shard.0);
                    let problem = match cell.view() {
                        _ if cell.batched && !committed(BatchId(cell.ref_key)) => continue,
                        Err(_) => "does not match its checksum",
                        _ if !is_pinned && (cell.shard != shard.0 || !is_placed) => {
                            "is in the wrong shard"
                        }
                        _ if !cell.batched
                            && cell.created_at < std::mem::replace(&mut time, cell.created_at) =>
                        {
                            "is older than the cell before it"
                        }
                        _ => continue,
                    };
                    report(format!("{} {problem}", cell.name()));
                }
                after = last;
            }
        }
        Ok(())
    }
}
