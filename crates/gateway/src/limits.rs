//! What a server lets its clients take.

use std::num::NonZeroU32;
use std::time::Duration;

use cellcube_query::SqlLimits;

#[derive(Clone, Copy, Debug)]
pub struct Limits {
    pub body_bytes: usize,
    pub sql: SqlLimits,
    pub answer_bytes: usize,
    pub query_time: Duration,
    pub queries: usize,
    /// Requests a second, for each token, or for each address that has none.
    pub rate: Option<NonZeroU32>,
    /// For each protocol.
    pub connections: usize,
    /// For whole answers. By default a share of the memory budget.
    pub cache_bytes: Option<usize>,
}

/// A client that neither sends what it has begun, nor takes what it is sent, is dropped after this.
pub(crate) const STALL: Duration = Duration::from_secs(30);
/// What is refused is first read for this long: many clients hear no answer until they have sent all.
pub(crate) const DRAIN: Duration = Duration::from_millis(250);

impl Limits {
    pub(crate) fn too_many_connections(&self) -> String {
        format!(
            "the server has as many connections as it may (--max-connections {}); try again",
            self.connections
        )
    }
}
