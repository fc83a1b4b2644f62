//! `serve`.

use std::io::ErrorKind;
use std::net::{SocketAddr, ToSocketAddrs};

use cellcube::{Database, Error};
use cellcube_gateway::Server;
use clap::Args;

#[derive(Args)]
pub struct Serve {
    /// A loopback address and a port; port 0 takes any that is free
    #[arg(long, value_name = "ADDRESS", default_value = "127.0.0.1:7070", value_parser = address)]
    listen: SocketAddr,
}

impl Serve {
    pub fn run(self, database: &Database) -> Result<(), Error> {
        let (engine, runtime) = database.internals();
        let server =
            runtime.block_on(Server::bind(engine.clone(), self.listen)).map_err(|error| {
                let taken = error.kind() == ErrorKind::AddrInUse;
                let remedy = if taken { "; choose another port with --listen" } else { "" };
                Error::Invalid(format!("cannot listen on {}: {error}{remedy}", self.listen))
            })?;
        eprintln!("Serving SQL at http://{}/v1/sql (Ctrl-C stops)", server.address()?);
        Ok(runtime.block_on(server.run())?)
    }
}

/// Only `localhost` is looked up: no other name could be allowed.
fn address(typed: &str) -> Result<SocketAddr, &'static str> {
    let local = || typed.starts_with("localhost:").then(|| typed.to_socket_addrs().ok()?.min())?;
    typed.parse().ok().or_else(local).ok_or("write an address and a port, such as 127.0.0.1:7070")
}
