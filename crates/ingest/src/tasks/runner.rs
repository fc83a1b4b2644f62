//! Gives a task its turns: for as long as a server runs, or at a user's word.

use std::io::Write;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::sleep;
use std::time::{Duration, Instant};

use cellcube_query::Engine;
use cellcube_store::{Hold, relaxed};

use super::{Fault, Ledger, Spec, State, Task, Turn, Worker, now};
use crate::error::invalid;
use crate::{Report, Result};

/// Between looks at the model, and at what people have told the task.
const LOOK: Duration = Duration::from_millis(100);
const FIRST_RETRY: Duration = Duration::from_millis(250);
const LAST_RETRY: Duration = Duration::from_secs(10);
/// A note that says nothing new but the time is written no more often.
const NOTE_INTERVAL: Duration = Duration::from_millis(500);

/// A task, while this process holds it.
struct Shift<'a> {
    engine: &'a Engine,
    task: &'a Task,
    spec: Spec,
    worker: Option<Box<dyn Worker + 'a>>,
    retry: Duration,
    noted: Option<(Instant, State, Option<String>)>,
    hold: Hold,
}

/// Runs a task until the model no longer has it. It needs a runtime, and a stack that can plan SQL.
pub fn attend(engine: &Engine, task: &Task, stopped: &AtomicBool) {
    let (cube, mut shift, mut due) = (engine.cube(), None::<Shift<'_>>, Instant::now());
    let mut complaint = None;
    while !stopped.load(Ordering::Relaxed) {
        let Ok(model) = relaxed(|| cube.model()) else { return };
        let Some(spec) = task.spec(&model) else { return };
        let is_free = task.note(cube).is_ok_and(|note| note.is_free(spec.fingerprint()));
        shift.take_if(|shift| !is_free || shift.spec != spec || !shift.hold.is_held());
        if is_free && shift.is_none() {
            let hold = cube.store().hold_task(&task.key()).ok().flatten();
            (shift, due) = (hold.map(|hold| Shift::new(engine, task, spec, hold)), Instant::now());
        }
        let Some(shift) = &mut shift else {
            sleep(LOOK);
            continue;
        };
        if Instant::now() >= due {
            let turn = shift.turn(false);
            let error = turn.remark.filter(|_| turn.state != State::Waiting);
            let new = error.iter().filter(|_| error != complaint).map(|text| ("error", text));
            let notes = turn.report.iter().flat_map(|report| &report.notes);
            let notes = notes.map(|text| ("warning", text));
            for (weight, text) in new.chain(notes) {
                // Standard error may be a file on the disk that is full.
                let _ = writeln!(std::io::stderr(), "{weight}: {}: {text}", task.key());
            }
            (complaint, due) = (error, Instant::now() + turn.pause);
        }
        sleep(due.saturating_duration_since(Instant::now()).min(LOOK));
    }
}

impl Task {
    /// Works in this process until all that was due at the start is done, and does scheduled work at
    /// least once. It needs what [`attend`] needs.
    pub fn run(&self, engine: &Engine, tell: &mut dyn FnMut(Report)) -> Result<()> {
        let (mut shift, start) = (self.borrowed(engine)?, now());
        self.change_note(engine.cube(), true, |note| note.stopped = None)?;
        for is_forced in std::iter::once(true).chain(std::iter::repeat(false)) {
            let Turn { state, done_until, remark, pause, report, .. } = shift.turn(is_forced);
            report.into_iter().for_each(&mut *tell);
            match (state, remark) {
                (State::Working, _) if done_until.is_none_or(|time| time < start) => sleep(pause),
                (State::Current | State::Working, _) | (_, None) => break,
                (State::Waiting, Some(what)) => {
                    return Err(invalid!("the {} waits for {what}", self.key()));
                }
                (_, Some(cause)) => return Err(invalid!("{}: {cause}", self.key())),
            }
        }
        Ok(())
    }

    /// Makes a feed start afresh. Gives what the user should know.
    pub fn reset(&self, engine: &Engine) -> Result<Option<String>> {
        let (shift, cube) = (self.borrowed(engine)?, engine.cube());
        let Spec::Feed(spec) = &shift.spec else {
            return Err(invalid!("only a feed can be reset"));
        };
        let warning = crate::feeds::reset(spec, &mut Ledger::open(cube, self, &spec.into)?)?;
        self.change_note(cube, true, |note| {
            (note.stopped, note.done_until, note.state) = (None, None, State::Working)
        })?;
        Ok(warning)
    }

    fn borrowed<'a>(&'a self, engine: &'a Engine) -> Result<Shift<'a>> {
        let hold = self.borrow(engine.cube())?;
        let spec = self.spec(&*engine.cube().model()?);
        let spec = spec.ok_or_else(|| invalid!("the model no longer has the {}", self.key()))?;
        Ok(Shift::new(engine, self, spec, hold))
    }
}

impl<'a> Shift<'a> {
    fn new(engine: &'a Engine, task: &'a Task, spec: Spec, hold: Hold) -> Self {
        Self { engine, task, spec, worker: None, retry: FIRST_RETRY, noted: None, hold }
    }

    fn turn(&mut self, is_forced: bool) -> Turn {
        let (cube, spec) = (self.engine.cube(), &self.spec);
        let work = || {
            let mut ledger = Ledger::open(cube, self.task, spec.table())?;
            let mut worker =
                self.worker.take().map_or_else(|| spec.worker(self.engine, self.task), Ok)?;
            let turn = worker.turn(&mut ledger, is_forced)?;
            self.worker = Some(worker);
            Ok(turn)
        };
        let bug = |_| {
            Err(Fault::Lasting("it met a fault of cellcube's own; please report it".to_owned()))
        };
        let turn = match catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(bug) {
            Ok(turn) => {
                self.retry = FIRST_RETRY;
                turn
            }
            Err(fault) => {
                let state = if matches!(fault, Fault::Passing(_)) {
                    State::Retrying
                } else {
                    State::Stopped
                };
                let pause = self.retry;
                self.retry = LAST_RETRY.min(2 * pause);
                Turn { state, remark: Some(fault.cause().to_owned()), pause, ..Turn::default() }
            }
        };
        // Nothing but the order of jobs relies on a note, and an old one only makes those wait.
        let _ = self.note(&turn);
        turn
    }

    fn note(&mut self, turn: &Turn) -> Result<()> {
        let Turn { state, remark, .. } = turn;
        let is_known = |(time, before, said): &(Instant, State, Option<String>)| {
            (before, said) == (state, remark) && time.elapsed() + turn.pause < NOTE_INTERVAL
        };
        if turn.report.is_none() && self.noted.as_ref().is_some_and(is_known) {
            return Ok(());
        }
        self.task.change_note(self.engine.cube(), *state == State::Stopped, |note| {
            note.stopped = (*state == State::Stopped).then(|| self.spec.fingerprint());
            note.state = *state;
            if turn.done_until.is_some() {
                (note.done_until, note.behind) = (turn.done_until, turn.behind);
                note.covered = turn.covered.or(turn.done_until);
            }
            match remark.clone() {
                what if *state == State::Waiting => note.waits_for = what,
                Some(error) => note.last_error = Some((now(), error)),
                None => {}
            }
        })?;
        self.noted = Some((Instant::now(), *state, remark.clone()));
        Ok(())
    }
}
