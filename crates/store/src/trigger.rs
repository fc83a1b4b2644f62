//! A trigger's offset in the log, its failures, and the cells that it has parked.
//!
//! Invariant: the offset passes a cell only in the transaction that acknowledges or parks it. Those
//! transactions need not be durable, since losing one only sends its cells again.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use serde::{Deserialize, Serialize};

use crate::backend::{Durability, Held, Hold, Records, Result, Transaction, prefixed};
use crate::cell::{Cell, RowKey, now};
use crate::error::{StoreError, invalid};
use crate::log::Filter;
use crate::records::{self, PARKED, RESENT, TRIGGER};
use crate::store::Store;
use crate::version::{Cursor, Version};

const FIRST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);
const MAX_ERROR_CHARS: usize = 500;

pub struct Trigger<'a> {
    pub store: &'a Store,
    pub name: String,
    pub filter: Filter,
    /// Its offset, until it has saved one.
    pub start: Cursor,
    /// The most cells in a delivery.
    pub batch: usize,
    /// How often a cell is refused before it is parked.
    pub attempts: u32,
    /// The version for which the filter was made.
    pub until: Version,
}

pub enum Next {
    /// Answer with [`Trigger::acknowledge`] or [`Trigger::fail`].
    Deliver(Vec<Cell>, Receipt),
    /// It is backing off.
    Pause(Duration),
    Idle,
}

/// Why a delivery failed.
#[derive(Clone, Debug)]
pub enum Failure {
    /// The cells may be to blame.
    Refused(String),
    /// They are not, so none is parked for it.
    Unreachable(String),
}

/// Names one delivery. Its text is opaque to users.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Receipt {
    trigger: String,
    turn: u64,
    sent: Sent,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
enum Sent {
    Log { next: Cursor, cells: usize, first: (RowKey, String, u64) },
    Again(u64),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Parked {
    pub id: u64,
    pub row_key: RowKey,
    pub column: String,
    pub ref_key: u64,
    /// Microseconds since 1970, UTC.
    pub parked_at: i64,
    pub error: String,
}

#[derive(Clone, Debug)]
pub struct TriggerStatus {
    pub offset: Cursor,
    pub lag: u64,
    /// When the first cell that waits was created.
    pub oldest: Option<i64>,
    pub parked: u64,
    pub last_error: Option<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
struct State {
    offset: Cursor,
    /// Rises with each answer and each rewind, which makes earlier receipts void.
    turn: u64,
    /// The receipt of the last acknowledgement.
    acknowledged: Option<String>,
    /// In a row, of any kind.
    failures: u32,
    /// Of the first cell, sent alone.
    refusals: u32,
    /// Cells of a refused delivery that are still to go one by one, to find the one to blame.
    singles: usize,
    not_before: i64,
    last_error: Option<String>,
    last_parked: u64,
}

impl Trigger<'_> {
    /// The right to deliver, which one process has at a time. `None` if another has it.
    pub fn lease(&self) -> Result<Option<Hold>> {
        self.store.home().hold(Held::Trigger(&self.name))
    }

    pub fn next(&self) -> Result<Next> {
        let records = self.store.home().records()?;
        let state = self.state(&*records)?;
        let again: Vec<Parked> = records::first(&*records, &prefixed(&self.prefix(RESENT)), 1)?;
        drop(records);
        // A longer wait than any that is set means that the clock has been put back.
        let wait = u64::try_from(state.not_before - now()).map(Duration::from_micros);
        if let Some(wait) = wait.ok().filter(|&wait| wait <= LONGEST_PAUSE) {
            return Ok(Next::Pause(wait));
        }
        let receipt = |sent| Receipt { trigger: self.name.clone(), turn: state.turn, sent };
        if let Some(parked) = again.first() {
            return Ok(Next::Deliver(vec![self.cell_of(parked)?], receipt(Sent::Again(parked.id))));
        }
        let limit = if state.singles > 0 { 1 } else { self.batch };
        let offset = self.store.salvage(&state.offset, &self.until)?;
        let page = self.store.read_log(&self.filter, &offset, &self.until, limit)?;
        let Some(first) = page.cells.first() else {
            if page.is_worth_saving() || self.is_of_old_epoch(&state.offset) {
                self.change(Durability::Staged, |_, current| {
                    if current.offset == state.offset {
                        current.offset = page.next;
                    }
                    Ok(())
                })?;
            }
            return Ok(Next::Idle);
        };
        let first = (first.row_key, first.column.clone(), first.ref_key);
        let sent = Sent::Log { next: page.next, cells: page.cells.len(), first };
        Ok(Next::Deliver(page.cells, receipt(sent)))
    }

