//! Messages in and out, within limits of size and time.

use std::io;

use bytes::{Buf, BytesMut};
use cellcube_cube::memory::format_bytes;
use pgwire::messages::response::{ErrorResponse, NoticeResponse};
use pgwire::messages::{DecodeContext, Message, PgWireFrontendMessage, ProtocolVersion};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time::timeout;

use super::failure::{Failure, OVER_LIMIT, PROTOCOL_BROKEN, Result, fields};
use crate::limits::{DRAIN, STALL};
use crate::server::Io;

const PIECE_BYTES: usize = 64 << 10;
/// For a client that is not yet known.
const GREETING_BYTES: usize = 10_000;

pub(super) struct Wire {
    io: Box<dyn Io>,
    input: BytesMut,
    pub output: BytesMut,
    pub context: DecodeContext,
    /// Of one message.
    most_bytes: usize,
}

impl Wire {
    pub fn new(io: impl Io + 'static) -> Self {
        let (input, output) = (BytesMut::new(), BytesMut::new());
        let context = DecodeContext::new(ProtocolVersion::PROTOCOL3_0);
        Self { io: Box::new(io), input, output, context, most_bytes: GREETING_BYTES }
    }

    /// `None` if more has come: that would pass for part of what TLS protects.
    pub fn into_socket(self) -> Option<Box<dyn Io>> {
        self.input.is_empty().then_some(self.io)
    }

    pub fn allow_sql(&mut self, bytes: usize) {
        self.most_bytes = bytes + PIECE_BYTES;
    }

    /// Nothing is lost if the future is dropped.
    pub async fn receive(&mut self) -> Result<PgWireFrontendMessage> {
        loop {
            self.check_next()?;
            let decoded = PgWireFrontendMessage::decode(&mut self.input, &self.context);
            match decoded
                .map_err(|cause| Failure::new(PROTOCOL_BROKEN, cause.to_string()).fatal())?
            {
                Some(message) => return Ok(message),
                None if self.input.is_empty() => self.read().await?,
                None => timeout(STALL, self.read()).await.map_err(io::Error::from)??,
            }
        }
    }

    fn check_next(&self) -> Result<()> {
        let is_greeting = self.context.awaiting_frontend_startup;
        let Some(mut rest) = self.input.get(usize::from(!is_greeting)..) else { return Ok(()) };
        let Ok(length) = rest.try_get_u32().map(|length| length as usize) else { return Ok(()) };
        if length > self.most_bytes {
            let message = match is_greeting {
                true => {
                    "this port speaks the Postgres protocol; HTTP is at the address of --listen"
                        .to_owned()
                }
                false => format!(
                    "a message is over {} (--max-sql); load long lists as a table",
                    format_bytes(self.most_bytes)
                ),
            };
            return Err(Failure::new(OVER_LIMIT, message).fatal());
        }
        // The library would mend bad bytes, and the query would then ask for other text.
        let texts = b"QP"
            .iter()
            .position(|&tag| !is_greeting && tag == self.input[0])
            .map_or(0, |at| at + 1);
        let body = rest.get(..length.saturating_sub(4)).unwrap_or_default();
        match body.split(|&byte| byte == 0).take(texts).all(|text| str::from_utf8(text).is_ok()) {
            true => Ok(()),
            false => {
                Err(Failure::new("22021", "the SQL is not UTF-8; have the client send UTF-8")
                    .fatal())
            }
        }
    }

    async fn read(&mut self) -> io::Result<()> {
        self.input.reserve(4096);
        let count = self.io.read_buf(&mut self.input).await?;
        (count > 0).then_some(()).ok_or_else(|| io::ErrorKind::UnexpectedEof.into())
    }

    /// Ends when the client leaves. What it sends meanwhile is kept.
    pub async fn left(&mut self) -> io::Error {
        while self.input.len() <= self.most_bytes {
            if let Err(error) = self.read().await {
                return error;
            }
        }
        std::future::pending().await
    }

    pub fn send(&mut self, message: impl Message) {
        message.encode(&mut self.output).expect("what is sent is within the protocol's limits");
    }

    pub fn warn(&mut self, message: &str) {
        self.send(NoticeResponse::new(fields("WARNING", "01000", message)));
    }

    pub fn refuse(&mut self, failure: &Failure) {
        let severity = if failure.is_fatal { "FATAL" } else { "ERROR" };
        self.send(ErrorResponse::new(fields(severity, failure.code, &failure.message)));
    }

    pub fn is_full(&self) -> bool {
        self.output.len() >= PIECE_BYTES
    }

    pub async fn flush(&mut self) -> io::Result<()> {
        for piece in self.output.chunks(PIECE_BYTES) {
            timeout(STALL, self.io.write_all(piece)).await??;
        }
        self.output = BytesMut::new();
        timeout(STALL, self.io.flush()).await?
    }

    /// What the client is still sending is read for a moment, or it would never hear why.
    pub async fn end(mut self, failure: Failure) {
        self.refuse(&failure.fatal());
        let part = async {
            self.flush().await?;
            self.io.shutdown().await?;
            tokio::io::copy(&mut self.io, &mut tokio::io::sink()).await
        };
        let _ = timeout(DRAIN, part).await;
    }
}
