//! How answers leave cellcube: their formats, and the HTTP server.
//!
//! Internal to cellcube, with no stable API.

mod format;
mod http;

pub use format::{Encoder, Format};
pub use http::Server;
