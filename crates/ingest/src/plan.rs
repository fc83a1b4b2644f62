//! From flags and surveyed files to a table's schema, and from chunks to its columns.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, NullArray, StringArray, new_null_array};
use arrow::compute::cast;
use arrow::datatypes::DataType;
use cellcube_cube::write::Target;
use cellcube_cube::{Column, ColumnType, Labels, TableSchema, column_name, quoted};
use cellcube_vector::Element;
use rayon::prelude::*;

use crate::convert::{convert, natural_kind};
use crate::elements::Elements;
use crate::error::invalid;
use crate::layout::{Feed, Output, header_error, read_wide, unknown_column};
use crate::options::Missing;
use crate::outline::outline;
use crate::source::Chunk;
use crate::survey::File;
use crate::text::{Evidence, is_code};
use crate::{LoadError, LoadOptions, Result};

const LOSES_ZERO: &str = "has a leading zero, which a column of int would lose";

pub(crate) struct Plan {
    pub schema: TableSchema,
    pub notes: Vec<String>,
    asked: Asked,
    missing: Missing,
    /// The ids of stored columns of whole numbers, in which a leading zero is an error.
    without_codes: Vec<usize>,
    /// The type in which the labels of scenarios are read.
    label_kind: ColumnType,
    /// By their lower case, the labels of `--wide` that the table or an earlier file spells in one way.
    spellings: HashMap<String, Option<String>>,
}

/// What `--type` and `--vector` say, by column name.
#[derive(Default)]
pub(crate) struct Asked {
    types: HashMap<String, ColumnType>,
    /// Named as vectors, with no type of element.
    vectors: Vec<String>,
}

impl Asked {
    pub fn new(options: &LoadOptions, files: &[File]) -> Result<Self> {
        let name = |flag, typed: &str| {
            let known = |file: usize| {
                let layout = &files[file].layout;
                layout
                    .outputs
                    .iter()
                    .map(|output| &*output.name)
                    .chain(layout.names.iter().map(|own| &**own))
            };
            let name = column_name(typed);
            let is_known = (0..files.len()).flat_map(known).any(|own| own == name);
            is_known
                .then_some(name)
                .ok_or_else(|| unknown_column(&files[0].source, flag, typed, known(0)))
        };
        let mut asked = Self::default();
        for (column, kind) in &options.types {
            let kind = kind.parse().map_err(|problem| invalid!("--type {column}: {problem}"))?;
            asked.types.insert(name("--type", column)?, kind);
        }
        for typed in &options.vectors {
            match typed.rsplit_once(':').filter(|_| name("--vector", typed).is_err()) {
                Some((column, element)) => {
                    let element =
                        element.trim().parse().map_err(|e| invalid!("--vector {column}: {e}"))?;
                    asked.types.insert(name("--vector", column)?, ColumnType::Vector(element));
                }
                None => asked.vectors.push(name("--vector", typed)?),
            }
        }
        Ok(asked)
    }

    pub fn kind(&self, name: &str) -> Option<ColumnType> {
        self.types.get(name).copied()
    }
}

