//! Tells what a file is by its first bytes, and makes it ready to be read as that.

use std::path::Path;

use super::blocks::BLOCK_BYTES;
use super::input::Content;
use super::stream::{Coding, Packing, Stream};
use super::{Format, Input, Spool};
use crate::error::invalid;
use crate::{LoadError, LoadOptions, Result};

const START_BYTES: usize = 1024;

/// Gives the input its format. Text is unpacked at each reading, and anything else once, into `folder`.
/// Also says whether text begins with an array.
pub(super) fn settle(
    input: &mut Input,
    options: &LoadOptions,
    folder: &Path,
) -> Result<(Coding, bool)> {
    let mut coding = Coding { packing: Packing::of(&input.magic()?), encoding: None };
    let mut first = start(input, coding)?;
    let refusal = |what, remedy| Err(invalid!("{} is {what}; {remedy}", input.name));
    let binary = match &first[..] {
        [b'P', b'A', b'R', b'1', ..] => Some(Format::Parquet),
        [b'A', b'R', b'R', b'O', b'W', b'1', 0, 0, ..] | [0xff, 0xff, 0xff, 0xff, ..] => {
            Some(Format::Arrow)
        }
        [b'P', b'K', 3, 4, ..] => Some(Format::Xlsx),
        [0xd0, 0xcf, 0x11, 0xe0, ..] => {
            return refusal("an old xls workbook, or has a password", "save it as xlsx, with none");
        }
        [b'B', b'Z', b'h', _, b'1', b'A', b'Y', ..] | [0xfd, b'7', b'z', b'X', b'Z', ..] => {
            return refusal("packed with bzip2 or xz", "unpack it, or use gzip or zstd");
        }
        _ => None,
    };
    input.format = input.format.or(binary);
    if matches!(input.format, Some(Format::Parquet | Format::Arrow | Format::Xlsx)) {
        if coding.packing.is_some() {
            input.content = Content::Spooled(unpacked(input, coding, folder)?);
        }
        return Ok((Coding::default(), false));
    }
    if let Some(typed) = &options.encoding {
        let encoding =
            cellcube_query::encoding(typed).map_err(|why| invalid!("--encoding: {why}"))?;
        coding.encoding = Some(encoding).filter(|&own| own != encoding_rs::UTF_8);
        first = start(input, coding)?;
    }
    let signs = Vec::from_iter(first.into_iter().filter(u8::is_ascii_graphic).take(3));
    let name = input.name.to_lowercase();
    let name = [".gz", ".zst", ".zstd"].iter().fold(&*name, |name, end| name.trim_end_matches(end));
    let is_json = matches!(signs[..], [b'{', b'"', ..] | [b'[', b'{', b'"'])
        || [".json", ".jsonl", ".ndjson"].iter().any(|end| name.ends_with(end));
    input.format.get_or_insert(if is_json { Format::Json } else { Format::Csv });
    Ok((coding, signs.first() == Some(&b'[')))
}

fn start(input: &Input, coding: Coding) -> Result<Vec<u8>> {
    let mut start = Vec::new();
    Stream::open(input, coding)?.fill(&mut start, START_BYTES).map(|_| start)
}

fn unpacked(input: &Input, coding: Coding, folder: &Path) -> Result<super::Window> {
    let (mut stream, failed) =
        (Stream::open(input, coding)?, LoadError::spooling(&input.name, folder));
    Spool::new(folder).map_err(&failed)?.add(&failed, |out| {
        let (mut bytes, mut has_more) = (Vec::new(), true);
        while has_more {
            bytes.clear();
            has_more = stream.fill(&mut bytes, BLOCK_BYTES)?;
            out.write_all(&bytes).map_err(&failed)?;
        }
        Ok(())
    })
}
