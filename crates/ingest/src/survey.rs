//! The first reading of a load's files: what their text holds, and how it is spelled.

use arrow::array::{ArrayRef, AsArray};
use arrow::datatypes::DataType;
use cellcube_cube::ColumnType;
use cellcube_query::Engine;
use rayon::prelude::*;

use crate::convert::natural_kind;
use crate::error::Misfit;
use crate::filter::{self, Condition};
use crate::layout::Layout;
use crate::options::DecimalMark;
use crate::source::{Chunk, Input, Source};
use crate::text::{Evidence, Style, Votes};
use crate::{LoadOptions, Result};

/// One of a load's files, and all that is known of it.
pub(crate) struct File {
    pub source: Source,
    pub layout: Layout,
    /// For each of the source's columns, from the rows that pass the filter.
    pub evidence: Vec<Evidence>,
    pub styles: Vec<Style>,
    pub rows: u64,
    conditions: Vec<Condition>,
}

impl File {
    pub fn open(input: Input, options: &LoadOptions) -> Result<Self> {
        let source = Source::open(input, options)?;
        let layout = Layout::new(&source, options)?;
        Ok(Self {
            source,
            layout,
            evidence: Vec::new(),
            styles: Vec::new(),
            rows: 0,
            conditions: Vec::new(),
        })
    }

    /// `asked` gives the type that a flag, or the table, has for a column's name.
    pub fn survey(
        &mut self,
        engine: &Engine,
        options: &LoadOptions,
        asked: impl Fn(&str) -> Option<ColumnType>,
        progress: &dyn Fn(u64),
    ) -> Result<()> {
        if let Some(text) = &options.filter {
            let all = vec![true; self.source.columns.len()];
            self.gather(options, &all, progress)?;
            let later;
            (self.conditions, later) = filter::first_round(engine, self, text, &asked)?;
            if !later.is_empty() {
                self.gather(options, &all, progress)?;
                self.conditions.extend(filter::second_round(engine, self, &later, &asked)?);
            }
        }
        self.gather(options, &self.layout.used(), progress)
    }

    pub fn gather(
        &mut self,
        options: &LoadOptions,
        used: &[bool],
        progress: &dyn Fn(u64),
    ) -> Result<()> {
        let is_text = |column: usize| {
            self.source.columns[column].declared.as_ref().is_none_or(|kind| *kind == DataType::Utf8)
        };
        let wanted: Vec<bool> =
            (0..used.len()).map(|column| used[column] && is_text(column)).collect();
        let (mut evidence, mut rows) = (vec![Evidence::default(); used.len()], 0);
        self.chunks(&wanted, progress, |chunk| {
            rows += chunk.numbers.len() as u64;
            let columns =
                evidence.par_iter_mut().zip(&chunk.columns).with_min_len(chunk.columns_per_job());
            columns.for_each(|(evidence, column)| {
                for (text, &line) in
                    column.as_string_opt::<i32>().into_iter().flatten().zip(&chunk.numbers)
                {
                    if let Some(text) = text.map(str::trim).filter(|text| !text.is_empty()) {
                        evidence.observe(text, line);
                    }
                }
            });
            Ok(())
        })?;

        // A column of words may hold a few that look like numbers, and must not vote.
        let mut shared = Votes::default();
        evidence
            .iter()
            .filter(|column| column.is_pure())
            .for_each(|column| shared.add(&column.votes));
        let given = Style { mark: options.decimal, order: options.date_order };
        let style = |(column, evidence): (usize, &Evidence)| {
            // `1.234` is read as programs write it, unless the separator suggests a decimal comma.
            let usual = !self.source.has_semicolons() && !evidence.has_ambiguous_comma();
            let usual = Style { mark: usual.then_some(DecimalMark::Point), order: None };
            // Rows that the filter has since left out may have been the ones to show the spelling.
            let earlier = self.styles.get(column).copied().unwrap_or_default();
            let mark = self.source.columns[column].has_plain_numbers.then_some(DecimalMark::Point);
            Style { mark, order: None }
                .or(given)
                .or(evidence.votes.majority())
                .or(shared.unanimous())
                .or(earlier)
                .or(usual)
        };
        self.styles = evidence.iter().enumerate().map(style).collect();
        for (style, evidence) in
            self.styles.iter_mut().zip(&evidence).skip(self.source.own_columns())
        {
            // The command line is not spelled as the file is.
            *style = evidence.votes.majority().or(Style::PLAIN).or(given);
        }
        (self.evidence, self.rows) = (evidence, rows);
        Ok(())
    }

    /// The evidence of one column, with its spelling taken into account.
    pub fn evidence_of(&self, column: usize) -> Evidence {
        let mut evidence = Evidence::default();
        evidence.add(&self.evidence[column], self.styles[column]);
        evidence
    }

    /// What a typed file declares, or else what the text shows. Declared text can still be vectors.
    pub fn kind_of(&self, column: usize, evidence: &Evidence) -> Option<ColumnType> {
        match &self.source.columns[column].declared {
            None => evidence.kind(),
            Some(declared) => {
                evidence.kind().filter(|kind| kind.element().is_some()).or(natural_kind(declared))
            }
        }
    }

    /// Visits the rows that pass the filter. `progress` is told how many bytes have been read.
    pub fn chunks(
        &self,
        wanted: &[bool],
        progress: &dyn Fn(u64),
        mut visit: impl FnMut(Chunk) -> Result<()>,
    ) -> Result<()> {
        let filtered_by = |column| self.conditions.iter().any(|c| c.columns().contains(&column));
        self.source.read(
            |column| wanted[column] || filtered_by(column),
            |chunk| {
                progress(chunk.bytes_read);
                let chunk =
                    self.conditions.iter().try_fold(chunk, |rows, c| c.apply(self, rows))?;
                if chunk.numbers.is_empty() { Ok(()) } else { visit(chunk) }
            },
        )
    }

    /// Converts one column of a chunk, and says where a value that does not fit is.
    pub fn read(
        &self,
        chunk: &Chunk,
        column: usize,
        convert: impl FnOnce(&ArrayRef, Style) -> Result<ArrayRef, Misfit>,
    ) -> Result<ArrayRef> {
        convert(&chunk.columns[column], self.styles[column]).map_err(|Misfit { row, problem }| {
            self.source.error(chunk.numbers[row], column, problem)
        })
    }
}
