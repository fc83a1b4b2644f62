//! Cuts text into blocks of whole records, which are then read side by side.

use std::collections::VecDeque;
use std::sync::mpsc;

use cellcube_cube::Place;
use memchr::{memchr, memchr_iter, memrchr2};

use super::records::closing_quote;
use super::stream::Stream;
use crate::Result;
use crate::error::invalid;

/// Room for several vectors of a million elements. It also bounds what one stray quote swallows.
pub(super) const MAX_RECORD_BYTES: usize = 128 << 20;
/// It stays in a core's cache while it is cut into fields.
pub(super) const BLOCK_BYTES: usize = 1 << 20;
const BLOCKS_PER_THREAD: usize = 3;
const BOM: &[u8] = "\u{feff}".as_bytes();

pub(super) struct Block {
    pub bytes: Vec<u8>,
    /// On which it begins.
    pub line: u64,
    /// How far into the file it ends.
    pub bytes_read: u64,
}

pub(super) struct Blocks<'a> {
    stream: Stream<'a>,
    place: &'a Place,
    /// Where a record may have line breaks inside quotes.
    delimiter: Option<u8>,
    pub block_bytes: usize,
    rest: Vec<u8>,
    line: u64,
    has_more: bool,
}

impl<'a> Blocks<'a> {
    pub fn new(stream: Stream<'a>, place: &'a Place, delimiter: Option<u8>) -> Self {
        let (block_bytes, rest) = (BLOCK_BYTES, Vec::new());
        Self { stream, place, delimiter, block_bytes, rest, line: 1, has_more: true }
    }

    pub fn next(&mut self) -> Result<Option<Block>> {
        let mut bytes = std::mem::take(&mut self.rest);
        while self.has_more {
            if bytes.len() > MAX_RECORD_BYTES {
                let problem = format!(
                    "a row may have at most {} MiB; look for a quote that is never closed",
                    MAX_RECORD_BYTES >> 20
                );
                return Err(invalid!("{}", self.place.at(self.line).error(None, problem)));
            }
            let is_first = self.line == 1 && bytes.is_empty();
            let more = bytes.len().min(MAX_RECORD_BYTES + 1 - bytes.len()).max(self.block_bytes);
            bytes.reserve(if is_first { 0 } else { more });
            self.has_more = self.stream.fill(&mut bytes, more)?;
            if is_first && bytes.starts_with(BOM) {
                bytes.drain(..BOM.len());
            }
            if let Some(end) = self.has_more.then(|| last_end(&bytes, self.delimiter)).flatten() {
                self.rest = bytes.split_off(end);
                break;
            }
        }
        let line = self.line;
        self.line += line_breaks(&bytes);
        Ok((!bytes.is_empty()).then(|| Block { bytes, line, bytes_read: self.stream.raw_bytes() }))
    }

    /// `take` is given what `work` makes of each block, in order.
    pub fn each<T: Send>(
        mut self,
        work: impl Fn(Block) -> Result<T> + Sync,
        mut take: impl FnMut(T) -> Result<()>,
    ) -> Result<()> {
        let Some(first) = self.next()? else { return Ok(()) };
        if !self.has_more {
            return take(work(first)?);
        }
        let (most, work) = (BLOCKS_PER_THREAD * rayon::current_num_threads(), &work);
        rayon::in_place_scope_fifo(|scope| {
            let (mut next, mut waiting) = (Ok(Some(first)), VecDeque::new());
            loop {
                while waiting.len() < most
                    && let Some(block) = next.as_mut().ok().and_then(Option::take)
                {
                    let (sender, receiver) = mpsc::channel();
                    scope.spawn_fifo(move |_| _ = sender.send(work(block)));
                    waiting.push_back(receiver);
                    next = self.next();
                }
                // A fault in reading is told after any in the blocks before it.
                let Some(oldest) = waiting.pop_front() else { return next.map(drop) };
                take(oldest.recv().map_err(|_| invalid!("the reading has stopped"))??)?;
            }
        })
    }
}

/// A line ends at a line feed, a carriage return, or the two together.
pub(super) fn line_breaks(bytes: &[u8]) -> u64 {
    let lone = memchr_iter(b'\r', bytes).filter(|&at| bytes.get(at + 1) != Some(&b'\n'));
    (memchr_iter(b'\n', bytes).count() + lone.count()) as u64
}

/// Where the last record ends that is surely whole. `bytes` begin with a record.
fn last_end(bytes: &[u8], delimiter: Option<u8>) -> Option<usize> {
    // A line feed may yet follow a last carriage return.
    let bytes = bytes.strip_suffix(b"\r").unwrap_or(bytes);
    let (mut at, mut end) = (0, None);
    loop {
        let quote = delimiter.and_then(|_| memchr(b'"', &bytes[at..])).map(|found| at + found);
        let outside = &bytes[at..quote.unwrap_or(bytes.len())];
        end = memrchr2(b'\n', b'\r', outside).map(|found| at + found + 1).or(end);
        let Some(quote) = quote else { return end };
        let opens = |before: &u8| Some(*before) == delimiter || b"\r\n".contains(before);
        at = match bytes[..quote].last().is_none_or(opens).then(|| closing_quote(bytes, quote)) {
            None => quote + 1,
            Some(Some(closing)) => closing + 1,
            Some(None) => return end,
        };
    }
}
