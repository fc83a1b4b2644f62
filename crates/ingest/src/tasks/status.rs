//! What a task last said of itself, and what people have told it. Any process may read or change that.

use std::thread::sleep;
use std::time::Duration;

use cellcube_cube::Cube;
use cellcube_cube::model::{FeedKind, Model};
use cellcube_store::Hold;
use serde::{Deserialize, Serialize};

use super::{Spec, Task, now};
use crate::Result;

/// A task says nothing during a turn, and looks for work more often than this.
const LONG_TURN: Duration = Duration::from_secs(6);
const ASKING_PAUSE: Duration = Duration::from_millis(50);
/// A server lets go of a task for this long after someone has asked for it, in microseconds.
const ASKING_HOLDS: i64 = 500_000;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum State {
    /// It has done all that is due.
    #[default]
    Current,
    Working,
    /// For another task, or for a file to be complete.
    Waiting,
    Retrying,
    /// Some of its work has failed. It tries again when that work changes.
    Failed,
    Stopped,
    Paused,
    /// No server runs it.
    Unattended,
}

#[derive(Clone, Debug)]
pub struct Status {
    pub task: Task,
    /// Where its rows come from, or when it runs.
    pub source: &'static str,
    pub table: String,
    pub state: State,
    /// How long its oldest work has been due; `None` until it has had a turn.
    pub lag: Option<Duration>,
    pub behind: u64,
    /// What `behind` counts.
    pub unit: &'static str,
    pub parked: u64,
    /// In microseconds since 1970.
    pub loaded: Option<i64>,
    pub waits_for: Option<String>,
    /// It stays when the task has got over it.
    pub last_error: Option<(i64, String)>,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Note {
    pub is_paused: bool,
    /// The fingerprint of the spec under which it stopped.
    pub stopped: Option<u64>,
    /// When another process last asked for its hold.
    pub asked: i64,
    pub state: State,
    pub done_until: Option<i64>,
    pub covered: Option<i64>,
    pub behind: u64,
    pub waits_for: Option<String>,
    pub last_error: Option<(i64, String)>,
}

impl State {
    pub const ALL: [Self; 8] = {
        use State::*;
        [Current, Working, Waiting, Retrying, Failed, Stopped, Paused, Unattended]
    };

    pub fn word(self) -> &'static str {
        ["current", "working", "waiting", "retrying", "failed", "stopped", "paused", "unattended"]
            [self as usize]
    }
}

impl Note {
    /// Whether a server may work on it.
    pub fn is_free(&self, fingerprint: u64) -> bool {
        !self.is_paused && self.stopped != Some(fingerprint) && !self.is_asked_for()
    }

    fn is_asked_for(&self) -> bool {
        (0..ASKING_HOLDS).contains(&(now() - self.asked))
    }
}

impl Task {
    pub fn statuses(cube: &Cube, model: &Model) -> Result<Vec<Status>> {
        let specs = Self::all(model).filter_map(|task| Some((task.spec(model)?, task)));
        specs.map(|(spec, task)| task.status(cube, &spec)).collect()
    }

    fn status(self, cube: &Cube, spec: &Spec) -> Result<Status> {
        let (note, progress) = (self.note(cube)?, cube.progress(&self.key())?);
        let lag = note.done_until.map(|time| Duration::from_micros((now() - time).max(0) as u64));
        let state = match note.state {
            _ if note.is_paused => State::Paused,
            _ if note.stopped == Some(spec.fingerprint()) => State::Stopped,
            _ if !cube.store().is_task_held(&self.key())? => State::Unattended,
            State::Current if lag.is_none_or(|lag| lag > LONG_TURN) => State::Working,
            state => state,
        };
        let (source, unit) = match spec {
            Spec::Job(job) if job.schedule.is_some() => ("schedule", "runs"),
            Spec::Job(_) => ("changes", "runs"),
            Spec::Feed(feed) => match &feed.kind {
                FeedKind::Folder(_) => ("folder", "files"),
                FeedKind::Nats(_) => ("nats", "messages"),
                FeedKind::Postgres(sync) if sync.schedule.is_none() => ("postgres log", "bytes"),
                FeedKind::Mysql(sync) if sync.schedule.is_none() => ("mysql log", "bytes"),
                FeedKind::Postgres(_) => ("postgres copy", "copies"),
                FeedKind::Mysql(_) => ("mysql copy", "copies"),
            },
        };
        Ok(Status {
            task: self,
            source,
            table: spec.table().to_owned(),
            state,
            lag,
            behind: note.behind,
            unit,
            parked: progress.parked,
            loaded: progress.loaded,
            waits_for: note.waits_for.filter(|_| state == State::Waiting),
            last_error: note.last_error,
        })
    }

    /// When it returns, the task has ended its turn, and writes no more.
    pub fn pause(&self, cube: &Cube) -> Result<()> {
        self.change_note(cube, true, |note| note.is_paused = true)?;
        self.borrow(cube).map(drop)
    }

    /// Also for one that has stopped or failed, which tries again at once.
    pub fn resume(&self, cube: &Cube) -> Result<()> {
        let _hold = self.borrow(cube)?;
        self.change_note(cube, true, |note| {
            (note.is_paused, note.stopped, note.state) = (false, None, State::Working)
        })
    }

    /// Until when it has done what is due, and how far its rows reach.
    pub(crate) fn reach(&self, cube: &Cube) -> Result<[i64; 2]> {
        let Note { done_until, covered, .. } = self.note(cube)?;
        Ok([done_until, done_until.and(covered)].map(|time| time.unwrap_or(i64::MIN)))
    }

    /// Takes it from whichever process runs it, between two turns.
    pub(crate) fn borrow(&self, cube: &Cube) -> Result<Hold> {
        loop {
            if let Some(hold) = cube.store().hold_task(&self.key())? {
                return Ok(hold);
            }
            self.change_note(cube, false, |note| note.asked = now())?;
            sleep(ASKING_PAUSE);
        }
    }

    pub(super) fn note(&self, cube: &Cube) -> Result<Note> {
        Ok(cube.store().note(&self.key())?)
    }

    pub(super) fn change_note(
        &self,
        cube: &Cube,
        is_durable: bool,
        change: impl FnOnce(&mut Note),
    ) -> Result<()> {
        Ok(cube.store().change_note(&self.key(), is_durable, change).map(drop)?)
    }
}
