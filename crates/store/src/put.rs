//! Puts. One thread writes them all, so that those which wait for the disk share its next sync.

use std::collections::HashMap;
use std::sync::{Arc, mpsc};
use std::thread::{self, JoinHandle};

use parking_lot::{Condvar, Mutex};

use crate::backend::{Appended, Durability, Key, KeyEntry, Result, Standing, Transaction};
use crate::body::{self, Body};
use crate::cell::{AddedId, Digest, Origin, RowKey, is_reserved};
use crate::databases::Databases;
use crate::error::{StoreError, invalid};
use crate::store::{Signal, Store};
use crate::version::Version;

pub const MAX_COLUMN_BYTES: usize = 128;
pub const MAX_REF_KEY: u64 = i64::MAX as u64;
/// About the most that one commit takes in.
const GROUP_BYTES: usize = 32 << 20;
/// With more than this waiting for the disk, a put is refused.
const WAITING_BYTES: usize = 256 << 20;

/// A cell that an application writes.
#[derive(Clone, Debug)]
pub struct Put {
    pub(crate) row_key: RowKey,
    pub(crate) column: String,
    pub(crate) ref_key: u64,
    pub(crate) body: Option<Vec<u8>>,
}

/// What became of a put.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Outcome {
    /// The cell is new.
    Created,
    /// The same cell was there already.
    Repeated,
    /// Its three keys hold another body, which stays.
    Conflict,
    /// Its set is away, and another keeps it until that is back. It is not visible yet.
    Buffered,
}

#[derive(Clone, Debug)]
pub struct PutReceipt {
    /// For each put, with the added id of the cell that its keys hold; 0 for a buffered one.
    pub outcomes: Vec<(Outcome, AddedId)>,
    pub version: Version,
}

impl Put {
    /// With no body it is a tombstone.
    pub fn new(row_key: RowKey, column: &str, ref_key: u64, body: Option<Body>) -> Result<Self> {
        check_column(column)?;
        if ref_key > MAX_REF_KEY {
            return Err(invalid!("a ref_key must be a whole number from 0 to {MAX_REF_KEY}"));
        }
        Ok(Self { row_key, column: column.to_owned(), ref_key, body: body.map(|body| body.0) })
    }

    fn bytes(&self) -> usize {
        size_of::<Self>() + self.column.len() + self.body.as_ref().map_or(0, Vec::len)
    }
}

/// Appends those that are new, each as if the ones before it were there.
pub(crate) fn write(
    transaction: &mut dyn Transaction,
    puts: &[&Put],
) -> Result<Vec<(Outcome, AddedId)>> {
    let keys = Vec::from_iter(puts.iter().map(|put| (put.row_key, &*put.column, put.ref_key)));
    let (mut current, mut added) = (HashMap::new(), HashMap::new());
    let (mut cells, mut entries, mut outcomes) = (Vec::new(), Vec::new(), Vec::new());
    let first = transaction.next().0.added_id.0;
    for ((put, &wanted), Standing { highest, same }) in
        puts.iter().zip(&keys).zip(transaction.standing(&keys)?)
    {
        let ((row_key, column, ref_key), body) = (wanted, put.body.as_deref());
        let digest = body.map(Digest::of);
        let outcome = |is_same| if is_same { Outcome::Repeated } else { Outcome::Conflict };
        if let Some(&(added_id, earlier)) = added.get(&wanted) {
            outcomes.push((outcome(body::are_same(earlier, body)?), added_id));
            continue;
        }
        if let Some(Key { added_id, digest: stored, .. }) = same {
            let is_same = stored == digest
                || body::are_same(transaction.cell(row_key, added_id)?.body.as_deref(), body)?;
            outcomes.push((outcome(is_same), added_id));
            continue;
        }
        let key = Key { ref_key, added_id: AddedId(first + cells.len() as u64), digest };
        let highest = current.entry((row_key, column)).or_insert(highest);
        let origin = Some(match *highest {
            Some(own) if own.ref_key > ref_key => Origin::Late,
            _ => Origin::Current(highest.replace(key).map(|own| own.added_id)),
        });
        added.insert(wanted, (key.added_id, body));
        cells.push(Appended { row_key, column, ref_key, origin, body, digest });
        entries.push(KeyEntry { row_key, column, key });
        outcomes.push((Outcome::Created, key.added_id));
    }
    if !cells.is_empty() {
        transaction.append(None, &cells)?;
        transaction.index(&entries)?;
        transaction.publish();
    }
    Ok(outcomes)
}

/// Refuses a name that an application's column cannot have.
pub fn check_column(column: &str) -> Result<()> {
    let problem = if column.is_empty() || column.len() > MAX_COLUMN_BYTES {
        format!("must have 1 to {MAX_COLUMN_BYTES} bytes")
    } else if column.contains(char::is_control) {
        "cannot have a control character".to_owned()
    } else if is_reserved(column) {
        "cannot start with `$`, which is reserved".to_owned()
    } else {
        return Ok(());
    };
    Err(invalid!("the name of a column {problem}"))
}

