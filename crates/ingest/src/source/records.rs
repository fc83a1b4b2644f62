//! Cuts delimited text into records, and knows on which line each begins.

use std::io::{BufRead, BufReader};
use std::sync::Mutex;

use cellcube_cube::Place;
use csv_core::{ReadRecordResult, Reader, ReaderBuilder};

use super::Input;
use super::input;
use crate::{LoadError, Result};

/// Room for several vectors of a million elements. It also bounds what one stray quote swallows.
pub(super) const MAX_RECORD_BYTES: usize = 128 << 20;
const MAX_FIELDS: usize = 1 << 20;

/// Parsers that are done with, and their delimiters. Making one takes longer than reading a row.
static IDLE: Mutex<Vec<(u8, Reader)>> = Mutex::new(Vec::new());
const MAX_IDLE: usize = 16;

pub(super) struct Records {
    input: BufReader<Box<dyn input::Reader>>,
    parser: Reader,
    delimiter: u8,
    place: Place,
    lines: Lines,
    text: Vec<u8>,
    ends: Vec<usize>,
}

pub(super) struct Record<'a> {
    pub line: u64,
    /// How far into the file it ends.
    pub bytes_read: u64,
    text: &'a str,
    ends: &'a [usize],
}

impl<'a> Record<'a> {
    pub fn fields(&self) -> impl ExactSizeIterator<Item = &'a str> + Clone + use<'a> {
        let (text, ends) = (self.text, self.ends);
        (0..ends.len())
            .map(move |field| &text[field.checked_sub(1).map_or(0, |f| ends[f])..ends[field]])
    }

    pub fn is_blank(&self) -> bool {
        self.text.trim_start().is_empty()
    }
}

#[derive(Default)]
struct Lines {
    ended: u64,
    bytes: u64,
    after_return: bool,
}

impl Lines {
    /// A line ends at a line feed, a carriage return, or the two together.
    fn pass(&mut self, bytes: &[u8]) {
        for at in memchr::memchr2_iter(b'\n', b'\r', bytes) {
            let after_return = if at == 0 { self.after_return } else { bytes[at - 1] == b'\r' };
            self.ended += u64::from(bytes[at] == b'\r' || !after_return);
        }
        self.after_return = bytes.last().map_or(self.after_return, |&last| last == b'\r');
        self.bytes += bytes.len() as u64;
    }
}

/// Watches for text after a closing quote. The parser lets that pass, and so would let one stray
/// quote swallow every row up to the next.
#[derive(Clone, Copy, PartialEq)]
enum Quoting {
    FieldStart,
    Plain,
    Quoted,
    Closed,
    Broken,
}

impl Quoting {
    fn after(self, bytes: &[u8], delimiter: u8) -> Self {
        let step = |state, &byte: &u8| match (state, byte) {
            (Self::Broken, _) => Self::Broken,
            (Self::Quoted, b'"') => Self::Closed,
            (Self::Quoted, _) | (Self::FieldStart | Self::Closed, b'"') => Self::Quoted,
            (_, b'\r' | b'\n') => Self::FieldStart,
            _ if byte == delimiter => Self::FieldStart,
            (Self::Closed, b' ') => Self::Closed,
            (Self::Closed, _) => Self::Broken,
            _ => Self::Plain,
        };
        // With no quote about, the last byte alone decides.
        let quiet = self != Self::Closed && memchr::memchr(b'"', bytes).is_none();
        bytes[if quiet { bytes.len().saturating_sub(1) } else { 0 }..].iter().fold(self, step)
    }
}

