//! The bytes of a whole answer. A large one waits for its client in a nameless file, so that a slow
//! client holds neither memory nor a query's turn.

use std::fs::File;
use std::io::{self, BufWriter, Read, Write};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use axum::body::{Body, Bytes};
use bytes::Buf;
use futures::stream;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

const PIECE_BYTES: usize = 256 << 10;
/// The files together may take as much as so many of the largest answers.
const LARGEST_AT_ONCE: usize = 16;

pub(crate) enum Payload {
    /// With the place of the version, if they name it.
    Held(Bytes, Option<Range<usize>>),
    Spooled(Arc<Spool>),
}

pub(crate) struct Spool {
    file: File,
    bytes: usize,
    _room: Vec<OwnedSemaphorePermit>,
}

#[derive(Clone)]
pub(super) struct Spools {
    folder: Arc<PathBuf>,
    held_bytes: usize,
    /// In pieces.
    room: Arc<Semaphore>,
}

pub(super) struct Writer {
    spools: Spools,
    held: Vec<u8>,
    file: Option<BufWriter<File>>,
    bytes: usize,
    room: Vec<OwnedSemaphorePermit>,
}

impl Spools {
    pub fn new(folder: &Path, held_bytes: usize, largest_bytes: usize) -> Self {
        let room = Semaphore::new(LARGEST_AT_ONCE * largest_bytes.div_ceil(PIECE_BYTES));
        Self { folder: Arc::new(folder.to_owned()), held_bytes, room: Arc::new(room) }
    }

    pub fn writer(&self) -> Writer {
        Writer { spools: self.clone(), held: Vec::new(), file: None, bytes: 0, room: Vec::new() }
    }
}

impl Writer {
    /// `version` is given if they end with it, but for a few notes.
    pub fn finish(self, version: Option<&str>) -> io::Result<Payload> {
        let Some(file) = self.file else {
            let place = version.and_then(|version| {
                // No string can hold this, since its quotes would be escaped.
                let before = br#"],"version":""#;
                let start =
                    self.held.windows(before.len()).rposition(|own| own == before)? + before.len();
                Some(start..start + version.len())
            });
            return Ok(Payload::Held(self.held.into_boxed_slice().into(), place));
        };
        Ok(Payload::Spooled(Arc::new(Spool {
            file: file.into_inner()?,
            bytes: self.bytes,
            _room: self.room,
        })))
    }
}

impl Write for Writer {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.bytes += bytes.len();
        if self.bytes <= self.spools.held_bytes {
            return self.held.write(bytes);
        }
        while self.room.len() * PIECE_BYTES < self.bytes {
            let piece = self.spools.room.clone().try_acquire_owned();
            self.room.push(
                piece
                    .map_err(|_| io::Error::other("too many large ones wait for their clients"))?,
            );
        }
        let file = match &mut self.file {
            Some(file) => file,
            None => self.file.insert(BufWriter::with_capacity(
                PIECE_BYTES,
                tempfile::tempfile_in(&*self.spools.folder)?,
            )),
        };
        file.write_all(&std::mem::take(&mut self.held))?;
        file.write_all(bytes).map(|()| bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Payload {
    pub fn is_held(&self) -> bool {
        matches!(self, Self::Held(..))
    }

    pub fn len(&self) -> usize {
        match self {
            Self::Held(bytes, _) => bytes.len(),
            Self::Spooled(spool) => spool.bytes,
        }
    }

    /// With `version` in place of its own. It knows its length only if it is held.
    pub fn body(&self, version: Option<&str>) -> Body {
        match (self, version) {
            (Self::Held(bytes, Some(place)), Some(version)) => {
                [&bytes[..place.start], version.as_bytes(), &bytes[place.end..]].concat().into()
            }
            (Self::Held(bytes, _), _) => bytes.clone().into(),
            (Self::Spooled(spool), _) => {
                let next = async |mut reader: Reader| {
                    let read = move || {
                        let mut piece = vec![0; PIECE_BYTES];
                        let length = reader.read(&mut piece)?;
                        piece.truncate(length);
                        io::Result::Ok((length > 0).then_some((piece, reader)))
                    };
                    tokio::task::spawn_blocking(read).await?
                };
                Body::from_stream(stream::try_unfold(Reader(spool.clone(), 0), next))
            }
        }
    }

    pub fn reader(&self) -> Box<dyn Read + Send + Sync> {
        match self {
            Self::Held(bytes, _) => Box::new(bytes.clone().reader()),
            Self::Spooled(spool) => Box::new(Reader(spool.clone(), 0)),
        }
    }
}

/// Several can read one file.
struct Reader(Arc<Spool>, u64);

impl Read for Reader {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        self.0.file.read_at(into, self.1).inspect(|&length| self.1 += length as u64)
    }
}
