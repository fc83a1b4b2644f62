//! Each end of a connection between workers shows that it has the secret, which is never sent.
//!
//! Each sends a random number, and then signs both, with a word that says which end it is. What
//! follows is neither signed nor hidden.

use std::io;
use std::time::Duration;

use ring::hmac::{self, Key};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::timeout;

#[derive(Clone, Copy)]
pub(super) enum End {
    Asking,
    Serving,
}

pub(super) async fn prove(
    mut socket: TcpStream,
    key: &Key,
    end: End,
    patience: Duration,
) -> io::Result<TcpStream> {
    let exchange = async {
        let (own, mut other, mut proof) = (rand::random::<[u8; 32]>(), [0; 32], [0; 32]);
        socket.set_nodelay(true)?;
        socket.write_all(&own).await?;
        socket.read_exact(&mut other).await?;
        let (words, numbers) = match end {
            End::Asking => ([b"ask", b"run"], [own, other].concat()),
            End::Serving => ([b"run", b"ask"], [other, own].concat()),
        };
        let [said, heard] = words.map(|word| [&word[..], &numbers].concat());
        socket.write_all(hmac::sign(key, &said).as_ref()).await?;
        socket.read_exact(&mut proof).await?;
        let stranger =
            |_| io::Error::new(io::ErrorKind::PermissionDenied, "it is no worker of this cluster");
        hmac::verify(key, &heard, &proof).map_err(stranger)
    };
    timeout(patience, exchange).await??;
    Ok(socket)
}
