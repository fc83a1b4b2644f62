//! What a load is given to read.

use std::cell::Cell;
use std::fmt::Display;
use std::fs::File;
use std::io::{self, Cursor, Read, Seek, SeekFrom};
use std::panic::{self, AssertUnwindSafe};
use std::path::PathBuf;
use std::sync::{Arc, Once};

use cellcube_cube::memory::format_bytes;

use super::{Chunk, SourceColumn, Window};
use crate::error::invalid;
use crate::{LoadError, Result};

/// A file, which can be read any number of times.
#[derive(Clone)]
pub struct Input {
    /// What messages call it.
    pub(crate) name: String,
    /// With none, its first bytes tell.
    pub(crate) format: Option<Format>,
    pub(crate) content: Content,
    /// If it is a file of the user's, its name, in which a folder such as `day=2026-03-02` is a column.
    pub(crate) path: Option<String>,
    /// The most that it may unpack to.
    pub max_bytes: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Csv,
    /// An object to a line, or an array of objects.
    Json,
    Parquet,
    Arrow,
    Xlsx,
}

#[derive(Clone)]
pub(crate) enum Content {
    /// Opened for each reading, since a load may have more files than a process may hold open.
    Path(PathBuf),
    Spooled(Window),
    Held(Arc<[u8]>),
    /// Rows that a feed has gathered, and what they are counted in.
    Rows(Vec<SourceColumn>, Chunk, &'static str),
}

pub(super) trait Reader: Read + Seek + Send {}

impl<T: Read + Seek + Send> Reader for T {}

impl Input {
    pub fn of_spool(name: &str, file: File, format: Option<Format>) -> Result<Self> {
        let window = Window::whole(file).map_err(LoadError::reading(name))?;
        Ok(Self::new(name, format, Content::Spooled(window)))
    }

    /// For a small body.
    pub fn of_bytes(name: &str, bytes: Vec<u8>, format: Option<Format>) -> Self {
        Self::new(name, format, Content::Held(bytes.into()))
    }

    pub(crate) fn new(name: &str, format: Option<Format>, content: Content) -> Self {
        Self { name: name.to_owned(), format, content, path: None, max_bytes: u64::MAX }
    }

    pub(super) fn magic(&self) -> Result<Vec<u8>> {
        let mut magic = Vec::new();
        self.open()?.take(8).read_to_end(&mut magic).map_err(LoadError::reading(&self.name))?;
        Ok(magic)
    }

    /// At its start.
    pub(super) fn open(&self) -> Result<Box<dyn Reader>> {
        Ok(match &self.content {
            Content::Path(path) => {
                Box::new(File::open(path).map_err(LoadError::reading(&self.name))?)
            }
            Content::Spooled(window) => Box::new(window.clone()),
            Content::Held(bytes) => Box::new(Cursor::new(bytes.clone())),
            Content::Rows(..) => Box::new(io::empty()),
        })
    }

    pub(super) fn length(&self) -> Result<u64> {
        self.open()?.seek(SeekFrom::End(0)).map_err(LoadError::reading(&self.name))
    }

    pub(super) fn check_unpacked(&self, bytes: u64) -> Result<()> {
        (bytes <= self.max_bytes).then_some(()).ok_or_else(|| {
            let (name, most) = (&self.name, format_bytes(self.max_bytes as usize));
            invalid!(
                "{name} unpacks to over the limit of {most}; split it, or load it as a file of CSV"
            )
        })
    }

    /// Runs a step of reading a binary format, whose readers panic on some damaged input.
    pub(super) fn guarded<T, E: Display>(&self, read: impl FnOnce() -> Result<T, E>) -> Result<T> {
        let outcome = catch_quietly(|| read().map_err(|error| error.to_string()));
        outcome.unwrap_or_else(|_| Err("it is damaged".to_owned())).map_err(|cause| {
            let (name, format) = (&self.name, self.format.unwrap_or(Format::Csv).name());
            invalid!("{name} cannot be read as {format} ({cause}); it may be cut off, so write or copy it again")
        })
    }
}

impl Format {
    pub(crate) fn name(self) -> &'static str {
        ["CSV", "JSON", "Parquet", "Arrow", "xlsx"][self as usize]
    }
}

/// A panic in `work` prints nothing. Any other goes to the hook that was there before.
fn catch_quietly<T>(work: impl FnOnce() -> T) -> std::thread::Result<T> {
    thread_local!(static QUIET: Cell<bool> = const { Cell::new(false) });
    static HOOK: Once = Once::new();
    HOOK.call_once(|| {
        let usual = panic::take_hook();
        panic::set_hook(Box::new(move |panic| _ = (!QUIET.get()).then(|| usual(panic))));
    });
    QUIET.set(true);
    let outcome = panic::catch_unwind(AssertUnwindSafe(work));
    QUIET.set(false);
    outcome
}
