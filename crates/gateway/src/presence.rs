//! How a command finds the server that runs on its store: a file with the address, which the server
//! keeps locked. The lock goes with the process, so a stale address is never used. The file also has a
//! secret that lets whoever can read the store read through that process, for as long as it runs.

use std::fs::{self, File};
use std::io::{self, Cursor, Write};
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::time::Duration;

use arrow::array::RecordBatch;
use arrow::compute::concat_batches;
use arrow::ipc::reader::StreamReader;
use serde::{Deserialize, Serialize};

const FILE: &str = "server.address";
const PATIENCE: Duration = Duration::from_secs(60);

#[derive(Serialize, Deserialize)]
pub struct Presence {
    pub address: SocketAddr,
    pub(crate) has_tls: bool,
    pub(crate) secret: String,
}

impl Presence {
    /// `None` while another server has the store's file.
    pub(crate) fn announce(&self, store: &Path) -> Option<File> {
        let file =
            File::options().append(true).create(true).mode(0o640).open(store.join(FILE)).ok()?;
        file.try_lock().ok()?;
        file.set_len(0).ok()?;
        (&file).write_all(&serde_json::to_vec(self).ok()?).ok()?;
        Some(file)
    }
}

/// A server that runs on this store, on this machine.
pub fn running_server(store: &Path) -> Option<Presence> {
    let path = store.join(FILE);
    File::open(&path).ok()?.try_lock_shared().err()?;
    serde_json::from_slice(&fs::read(path).ok()?).ok()
}

pub async fn ask_server(server: &Presence, sql: &str) -> io::Result<RecordBatch> {
    let mut address = server.address;
    if address.ip().is_unspecified() {
        address.set_ip(if address.is_ipv4() {
            Ipv4Addr::LOCALHOST.into()
        } else {
            Ipv6Addr::LOCALHOST.into()
        });
    }
    let ask = async {
        // The lock shows who is at the address, and a certificate would name another.
        let client = reqwest::Client::builder()
            .no_proxy()
            .redirect(reqwest::redirect::Policy::none())
            .danger_accept_invalid_certs(true)
            .timeout(PATIENCE)
            .build()?;
        let scheme = if server.has_tls { "https" } else { "http" };
        let request = client.post(format!("{scheme}://{address}/v1/sql?format=arrow"));
        let response = request.bearer_auth(&server.secret).body(sql.to_owned()).send().await?;
        Ok::<_, reqwest::Error>((response.status(), response.bytes().await?))
    };
    let failure = |cause: &dyn std::fmt::Display| {
        io::Error::other(format!("the server at {address} gave no answer: {cause}"))
    };
    let (status, body) = ask.await.map_err(|error| failure(&error))?;
    if !status.is_success() {
        let problem: serde_json::Value = serde_json::from_slice(&body).unwrap_or_default();
        return Err(failure(&problem["detail"].as_str().unwrap_or(status.as_str())));
    }
    let read = |reader: StreamReader<_>| {
        concat_batches(&reader.schema(), &reader.collect::<Result<Vec<_>, _>>()?)
    };
    StreamReader::try_new(Cursor::new(body), None).and_then(read).map_err(|error| failure(&error))
}
