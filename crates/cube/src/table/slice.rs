//! A slice of a table. It may be closed: its rows are then in a checkpoint or in the log, and take
//! no memory until a query asks for them.

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow::array::{BooleanArray, UInt32Array};
use arrow::compute::{filter, take};
use parking_lot::Mutex;

use super::{Follower, Heat, LiveSegment, Serials, Table, next_stamp};
use crate::catalog::SliceKey;
use crate::checkpoint::{Checked, SavedSlice};
use crate::codec::decode_keys;
use crate::scan::{Expr, truths};
use crate::schema::TableSchema;
use crate::{CubeError, Result};

/// Oldest first. Each has at least one live row.
pub(crate) type Segments = Arc<[LiveSegment]>;

#[derive(Clone, Debug)]
pub(crate) struct Slice {
    pub heat: Arc<Heat>,
    pub rows: Rows,
}

#[derive(Clone, Debug)]
pub(crate) enum Rows {
    /// The table's follower has them, and may change them.
    Held(Open),
    /// Every table that shares this has the same rows in it.
    Stored(Arc<Stored>),
}

#[derive(Clone, Debug)]
pub(crate) struct Open {
    /// Slices of one lineage give a row the same serial.
    pub lineage: u64,
    pub parts: Segments,
}

#[derive(Debug, Default)]
pub(crate) struct Stored {
    /// `None` if only the log has it.
    pub saved: Mutex<Option<Arc<SavedSlice>>>,
    open: Mutex<Option<(Open, Checked)>>,
    /// Held while it is opened, so that those who wait share the work.
    opening: Mutex<()>,
}

impl Slice {
    /// `None` while it is closed. Its vectors may not have been checked: see [`Table::open`].
    pub fn peek(&self) -> Option<Open> {
        match &self.rows {
            Rows::Held(open) => Some(open.clone()),
            Rows::Stored(stored) => stored.get(Checked::Scalars),
        }
    }

    /// `None` unless all of it may be read.
    pub fn ready(&self) -> Option<Open> {
        match &self.rows {
            Rows::Held(open) => Some(open.clone()),
            Rows::Stored(stored) => stored.get(Checked::All),
        }
    }

    pub fn saved(&self) -> Option<Arc<SavedSlice>> {
        if let Rows::Stored(stored) = &self.rows { stored.saved.lock().clone() } else { None }
    }
}

impl Stored {
    pub fn new(saved: Option<Arc<SavedSlice>>) -> Arc<Self> {
        Arc::new(Self { saved: Mutex::new(saved), ..Self::default() })
    }

    /// Says whether it was open. Whoever is reading it goes on.
    pub fn close(&self) -> bool {
        let open = self.saved.lock().is_some().then(|| self.open.lock().take());
        open.flatten().is_some()
    }

    fn get(&self, wanted: Checked) -> Option<Open> {
        let open = self.open.lock();
        open.as_ref().filter(|(_, checked)| *checked >= wanted).map(|(open, _)| open.clone())
    }

    /// Its serials start from 0, below any that a follower gives.
    fn set(&self, parts: impl IntoIterator<Item = LiveSegment>, checked: Checked) -> Open {
        let mut next = 0;
        let numbered = parts.into_iter().map(|part| {
            next += part.live.len() as u64;
            LiveSegment { serials: Serials::From(next - part.live.len() as u64), ..part }
        });
        let open = Open { lineage: next_stamp(), parts: numbered.collect() };
        self.open.lock().insert((open, checked)).0.clone()
    }
}

impl Table {
    /// The slices for which these conditions on the slicers hold.
    pub(crate) fn slices_meeting(
        &self,
        schema: &TableSchema,
        conditions: &[Expr],
    ) -> Result<Vec<&SliceKey>> {
        let keys = Vec::from_iter(self.slices.keys());
        if conditions.is_empty() {
            return Ok(keys);
        }
        let values = decode_keys(schema, &schema.slicers, keys.iter().copied())?;
        let of = |id: &usize| {
            &values[schema.slicers.iter().position(|own| own == id).expect("a slicer")]
        };
        let mut left = UInt32Array::from_iter_values(0..keys.len() as u32);
        for condition in conditions {
            if left.is_empty() {
                break;
            }
            let inputs = condition.columns().iter().map(|id| Ok(take(of(id), &left, None)?));
            let passed = truths(&condition.evaluate(inputs.collect::<Result<_>>()?, left.len())?);
            left = filter(&left, &BooleanArray::from(passed))?.to_data().into();
        }
        Ok(left.values().iter().map(|&at| keys[at as usize]).collect())
    }

