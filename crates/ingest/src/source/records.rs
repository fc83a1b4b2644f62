//! Cuts a block of delimited text into records and fields, and knows on which line each begins.
//!
//! Fields are borrowed, and found many bytes at a time. A parser that looks at each byte takes most
//! of a load's time, and lets one stray quote swallow every row up to the next.

use std::borrow::Cow;

use memchr::{memchr, memchr3};

use super::blocks::line_breaks;

const MAX_FIELDS: usize = 1 << 20;

pub(super) struct Records<'a> {
    text: &'a str,
    at: usize,
    line: u64,
    delimiter: u8,
    /// For a sheet: each record begins with its row's number, and then so many empty fields.
    margin: Option<usize>,
    has_nul: bool,
    fields: Vec<Cow<'a, str>>,
}

pub(super) struct Record<'r, 'a> {
    pub line: u64,
    pub text: &'a str,
    pub fields: &'r [Cow<'a, str>],
    pub fault: Option<Fault>,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Fault {
    NoText,
    /// Within one line, so that the rows after it are sound.
    StrayQuote,
    /// Over several.
    LostQuote,
    OpenQuote,
    TooManyFields,
}

impl Record<'_, '_> {
    pub fn is_blank(&self) -> bool {
        self.fields.iter().all(|field| trimmed(field).is_empty())
    }
}

impl<'a> Records<'a> {
    pub fn new(text: &'a str, line: u64, delimiter: u8, margin: Option<usize>) -> Self {
        let has_nul = memchr(0, text.as_bytes()).is_some();
        Self { text, at: 0, line, delimiter, margin, has_nul, fields: Vec::new() }
    }

    pub fn next(&mut self) -> Option<Record<'_, 'a>> {
        let bytes = self.text.as_bytes();
        while let &byte @ (b'\r' | b'\n') = bytes.get(self.at)? {
            self.at += 1;
            self.line += u64::from(byte == b'\n' || bytes.get(self.at) != Some(&b'\n'));
        }
        let (start, mut line, mut fault) = (self.at, self.line, None);
        self.fields.clear();
        let stop =
            memchr3(b'\n', b'\r', b'"', &bytes[start..]).map_or(bytes.len(), |at| start + at);
        if bytes.get(stop) == Some(&b'"') || stop - start > MAX_FIELDS {
            fault = self.field_by_field();
        } else {
            split(&self.text[start..stop], self.delimiter, &mut self.fields);
            self.at = stop;
        }
        let (mut text, mut fields) = (&self.text[start..self.at], &self.fields[..]);
        if self.has_nul && text.contains('\0') {
            fault = Some(Fault::NoText);
        }
        if let Some(margin) = self.margin {
            line = fields[0].parse().unwrap_or(line);
            text = text.get(fields[0].len() + 1 + margin..).unwrap_or_default();
            fields = fields.get(1 + margin..).unwrap_or_default();
        }
        Some(Record { line, text, fields, fault })
    }

    fn field_by_field(&mut self) -> Option<Fault> {
        let (text, bytes, first_line) = (self.text, self.text.as_bytes(), self.line);
        let mut is_broken = false;
        loop {
            let mut quoted = None;
            if bytes.get(self.at) == Some(&b'"') {
                let Some(closing) = closing_quote(bytes, self.at) else {
                    self.at = bytes.len();
                    self.fields.push("".into());
                    return Some(if is_broken { Fault::LostQuote } else { Fault::OpenQuote });
                };
                let inner = &text[self.at + 1..closing];
                let is_plain = memchr3(b'"', b'\n', b'\r', inner.as_bytes()).is_none();
                self.line += if is_plain { 0 } else { line_breaks(inner.as_bytes()) };
                quoted =
                    Some(if is_plain { inner.into() } else { inner.replace("\"\"", "\"").into() });
                self.at = closing + 1;
            }
            let rest = &bytes[self.at..];
            let length = memchr3(self.delimiter, b'\n', b'\r', rest).unwrap_or(rest.len());
            is_broken |= quoted.is_some() && rest[..length].iter().any(|&byte| byte != b' ');
            self.fields.push(quoted.unwrap_or(text[self.at..self.at + length].into()));
            self.at += length;
            if self.fields.len() > MAX_FIELDS {
                self.at = bytes.len();
                return Some(Fault::TooManyFields);
            }
            if bytes.get(self.at) != Some(&self.delimiter) {
                let fault =
                    if self.line == first_line { Fault::StrayQuote } else { Fault::LostQuote };
                return is_broken.then_some(fault);
            }
            self.at += 1;
        }
    }
}

impl Fault {
    /// `None` where the coding has the words.
    pub fn problem(self) -> Option<String> {
        Some(match self {
            Self::NoText => return None,
            Self::StrayQuote | Self::LostQuote => {
                "a quote is out of place, or never closed; a field \
                that opens with one must end with one, and any inside it must be doubled"
                    .to_owned()
            }
            Self::OpenQuote => {
                "a quote is never closed; the file may be cut off, so save it again".to_owned()
            }
            Self::TooManyFields => {
                format!("a row may have at most {MAX_FIELDS} fields; check the file's line breaks")
            }
        })
    }

    /// Whether it leaves unknown where the next row begins.
    pub fn spoils_the_rest(self) -> bool {
        !matches!(self, Self::NoText | Self::StrayQuote)
    }
}

/// Of the field whose quote opens at `opening`.
pub(super) fn closing_quote(bytes: &[u8], opening: usize) -> Option<usize> {
    let mut at = opening + 1;
    loop {
        at += memchr(b'"', &bytes[at..])?;
        if bytes.get(at + 1) != Some(&b'"') {
            return Some(at);
        }
        at += 2;
    }
}

#[inline]
pub(crate) fn trimmed(text: &str) -> &str {
    match text.as_bytes() {
        [b'!'..=b'~'] | [b'!'..=b'~', .., b'!'..=b'~'] => text,
        _ => text.trim(),
    }
}

/// Eight bytes at a time: most fields are too short for a search of their own to pay.
fn split<'a>(line: &'a str, delimiter: u8, fields: &mut Vec<Cow<'a, str>>) {
    const LOW: u64 = u64::from_le_bytes([0x7f; 8]);
    let (words, tail) = line.as_bytes().as_chunks::<8>();
    let mut last = [!delimiter; 8];
    last[..tail.len()].copy_from_slice(tail);
    let mut start = 0;
    for (index, word) in words.iter().chain([&last]).enumerate() {
        let other = u64::from_le_bytes(*word) ^ u64::from_le_bytes([delimiter; 8]);
        // The top bit of each byte that is zero.
        let mut found = !(((other & LOW) + LOW) | other | LOW);
        while found != 0 {
            let at = 8 * index + found.trailing_zeros() as usize / 8;
            fields.push(line[start..at].into());
            (start, found) = (at + 1, found & (found - 1));
        }
    }
    fields.push(line[start..].into());
}
