//! Versions, which name states of the store, and cursors, which name places in its log.
//!
//! Users are given both as text, and must treat it as opaque.

use std::fmt;
use std::str::FromStr;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use crate::backend::{Amount, Pick, Result, Shards};
use crate::cell::{AddedId, Cell, MAX_ADDED_ID, Origin, now};
use crate::error::{StoreError, invalid};
use crate::store::Store;

/// How late a reader that only follows the log may hear of another worker's write.
const LENIENCE: Duration = Duration::from_millis(100);

thread_local! {
    static IS_RELAXED: std::cell::Cell<bool> = const { std::cell::Cell::new(false) };
}

/// Within `work`, a version of a cluster may be the last that this process read, if that was a moment
/// ago. It is for work that follows the log, or that has just read a version itself.
pub fn relaxed<T>(work: impl FnOnce() -> T) -> T {
    struct Restore(bool);
    impl Drop for Restore {
        fn drop(&mut self) {
            IS_RELAXED.set(self.0);
        }
    }
    let _restore = Restore(IS_RELAXED.replace(true));
    work()
}

/// One state of the whole store. The default is the state before any write.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Version {
    pub map_epoch: u64,
    /// One for each database, home first.
    pub positions: Vec<Position>,
}

/// How far one database's log had come.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Position {
    /// Random. It tells this log from another store's, and from a copy that has gone its own way.
    pub epoch: u64,
    pub added_id: AddedId,
}

/// All that a reader of the log has had: a version, and perhaps part of the load that comes next.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Cursor {
    pub version: Version,
    /// Of the commit just after the version: one of its spans, and the next cell there.
    pub(crate) within: Option<(usize, AddedId)>,
}

impl Position {
    pub(crate) fn start(epoch: u64) -> Self {
        Self { epoch, added_id: AddedId(0) }
    }
}

impl Cursor {
    /// The latest that neither has passed.
    pub(crate) fn earlier(&self, other: &Self) -> Self {
        let place = |own: &Self| (own.version.commit_number(), own.within);
        let pairs = self.version.positions.iter().zip(&other.version.positions);
        let positions =
            pairs.map(|(a, b)| std::cmp::min_by_key(*a, *b, |own| own.added_id)).collect();
        Self {
            version: Version { positions, ..self.version },
            within: place(self).min(place(other)).1,
        }
    }
}

impl Version {
    /// The version holds the commits of this number and below.
    pub fn commit_number(&self) -> AddedId {
        self.added_id(0)
    }

    pub(crate) fn added_id(&self, database: usize) -> AddedId {
        self.positions.get(database).map(|position| position.added_id).unwrap_or_default()
    }

    /// Whether `later` holds all that this does.
    pub fn is_within(&self, later: &Self) -> bool {
        (0..self.positions.len()).all(|number| self.added_id(number) <= later.added_id(number))
    }

    /// The same logs, before any write.
    pub fn emptied(&self) -> Self {
        let start = |position: &Position| Position::start(position.epoch);
        Self { positions: self.positions.iter().map(start).collect(), ..*self }
    }

    /// For the version of a commit: the state without that commit.
    pub fn before_commit(&self) -> Self {
        let mut before = self.clone();
        if let Some(home) = before.positions.first_mut() {
            home.added_id.0 = home.added_id.0.saturating_sub(1);
        }
        before
    }
}

impl From<Version> for Cursor {
    fn from(version: Version) -> Self {
        Self { version, within: None }
    }
}

impl Store {
    /// Holds every write that was acknowledged before the call. Home is read first, so that the
    /// others have reached whatever its commits name.
    pub fn version(&self) -> Result<Version> {
        if IS_RELAXED.get() { self.lenient_version() } else { self.databases.version() }
    }

    /// The same, even within [`relaxed`].
    pub fn strict_version(&self) -> Result<Version> {
        self.databases.version()
    }

    /// Holds this process's own writes, and all but the very latest of others.
    pub(crate) fn lenient_version(&self) -> Result<Version> {
        let since = Instant::now().checked_sub(LENIENCE).max(*self.signal.written.lock());
        self.databases.version_since(since).map_or_else(|| self.databases.version(), Ok)
    }

    /// Where an epoch of a log ends, if the log has had it.
    fn end_of(&self, database: usize, epoch: u64, head: &Version) -> Result<Option<AddedId>> {
        Ok(match head.positions.get(database) {
            Some(head) if head.epoch == epoch => Some(head.added_id),
            Some(_) => self.databases[database]
                .epochs()?
                .iter()
                .find(|own| own.0 == epoch)
                .map(|own| own.1),
            None => None,
        })
    }

    /// Takes a cursor back over any writes that a log has lost, whose ids others now have.
    pub(crate) fn salvage(&self, cursor: &Cursor, head: &Version) -> Result<Cursor> {
        let mut cursor = cursor.clone();
        for (number, (own, now)) in
            cursor.version.positions.iter_mut().zip(&head.positions).enumerate()
        {
            // The cursor may be of an epoch that began after the head was read.
            if own.epoch != now.epoch {
                let end = self.end_of(number, own.epoch, &self.databases.version()?)?;
                own.added_id = own.added_id.min(end.unwrap_or_default());
            }
        }
        Ok(cursor)
    }

