//! Which of a file's columns make each of the table's, by the four layouts of vectors.

mod scenario;
mod transpose;
mod wide;

use std::collections::HashMap;

use cellcube_cube::{column_name, quoted, suggestion};
use glob::{MatchOptions, Pattern};
pub(crate) use scenario::{Assembler, LongRows, ScenarioLabels};
pub(crate) use transpose::Transposer;
pub(crate) use wide::read_wide;

use crate::error::invalid;
use crate::source::{Source, SourceColumn};
use crate::text::looks_like_data;
use crate::{LoadError, LoadOptions, Result};

pub(crate) const MAX_COLUMNS: usize = 2_000;

pub(crate) struct Layout {
    /// The name of each of the source's columns.
    pub names: Vec<String>,
    pub outputs: Vec<Output>,
    /// The column that labels each row's scenario.
    pub scenario: Option<usize>,
    /// Of the outputs, by name.
    places: HashMap<String, usize>,
}

pub(crate) struct Output {
    pub name: String,
    pub title: String,
    pub feed: Feed,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Feed {
    Column(usize),
    /// A vector, with a column for each scenario.
    Wide(Vec<usize>),
    /// A vector, with one element from each of a key's rows.
    Long(usize),
    /// The titles of the items of a transposed file.
    ItemNames,
    /// A vector down each of these columns.
    Items(Vec<usize>),
    /// The file lacks it, and its rows have none.
    Absent,
}

impl Feed {
    pub fn columns(&self) -> &[usize] {
        match self {
            Self::Column(column) | Self::Long(column) => std::slice::from_ref(column),
            Self::Wide(columns) | Self::Items(columns) => columns,
            Self::ItemNames | Self::Absent => &[],
        }
    }

    pub fn makes_vectors(&self) -> bool {
        !matches!(self, Self::Column(_) | Self::ItemNames | Self::Absent)
    }
}

/// Hands out a source's columns, each once.
struct Claims<'a> {
    source: &'a Source,
    names: Vec<String>,
    free: Vec<bool>,
}

impl Claims<'_> {
    fn find(&self, flag: &str, typed: &str) -> Result<usize> {
        let by_title = self.source.columns.iter().position(|column| column.title == typed.trim());
        let name = column_name(typed);
        by_title.or(self.names.iter().position(|known| *known == name)).ok_or_else(|| {
            unknown_column(self.source, flag, typed, self.names.iter().map(String::as_str))
        })
    }

    fn claim(&mut self, flag: &str, typed: &str) -> Result<usize> {
        let column = self.find(flag, typed)?;
        if !std::mem::replace(&mut self.free[column], false) {
            return Err(invalid!(
                "{flag} names {}, which another flag has taken; name it once",
                quoted(typed)
            ));
        }
        Ok(column)
    }

    /// The file's free columns that match `glob`, but for those that other flags name.
    fn claim_matching(&mut self, glob: &str, options: &LoadOptions) -> Result<Vec<usize>> {
        let pattern = Pattern::new(glob.trim())
            .map_err(|error| invalid!("--wide: {} is not a glob: {error}", quoted(glob)))?;
        let any_case = MatchOptions { case_sensitive: false, ..MatchOptions::new() };
        let named: Vec<_> =
            options.key.iter().chain(&options.slicers).map(|c| column_name(c)).collect();
        let matches = |&column: &usize| {
            let spellings = [&self.source.columns[column].title, &self.names[column]];
            self.free[column]
                && !named.contains(&self.names[column])
                && spellings.iter().any(|text| pattern.matches_with(text, any_case))
        };
        let columns: Vec<usize> = (0..self.source.own_columns()).filter(matches).collect();
        if columns.is_empty() {
            let hint = suggestion(glob, self.names.iter().map(String::as_str));
            let problem = format!("--wide {} matches no column; {hint}", quoted(glob));
            return Err(header_error(self.source, problem));
        }
        columns.iter().for_each(|&column| self.free[column] = false);
        check_distinct(
            self.source,
            columns.iter().map(|&at| (&*self.source.columns[at].title, at)),
        )?;
        Ok(columns)
    }

    fn output(&self, column: usize, feed: Feed) -> (usize, Output) {
        let (name, title) = (self.names[column].clone(), &self.source.columns[column].title);
        let title = if title.is_empty() { name.clone() } else { title.clone() };
        (column, Output { name, title, feed })
    }
}

