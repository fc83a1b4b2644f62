//! One write transaction on a set's primary. It holds the lock on the head of the log throughout,
//! so ids become visible in order.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::ops::Range;

use parking_lot::{FairMutexGuard, MutexGuard};

use super::buffer::BufferId;
use super::heads::Sighting;
use super::mysql::{HEAD, Head, Link, Patience, Stored, hex, list};
use super::session::Session;
use super::{BRIEF, Cluster, keys};
use crate::backend::{
    Appended, BatchState, KeyEntry, PutKey, RecordVisitor, Records, Result, Span, Standing,
    Transaction,
};
use crate::cell::{AddedId, BatchId, Cell, RowKey, now, random_epoch, stored_bytes};
use crate::error::StoreError;
use crate::records::encode;
use crate::shard::Shard;
use crate::version::Position;

/// With their bodies, as a binary log holds them, these stay under a group's limit.
const CLEARED_AT_ONCE: usize = 2000;
/// Their names fit in the least packet that is allowed.
const DELETED_AT_ONCE: usize = 200;

type Change = Option<(Option<Shard>, Vec<u8>)>;

pub(super) struct Write<'a> {
    cluster: &'a Cluster,
    number: usize,
    patience: Patience,
    pub begun: Sighting,
    pub head: Head,
    time: i64,
    is_changed: bool,
    /// Records that have not been sent yet.
    unsent: RefCell<BTreeMap<Vec<u8>, Change>>,
    /// A condition that one of its cells meets, by which to tell whether it committed.
    witness: Option<String>,
    session: Session,
    /// Last, so that it is let go after the transaction has ended.
    turn: Option<FairMutexGuard<'a, ()>>,
}

impl Cluster {
    /// `own` are buffered puts that the caller is about to write itself.
    pub(super) fn begin(
        &self,
        number: usize,
        patience: Patience,
        own: &[BufferId],
    ) -> Result<Write<'_>> {
        let site = self.site(number)?;
        site.set.primary(patience.away)?;
        let busy = || StoreError::Unavailable(format!("set `{}` is busy", site.set.name));
        let turn = site.turn.try_lock_for(patience.lock).ok_or_else(busy)?;
        loop {
            let mut write = self.lock(number, patience)?;
            if write.begun.is_current() {
                self.note(number, &write.begun, patience)?;
                write.turn = Some(turn);
                return Ok(write);
            }
            drop(write);
            self.take_over(number, patience, own)?;
        }
    }

    /// A transaction, even while the set takes no new writes.
    pub(super) fn lock(&self, number: usize, patience: Patience) -> Result<Write<'_>> {
        self.trip()?;
        let (site, sql) = (self.site(number)?, format!("START TRANSACTION; {HEAD} FOR UPDATE"));
        let earlier = site.seen();
        let ([rows], link) = site.set.linked(patience, |link| link.results(&sql))?;
        let (term, session) = (link.greeting.term, self.sessions.keep(link));
        let head = Head::of(rows)?;
        self.follow_map(head.map_epoch, patience)?;
        Ok(Write {
            cluster: self,
            number,
            patience,
            begun: Sighting { head, term, earlier },
            head,
            time: now().max(head.created_at),
            is_changed: false,
            unsent: RefCell::default(),
            witness: None,
            session,
            turn: None,
        })
    }

    /// Opens a new primary, or one that has been restored, for writes: its log begins an epoch, and
    /// takes in the puts that other sets have buffered for it.
    pub(super) fn take_over(
        &self,
        number: usize,
        patience: Patience,
        own: &[BufferId],
    ) -> Result<()> {
        let site = self.site(number)?;
        let _alone = site.taking_over.lock();
        // Their terms may be older than the tables.
        site.set.members.iter().for_each(|member| member.forget_links());
        if self.sight(site, patience)?.is_current() {
            return Ok(());
        }
        // A set that has been restored cannot tell of a newer map.
        if number > 0
            && let Ok(home) = self.sight(self.site(0)?, BRIEF)
        {
            self.follow_map(home.head.map_epoch, patience)?;
        }
        let mut write = self.lock(number, patience)?;
        if write.begun.needs_epoch() {
            if self.map().has_outrun(number, write.head.map_epoch) {
                return Err(StoreError::Storage {
                    path: format!("set `{}`", site.set.name).into(),
                    cause: "it has been put back to before some shards moved, and would lack or double their cells".to_owned(),
                    remedy: "restore a later copy of it, or all the sets together",
                });
            }
            write.begin_epoch()?;
            (write.head.term, write.head.drained) = (write.begun.term, false);
        }
        let epoch = write.finish()?.epoch;
        self.drain(number, patience, own)?;
        let mut write = self.lock(number, patience)?;
        write.head.drained |= write.head.epoch == epoch;
        write.finish().map(drop)
    }
}

