//! A part of a file that has no name, so that no crash can leave it behind.

use std::fs::File;
use std::io::{self, BufWriter, Read, Seek, SeekFrom, Write};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;

/// Each has its own place in the file, so any number can be read side by side.
#[derive(Clone)]
pub(crate) struct Window {
    file: Arc<File>,
    start: u64,
    pub length: u64,
    at: u64,
}

/// Takes any number of copies, one after another, since a process may hold few files open.
pub(crate) struct Spool(Arc<File>);

impl Spool {
    pub fn new(folder: &Path) -> io::Result<Self> {
        Ok(Self(tempfile::tempfile_in(folder)?.into()))
    }

    /// `failed` explains a fault of the spool's own.
    pub fn add<E>(
        &mut self,
        failed: impl Fn(io::Error) -> E,
        write: impl FnOnce(&mut dyn Write) -> Result<(), E>,
    ) -> Result<Window, E> {
        let start = (&*self.0).seek(SeekFrom::End(0)).map_err(&failed)?;
        let mut out = BufWriter::with_capacity(256 << 10, &*self.0);
        write(&mut out)?;
        let length = out.stream_position().map_err(failed)? - start;
        Ok(Window { file: self.0.clone(), start, length, at: 0 })
    }
}

impl Window {
    pub fn whole(file: File) -> io::Result<Self> {
        Ok(Self { length: file.metadata()?.len(), file: file.into(), start: 0, at: 0 })
    }
}

impl Read for Window {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let room = self.length.saturating_sub(self.at).min(buffer.len() as u64) as usize;
        let read = self.file.read_at(&mut buffer[..room], self.start.saturating_add(self.at))?;
        self.at += read as u64;
        Ok(read)
    }
}

impl Seek for Window {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        let at = match to {
            SeekFrom::Start(at) => Some(at),
            SeekFrom::End(offset) => self.length.checked_add_signed(offset),
            SeekFrom::Current(offset) => self.at.checked_add_signed(offset),
        };
        self.at = at.ok_or(io::ErrorKind::InvalidInput)?;
        Ok(self.at)
    }
}