    /// The rows of some of its slices. Those that no sound checkpoint has are read from the log.
    pub(crate) fn open(&self, keys: &[&SliceKey], wanted: Checked) -> Result<Vec<Open>> {
        if self.spread.is_some() {
            let name = &self.info.schema.name;
            return Err(CubeError::Invalid(format!(
                "`{name}` is spread over the workers, and cannot be read so"
            )));
        }
        let from_checkpoint = |key: &&SliceKey| match &self.slices[*key].rows {
            Rows::Held(open) => Ok(Some(open.clone())),
            Rows::Stored(stored) => self.open_saved(stored, wanted),
        };
        let mut all = keys.iter().map(from_checkpoint).collect::<Result<Vec<_>>>()?;
        if all.iter().any(Option::is_none) {
            let _turn = self.home().rebuilding.lock();
            let pairs = keys.iter().zip(&mut all).filter(|(_, open)| open.is_none());
            let lacking = pairs.filter_map(|(&key, open)| {
                *open = self.slices[key].ready();
                open.is_none().then_some((key, open))
            });
            self.rebuild(lacking.collect())?;
        }
        Ok(all.into_iter().flatten().collect())
    }

    fn open_saved(&self, stored: &Stored, wanted: Checked) -> Result<Option<Open>> {
        if let Some(open) = stored.get(wanted) {
            return Ok(Some(open));
        }
        let (_turn, home) = (stored.opening.lock(), self.home());
        let (open, saved) = (stored.get(wanted), stored.saved.lock().clone());
        let (None, Some(saved)) = (&open, saved) else { return Ok(open) };
        let so_far = stored.get(Checked::Scalars);
        let checked = if so_far.is_some() { Checked::Scalars } else { Checked::Nothing };
        let opened = saved.check(checked, wanted).and_then(|checked| match so_far {
            Some(open) => Ok(stored.open.lock().insert((open, checked)).0.clone()),
            None => {
                Ok(stored.set(saved.open(&self.info.schema.kinds(), self.placement())?, checked))
            }
        });
        home.note_arrangement();
        match opened {
            Err(CubeError::Checkpoint(fault)) => {
                home.discard(&self.info.schema, &fault);
                (*stored.saved.lock(), *stored.open.lock()) = (None, None);
                Ok(None)
            }
            other => other.map(Some),
        }
    }

    fn rebuild(&self, lacking: Vec<(&SliceKey, &mut Option<Open>)>) -> Result<()> {
        match &self.origin {
            _ if lacking.is_empty() => return Ok(()),
            Some(origin) => return origin.rebuild(lacking),
            None => {}
        }
        let (home, keys) =
            (self.home(), BTreeSet::from_iter(lacking.iter().map(|(key, _)| (*key).clone())));
        let changes = home.logged(&self.info, Default::default())?;
        let follower = Follower::new(home, &self.info.schema, self.placement().clone());
        let mut info = self.info.clone();
        info.misfits = Arc::default();
        let rebuilt = follower.only(keys).reach(&info, &changes, &self.version)?;
        for (key, open) in lacking {
            let lost = || CubeError::damaged("a slice", "the log has none of its rows");
            let parts = rebuilt.slices.get(key).and_then(Slice::ready).map(|open| open.parts);
            // All of a slice's rows may be in other parts.
            let parts = parts.or_else(|| home.part.as_ref().map(|_| [].into())).ok_or_else(lost)?;
            if let Rows::Stored(stored) = &self.slices[key].rows {
                *open = Some(stored.set(parts.iter().cloned(), Checked::All));
            }
        }
        home.note_arrangement();
        Ok(())
    }
}