impl Write<'_> {
    /// For statements that change something.
    pub fn link(&mut self) -> Result<MutexGuard<'_, Link>> {
        self.is_changed = true;
        self.cluster.trip().map(|()| self.session.link())
    }

    /// Makes it commit though it changes nothing, so that the set's head has the newest map.
    pub fn fence(&mut self) {
        self.is_changed = true;
    }

    fn flush(&self) -> Result<()> {
        let (mut gone, mut rows) = (Vec::new(), Vec::new());
        for (name, change) in self.unsent.take() {
            match change {
                Some((shard, body)) => {
                    rows.push([name.into(), shard.map(|own| own.0).into(), body.into()]);
                }
                None => gone.push(name),
            }
        }
        let mut link = self.session.link();
        for names in gone.chunks(DELETED_AT_ONCE) {
            link.run(&format!(
                "DELETE FROM records WHERE name IN {}",
                list(names.iter().map(hex))
            ))?;
        }
        link.insert("REPLACE INTO records", "", rows)
    }

    /// Commits, and gives the head as that leaves it.
    pub fn finish(mut self) -> Result<Head> {
        if !self.is_changed && self.head == self.begun.head {
            return Ok(self.head);
        }
        self.flush()?;
        let Self { cluster, number, patience, .. } = self;
        let map_epoch = self.head.map_epoch.max(cluster.map().epoch);
        let head = Head { ticks: self.head.ticks + 1, ticked_at: now(), map_epoch, ..self.head };
        let Head { epoch, added_id, created_at, ticks, ticked_at, term, drained, .. } = head;
        let mut link = self.link()?;
        let sent = link.run(&format!(
            "UPDATE log_head SET epoch = {epoch}, added_id = {added_id}, created_at = {created_at},
             ticks = {ticks}, ticked_at = {ticked_at}, map_epoch = {map_epoch}, term = {term},
             drained = {drained}; COMMIT"
        ));
        link.in_transaction = false;
        let is_undone = link.is_contended;
        drop(link);
        let Self { begun, witness, session, turn, .. } = self;
        drop((session, turn));
        match sent {
            Ok(()) => cluster.note(number, &Sighting { head, ..begun }, patience)?,
            Err(StoreError::Unavailable(cause)) if !is_undone => {
                let found = witness.map(|witness| cluster.find(number, patience, &witness));
                return match found {
                    Some(Ok(Some(later))) => Ok(later),
                    Some(Ok(None)) => Err(StoreError::Unavailable(cause)),
                    _ => Err(StoreError::Undecided(cause)),
                };
            }
            Err(error) => return Err(error),
        }
        // A commit can take effect and still be reported as failed.
        cluster.trip().map(|()| head)
    }
}

impl Cluster {
    /// The head, if a cell is there. With the lock in hand, the transaction that wrote it has ended.
    fn find(&self, number: usize, patience: Patience, witness: &str) -> Result<Option<Head>> {
        let write = self.begin(number, patience, &[])?;
        let sql = format!("SELECT 1 FROM cells WHERE {witness}");
        let found = write.session.link().select::<u8>(&sql)?.pop();
        Ok(found.map(|_| write.head))
    }
}

