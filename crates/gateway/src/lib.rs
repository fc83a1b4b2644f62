//! How cellcube meets other programs: formats of answers, HTTP, the Postgres protocol, and webhooks.
//!
//! Internal to cellcube, with no stable API.
//!
//! Both protocols learn who is asking from [`access`], and get what they send from [`answers`], which
//! holds the cache and the limits on queries.

mod access;
mod alerts;
mod answers;
mod background;
mod format;
mod http;
mod limits;
mod metrics;
mod postgres;
mod presence;
mod problem;
mod request_log;
mod server;
mod service;
mod webhook;
mod worker;

pub use access::new_token;
pub use format::{Encoder, Format};
pub use limits::Limits;
pub use presence::{Presence, ask_server, running_server};
pub use server::{Server, Settings};
pub use worker::{ClusterReport, Peering, WorkerReport};
