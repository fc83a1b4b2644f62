//! A replica set: finds its primary, and takes turns among its replicas. Its group elects; we follow.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering};
use std::thread::sleep;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};

use super::link::Link;
use super::member::{Member, Role};
use crate::backend::Result;
use crate::cluster::file::SetEntry;
use crate::error::StoreError;

const SEEK_PRIMARY_EVERY: Duration = Duration::from_millis(200);
const RETRY_REPLICA_AFTER: Duration = Duration::from_secs(2);
/// A replica that was behind is passed over for this long.
const CATCHING_UP: Duration = Duration::from_millis(20);
/// Nobody has looked for the primary for this long, so its absence is old news.
const FORGOTTEN_AFTER: Duration = Duration::from_secs(3);
const PAUSE: Duration = Duration::from_millis(5);
/// So that a burst of reads does not use up a server's connections.
const READS_AT_ONCE: usize = 12;

/// How long a caller waits.
#[derive(Clone, Copy)]
pub struct Patience {
    /// For a primary, counted from when the set was first found without one.
    pub away: Duration,
    pub lock: Duration,
}

pub struct Set {
    pub name: String,
    pub members: Vec<Arc<Member>>,
    /// The reads that its primary and its replicas have served.
    pub reads: [AtomicU64; 2],
    /// Since when it has had no primary, and when that was last seen.
    absence: Mutex<Option<(Instant, Instant)>>,
    was_reached: AtomicBool,
    next_replica: AtomicUsize,
    reading: (Mutex<usize>, Condvar),
}

impl Set {
    pub fn new(name: &str, entry: &SetEntry, timeout: Duration) -> Result<Self> {
        let member = |url: &String| Member::new(name, entry, url, timeout).map(Arc::new);
        Ok(Self {
            name: name.to_owned(),
            members: entry.members.iter().map(member).collect::<Result<_>>()?,
            reads: Default::default(),
            absence: Mutex::default(),
            was_reached: AtomicBool::default(),
            next_replica: AtomicUsize::default(),
            reading: Default::default(),
        })
    }

    pub fn is_group(&self) -> bool {
        self.members.len() > 1
    }

    pub fn primary(&self, patience: Duration) -> Result<&Arc<Member>> {
        loop {
            if let Some(found) = self.members.iter().find(|own| matches!(own.role(), Role::Primary))
            {
                *self.absence.lock() = None;
                self.was_reached.store(true, Ordering::Relaxed);
                return Ok(found);
            }
            self.members.iter().for_each(|member| member.probe(SEEK_PRIMARY_EVERY));
            let since = {
                let (mut absence, now) = (self.absence.lock(), Instant::now());
                let known = absence.filter(|(_, seen)| now - *seen < FORGOTTEN_AFTER);
                absence.insert((known.map_or(now, |(since, _)| since), now)).0
            };
            let roles = Vec::from_iter(self.members.iter().map(|member| member.role()));
            // Each member is heard once. If all are down, there is no election to wait for.
            let is_new = !self.was_reached.load(Ordering::Relaxed);
            let is_hopeless = is_new && roles.iter().all(|role| matches!(role, Role::Away(_)));
            let is_unheard = is_new && roles.iter().any(|role| matches!(role, Role::Unknown));
            if is_hopeless || (since.elapsed() >= patience && !is_unheard) {
                return Err(self.absent(roles));
            }
            sleep(PAUSE);
        }
    }

    fn absent(&self, roles: Vec<Role>) -> StoreError {
        let mut causes = Vec::new();
        for (role, member) in roles.into_iter().zip(&self.members) {
            causes.push(match role {
                Role::Away(StoreError::Unavailable(cause)) => cause,
                Role::Away(refusal) if !self.was_reached.load(Ordering::Relaxed) => return refusal,
                Role::Away(refusal) => refusal.cause(),
                Role::Replica => format!("{} is a replica", member.name),
                _ => format!("{} has not answered", member.name),
            });
        }
        StoreError::Unavailable(format!(
            "set `{}` has no primary ({})",
            self.name,
            causes.join("; ")
        ))
    }

    /// The job is run again after a failover, a deadlock or a lock time-out, so it must bear that.
    pub fn on_primary<T>(
        &self,
        patience: Patience,
        job: impl FnMut(&mut Link) -> Result<T>,
    ) -> Result<T> {
        self.linked(patience, job).map(|(value, _)| value)
    }

    /// The same, and the connection on which it was done.
    pub fn linked<T>(
        &self,
        patience: Patience,
        mut job: impl FnMut(&mut Link) -> Result<T>,
    ) -> Result<(T, Link)> {
        let start = Instant::now();
        loop {
            let (error, wait) = match self.primary(patience.away)?.link() {
                Err(error) => (error, patience.away),
                Ok(mut link) => match job(&mut link) {
                    Ok(value) => return Ok((value, link)),
                    Err(error) if link.is_contended => (error, patience.lock),
                    Err(error) => (error, patience.away),
                },
            };
            if !matches!(error, StoreError::Unavailable(_)) || start.elapsed() >= wait {
                return Err(error);
            }
            sleep(4 * PAUSE);
        }
    }

    /// The first answer that a replica gives. The job gives `None` if its replica is behind.
    pub fn on_replica<T>(&self, mut job: impl FnMut(&mut Link) -> Result<Option<T>>) -> Option<T> {
        let mut replicas = Vec::new();
        for member in self.members.iter().filter(|_| self.is_group()) {
            match member.role() {
                Role::Replica if !member.was_behind_within(CATCHING_UP) => replicas.push(member),
                Role::Unknown | Role::Away(_) => member.probe(RETRY_REPLICA_AFTER),
                _ => {}
            }
        }
        let turn = self.next_replica.fetch_add(1, Ordering::Relaxed);
        let member = replicas.get(turn.checked_rem(replicas.len())?)?;
        let answer = member.link().and_then(|mut link| job(&mut link)).ok().flatten();
        if answer.is_none() {
            member.note_behind();
        }
        answer
    }

    /// Runs a read that needs no other connection meanwhile.
    pub fn in_turn<T>(&self, read: impl FnOnce() -> T) -> T {
        let (count, freed) = &self.reading;
        let mut reading = count.lock();
        freed.wait_while(&mut reading, |count| *count >= READS_AT_ONCE);
        *reading += 1;
        drop(reading);
        let value = read();
        *count.lock() -= 1;
        freed.notify_one();
        value
    }
}
