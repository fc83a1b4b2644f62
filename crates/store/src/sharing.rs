//! Lets small loads that wait for the disk share one transaction, each with its own commit.
//!
//! A load is settled against the store as it stands, and cannot see those before it in its own
//! transaction. So only loads that cannot affect each other may share one: each adds cells and
//! nothing else, and since it was settled there has been no commit but such ones, of other keys.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use parking_lot::{FairMutex, Mutex};

use crate::backend::{Durability, Result};
use crate::batch::{Batch, Settlement};
use crate::cell::{AddedId, BatchId, NewCell, RowKey};
use crate::commit::{COMMIT_COLUMN, Commit};
use crate::put::MAX_REF_KEY;
use crate::store::Store;

/// With more keys than this to remember it starts afresh, and a few loads commit alone.
const REMEMBERED_KEYS: usize = 100_000;

/// While loads come side by side, a transaction begins at most this often, unless many are waiting.
/// Each costs a sync, and makes every table and rollup catch up.
const PERIOD: Duration = Duration::from_millis(8);
const MANY: usize = 16;
/// It does not wait on once this long has brought no other.
const LULL: Duration = Duration::from_millis(2);

pub(crate) struct Proposal {
    pub batch: BatchId,
    pub cells: Vec<NewCell>,
    pub commit: Commit,
    /// Home's position when it was settled.
    pub seen: AddedId,
}

/// The commit, or else the cells back.
pub(crate) type Verdict = Result<std::result::Result<Commit, Vec<NewCell>>>;

#[derive(Default)]
pub(crate) struct Sharing {
    waiting: Mutex<Vec<Proposal>>,
    /// Whoever holds it writes for all who wait. They take it in turn, and find their verdicts.
    turn: FairMutex<(HashMap<BatchId, Verdict>, Option<Streak>)>,
}

/// The latest commits, where all of them were made here.
struct Streak {
    after: AddedId,
    last: AddedId,
    /// The last of them that wrote each key.
    keys: HashMap<RowKey, AddedId>,
    /// When the last transaction began, if its loads had company.
    crowded: Option<Instant>,
}

impl Sharing {
    fn linger(&self, until: Instant) {
        let mut seen = 0;
        loop {
            let (waiting, left) =
                (self.waiting.lock().len(), until.saturating_duration_since(Instant::now()));
            if waiting == std::mem::replace(&mut seen, waiting) || waiting >= MANY || left.is_zero()
            {
                return;
            }
            std::thread::sleep(left.min(LULL));
        }
    }
}

impl Store {
    pub(crate) fn propose(&self, proposal: Proposal) -> Verdict {
        let own = proposal.batch;
        self.sharing.waiting.lock().push(proposal);
        let (verdicts, streak) = &mut *self.sharing.turn.lock();
        if !verdicts.contains_key(&own) {
            let mut batches = vec![own];
            streak
                .iter()
                .flat_map(|streak| streak.crowded)
                .for_each(|last| self.sharing.linger(last + PERIOD));
            match self.write_waiting(streak.take(), &mut batches) {
                Ok((all, longer)) => {
                    verdicts.extend(batches.into_iter().zip(all));
                    *streak = Some(longer);
                    self.signal.raise();
                }
                Err(error) => {
                    self.sharing.waiting.lock().retain(|waiting| waiting.batch != own);
                    verdicts.extend(batches.into_iter().map(|batch| (batch, Err(error.clone()))));
                }
            }
        }
        verdicts.remove(&own).expect("it has been written")
    }

    /// Puts in `batches` those that it has taken on.
    fn write_waiting(
        &self,
        streak: Option<Streak>,
        batches: &mut Vec<BatchId>,
    ) -> Result<(Vec<Verdict>, Streak)> {
        let (start, mut home) = (Instant::now(), self.home().begin(Durability::Durable)?);
        let proposals = std::mem::take(&mut *self.sharing.waiting.lock());
        *batches = proposals.iter().map(|proposal| proposal.batch).collect();
        let commits = home.standing(&[(RowKey::nil(), COMMIT_COLUMN, MAX_REF_KEY)])?.pop();
        let last = commits.and_then(|own| own.highest).map(|key| key.added_id).unwrap_or_default();
        // A set may have been added since the loads were proposed.
        let is_alone = self.databases.len() == 1;
        let unbroken =
            streak.filter(|streak| streak.last == last && streak.keys.len() < REMEMBERED_KEYS);
        let mut streak =
            unbroken.unwrap_or(Streak { after: last, last, keys: HashMap::new(), crowded: None });
        let mut verdicts = Vec::new();
        for Proposal { batch, cells, commit, seen } in proposals {
            let keys: Vec<RowKey> = cells.iter().map(|cell| cell.row_key).collect();
            if !is_alone
                || seen < streak.after
                || keys.iter().any(|key| streak.keys.get(key) > Some(&seen))
            {
                verdicts.push(Ok(Err(cells)));
                continue;
            }
            let settlement = Settlement { commit, cells, catalog: Vec::new() };
            let commit = Batch::with_id(self, batch).record(&mut *home, settlement)?;
            streak.last = commit.version.commit_number();
            streak.keys.extend(keys.into_iter().map(|key| (key, streak.last)));
            verdicts.push(Ok(Ok(commit)));
        }
        home.commit()?;
        streak.crowded = (verdicts.len() + self.sharing.waiting.lock().len() > 1).then_some(start);
        Ok((verdicts, streak))
    }
}