impl Plan {
    pub fn new(
        name: &str,
        target: &Target,
        files: &[File],
        asked: Asked,
        options: &LoadOptions,
    ) -> Result<Self> {
        let stored = target.existing.as_ref().map(|table| &*table.schema);
        let (mut schema, mut notes) = outline(name, target, files, options)?;
        let is_typed = |file: &File| {
            let is_known = |output: &Output| {
                asked.kind(&output.name).is_some()
                    || output
                        .feed
                        .columns()
                        .iter()
                        .all(|&at| file.source.columns[at].declared.is_some())
            };
            file.layout.outputs.iter().all(is_known)
        };
        if stored.is_none() && files.iter().all(|file| file.rows == 0) && !is_typed(&files[0]) {
            let left = if options.filter.is_some() { " that meet --where" } else { "" };
            let first = files[0].source.rejects.as_ref().and_then(|rejects| rejects.first());
            return Err(first.unwrap_or(invalid!(
                "{} has no rows{left}, and a new table takes its types from rows",
                files[0].source.place.file
            )));
        }

        let mut without_codes = Vec::new();
        for (id, column) in schema.columns.iter_mut().enumerate() {
            let (found, evidence) =
                found_kind(files, |file| file.layout.feed(&column.name).clone())?;
            let is_vector = asked.vectors.contains(&column.name)
                || files[0].layout.feed(&column.name).makes_vectors();
            let fixed = schema.key.contains(&id) || schema.slicers.contains(&id);
            let stored = stored.filter(|own| id < own.columns.len()).map(|_| column.kind);
            column.kind = match (asked.kind(&column.name), stored, found) {
                (
                    None | Some(ColumnType::Float),
                    Some(ColumnType::Int),
                    Some(ColumnType::Float),
                ) if !fixed && !column.exceeds_f64 => {
                    notes.push(format!(
                        "column `{}` now holds fractions, and has become float",
                        column.name
                    ));
                    ColumnType::Float
                }
                (Some(asked), Some(stored), _) if asked != stored => {
                    let column = &column.name;
                    return Err(invalid!(
                        "`{column}` of `{name}` is {stored}, not {asked}; to change that, drop the table and load it again"
                    ));
                }
                (Some(kind), ..) | (_, Some(kind), _) => kind,
                (.., found) if is_vector => {
                    ColumnType::Vector(found.and_then(ColumnType::element).unwrap_or(Element::F64))
                }
                (.., Some(found)) => found,
                (.., None) => {
                    let name = &column.name;
                    notes.push(format!("column `{name}` is empty, and so was made text; --type gives it another type"));
                    ColumnType::Text
                }
            };
            check_kind(column, is_vector, fixed)?;
            if stored.is_some() && asked.kind(&column.name).is_none() {
                without_codes.extend((column.kind == ColumnType::Int).then_some(id));
                if (column.kind, found) == (ColumnType::Text, Some(ColumnType::Float)) {
                    let name = &column.name;
                    notes.push(format!("column `{name}` is text, so its numbers were stored as text; to sum them, drop the table and load it with --type {name}=float"));
                }
            }
            let remark = evidence.remark(column.kind).filter(|_| {
                column.kind != ColumnType::Text
                    || (stored.is_none() && !fixed && asked.kind(&column.name).is_none())
            });
            notes.extend(remark.map(|remark| format!("column `{}` {remark}", column.name)));
        }

        let mut label_kind = ColumnType::Text;
        if let Some(column) = files[0].layout.scenario {
            let (found, evidence) =
                found_kind(files, |file| Feed::Column(file.layout.scenario.expect("alike")))?;
            let shown = evidence.kind().filter(|_| evidence.is_pure());
            let found = if evidence.values() > 0 { shown } else { found };
            label_kind = asked
                .kind(&files[0].layout.names[column])
                .or(found)
                .filter(|kind| !kind.is_nested())
                .unwrap_or(label_kind);
        }
        if options.transpose && label_kind == ColumnType::Float {
            let title = quoted(&files[0].source.columns[0].title);
            notes.push(format!(
                "the first column, {title}, was taken for the scenarios' labels, though it holds \
                 fractions; if it is an item, put a column of labels before it"
            ));
        }
        let spellings =
            if options.wide.is_empty() { HashMap::new() } else { spellings(target, files) };
        Ok(Self {
            schema,
            notes,
            asked,
            missing: options.missing,
            without_codes,
            label_kind,
            spellings,
        })
    }

    /// For each of the table's columns, where `file` has it.
    pub fn feeds<'a>(&'a self, file: &'a File) -> impl Iterator<Item = &'a Feed> {
        self.schema.columns.iter().map(|column| file.layout.feed(&column.name))
    }

