//! Keeps a table equal to one of a database: by a copy and then its log, or by copies alone.
//!
//! Each commit is a state that the source has had. Whatever a log cannot say exactly, a new copy does.

mod changes;
mod mirror;

use std::sync::Arc;
use std::time::{Duration, Instant};

use cellcube_cube::model::{FeedSpec, Schedule};
use cellcube_query::Engine;

pub(super) use self::changes::{Changes, Field};
pub(super) use self::mirror::{Mirror, Native, Row, Shape};
use super::needs_reset;
use crate::Report;
use crate::tasks::{Fault, Ledger, Positions, State, Turn, Worker, now, positions};

type Result<T> = std::result::Result<T, Fault>;

pub(super) const COPIES_AGAIN: &str = "copies the table again";
/// When the last copy was begun. Without it, the next turn copies.
const COPIED: &str = "copied";
const SIGNATURE: &str = "signature";
const POLL: Duration = Duration::from_millis(200);
/// A position that only other tables have moved is committed no more often.
const IDLE_COMMIT: Duration = Duration::from_secs(30);

/// A table of a database. Its rows have a field for each of its shape's columns.
pub(super) trait Upstream {
    fn shape(&mut self) -> Result<Shape>;

    /// Fixes the state that [`Self::copy`] reads, and gives its shape. If the feed `follows`, also
    /// the positions at which the log goes on from it.
    fn freeze(&mut self, ledger: &mut Ledger<'_>, follows: bool) -> Result<(Shape, Positions)>;

    /// Only the fields that the mirror wants are read.
    fn copy(&mut self, mirror: &Mirror, take: &mut dyn FnMut(Row) -> Result<()>) -> Result<()>;

    /// Reads whole transactions, from where it last stopped or else from the ledger's positions.
    fn read(&mut self, ledger: &Ledger<'_>, changes: &mut Changes<'_>) -> Result<Reading>;
}

pub(super) enum Reading {
    /// Nothing has been logged since the last.
    Nothing,
    Read {
        positions: Positions,
        bytes_behind: u64,
    },
    /// The log cannot say what has become of the table, for this reason.
    Unclear(String),
}

pub(super) struct Replica<'a, U> {
    engine: &'a Engine,
    spec: Arc<FeedSpec>,
    schedule: Option<Schedule>,
    connect: Box<dyn Fn() -> Result<U>>,
    /// While it follows a log.
    upstream: Option<(U, Shape)>,
    /// Positions that have moved with no rows.
    unsaved: Option<Positions>,
    committed: Instant,
}

impl<'a, U: Upstream> Replica<'a, U> {
    pub fn new(
        engine: &'a Engine,
        spec: &Arc<FeedSpec>,
        schedule: Option<Schedule>,
        connect: impl Fn() -> Result<U> + 'static,
    ) -> Self {
        let (spec, connect) = (spec.clone(), Box::new(connect));
        Self {
            engine,
            spec,
            schedule,
            connect,
            upstream: None,
            unsaved: None,
            committed: Instant::now(),
        }
    }

    fn mirror(&self, ledger: &Ledger<'_>, shape: &Shape) -> Result<Mirror> {
        let signature = shape.signature(&self.spec.loading);
        if let Some(before) = ledger.get(SIGNATURE).filter(|before| *before != signature) {
            let cause = format!(
                "the table's schema has changed ({})",
                mirror::difference(before, &signature)
            );
            return Err(needs_reset(ledger, &cause, "copies it again as it is now"));
        }
        Mirror::new(self.engine.cube(), &self.spec, shape, self.schedule.is_none())
    }

    fn copy(&mut self, ledger: &mut Ledger<'_>) -> Result<Report> {
        (self.upstream, self.unsaved) = (None, None);
        let (time, mut upstream) = (now(), (self.connect)()?);
        // What would fail anyway must not first cost the database a slot or a lock.
        self.mirror(ledger, &upstream.shape()?)?;
        let (shape, mut positions) = upstream.freeze(ledger, self.schedule.is_none())?;
        let mirror = self.mirror(ledger, &shape)?;
        self.engine.cube().store().sweep().map_err(crate::LoadError::from)?;
        let mut copy = mirror.copying(self.engine, format!("{}: a copy", ledger.task.name))?;
        upstream.copy(&mirror, &mut |row| copy.push(&row, ledger))?;
        positions
            .extend(positions![COPIED => time, SIGNATURE => shape.signature(&self.spec.loading)]);
        positions.insert("follows".to_owned(), self.schedule.is_none().to_string());
        let report = ledger.commit(copy.finish()?, positions, Vec::new())?;
        Ok(Report { notes: mirror.notes, ..report })
    }

