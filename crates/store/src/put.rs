//! Puts. One thread writes them all, so that those which wait for the disk share its next sync.

use std::sync::{Arc, mpsc};
use std::thread::{self, JoinHandle};

use parking_lot::{Condvar, Mutex};

use crate::backend::{
    Appended, Databases, Durability, Key, KeyEntry, Result, Transaction, Versions,
};
use crate::body::{self, Body};
use crate::cell::{AddedId, Digest, Origin, RowKey, is_reserved};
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
    row_key: RowKey,
    column: String,
    ref_key: u64,
    body: Option<Vec<u8>>,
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
}

#[derive(Clone, Debug)]
pub struct PutReceipt {
    /// For each put, with the added id of the cell that its keys hold.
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

    fn write(&self, transaction: &mut dyn Transaction) -> Result<(Outcome, AddedId)> {
        let Self { row_key, ref_key, .. } = *self;
        let (column, body) = (&*self.column, self.body.as_deref());
        let highest = |ref_keys| Versions { row_key, column, ref_keys, descending: true };
        let origin = match transaction.first_version(&highest(0..=MAX_REF_KEY))? {
            Some(current) if current.ref_key >= ref_key => {
                if let Some(Key { added_id, .. }) =
                    transaction.first_version(&highest(ref_key..=ref_key))?
                {
                    let stored = transaction.cell(row_key, added_id)?.body;
                    let same = body::are_same(stored.as_deref(), body)?;
                    return Ok((
                        if same { Outcome::Repeated } else { Outcome::Conflict },
                        added_id,
                    ));
                }
                Origin::Late
            }
            earlier => Origin::Current(earlier.map(|key| key.added_id)),
        };
        let (added_id, digest) = (transaction.next().0.added_id, body.map(Digest::of));
        let origin = Some(origin);
        transaction.append(None, &[Appended { row_key, column, ref_key, origin, body, digest }])?;
        transaction.index(&[KeyEntry {
            row_key,
            column,
            key: Key { ref_key, added_id, digest },
        }])?;
        transaction.publish();
        Ok((Outcome::Created, added_id))
    }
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
                write_group(&databases, jobs);
                signal.raise();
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

/// One transaction for each database. A job fails if any database that it writes to does.
fn write_group(databases: &Databases, jobs: Vec<Job>) {
    let mut results: Vec<Result<Vec<_>>> =
        jobs.iter().map(|job| Ok(vec![(Outcome::Conflict, AddedId(0)); job.puts.len()])).collect();
    let mut shares = vec![Vec::new(); databases.len()];
    for (number, job) in jobs.iter().enumerate() {
        for (place, put) in job.puts.iter().enumerate() {
            shares[databases.map.database_of(put.row_key)].push((number, place));
        }
    }
    for (database, share) in databases.iter().zip(shares).filter(|(_, share)| !share.is_empty()) {
        let written = database.begin(Durability::Durable).and_then(|mut transaction| {
            for &(job, place) in &share {
                match (jobs[job].puts[place].write(&mut *transaction), &mut results[job]) {
                    (Ok(outcome), Ok(outcomes)) => outcomes[place] = outcome,
                    (Ok(_), Err(_)) => {}
                    (Err(error), _) => return Err(error),
                }
            }
            transaction.commit()
        });
        if let Err(error) = written {
            share.iter().for_each(|&(job, _)| results[job] = Err(error.clone()));
        }
    }
    let version = databases.version();
    for (job, result) in jobs.into_iter().zip(results) {
        (job.reply)(
            result.and_then(|outcomes| Ok(PutReceipt { outcomes, version: version.clone()? })),
        );
    }
}
