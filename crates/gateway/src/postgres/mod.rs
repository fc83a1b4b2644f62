//! The Postgres protocol, version 3.0, on `pgwire`'s messages.
//!
//! A client's SQL goes to [`crate::answers`] as that of HTTP does, and so meets the same check, cache,
//! limits and row filter. What is handled here can change the client's own session and nothing else.

mod cancels;
mod failure;
mod greeting;
mod parameters;
mod portals;
mod queries;
mod rows;
mod session;
mod state;
mod values;
mod wire;

pub(crate) use cancels::Cancels;
use tokio::net::TcpStream;
use tokio::time::timeout;

use crate::limits::STALL;
use crate::server::Connection;

pub(crate) async fn serve(socket: TcpStream, connection: Connection) {
    let greeted = tokio::select! {
        greeted = timeout(STALL, greeting::greet(socket, &connection)) => greeted,
        () = connection.is_unwanted() => return,
    };
    if let Ok(Some(session)) = greeted {
        session.converse().await;
    }
}