impl Transaction for Write<'_> {
    fn next(&self) -> (Position, i64) {
        (Position { epoch: self.head.epoch, added_id: AddedId(self.head.added_id + 1) }, self.time)
    }

    fn read_clock(&mut self) {
        self.time = self.time.max(now());
    }

    fn append(&mut self, batch: Option<BatchId>, cells: &[Appended<'_>]) -> Result<()> {
        let Some(Appended { row_key, ref_key, .. }) = cells.first() else { return Ok(()) };
        let (log, time, first) = (self.number, self.time, self.head.added_id + 1);
        let last = self.head.added_id + cells.len() as u64;
        (self.head.added_id, self.head.created_at) = (last, time);
        self.witness = Some(format!(
            "log_id = {log} AND added_id = {first} AND created_at = {time} AND row_key = {} AND ref_key = {ref_key}",
            hex(row_key)
        ));
        let stored = |(cell, id)| Stored::new(cell, batch, (log, AddedId(id)), time);
        let mut link = self.link()?;
        Stored::write(&mut link, cells.iter().zip(first..).map(stored))?;
        let Some(BatchId(batch)) = batch else { return Ok(()) };
        let bytes: usize = cells.iter().map(|cell| stored_bytes(cell.body)).sum();
        link.run(&format!("INSERT INTO batch_spans VALUES ({batch}, {first}, {last}, {bytes})"))
    }

    /// The table of cells has an index of its own.
    fn index(&mut self, _: &[KeyEntry<'_>]) -> Result<()> {
        Ok(())
    }

    /// Every transaction is durable, and moves the position.
    fn publish(&mut self) {}

    fn standing(&self, wanted: &[PutKey<'_>]) -> Result<Vec<Standing>> {
        self.cluster.trip()?;
        keys::standing(&mut self.session.link(), wanted)
    }

    fn cell(&self, row_key: RowKey, added_id: AddedId) -> Result<Cell> {
        let [rows] = self.session.link().results(&keys::cell(Shard::of(row_key).0, added_id))?;
        keys::only(rows, added_id)
    }

    fn move_batch(
        &mut self,
        BatchId(batch): BatchId,
        from: Option<BatchState>,
        to: Option<BatchState>,
    ) -> Result<bool> {
        let sql = format!("SELECT state FROM batches WHERE batch = {batch}");
        if self.session.link().select(&sql)?.pop().map(BatchState::of_code) != from {
            return Ok(false);
        }
        self.link()?.run(&match to.map(BatchState::code) {
            Some(state) => format!("REPLACE INTO batches VALUES ({batch}, {state}, NULL)"),
            None => format!("DELETE FROM batches WHERE batch = {batch}"),
        })?;
        Ok(true)
    }

    fn list_spans(&mut self, BatchId(batch): BatchId, spans: &[Span]) -> Result<()> {
        let spans = hex(encode(&Span::listed(spans)));
        self.link()?.run(&format!("UPDATE batches SET spans = {spans} WHERE batch = {batch}"))
    }

    fn erase(&mut self, span: &Span) -> Result<()> {
        let Span {
            database,
            batch: BatchId(batch),
            first: AddedId(first),
            last: AddedId(last),
            ..
        } = *span;
        let is_own = database == self.number;
        self.link()?.run(&format!(
            "DELETE FROM cells WHERE log_id = {database} AND added_id BETWEEN {first} AND {last}
                 AND batched = 1 AND ref_key = {batch};
             DELETE FROM batch_spans WHERE batch = {batch} AND last_id = {last} AND {is_own}"
        ))
    }

    fn begin_epoch(&mut self) -> Result<()> {
        let Head { epoch, added_id, .. } = self.head;
        self.head.epoch = random_epoch();
        self.link()?.run(&format!("REPLACE INTO epochs VALUES ({epoch}, {added_id})"))
    }

    fn records(&self) -> &dyn Records {
        self
    }

    fn set_in(&mut self, shard: Option<Shard>, key: &[u8], body: Option<&[u8]>) -> Result<()> {
        self.is_changed = true;
        self.unsent.get_mut().insert(key.to_vec(), body.map(|body| (shard, body.to_vec())));
        Ok(())
    }

    fn clear(&mut self, keys: &Range<Vec<u8>>, most: usize) -> Result<usize> {
        self.flush()?;
        let (start, end, most) = (hex(&keys.start), hex(&keys.end), most.min(CLEARED_AT_ONCE));
        let counts = self.link()?.select(&format!(
            "DELETE FROM records WHERE name >= {start} AND name < {end} ORDER BY name LIMIT {most};
             SELECT ROW_COUNT()"
        ))?;
        Ok(Vec::<usize>::into_iter(counts).sum())
    }

    fn commit(self: Box<Self>) -> Result<()> {
        self.finish().map(drop)
    }
}

impl Records for Write<'_> {
    fn get(&self, key: &[u8]) -> Result<Option<Vec<u8>>> {
        self.flush().and_then(|()| self.session.get(key))
    }

    fn range(
        &self,
        keys: &Range<Vec<u8>>,
        descending: bool,
        visit: &mut RecordVisitor<'_>,
    ) -> Result<()> {
        self.flush().and_then(|()| self.session.range(keys, descending, visit))
    }
}
