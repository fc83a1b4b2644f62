//! Reads the messages of PostgreSQL's `pgoutput`, in version 1 of its protocol.

use bytes::Buf;

use super::Result;
use super::catalog::{Relation, plain};
use crate::feeds::replica::{Changes, Field, Mirror, Row};
use crate::tasks::Fault;

/// From 1970 to 2000, where PostgreSQL's time begins.
const EPOCH_MICROS: i64 = 946_684_800_000_000;

/// The transactions that the copy has seen, some of which the slot has too.
pub(super) struct Snapshot {
    first_unseen: u32,
    running: Vec<u32>,
    /// None of them commits past this position. Further on, their numbers may come round again.
    until: u64,
}

pub(super) struct Decoder<'a> {
    relation: &'a Relation,
    snapshot: Snapshot,
    /// The end of the last whole transaction.
    pub position: u64,
    /// Of a transaction.
    pub is_inside: bool,
    is_wanted: bool,
    /// For each field of a tuple, its place in a row. `None` while the log's columns are not ours.
    places: Option<Vec<Option<usize>>>,
}

impl Snapshot {
    /// `xmin:xmax:running position`
    pub fn parse(text: &str) -> Option<Self> {
        let (snapshot, until) = text.split_once(' ')?;
        let (xmax, running) = snapshot.split_once(':')?.1.split_once(':')?;
        let short = |xid: &str| Some(xid.parse::<u64>().ok()? as u32);
        let running = running.split(',').filter_map(short).collect();
        Some(Self { first_unseen: short(xmax)?, running, until: until.parse().ok()? })
    }

    fn has(&self, xid: u32, commit: u64) -> bool {
        let is_earlier = xid.wrapping_sub(self.first_unseen).cast_signed() < 0;
        commit < self.until && is_earlier && !self.running.contains(&xid)
    }
}

impl<'a> Decoder<'a> {
    pub fn new(relation: &'a Relation, snapshot: Snapshot, position: u64) -> Self {
        Self { relation, snapshot, position, is_inside: false, is_wanted: false, places: None }
    }

    /// Gives the reason, if the log cannot say what has become of the table.
    pub fn take(
        &mut self,
        mut message: &[u8],
        changes: &mut Changes<'_>,
    ) -> Result<Option<&'static str>> {
        let body = &mut message;
        match body.try_get_u8()? {
            b'B' => {
                let (commit, _time, xid) =
                    (body.try_get_u64()?, body.try_get_i64()?, body.try_get_u32()?);
                (self.is_inside, self.is_wanted) =
                    (true, commit >= self.position && !self.snapshot.has(xid, commit));
            }
            b'C' => {
                let (_flags, _commit) = (body.try_get_u8()?, body.try_get_u64()?);
                (self.is_inside, self.position) = (false, self.position.max(body.try_get_u64()?));
                changes.time = Some(body.try_get_i64()?.saturating_add(EPOCH_MICROS));
            }
            b'R' if body.try_get_u32()? == self.relation.oid => {
                self.places = places(body, changes.mirror)?
            }
            b'T' if self.is_wanted => {
                let (count, _options) = (body.try_get_u32()?, body.try_get_u8()?);
                for _ in 0..count {
                    if body.try_get_u32()? == self.relation.oid {
                        return Ok(Some("the table has been emptied"));
                    }
                }
            }
            kind @ (b'I' | b'U' | b'D')
                if self.is_wanted && body.try_get_u32()? == self.relation.oid =>
            {
                return self.change(kind, body, changes);
            }
            _ => {}
        }
        Ok(None)
    }

    fn change(
        &self,
        kind: u8,
        body: &mut &[u8],
        changes: &mut Changes<'_>,
    ) -> Result<Option<&'static str>> {
        let Some(places) = &self.places else {
            return Ok(Some("the log has other columns, or another key"));
        };
        let (mut old, mut new) = (None, None);
        while body.has_remaining() {
            let is_new = body.try_get_u8()? == b'N';
            *(if is_new { &mut new } else { &mut old }) = Some(self.tuple(body, places)?);
        }
        let known = |field| if let Field::Is(text) = field { text } else { None };
        let old: Option<Row> = old.map(|fields| fields.into_iter().map(known).collect());
        let is_whole = match (kind, old, new) {
            (b'D', Some(old), _) => {
                changes.delete(&old);
                true
            }
            (_, old, Some(new)) => changes.update(old, new)?,
            _ => false,
        };
        Ok(match is_whole {
            true => changes.is_overfull().then_some("a transaction is very large"),
            false => Some("the log changes a row that the table lacks"),
        })
    }

    fn tuple(&self, body: &mut &[u8], places: &[Option<usize>]) -> Result<Vec<Field>> {
        let mut fields = vec![Field::Is(None); self.relation.types.len()];
        for at in 0..usize::from(body.try_get_u16()?) {
            let (kind, place) = (body.try_get_u8()?, places.get(at).copied().flatten());
            let length = if kind == b't' { body.try_get_u32()? as usize } else { 0 };
            let bytes = body.split_off(..length).ok_or_else(unreadable)?;
            let Some(place) = place else { continue };
            fields[place] = match kind {
                b'n' => Field::Is(None),
                b'u' => Field::Unchanged,
                _ => Field::Is(Some(plain(
                    &self.relation.types[place],
                    str::from_utf8(bytes).map_err(|_| unreadable())?,
                ))),
            };
        }
        Ok(fields)
    }
}

/// `None` unless the relation has each column that is wanted, and names its rows by the key.
fn places(body: &mut &[u8], mirror: &Mirror) -> Result<Option<Vec<Option<usize>>>> {
    let (_schema, _table, _identity) = (name(body)?, name(body)?, body.try_get_u8()?);
    let (shape, mut places) = (&mirror.shape, Vec::new());
    for _ in 0..body.try_get_u16()? {
        let (flags, title, _type_and_modifier) =
            (body.try_get_u8()?, name(body)?, body.try_get_u64()?);
        let place = shape.columns.iter().position(|column| column.title.as_bytes() == title);
        let is_usable =
            |place: &usize| mirror.wants(*place) && (flags & 1 == 1 || !shape.key.contains(place));
        places.push(place.filter(is_usable));
    }
    Ok((places.iter().flatten().count() == mirror.places.iter().flatten().count())
        .then_some(places))
}

fn name<'a>(body: &mut &'a [u8]) -> Result<&'a [u8]> {
    let end = memchr::memchr(0, body).ok_or_else(unreadable)?;
    Ok(&body.split_off(..=end).ok_or_else(unreadable)?[..end])
}

fn unreadable() -> Fault {
    Fault::Lasting("PostgreSQL's log has a message that cannot be read; give the feed a `schedule` for full copies".to_owned())
}

impl From<bytes::TryGetError> for Fault {
    fn from(_: bytes::TryGetError) -> Self {
        unreadable()
    }
}
