//! `serve`.

use std::io::ErrorKind;
use std::net::{SocketAddr, ToSocketAddrs};
use std::time::Duration;

use cellcube::{Database, Error};
use cellcube_cube::{Due, GARBAGE_FACTOR};
use cellcube_gateway::Server;
use clap::Args;
use tokio::signal::unix::{Signal, SignalKind, signal};

#[derive(Args)]
pub struct Serve {
    /// A loopback address and a port; port 0 takes any that is free
    #[arg(long, value_name = "ADDRESS", default_value = "127.0.0.1:7070", value_parser = address)]
    listen: SocketAddr,
    /// Rewrite a segment once more than this share of its rows has been replaced or deleted
    #[arg(long, value_name = "SHARE", default_value_t = GARBAGE_FACTOR, value_parser = share)]
    garbage_factor: f64,
    /// Write a checkpoint of a table once it has had a change for this long
    #[arg(long, value_name = "SECONDS", default_value_t = 300)]
    checkpoint_every: u32,
}

impl Serve {
    pub fn run(self, database: &Database) -> Result<(), Error> {
        database.cube().set_garbage_factor(self.garbage_factor);
        let (engine, runtime) = database.internals();
        let server =
            runtime.block_on(Server::bind(engine.clone(), self.listen)).map_err(|error| {
                let taken = error.kind() == ErrorKind::AddrInUse;
                let remedy = if taken { "; choose another port with --listen" } else { "" };
                Error::Invalid(format!("cannot listen on {}: {error}{remedy}", self.listen))
            })?;
        let _inside = runtime.enter();
        let mut signals = [signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?];
        eprintln!("Serving SQL at http://{}/v1/sql (Ctrl-C stops)", server.address()?);
        runtime.block_on(async {
            tokio::select! {
                ended = server.run(Duration::from_secs(self.checkpoint_every.into())) => ended,
                () = any(&mut signals) => Ok(()),
            }
        })?;
        // Every write is in the log, so a second signal loses nothing.
        runtime.spawn(async move {
            tokio::select! {
                () = any(&mut signals) => {}
                () = tokio::time::sleep(Duration::from_secs(1)) => {
                    eprintln!("Writing a checkpoint (Ctrl-C again skips it)");
                    any(&mut signals).await;
                }
            }
            std::process::exit(0)
        });
        crate::memory::leave(database, Due::Changed);
        Ok(())
    }
}

async fn any([one, other]: &mut [Signal; 2]) {
    tokio::select! {
        _ = one.recv() => {}
        _ = other.recv() => {}
    }
}

/// Only `localhost` is looked up: no other name could be allowed.
fn address(typed: &str) -> Result<SocketAddr, &'static str> {
    let local = || typed.starts_with("localhost:").then(|| typed.to_socket_addrs().ok()?.min())?;
    typed.parse().ok().or_else(local).ok_or("write an address and a port, such as 127.0.0.1:7070")
}

fn share(typed: &str) -> Result<f64, &'static str> {
    typed
        .parse()
        .ok()
        .filter(|share| (0.01..=0.9).contains(share))
        .ok_or("write a number from 0.01 to 0.9")
}
