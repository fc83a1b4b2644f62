//! How cellcube meets other programs: formats of answers, the HTTP server, and webhooks.
//!
//! Internal to cellcube, with no stable API.

mod background;
mod format;
mod http;
mod presence;
mod webhook;

pub use format::{Encoder, Format};
pub use http::Server;
pub use presence::{ask_server, running_server};
