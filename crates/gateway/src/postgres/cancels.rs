//! A client cancels over a second connection, by the key that its first was given.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

/// Both halves are random.
pub(super) type Key = (i32, i32);

#[derive(Clone, Default)]
pub(crate) struct Cancels(Arc<Mutex<HashMap<Key, CancellationToken>>>);

pub(super) struct Cancellable {
    all: Cancels,
    pub key: Key,
}

impl Cancels {
    pub(super) fn join(&self) -> Cancellable {
        Cancellable { all: self.clone(), key: (rand::random_range(1..i32::MAX), rand::random()) }
    }

    pub(super) fn cancel(&self, key: Key) {
        self.0.lock().get(&key).into_iter().for_each(CancellationToken::cancel);
    }
}

impl Cancellable {
    /// A request that came earlier is forgotten.
    pub fn renew(&self) -> CancellationToken {
        let token = CancellationToken::new();
        self.all.0.lock().insert(self.key, token.clone());
        token
    }
}

impl Drop for Cancellable {
    fn drop(&mut self) {
        self.all.0.lock().remove(&self.key);
    }
}