    /// The same acknowledgement again is harmless.
    pub fn acknowledge(&self, receipt: &Receipt) -> Result<()> {
        self.check(receipt)?;
        self.change(Durability::Staged, |transaction, state| {
            if state.acknowledged == Some(receipt.to_string()) {
                return Ok(());
            }
            state.take_turn(receipt)?;
            (state.acknowledged, state.failures, state.last_error) =
                (Some(receipt.to_string()), 0, None);
            match &receipt.sent {
                Sent::Log { next, .. } => state.pass(next),
                Sent::Again(id) => transaction.set(&self.key(RESENT, *id), None)?,
            }
            Ok(())
        })
    }

    pub fn fail(&self, receipt: &Receipt, failure: &Failure) -> Result<()> {
        self.check(receipt)?;
        let (Failure::Refused(error) | Failure::Unreachable(error)) = failure;
        let error: String = error.chars().take(MAX_ERROR_CHARS).collect();
        self.change(Durability::Staged, |transaction, state| {
            state.take_turn(receipt)?;
            state.last_error = Some(error.clone());
            let parked = match (failure, &receipt.sent) {
                (Failure::Unreachable(_), _) => None,
                (_, Sent::Again(id)) => {
                    let parked = records::get(transaction.records(), &self.key(RESENT, *id))?;
                    transaction.set(&self.key(RESENT, *id), None)?;
                    parked.map(|parked| Parked { error, parked_at: now(), ..parked })
                }
                (_, Sent::Log { cells: cells @ 2.., .. }) => {
                    state.singles = *cells;
                    None
                }
                (_, Sent::Log { next, first, .. }) => {
                    (state.refusals, state.singles) = (state.refusals + 1, state.singles.max(1));
                    (state.refusals >= self.attempts).then(|| {
                        state.pass(next);
                        state.last_parked += 1;
                        let (row_key, column, ref_key) = first.clone();
                        Parked {
                            id: state.last_parked,
                            row_key,
                            column,
                            ref_key,
                            parked_at: now(),
                            error,
                        }
                    })
                }
            };
            let Some(parked) = parked else {
                let pause = FIRST_PAUSE.saturating_mul(2_u32.saturating_pow(state.failures));
                state.not_before = now() + pause.min(LONGEST_PAUSE).as_micros() as i64;
                state.failures = state.failures.saturating_add(1);
                return Ok(());
            };
            state.failures = 0;
            transaction.set(&self.key(PARKED, parked.id), Some(&records::encode(&parked)))
        })
    }

    pub fn rewind(&self, to: &Cursor) -> Result<()> {
        self.store.check_cursor(to)?;
        let mut transaction = self.store.home().begin(Durability::Staged)?;
        if let Err(StoreError::Damaged(_)) = self.state(transaction.records()) {
            // The clock gives numbers that no earlier receipt or parked cell has had.
            let fresh = now().cast_unsigned();
            let state =
                State { offset: to.clone(), turn: fresh, last_parked: fresh, ..State::default() };
            transaction.set(&self.prefix(TRIGGER), Some(&records::encode(&state)))?;
        }
        transaction.commit()?;
        self.change(Durability::Durable, |_, state| {
            let (turn, last_parked) = (state.turn + 1, state.last_parked);
            *state = State { offset: to.clone(), turn, last_parked, ..State::default() };
            Ok(())
        })
    }

    /// Those with an id above `after`, in order.
    pub fn parked(&self, after: u64, limit: usize) -> Result<Vec<Parked>> {
        let keys = self.key(PARKED, after.saturating_add(1))..prefixed(&self.prefix(PARKED)).end;
        records::first(&*self.store.home().records()?, &keys, limit)
    }

