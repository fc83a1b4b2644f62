//! The model's `[memory]`: block sizes, and what stays in RAM.

use std::collections::BTreeMap;

use cellcube_cube::memory::{LARGEST_BLOCK_BYTES, format_bytes, page_bytes, parse_bytes};
use cellcube_cube::model::{MemoryRule, MemorySpec};
use cellcube_cube::{Snapshot, column_name, quoted, suggestion};
use serde::Deserialize;
use toml::Spanned;

use super::{Result, Text, at, named, number};

const MAX_BLOCK_BYTES: usize = 8 * LARGEST_BLOCK_BYTES;

#[derive(Deserialize, Default)]
#[serde(default, deny_unknown_fields)]
pub(super) struct MemoryEntry {
    block_size: Option<Text>,
    tables: BTreeMap<Text, RuleEntry>,
}

#[derive(Deserialize, Default)]
#[serde(default, deny_unknown_fields)]
struct RuleEntry {
    hot: Option<Spanned<i64>>,
    swap: Vec<Text>,
    block_size: BTreeMap<Text, Text>,
}

/// A table may be loaded later, so one that is not there is no mistake.
pub(super) fn compile(
    entry: &MemoryEntry,
    store: &Snapshot,
    warnings: &mut Vec<String>,
) -> Result<MemorySpec> {
    let rule = |name: &Text, entry: &RuleEntry| {
        let table = store.info(&column_name(name.get_ref()));
        let table = table.inspect_err(|error| warnings.push(error.to_string())).ok();
        let vectors = |typed: &Text| {
            let name = column_name(typed.get_ref());
            let Some(table) = table else { return Ok(name) };
            let known = || {
                table
                    .schema
                    .columns
                    .iter()
                    .filter(|own| own.kind.element().is_some())
                    .map(|own| &*own.name)
            };
            let hint = suggestion(&name, known());
            let problem = || {
                at(
                    typed,
                    format!(
                        "the table has no column of vectors {}; {hint}",
                        quoted(typed.get_ref())
                    ),
                )
            };
            known().any(|own| own == name).then_some(name).ok_or_else(problem)
        };
        let sizes =
            entry.block_size.iter().map(|(column, typed)| Ok((vectors(column)?, size(typed)?)));
        Ok(MemoryRule {
            hot: number(&entry.hot, 0..=1_000_000)?.map(|latest| latest as usize),
            swap: entry.swap.iter().map(vectors).collect::<Result<_>>()?,
            block_bytes: sizes.collect::<Result<_>>()?,
        })
    };
    Ok(MemorySpec {
        block_bytes: entry.block_size.as_ref().map(size).transpose()?,
        tables: named(&entry.tables, rule)?,
    })
}

/// Rounded up to whole pages.
fn size(typed: &Text) -> Result<usize> {
    match parse_bytes(typed.get_ref()).map_err(|problem| at(typed, problem))? {
        bytes @ 4096..=MAX_BLOCK_BYTES => Ok(bytes.next_multiple_of(page_bytes())),
        _ => Err(at(
            typed,
            format!("a block's size is from 4 KiB to {}", format_bytes(MAX_BLOCK_BYTES)),
        )),
    }
}