    /// How to read the elements of the column of vectors with this id.
    pub fn elements(&self, id: usize) -> Elements {
        let column = &self.schema.columns[id];
        let element = column.kind.element().expect("the column holds vectors");
        Elements {
            element,
            asked_for: self.asked.kind(&column.name).is_some(),
            missing: self.missing,
        }
    }

    /// The table's columns. Those that take more than one row to make are left as nulls.
    pub fn convert(&self, file: &File, chunk: &Chunk) -> Result<Vec<ArrayRef>> {
        let column = |(id, feed): (usize, &Feed)| match (feed, self.schema.columns[id].kind) {
            (&Feed::Column(at), ColumnType::Vector(_)) => {
                file.read(chunk, at, |array, style| self.elements(id).read_vectors(array, style))
            }
            (&Feed::Column(at), kind) => {
                if file.evidence[at].first_code.is_some() && self.without_codes.contains(&id) {
                    check_chunk_for_codes(&self.schema.columns[id].name, file, chunk, at)?;
                }
                file.read(chunk, at, |array, style| convert(array, kind, style))
            }
            (Feed::Wide(columns), _) => read_wide(file, chunk, columns, self.elements(id)),
            (Feed::Absent, kind) => Ok(new_null_array(&kind.arrow(), chunk.numbers.len())),
            _ => Ok(Arc::new(NullArray::new(chunk.numbers.len())) as ArrayRef),
        };
        let feeds: Vec<_> = self.feeds(file).collect();
        let results: Vec<_> = feeds
            .into_par_iter()
            .with_min_len(chunk.columns_per_job())
            .enumerate()
            .map(column)
            .collect();
        results.into_iter().collect()
    }

    /// The labels that a file's titles give to its wide vectors.
    pub fn wide_labels(&self, file: &File) -> BTreeMap<usize, Labels> {
        let title = |&at: &usize| {
            let title = &file.source.columns[at].title;
            self.spellings
                .get(&title.to_lowercase())
                .and_then(Option::as_ref)
                .unwrap_or(title)
                .clone()
        };
        let titles = |columns: &[usize]| columns.iter().map(title).collect();
        let wide = self.feeds(file).enumerate().filter(|(_, feed)| matches!(feed, Feed::Wide(_)));
        wide.map(|(id, feed)| (id, titles(feed.columns()))).collect()
    }

    /// Each row's scenario, with no nulls, and in one spelling however the file has it.
    pub fn scenario_labels(&self, file: &File, chunk: &Chunk) -> Result<StringArray> {
        let column = file.layout.scenario.expect("the layout has a column of labels");
        let typed =
            file.read(chunk, column, |array, style| convert(array, self.label_kind, style))?;
        if let Some(row) = (0..typed.len()).find(|&row| typed.is_null(row)) {
            let problem =
                "the scenario has no label; fill it in, or leave such rows out with --where";
            return Err(file.source.error(chunk.numbers[row], column, problem.to_owned()));
        }
        let texts = cast(&typed, &DataType::Utf8)?;
        // A spreadsheet gives a date a time of midnight, and a whole number a fraction.
        let label = |text: &'_ str| match self.label_kind {
            ColumnType::Timestamp => text.strip_suffix("T00:00:00").unwrap_or(text).to_owned(),
            ColumnType::Float => text.strip_suffix(".0").unwrap_or(text).to_owned(),
            _ => text.trim().to_owned(),
        };
        Ok(StringArray::from_iter_values(texts.as_string::<i32>().iter().flatten().map(label)))
    }
}

