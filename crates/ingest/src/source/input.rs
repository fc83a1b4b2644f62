//! What a load is given to read.

use std::cell::Cell;
use std::fmt::Display;
use std::fs::File;
use std::io::{self, Cursor, Read, Seek, SeekFrom, Write};
use std::panic::{self, AssertUnwindSafe};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Once};

use crate::error::invalid;
use crate::{LoadError, Result};

/// A file, which can be read any number of times, one reading after another.
pub struct Input {
    /// What messages call it.
    pub(crate) name: String,
    pub(crate) format: Format,
    content: Content,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Csv,
    JsonLines,
    Parquet,
    Arrow,
}

enum Content {
    /// Opened for each reading, since a load may have more files than a process may hold open.
    Path(PathBuf),
    /// It has no name, so no crash can leave it behind.
    Spooled(File),
    Held(Arc<[u8]>),
}

pub(super) trait Reader: Read + Seek {}

impl<T: Read + Seek> Reader for T {}

impl Input {
    pub fn of_path(path: &Path) -> Result<Self> {
        let name = path.display().to_string();
        if path.is_dir() {
            return Err(invalid!("{name} is a folder; name the files in it, as in {name}/*.csv"));
        }
        let content = || {
            let mut file = File::open(path)?;
            if file.metadata()?.is_file() {
                return Ok(Content::Path(path.to_owned()));
            }
            // Such as a pipe, which can be read only once.
            let mut spool = tempfile::tempfile()?;
            io::copy(&mut file, &mut spool).map(|_| Content::Spooled(spool))
        };
        let extension = path.extension().unwrap_or_default().to_ascii_lowercase();
        let format = (extension == "jsonl" || extension == "ndjson").then_some(Format::JsonLines);
        let content = content().map_err(LoadError::reading(&name))?;
        Self::new(name, format, content)
    }

    /// With no format, its first bytes tell the others from CSV.
    pub fn of_spool(name: &str, file: File, format: Option<Format>) -> Result<Self> {
        Self::new(name.to_owned(), format, Content::Spooled(file))
    }

    /// The same, for a small body.
    pub fn of_bytes(name: &str, bytes: Vec<u8>, format: Option<Format>) -> Result<Self> {
        Self::new(name.to_owned(), format, Content::Held(bytes.into()))
    }

    fn new(name: String, format: Option<Format>, content: Content) -> Result<Self> {
        let mut input = Self { name, format: Format::Csv, content };
        input.format = format.unwrap_or(match &input.magic()?[..] {
            [b'P', b'A', b'R', b'1', ..] => Format::Parquet,
            [b'A', b'R', b'R', b'O', b'W', b'1', 0, 0, ..] | [0xff, 0xff, 0xff, 0xff, ..] => {
                Format::Arrow
            }
            text if is_json(text) => Format::JsonLines,
            _ => Format::Csv,
        });
        Ok(input)
    }

    /// Another, to be read after this one or before it.
    pub(crate) fn again(&self) -> Result<Self> {
        let content = match &self.content {
            Content::Path(path) => Content::Path(path.clone()),
            Content::Spooled(_) => Content::Spooled(self.file()?),
            Content::Held(bytes) => Content::Held(bytes.clone()),
        };
        Ok(Self { name: self.name.clone(), format: self.format, content })
    }

    pub(super) fn magic(&self) -> Result<Vec<u8>> {
        let mut magic = Vec::new();
        self.open()?.take(64).read_to_end(&mut magic).map_err(LoadError::reading(&self.name))?;
        Ok(magic)
    }

    /// At its start.
    pub(super) fn open(&self) -> Result<Box<dyn Reader>> {
        match &self.content {
            Content::Held(bytes) => Ok(Box::new(Cursor::new(bytes.clone()))),
            _ => Ok(Box::new(self.file()?)),
        }
    }

    pub(super) fn length(&self) -> Result<u64> {
        self.open()?.seek(SeekFrom::End(0)).map_err(LoadError::reading(&self.name))
    }

    pub(super) fn file(&self) -> Result<File> {
        let opened = match &self.content {
            Content::Held(bytes) => {
                tempfile::tempfile().and_then(|mut file| file.write_all(bytes).map(|()| file))
            }
            Content::Path(path) => File::open(path),
            Content::Spooled(file) => {
                file.try_clone().and_then(|mut file| file.rewind().map(|()| file))
            }
        };
        opened.map_err(LoadError::reading(&self.name))
    }

    /// Runs a step of reading Arrow or Parquet, whose readers panic on some damaged input.
    pub(super) fn guarded<T, E: Display>(&self, read: impl FnOnce() -> Result<T, E>) -> Result<T> {
        let outcome = catch_quietly(|| read().map_err(|error| error.to_string()));
        outcome.unwrap_or_else(|_| Err("it is damaged".to_owned())).map_err(|cause| {
            let (name, format) = (&self.name, self.format);
            invalid!("{name} cannot be read as {format:?} ({cause}); it may be cut off, so write or copy it again")
        })
    }

    pub(crate) fn path(&self) -> Option<&Path> {
        if let Content::Path(path) = &self.content { Some(path) } else { None }
    }
}

/// Whether it begins with an object, or an array of them.
fn is_json(start: &[u8]) -> bool {
    let signs = start.iter().filter(|byte| byte.is_ascii_graphic()).take(3).copied();
    matches!(Vec::from_iter(signs)[..], [b'{', b'"', ..] | [b'[', b'{', b'"'])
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
