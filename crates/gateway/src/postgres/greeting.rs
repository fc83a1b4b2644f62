//! From a new connection to a session: TLS, the password, and the first settings.

use std::collections::BTreeMap;

use cellcube_query::postgres::{ANNOUNCED_SETTINGS, SETTINGS};
use pgwire::messages::response::{GssEncResponse, SslResponse};
use pgwire::messages::startup::{
    Authentication, BackendKeyData, NegotiateProtocolVersion, ParameterStatus, SecretKey, Startup,
};
use pgwire::messages::{PgWireFrontendMessage as Sent, SslNegotiationMetaMessage as Securing};
use tokio::net::TcpStream;

use super::failure::{Failure, PROTOCOL_BROKEN, Result, UNSUPPORTED};
use super::queries::Client;
use super::session::Session;
use super::state::State;
use super::wire::Wire;
use crate::server::Connection;

pub(super) async fn greet(socket: TcpStream, connection: &Connection) -> Option<Session> {
    let (mut wire, mut is_secured) = (Wire::new(socket), false);
    let admitted = loop {
        match wire.receive().await {
            Ok(Sent::SslNegotiation(Securing::None)) => wire.context.awaiting_frontend_ssl = false,
            Ok(Sent::SslNegotiation(Securing::PostgresGss(_))) => wire.send(GssEncResponse::Refuse),
            Ok(Sent::SslNegotiation(_)) => match connection.tls.as_ref().filter(|_| !is_secured) {
                Some(tls) => {
                    wire.send(SslResponse::Accept);
                    wire.flush().await.ok()?;
                    (wire, is_secured) =
                        (Wire::new(tls.accept(wire.into_socket()?).await.ok()?), true);
                }
                None => wire.send(SslResponse::Refuse),
            },
            Ok(Sent::CancelRequest(request)) => {
                connection.service.cancels.cancel((request.pid, request.secret_key.as_i32()?));
                return None;
            }
            Ok(Sent::Startup(_)) if connection.tls.is_some() && !is_secured => {
                break Err(Failure::new(
                    "28000",
                    "this server takes only TLS; connect with sslmode=require",
                ));
            }
            Ok(Sent::Startup(startup)) => break admit(&mut wire, startup, connection).await,
            Ok(_) => break Err(out_of_turn()),
            Err(failure) => break Err(failure),
        }
        wire.flush().await.ok()?;
    };
    match admitted {
        Ok((client, state)) => Some(Session::new(wire, client, state)),
        Err(failure) => {
            wire.end(failure).await;
            None
        }
    }
}

fn out_of_turn() -> Failure {
    Failure::new(PROTOCOL_BROKEN, "the client's greeting is not that of the Postgres protocol")
}

/// Any name of a user or a database will do: the token says who it is.
async fn admit(
    wire: &mut Wire,
    startup: Startup,
    connection: &Connection,
) -> Result<(Client, State)> {
    let Connection { service, peer, is_extra, .. } = connection;
    wire.context.awaiting_frontend_startup = false;
    if *is_extra {
        return Err(Failure::new("53300", service.limits.too_many_connections()));
    }
    if startup.protocol_number_major != 3 {
        return Err(Failure::new(
            UNSUPPORTED,
            "this server speaks version 3 of the protocol; use a newer client",
        ));
    }
    let extensions =
        Vec::from_iter(startup.parameters.keys().filter(|name| name.starts_with("_pq_.")).cloned());
    if startup.protocol_number_minor > 0 || !extensions.is_empty() {
        wire.send(NegotiateProtocolVersion::new(Startup::PROTOCOL_VERSION_3_0, extensions));
    }
    let mut secret = None;
    if !service.gate.is_open(&*service.latest().await?) {
        wire.send(Authentication::CleartextPassword);
        wire.flush().await?;
        let Sent::PasswordMessageFamily(sent) = wire.receive().await? else {
            return Err(out_of_turn());
        };
        secret = Some(sent.into_password().map_err(|_| out_of_turn())?.password);
    }
    let client = Client {
        service: service.clone(),
        peer: *peer,
        secret,
        cancellable: service.cancels.join(),
    };
    client.logged("CONNECT", async |_, _| Ok(((), None))).await?;
    let state = State::new(&settings(&startup.parameters))?;

    wire.allow_sql(service.limits.sql.bytes);
    wire.send(Authentication::Ok);
    for &(name, value) in &SETTINGS[..ANNOUNCED_SETTINGS] {
        wire.send(ParameterStatus::new(name.into(), value.into()));
    }
    let (process, key) = client.cancellable.key;
    wire.send(BackendKeyData::new(process, SecretKey::I32(key)));
    Ok((client, state))
}

/// Those in `options`, as `-c name=value` or `--name=value`, and our own. Of the others, such as its
/// time zone, the client is told what the server has.
fn settings(parameters: &BTreeMap<String, String>) -> Vec<(String, String)> {
    let options =
        parameters.get("options").map_or(String::new(), |options| options.replace("\\ ", "\0"));
    let pairs = options.split_whitespace().filter_map(|word| word.split_once('='));
    let pairs =
        pairs.map(|(name, value)| (name.trim_start_matches("--").trim_start_matches("-c"), value));
    let own = parameters.iter().map(|(name, value)| (&**name, &**value));
    let own = own.filter(|(name, _)| {
        name.starts_with("cellcube.") || ["statement_timeout", "application_name"].contains(name)
    });
    own.chain(pairs).map(|(name, value)| (name.to_lowercase(), value.replace('\0', " "))).collect()
}