impl Store {
    /// Returns once the puts are on disk and visible. After an error some of them may be, and it is
    /// harmless to send them all again.
    pub fn put(&self, puts: Vec<Put>) -> Result<PutReceipt> {
        let (sender, receiver) = mpsc::sync_channel(1);
        self.put_then(puts, move |receipt| _ = sender.send(receipt));
        receiver.recv().expect("the writer answers every put")
    }

    /// Returns at once. `reply` is called on the writer's thread, and must not block.
    pub fn put_then(
        &self,
        puts: Vec<Put>,
        reply: impl FnOnce(Result<PutReceipt>) + Send + 'static,
    ) {
        let writer = self.writer.get_or_init(|| Writer::start(&self.databases, &self.signal));
        let bytes = puts.iter().map(Put::bytes).sum();
        let mut waiting = writer.queue.waiting.lock();
        if waiting.bytes > WAITING_BYTES {
            drop(waiting);
            return reply(Err(StoreError::Busy { waiting_mib: WAITING_BYTES >> 20 }));
        }
        waiting.bytes += bytes;
        waiting.jobs.push(Job { puts, bytes, reply: Box::new(reply) });
        writer.queue.arrived.notify_one();
    }
}

pub(crate) struct Writer {
    queue: Arc<Queue>,
    thread: Option<JoinHandle<()>>,
}

#[derive(Default)]
struct Queue {
    waiting: Mutex<Waiting>,
    arrived: Condvar,
}

#[derive(Default)]
struct Waiting {
    jobs: Vec<Job>,
    bytes: usize,
    closed: bool,
}

struct Job {
    puts: Vec<Put>,
    bytes: usize,
    reply: Box<dyn FnOnce(Result<PutReceipt>) + Send>,
}

impl Writer {
    fn start(databases: &Arc<Databases>, signal: &Arc<Signal>) -> Self {
        let queue = Arc::new(Queue::default());
        let (own, databases, signal) = (queue.clone(), databases.clone(), signal.clone());
        let thread = thread::spawn(move || {
            while let Some(jobs) = own.next_group() {
                write_group(&databases, jobs, &signal);
            }
        });
        Self { queue, thread: Some(thread) }
    }
}

impl Drop for Writer {
    fn drop(&mut self) {
        self.queue.waiting.lock().closed = true;
        self.queue.arrived.notify_one();
        let _ = self.thread.take().map(JoinHandle::join);
    }
}

impl Queue {
    /// `None` once it is closed and empty.
    fn next_group(&self) -> Option<Vec<Job>> {
        let mut waiting = self.waiting.lock();
        self.arrived.wait_while(&mut waiting, |waiting| waiting.jobs.is_empty() && !waiting.closed);
        let (mut jobs, mut bytes) = (0, 0);
        while jobs < waiting.jobs.len() && bytes < GROUP_BYTES {
            bytes += waiting.jobs[jobs].bytes;
            jobs += 1;
        }
        waiting.bytes -= bytes;
        (jobs > 0).then(|| waiting.jobs.drain(..jobs).collect())
    }
}

/// A job fails if any database that it writes to does.
fn write_group(databases: &Databases, jobs: Vec<Job>, signal: &Signal) {
    let puts = Vec::from_iter(jobs.iter().flat_map(|job| &job.puts));
    let (results, version) = match databases.cluster() {
        Some(cluster) => (cluster.put(&puts), Ok(cluster.seen_version())),
        None => (write_embedded(databases, &puts), databases.version()),
    };
    signal.raise();
    let mut results = results.into_iter();
    for job in jobs {
        let own = Vec::from_iter(results.by_ref().take(job.puts.len()));
        let outcomes = own.into_iter().collect::<Result<_>>();
        (job.reply)(
            outcomes.and_then(|outcomes| Ok(PutReceipt { outcomes, version: version.clone()? })),
        );
    }
}

/// One transaction for each database.
fn write_embedded(databases: &Databases, puts: &[&Put]) -> Vec<Result<(Outcome, AddedId)>> {
    let mut results = vec![Ok((Outcome::Conflict, AddedId(0))); puts.len()];
    for (number, places) in databases.map().share_out(0..puts.len(), |&place| puts[place].row_key) {
        let written = databases[number].begin(Durability::Durable).and_then(|mut transaction| {
            let outcomes =
                write(&mut *transaction, &Vec::from_iter(places.iter().map(|&own| puts[own])))?;
            transaction.commit().map(|()| outcomes)
        });
        for (index, &place) in places.iter().enumerate() {
            results[place] = written.as_ref().map(|own| own[index]).map_err(Clone::clone);
        }
    }
    results
}