impl Layout {
    pub fn new(source: &Source, options: &LoadOptions) -> Result<Self> {
        let name = |(column, place): (&SourceColumn, usize)| {
            Some(column_name(&column.title))
                .filter(|name| !name.is_empty())
                .unwrap_or(format!("column_{place}"))
        };
        let names: Vec<String> = source.columns.iter().zip(1..).map(name).collect();
        let mut claims = Claims { source, free: vec![true; names.len()], names };
        for typed in &options.ignore {
            let column = claims.find("--ignore", typed)?;
            claims.free[column] = false;
        }

        // Each with the place by which it is ordered.
        let (mut outputs, mut scenario) = (Vec::new(), None);
        let made =
            |name: &str, feed| Output { name: column_name(name), title: name.to_owned(), feed };
        if let Some((label, value)) = &options.scenario {
            scenario = Some(claims.claim("--scenario", label)?);
            let value = claims.claim("--value", value)?;
            outputs.push(claims.output(value, Feed::Long(value)));
        }
        for (name, glob) in &options.wide {
            let columns = claims.claim_matching(glob, options)?;
            outputs.push((columns[0], made(name, Feed::Wide(columns))));
        }
        if options.transpose {
            let items: Vec<_> = (1..source.own_columns()).filter(|&at| claims.free[at]).collect();
            if items.is_empty() {
                let problem = "--transpose needs a column of labels, and then one for each item";
                return Err(header_error(source, problem.to_owned()));
            }
            if let Some(unnamed) = items.iter().find(|&&at| source.columns[at].title.is_empty()) {
                let problem = format!("column {} has no name; give the item one", unnamed + 1);
                return Err(header_error(source, problem));
            }
            check_distinct(source, items.iter().map(|&at| (&*source.columns[at].title, at)))?;
            claims.free[..source.own_columns()].fill(false);
            scenario = Some(0);
            outputs.extend([
                (0, made("name", Feed::ItemNames)),
                (1, made("value", Feed::Items(items))),
            ]);
        }
        for column in (0..claims.free.len()).filter(|&column| claims.free[column]) {
            check_is_title(source, column)?;
            outputs.push(claims.output(column, Feed::Column(column)));
        }

        outputs.sort_by_key(|&(place, _)| place);
        check_distinct(source, outputs.iter().map(|(place, output)| (&*output.name, *place)))?;
        if !(1..=MAX_COLUMNS).contains(&outputs.len()) {
            let problem = format!(
                "a table needs 1 to {MAX_COLUMNS} columns, not {}; --wide makes one vector of many",
                outputs.len()
            );
            return Err(header_error(source, problem));
        }
        let outputs = Vec::from_iter(outputs.into_iter().map(|(_, output)| output));
        let places = outputs.iter().map(|output| output.name.clone()).zip(0..).collect();
        Ok(Self { names: claims.names, outputs, scenario, places })
    }

    /// For each of the source's columns, whether the table needs it.
    pub fn used(&self) -> Vec<bool> {
        let mut used = vec![false; self.names.len()];
        let fed = self.outputs.iter().flat_map(|output| output.feed.columns());
        fed.chain(&self.scenario).for_each(|&column| used[column] = true);
        used
    }

    pub fn output(&self, name: &str) -> Option<&Output> {
        Some(&self.outputs[*self.places.get(name)?])
    }

    pub fn feed(&self, name: &str) -> &Feed {
        self.output(name).map_or(&Feed::Absent, |output| &output.feed)
    }
}

pub(crate) fn header_error(source: &Source, problem: String) -> LoadError {
    match source.place.number {
        0 => invalid!("{}: {problem}", source.place.file),
        _ => invalid!("{}: {problem}", source.place),
    }
}

pub(crate) fn unknown_column<'a>(
    source: &Source,
    flag: &str,
    typed: &str,
    known: impl IntoIterator<Item = &'a str>,
) -> LoadError {
    let hint = suggestion(&column_name(typed), known);
    header_error(
        source,
        format!("{flag} names {}, but there is no such column; {hint}", quoted(typed)),
    )
}

fn check_distinct<'a>(
    source: &Source,
    names: impl Iterator<Item = (&'a str, usize)>,
) -> Result<()> {
    let mut seen = HashMap::new();
    for (name, column) in names {
        if let Some(earlier) = seen.insert(name, column) {
            let (name, first, second) = (quoted(name), earlier + 1, column + 1);
            let problem = match column < source.own_columns() {
                true => format!("columns {first} and {second} would both be {name}; rename one"),
                false => format!("--set adds {name}, which is a column already; --ignore that one"),
            };
            return Err(header_error(source, problem));
        }
    }
    Ok(())
}

/// A file with no header would otherwise lose its first row. A year or a tenor may be a title.
fn check_is_title(source: &Source, column: usize) -> Result<()> {
    let own = &source.columns[..source.own_columns()];
    let Some(candidate) = own.get(column).filter(|_| source.is_delimited()) else {
        return Ok(());
    };
    // A row such as `a,1;2;3` may have been cut at the vector's separators.
    let ends_like_data =
        |c: &SourceColumn| c.title.rsplit([',', '\t', '|']).take(1).all(looks_like_data);
    let is_digits = candidate.title.bytes().all(|byte| byte.is_ascii_digit());
    if looks_like_data(&candidate.title) && (!is_digits || own.iter().all(ends_like_data)) {
        let problem = format!(
            "{} looks like a value, not a column's name; make the header the first line, \
             or gather columns of scenarios with --wide",
            quoted(&candidate.title)
        );
        return Err(header_error(source, problem));
    }
    Ok(())
}