impl Records {
    pub fn open(input: &Input, place: &Place, delimiter: u8) -> Result<Self> {
        let idle = IDLE.lock().ok().and_then(|mut idle| {
            let place = idle.iter().rposition(|&(own, _)| own == delimiter)?;
            Some(idle.remove(place).1)
        });
        Ok(Self {
            input: BufReader::with_capacity(
                input.length()?.clamp(16, 256 << 10) as usize,
                input.open()?,
            ),
            // The parser drops a byte-order mark itself.
            parser: idle.unwrap_or_else(|| ReaderBuilder::new().delimiter(delimiter).build()),
            delimiter,
            place: place.clone(),
            lines: Lines::default(),
            text: vec![0; 1024],
            ends: vec![0; 16],
        })
    }

    pub fn next(&mut self) -> Result<Option<Record<'_>>> {
        let (mut line, mut bytes, mut fields, mut quoting) = (None, 0, 0, Quoting::FieldStart);
        loop {
            let buffer = self.input.fill_buf().map_err(LoadError::reading(&self.place.file))?;
            let (at_end, blank) = (buffer.is_empty(), |byte: &&u8| matches!(byte, b'\r' | b'\n'));
            let gap = if line.is_none() { buffer.iter().take_while(blank).count() } else { 0 };
            if gap > 0 {
                self.lines.pass(&buffer[..gap]);
                self.input.consume(gap);
                continue;
            }
            if at_end && line.is_none() {
                return Ok(None);
            }
            let line = *line.get_or_insert(self.lines.ended + 1);
            let error = |problem: &str| Err(self.place.at(line).error(None, problem).into());

            // A line break ends any record but one that is inside quotes.
            let input = if at_end { &b"\n"[..] } else { buffer };
            let (result, read, written, ended) =
                self.parser.read_record(input, &mut self.text[bytes..], &mut self.ends[fields..]);
            (bytes, fields) = (bytes + written, fields + ended);
            if !at_end {
                let passed = &buffer[..read];
                let unmarked =
                    passed.strip_prefix("\u{feff}".as_bytes()).filter(|_| self.lines.bytes == 0);
                quoting = quoting.after(unmarked.unwrap_or(passed), self.delimiter);
                self.lines.pass(passed);
                self.input.consume(read);
            }
            match result {
                _ if quoting == Quoting::Broken => {
                    return error(
                        "a quote is out of place, or never closed; a field that opens with one must end with one, and any inside it must be doubled",
                    );
                }
                ReadRecordResult::InputEmpty if at_end && bytes + fields == 0 => return Ok(None),
                ReadRecordResult::InputEmpty if at_end => {
                    return error(
                        "a quote is never closed; the file may be cut off, so save it again",
                    );
                }
                ReadRecordResult::InputEmpty | ReadRecordResult::End => {}
                ReadRecordResult::OutputFull if bytes < MAX_RECORD_BYTES => {
                    self.text.resize(2 * bytes, 0)
                }
                ReadRecordResult::OutputEndsFull if fields < MAX_FIELDS => {
                    self.ends.resize(2 * fields, 0)
                }
                ReadRecordResult::OutputFull | ReadRecordResult::OutputEndsFull => {
                    return error(&format!(
                        "a row may have at most {} MiB and {MAX_FIELDS} fields; \
                         look for a quote that is never closed",
                        MAX_RECORD_BYTES >> 20
                    ));
                }
                ReadRecordResult::Record => {
                    let ends = &self.ends[..fields];
                    let text = str::from_utf8(&self.text[..bytes]).ok().filter(|text| {
                        !text.contains('\0') && ends.iter().all(|&end| text.is_char_boundary(end))
                    });
                    let Some(text) = text else {
                        return error(
                            "this is not UTF-8 text; save the file as CSV in UTF-8, or as Parquet",
                        );
                    };
                    return Ok(Some(Record { line, bytes_read: self.lines.bytes, text, ends }));
                }
            }
        }
    }
}

impl Drop for Records {
    fn drop(&mut self) {
        if let Ok(mut idle) = IDLE.lock() {
            self.parser.reset();
            idle.push((self.delimiter, std::mem::take(&mut self.parser)));
            let excess = idle.len().saturating_sub(MAX_IDLE);
            idle.drain(..excess);
        }
    }
}
