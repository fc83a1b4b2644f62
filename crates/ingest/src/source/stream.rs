//! A file's bytes, unpacked if it is gzip or zstd, and as UTF-8 if it was said to be otherwise.

use std::io::{self, Read};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use encoding_rs::Encoding;
use encoding_rs_io::DecodeReaderBytesBuilder;
use flate2::read::MultiGzDecoder;

use super::Input;
use crate::error::invalid;
use crate::{LoadError, Result};

#[derive(Clone, Copy, Default)]
pub(super) struct Coding {
    pub packing: Option<Packing>,
    pub encoding: Option<&'static Encoding>,
}

#[derive(Clone, Copy)]
pub(super) enum Packing {
    Gzip,
    Zstd,
}

pub(super) struct Stream<'a> {
    pub input: &'a Input,
    pub coding: Coding,
    bytes: Box<dyn Read + Send>,
    raw_bytes: Arc<AtomicU64>,
    unpacked_bytes: u64,
}

struct Counted<R>(R, Arc<AtomicU64>);

impl Packing {
    pub fn of(magic: &[u8]) -> Option<Self> {
        match magic {
            [0x1f, 0x8b, ..] => Some(Self::Gzip),
            [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => Some(Self::Zstd),
            _ => None,
        }
    }

    pub fn name(self) -> &'static str {
        ["gzip", "zstd"][self as usize]
    }
}

impl<'a> Stream<'a> {
    pub fn open(input: &'a Input, coding: Coding) -> Result<Self> {
        let raw_bytes = Arc::<AtomicU64>::default();
        let raw = Counted(input.open()?, raw_bytes.clone());
        let mut bytes: Box<dyn Read + Send> = match coding.packing {
            None => Box::new(raw),
            Some(Packing::Gzip) => Box::new(MultiGzDecoder::new(raw)),
            Some(Packing::Zstd) => {
                Box::new(zstd::Decoder::new(raw).map_err(LoadError::reading(&input.name))?)
            }
        };
        if coding.encoding.is_some() {
            let mut decoder = DecodeReaderBytesBuilder::new();
            bytes = Box::new(decoder.encoding(coding.encoding).bom_override(true).build(bytes));
        }
        Ok(Self { input, coding, bytes, raw_bytes, unpacked_bytes: 0 })
    }

    /// Appends so many bytes, and says whether there were as many.
    pub fn fill(&mut self, buffer: &mut Vec<u8>, bytes: usize) -> Result<bool> {
        let name = &self.input.name;
        let read = (&mut self.bytes).take(bytes as u64).read_to_end(buffer);
        let read = read.map_err(|cause| match self.coding.packing {
            Some(packing) if cause.raw_os_error().is_none() => invalid!(
                "{name} cannot be unpacked as {} ({cause}); it may be cut off, so write or copy it again",
                packing.name()
            ),
            _ => LoadError::reading(name)(cause),
        })?;
        self.unpacked_bytes += self.coding.packing.map_or(0, |_| read as u64);
        self.input.check_unpacked(self.unpacked_bytes).map(|()| read == bytes)
    }

    /// How far into the file it has come.
    pub fn raw_bytes(&self) -> u64 {
        self.raw_bytes.load(Relaxed)
    }
}

impl Coding {
    /// Whatever is no text becomes NUL, which no row may hold.
    pub fn text(self, bytes: Vec<u8>) -> String {
        let text = String::from_utf8(bytes).unwrap_or_else(|error| {
            let parts = error.as_bytes().utf8_chunks();
            let part = |own: std::str::Utf8Chunk<'_>| {
                own.valid().to_owned() + if own.invalid().is_empty() { "" } else { "\0" }
            };
            parts.map(part).collect()
        });
        if self.encoding.is_some() { text.replace(char::REPLACEMENT_CHARACTER, "\0") } else { text }
    }

    /// What to say of a row that has one.
    pub fn complaint(self) -> String {
        format!(
            "this is not {} text; name the file's encoding, as in --encoding windows-1252 or \
             --encoding utf-16, or save it as UTF-8",
            self.encoding.map_or("UTF-8", Encoding::name)
        )
    }
}

impl<R: Read> Read for Counted<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer).inspect(|&read| _ = self.1.fetch_add(read as u64, Relaxed))
    }
}
