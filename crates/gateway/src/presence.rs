//! How a command finds the server that runs on its store: a file with the address, which the server
//! keeps locked. The lock goes with the process, so a stale address is never used.

use std::fs::{self, File};
use std::io::{self, Cursor, Write};
use std::net::SocketAddr;
use std::path::Path;
use std::time::Duration;

use arrow::array::RecordBatch;
use arrow::compute::concat_batches;
use arrow::ipc::reader::StreamReader;

const FILE: &str = "server.address";
const PATIENCE: Duration = Duration::from_secs(60);

/// `None` while another server has the store's file.
pub(crate) fn announce(store: &Path, address: SocketAddr) -> Option<File> {
    let mut file = File::options().append(true).create(true).open(store.join(FILE)).ok()?;
    file.try_lock().ok()?;
    file.set_len(0).and_then(|()| writeln!(file, "{address}")).ok()?;
    Some(file)
}

/// The address of a server that runs on this store, on this machine.
pub fn running_server(store: &Path) -> Option<SocketAddr> {
    let path = store.join(FILE);
    File::open(&path).ok()?.try_lock_shared().err()?;
    fs::read_to_string(path)
        .ok()?
        .trim()
        .parse()
        .ok()
        .filter(|own: &SocketAddr| own.ip().is_loopback())
}

pub async fn ask_server(address: SocketAddr, sql: &str) -> io::Result<RecordBatch> {
    let ask = async {
        let client = reqwest::Client::builder()
            .no_proxy()
            .redirect(reqwest::redirect::Policy::none())
            .timeout(PATIENCE)
            .build()?;
        let response = client
            .post(format!("http://{address}/v1/sql?format=arrow"))
            .body(sql.to_owned())
            .send()
            .await?;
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