    /// Refuses a version that this store does not hold, which would otherwise name other data.
    pub fn check(&self, version: &Version) -> Result<()> {
        let is_held_by = |head: &Version| {
            let mut ends = version.positions.iter().enumerate();
            ends.try_fold(
                (1..=head.map_epoch).contains(&version.map_epoch),
                |all, (number, named)| {
                    Ok::<_, StoreError>(
                        all && self.end_of(number, named.epoch, head)? >= Some(named.added_id),
                    )
                },
            )
        };
        // A cluster may have had fewer sets.
        let is_whole = self.cluster().is_some() || version.positions.len() == self.databases.len();
        let known = *version == Version::default()
            || self.databases.version_since(None).map_or(Ok(false), |head| is_held_by(&head))?
            || (is_whole && is_held_by(&self.databases.version()?)?);
        known.then_some(()).ok_or_else(|| {
            invalid!(
                "this store has no version {version}: it is of another store, or of writes that a \
                 restore left behind; `cellcube log` lists some that it has"
            )
        })
    }

    /// The times of the last writes that a version holds; `None` if this store does not hold it. They
    /// tell a store from a copy of its files that has since taken other writes.
    pub fn fingerprint(&self, version: &Version) -> Result<Option<Vec<i64>>> {
        if !self.has_cursor(&version.clone().into())? {
            return Ok(None);
        }
        let commit = Some(self.last_commit(version)?).filter(|number| number.0 > 0);
        let mut times = Vec::from_iter(
            commit.map(|number| self.commit(number)).transpose()?.map(|own| own.time),
        );
        let (pick, one) =
            (Pick { columns: Vec::new(), shards: Shards::All }, Amount { cells: 1, bytes: 1 });
        for (database, &Position { added_id: last, .. }) in
            self.databases.iter().zip(&version.positions)
        {
            let (cells, _) =
                database.scan(&pick, (AddedId(last.0.saturating_sub(1)), last), one)?;
            times.extend(cells.iter().map(|cell| cell.created_at));
        }
        Ok(Some(times))
    }

    /// For each database, the added id and the time of the last cell that was put in a column.
    pub fn last_puts(&self, column: &str, until: &Version) -> Result<Vec<(AddedId, i64)>> {
        let all = self.databases.iter().enumerate();
        all.map(|(number, own)| {
            Ok(own.last_put(column, until.added_id(number))?.unwrap_or_default())
        })
        .collect()
    }

    /// What the store knew at `time`, in microseconds since 1970.
    pub fn version_at(&self, time: i64) -> Result<Version> {
        if time > now() {
            return Err(invalid!("that time is still to come; give a past one, or none for now"));
        }
        let mut version = self.version()?;
        for (database, position) in self.databases.iter().zip(&mut version.positions) {
            position.added_id = database.last_added(time, position.added_id)?;
        }
        Ok(version)
    }

    /// Moves a version on to the moment at which the log's next cell became visible.
    pub fn move_to(&self, version: &mut Version, cell: &Cell) -> Result<()> {
        match cell.origin {
            Origin::Loaded { .. } => *version = self.commit(AddedId(cell.ref_key))?.version,
            _ => {
                self.databases.widen(version);
                let log = self.databases.map().log_of(cell.row_key, cell.added_id);
                version.positions[log].added_id = cell.added_id
            }
        }
        Ok(())
    }

    /// Refuses a cursor that is not of this store's log.
    pub fn check_cursor(&self, cursor: &Cursor) -> Result<()> {
        let mut needed = cursor.version.clone();
        if let (Some(_), Some(home)) = (cursor.within, needed.positions.first_mut()) {
            home.added_id.0 += 1;
        }
        self.check(&needed)
    }

    pub(crate) fn has_cursor(&self, cursor: &Cursor) -> Result<bool> {
        match self.check_cursor(cursor) {
            Err(StoreError::Invalid(_)) => Ok(false),
            other => other.map(|()| true),
        }
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.map_epoch)?;
        self.positions.iter().try_for_each(|at| write!(f, "-{:08x}.{}", at.epoch, at.added_id.0))
    }
}

impl fmt::Display for Cursor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.version.fmt(f)?;
        self.within.iter().try_for_each(|(span, next)| write!(f, "_{span}.{}", next.0))
    }
}

fn added_id(text: &str) -> Option<AddedId> {
    text.parse().ok().filter(|&id| id <= MAX_ADDED_ID).map(AddedId)
}

impl FromStr for Version {
    type Err = ();

    fn from_str(text: &str) -> std::result::Result<Self, ()> {
        let position = |part: &str| {
            let (epoch, id) = part.split_once('.')?;
            Some(Position {
                epoch: u32::from_str_radix(epoch, 16).ok()?.into(),
                added_id: added_id(id)?,
            })
        };
        let (map_epoch, positions) = text.split_once('-').ok_or(())?;
        let positions = positions.split('-').map(position).collect::<Option<_>>().ok_or(())?;
        Ok(Self { map_epoch: map_epoch.parse().map_err(drop)?, positions })
    }
}

impl FromStr for Cursor {
    type Err = ();

    fn from_str(text: &str) -> std::result::Result<Self, ()> {
        let Some((version, within)) = text.split_once('_') else {
            return text.parse::<Version>().map(Self::from);
        };
        let (span, next) = within.split_once('.').ok_or(())?;
        let within = (span.parse().map_err(drop)?, added_id(next).ok_or(())?);
        Ok(Self { version: version.parse()?, within: Some(within) })
    }
}