    /// Takes cells out of the parked ones, all if `ids` is empty, and says how many. With `resend`
    /// each is delivered once more, and parked again if it is refused.
    pub fn unpark(&self, ids: &[u64], resend: bool) -> Result<usize> {
        self.change(Durability::Durable, |transaction, state| {
            let (all, stored) = (prefixed(&self.prefix(PARKED)), transaction.records());
            let one = |&id: &u64| {
                records::get(stored, &self.key(PARKED, id))?.ok_or_else(|| {
                    invalid!(
                        "`{0}` has no parked cell {id}; see `cellcube triggers parked {0}`",
                        self.name
                    )
                })
            };
            let chosen: Vec<Parked> = match ids {
                [] => records::first(stored, &all, usize::MAX)?,
                _ => ids.iter().map(one).collect::<Result<_>>()?,
            };
            for parked in &chosen {
                transaction.set(&self.key(PARKED, parked.id), None)?;
                let body = resend.then(|| records::encode(parked));
                transaction.set(&self.key(RESENT, parked.id), body.as_deref())?;
            }
            state.not_before = 0;
            Ok(chosen.len())
        })
    }

    pub fn status(&self) -> Result<TriggerStatus> {
        let records = self.store.home().records()?;
        let State { offset, last_error, .. } = self.state(&*records)?;
        let offset = self.store.salvage(&offset, &self.until)?;
        let count = |kind| records::count(&*records, &prefixed(&self.prefix(kind)));
        let first = self.store.read_log(&self.filter, &offset, &self.until, 1)?.cells.pop();
        Ok(TriggerStatus {
            lag: self.store.lag(&self.filter, &offset, &self.until)? + count(RESENT)?,
            oldest: first.map(|cell| cell.created_at),
            parked: count(PARKED)?,
            last_error,
            offset,
        })
    }

    fn is_of_old_epoch(&self, offset: &Cursor) -> bool {
        offset
            .version
            .positions
            .iter()
            .zip(&self.until.positions)
            .any(|(own, now)| own.epoch != now.epoch)
    }

    fn cell_of(&self, parked: &Parked) -> Result<Cell> {
        let Parked { id, row_key, column, ref_key, .. } = parked;
        let cell = self.store.cell(*row_key, column, *ref_key, &self.store.version()?)?;
        cell.ok_or_else(|| {
            StoreError::Damaged(format!("parked cell {id} of `{}` is missing", self.name))
        })
    }

    fn check(&self, receipt: &Receipt) -> Result<()> {
        match &receipt.sent {
            _ if receipt.trigger != self.name => Err(invalid!("the receipt is of another trigger")),
            Sent::Log { next, .. } => self.store.check_cursor(next),
            Sent::Again(_) => Ok(()),
        }
    }

    fn state(&self, records: &dyn Records) -> Result<State> {
        let fresh = || State { offset: self.start.clone(), ..State::default() };
        let Some(body) = records.get(&self.prefix(TRIGGER))? else { return Ok(fresh()) };
        records::decode(&body).map_err(|_| {
            let name = &self.name;
            StoreError::Damaged(format!(
                "the offset of the trigger `{name}` cannot be read (`cellcube triggers rewind` sets it anew)"
            ))
        })
    }

    fn change<T>(
        &self,
        durability: Durability,
        change: impl FnOnce(&mut dyn Transaction, &mut State) -> Result<T>,
    ) -> Result<T> {
        let mut transaction = self.store.home().begin(durability)?;
        let mut state = self.state(transaction.records())?;
        let result = change(&mut *transaction, &mut state)?;
        transaction.set(&self.prefix(TRIGGER), Some(&records::encode(&state)))?;
        transaction.commit()?;
        Ok(result)
    }

    fn prefix(&self, kind: u8) -> Vec<u8> {
        [&[kind], self.name.as_bytes(), &[0]].concat()
    }

    fn key(&self, kind: u8, id: u64) -> Vec<u8> {
        [&self.prefix(kind), &id.to_be_bytes()[..]].concat()
    }
}

impl State {
    fn take_turn(&mut self, receipt: &Receipt) -> Result<()> {
        if self.turn != receipt.turn {
            return Err(StoreError::StaleReceipt);
        }
        self.turn += 1;
        Ok(())
    }

    fn pass(&mut self, next: &Cursor) {
        (self.offset, self.refusals) = (next.clone(), 0);
        self.singles = self.singles.saturating_sub(1);
    }
}

impl fmt::Display for Receipt {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&URL_SAFE_NO_PAD.encode(rmp_serde::to_vec(self).expect("it is plain data")))
    }
}

impl FromStr for Receipt {
    type Err = StoreError;

    fn from_str(text: &str) -> Result<Self> {
        let bytes = URL_SAFE_NO_PAD.decode(text).unwrap_or_default();
        let unknown = |_| invalid!("that is no receipt; give the one that came with the cells");
        rmp_serde::from_slice(&bytes).map_err(unknown)
    }
}
