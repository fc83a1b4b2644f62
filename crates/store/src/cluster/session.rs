//! A connection with an open transaction, and the records as it sees them.

use std::ops::Range;
use std::sync::{Arc, Weak};

use parking_lot::{Mutex, MutexGuard};

use super::Cluster;
use super::mysql::{HEAD, Head, Link, hex};
use crate::backend::{RecordVisitor, Records, Result};

/// Pages start small, since most visitors stop early.
const FIRST_PAGE: usize = 32;
const LARGEST_PAGE: usize = 1024;

/// Those of a process. While it lives they are pinged, so only a frozen one loses its locks.
#[derive(Default)]
pub(super) struct Sessions(Mutex<Vec<Weak<Mutex<Link>>>>);

pub(super) struct Session(Arc<Mutex<Link>>);

impl Sessions {
    pub fn keep(&self, mut link: Link) -> Session {
        link.in_transaction = true;
        let (link, mut all) = (Arc::new(Mutex::new(link)), self.0.lock());
        all.retain(|own| own.strong_count() > 0);
        all.push(Arc::downgrade(&link));
        Session(link)
    }

    pub fn ping(&self) {
        let all = self.0.lock().clone();
        for link in all.iter().filter_map(Weak::upgrade) {
            link.try_lock().into_iter().for_each(|mut link| link.ping());
        }
    }
}

impl Session {
    pub fn link(&self) -> MutexGuard<'_, Link> {
        self.0.lock()
    }
}

impl Cluster {
    /// One unchanging view of a set's records.
    pub(super) fn view(&self, number: usize) -> Result<Session> {
        self.trip()?;
        let sql = format!(
            "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ;
             START TRANSACTION WITH CONSISTENT SNAPSHOT, READ ONLY; {HEAD}"
        );
        loop {
            let (needed, set) = (self.needed(number)?, &self.site(number)?.set);
            let ([rows], link) = set.linked(self.patience(), |link| link.results(&sql))?;
            let (session, head) = (self.sessions.keep(link), Head::of(rows)?);
            if head.has_reached(&needed) {
                return self.follow_map(head.map_epoch, self.patience()).map(|()| session);
            }
            self.head(number, self.patience())?;
        }
    }
}

impl Records for Session {
    fn get(&self, key: &[u8]) -> Result<Option<Vec<u8>>> {
        Ok(self
            .link()
            .select(&format!("SELECT body FROM records WHERE name = {}", hex(key)))?
            .pop())
    }

    fn range(
        &self,
        keys: &Range<Vec<u8>>,
        descending: bool,
        visit: &mut RecordVisitor<'_>,
    ) -> Result<()> {
        let (mut keys, mut limit) = (keys.clone(), FIRST_PAGE);
        loop {
            let (start, end) = (hex(&keys.start), hex(&keys.end));
            let page: Vec<(Vec<u8>, Vec<u8>)> = self.link().select(&format!(
                "SELECT name, body FROM records WHERE name >= {start} AND name < {end}
                 ORDER BY name {} LIMIT {limit}",
                if descending { "DESC" } else { "" }
            ))?;
            let is_stopped = page.iter().any(|(key, body)| visit(key, body).is_break());
            match page.last() {
                _ if is_stopped || page.len() < limit => return Ok(()),
                Some((last, _)) if descending => keys.end = last.clone(),
                Some((last, _)) => keys.start = [last, &[0][..]].concat(),
                None => return Ok(()),
            }
            limit = LARGEST_PAGE.min(4 * limit);
        }
    }
}