    fn follow(&mut self, ledger: &mut Ledger<'_>) -> Result<Turn> {
        let (time, start) = (now(), Instant::now());
        let connect = || {
            (self.connect)()
                .and_then(|mut own| Ok((own.shape()?, own)))
                .map(|(shape, own)| (own, shape))
        };
        let (mut upstream, shape) = self.upstream.take().map_or_else(connect, Ok)?;
        let mirror = self.mirror(ledger, &shape)?;
        let mut changes = Changes::new(self.engine.cube(), &mirror);
        let reading = upstream.read(ledger, &mut changes)?;
        let mut turn = Turn { done_until: Some(time), ..Turn::default() };
        let mut unclear = None;
        if let Reading::Unclear(why) = reading {
            unclear = Some(why);
        } else if let Reading::Read { positions, bytes_behind } = reading {
            // The changes were read by this shape, which must have held until now.
            let shape_now = upstream.shape()?;
            self.mirror(ledger, &shape_now)?;
            unclear = (shape_now != shape).then(|| "the table has been altered".to_owned());
            if bytes_behind > 0 {
                turn = Turn {
                    state: State::Working,
                    done_until: changes.time,
                    behind: bytes_behind,
                    ..turn
                };
            }
            if changes.is_empty() {
                self.unsaved = Some(positions);
            } else if unclear.is_none() {
                let writer = changes.finish(format!("{}: changes", ledger.task.name));
                match writer.and_then(|writer| Ok(ledger.commit(writer, positions, Vec::new())?)) {
                    Ok(report) => {
                        (turn.report, self.unsaved, self.committed) =
                            (Some(report), None, Instant::now())
                    }
                    // A later change may have mended it.
                    Err(Fault::Lasting(cause)) => unclear = Some(cause),
                    Err(passing) => return Err(passing),
                }
            }
        }
        if let Some(why) = unclear {
            self.unsaved = None;
            ledger.advance(
                positions![COPIED => ""],
                Vec::new(),
                &format!("to be copied again: {why}"),
            )?;
            return Ok(Turn { state: State::Working, ..Turn::default() });
        }
        if let Some(positions) =
            self.unsaved.take_if(|_| turn.behind > 0 || self.committed.elapsed() >= IDLE_COMMIT)
        {
            ledger.advance(positions, Vec::new(), "no changes")?;
            self.committed = Instant::now();
        }
        self.upstream = Some((upstream, shape));
        // It takes at most half of one of the database's cores, unless it is behind.
        Ok(Turn {
            pause: if turn.behind > 0 { Duration::ZERO } else { POLL.max(start.elapsed()) },
            ..turn
        })
    }
}

impl<U: Upstream> Worker for Replica<'_, U> {
    fn turn(&mut self, ledger: &mut Ledger<'_>, is_forced: bool) -> Result<Turn> {
        let copied =
            |ledger: &Ledger<'_>| ledger.get(COPIED).and_then(|time| time.parse::<i64>().ok());
        let Some(schedule) = self.schedule.clone() else {
            if copied(ledger).is_some() && ledger.get("follows") == Some("true") {
                return self.follow(ledger);
            }
            let report = Some(self.copy(ledger)?);
            return Ok(Turn {
                state: State::Working,
                done_until: copied(ledger),
                report,
                ..Turn::default()
            });
        };
        let next = |ledger: &Ledger<'_>| schedule.next_after(copied(ledger)?);
        let is_due = is_forced || next(ledger).is_none_or(|time| time <= now());
        let report = is_due.then(|| self.copy(ledger)).transpose()?;
        Ok(Turn {
            done_until: next(ledger),
            covered: copied(ledger),
            pause: POLL,
            report,
            ..Turn::default()
        })
    }
}