/// `None` for a label that one vector has in two spellings, which are then two scenarios.
fn spellings(target: &Target, files: &[File]) -> HashMap<String, Option<String>> {
    let latest = target.existing.iter().flat_map(|table| table.slices.values().next_back());
    let stored = latest.flat_map(|shapes| shapes.values()).flat_map(|shape| &shape.labels);
    let titles =
        files.iter().map(|file| Vec::from_iter(file.source.columns.iter().map(|own| &own.title)));
    let mut all = HashMap::new();
    for labels in stored.map(|labels| Vec::from_iter(labels.iter())).chain(titles) {
        let mut seen = HashSet::new();
        for label in labels {
            let spelling = all.entry(label.to_lowercase()).or_insert_with(|| Some(label.clone()));
            spelling.take_if(|_| !seen.insert(label.to_lowercase()));
        }
    }
    all
}

/// The type that the files show for one feed, and the evidence of those that hold it as text.
fn found_kind(
    files: &[File],
    feed: impl Fn(&File) -> Feed,
) -> Result<(Option<ColumnType>, Evidence)> {
    let (mut evidence, mut kinds) = (Evidence::default(), Vec::new());
    let mut untyped = false;
    for file in files {
        let feed = feed(file);
        kinds.extend((feed == Feed::ItemNames).then_some(ColumnType::Text));
        let is_element = feed.makes_vectors();
        for &at in feed.columns() {
            evidence.add(&file.evidence[at], file.styles[at]);
            match &file.source.columns[at].declared {
                None => untyped = !is_element,
                Some(DataType::Null) => {}
                Some(declared) if is_element => kinds.extend(natural_kind(&DataType::new_list(declared.clone(), true))),
                Some(declared) => kinds.push(file.kind_of(at, &file.evidence_of(at)).ok_or_else(|| {
                    let title = quoted(&file.source.columns[at].title);
                    header_error(&file.source, format!("column {title} holds {declared}, which no table can; leave it out with --ignore"))
                })?),
            }
        }
    }
    kinds.extend(evidence.kind().filter(|_| untyped));
    // Where files disagree, the first one's type stands, and the others must fit it.
    let wider = |a, b| match (a, b) {
        (ColumnType::Int, ColumnType::Float) | (ColumnType::Date, ColumnType::Timestamp) => b,
        (ColumnType::Vector(a), ColumnType::Vector(b)) if a != b => {
            ColumnType::Vector(if a.wide() == b.wide() { a.wide() } else { Element::F64 })
        }
        _ => a,
    };
    Ok((kinds.into_iter().reduce(wider), evidence))
}

/// `001` would become 1, and might take the place of another key.
pub(crate) fn check_no_codes(column: &Column, file: &File, remedy: &str) -> Result<()> {
    if let (ColumnType::Int, Some(&Output { feed: Feed::Column(at), .. })) =
        (column.kind, file.layout.output(&column.name))
        && let Some((line, code)) = &file.evidence[at].first_code
    {
        return Err(file.source.error(*line, at, format!("{code} {LOSES_ZERO}; {remedy}")));
    }
    Ok(())
}

fn check_chunk_for_codes(name: &str, file: &File, chunk: &Chunk, at: usize) -> Result<()> {
    let texts = chunk.columns[at].as_string_opt::<i32>().into_iter().flatten().zip(&chunk.numbers);
    let mut codes = texts.filter_map(|(text, &line)| Some((text?.trim(), line)));
    codes.find(|(text, _)| is_code(text)).map_or(Ok(()), |(code, line)| {
        let problem = format!(
            "{} {LOSES_ZERO}; allow that with --type {name}=int, or drop the table and load it with the column as text",
            quoted(code)
        );
        Err(file.source.error(line, at, problem))
    })
}

fn check_kind(column: &Column, is_vector: bool, in_key: bool) -> Result<(), LoadError> {
    let Column { name, kind, .. } = column;
    if is_vector && kind.element().is_none() {
        return Err(invalid!(
            "`{name}` is {kind}, but these flags make it a vector; name its elements' type as in --vector {name}:f32, in a new table"
        ));
    }
    if in_key && kind.is_nested() {
        return Err(invalid!(
            "`{name}` is {kind}, which cannot be a key or a slicer; choose another column, or load it with --type {name}=text"
        ));
    }
    Ok(())
}
