//! `--where`: conditions on a file's rows, before those rows have given the columns their types.
//!
//! A condition must compare a column in its real type, yet the words that hide that type may be
//! just what it is there to leave out. So the parts of the condition are taken in two rounds:
//! first those that a column's type cannot affect, or that name such a word; then, with the types
//! of the rows that are left, the rest.

use std::sync::Arc;

use arrow::array::{ArrayRef, new_null_array};
use arrow::datatypes::{Field, Schema};
use cellcube_cube::scan::{Expr, truths};
use cellcube_cube::{ColumnType, quoted};
use cellcube_query::{Engine, QueryError};

use crate::convert::convert;
use crate::elements::Elements;
use crate::error::invalid;
use crate::options::Missing;
use crate::source::Chunk;
use crate::survey::File;
use crate::text::Style;
use crate::{LoadError, Result};

/// One part of the condition, compiled for one file.
pub(crate) struct Condition {
    text: String,
    expr: Expr,
    /// How each column that it reads is to be read.
    readings: Vec<(ColumnType, Style)>,
}

/// The parts of the first round, and the text of the others.
pub(crate) fn first_round(
    engine: &Engine,
    file: &File,
    text: &str,
    asked: &dyn Fn(&str) -> Option<ColumnType>,
) -> Result<(Vec<Condition>, Vec<String>)> {
    let kinds = kinds(file, asked);
    let hidden: Vec<_> = (0..kinds.len()).map(|at| file.evidence_of(at).hidden_kind()).collect();
    let typed: Vec<_> = kinds
        .iter()
        .zip(&hidden)
        .map(|(&kind, hidden)| match kind {
            ColumnType::Text => hidden.unwrap_or(kind),
            _ => kind,
        })
        .collect();
    let as_text: Vec<_> =
        kinds.iter().zip(&hidden).map(|(&kind, h)| h.map_or(kind, |_| ColumnType::Text)).collect();
    let (mut now, mut later) = (Vec::new(), Vec::new());
    for part in Engine::parts_of_condition(text).map_err(refusal)? {
        match Condition::new(engine, file, &part, &typed) {
            Ok(condition) if condition.columns().iter().all(|&at| hidden[at].is_none()) => {
                now.push(condition)
            }
            // Dates and numbers do not sort as their text does.
            Err(_) if !orders(&part) => now.push(Condition::new(engine, file, &part, &as_text)?),
            _ => later.push(part),
        }
    }
    Ok((now, later))
}

/// Call it once `file` has been surveyed again, without the rows that the first round left out.
pub(crate) fn second_round(
    engine: &Engine,
    file: &File,
    parts: &[String],
    asked: &dyn Fn(&str) -> Option<ColumnType>,
) -> Result<Vec<Condition>> {
    let kinds = kinds(file, asked);
    parts.iter().map(|part| Condition::new(engine, file, part, &kinds)).collect()
}

fn kinds(file: &File, asked: &dyn Fn(&str) -> Option<ColumnType>) -> Vec<ColumnType> {
    let kind =
        |(at, name): (usize, &String)| match (asked(name), file.kind_of(at, &file.evidence_of(at)))
        {
            (Some(ColumnType::Int), Some(ColumnType::Float)) => ColumnType::Float,
            (asked, found) => asked.or(found).unwrap_or(ColumnType::Text),
        };
    file.layout.names.iter().enumerate().map(kind).collect()
}

/// Whether SQL, as the parser prints it, compares by order.
fn orders(part: &str) -> bool {
    [" < ", " <= ", " > ", " >= ", " BETWEEN "].iter().any(|operator| part.contains(operator))
}

fn refusal(error: QueryError) -> LoadError {
    invalid!("--where: {error}")
}

impl Condition {
    fn new(engine: &Engine, file: &File, text: &str, kinds: &[ColumnType]) -> Result<Self> {
        let fields = file
            .layout
            .names
            .iter()
            .zip(kinds)
            .map(|(name, kind)| Field::new(name, kind.arrow(), true));
        let schema = Arc::new(Schema::new(fields.collect::<Vec<_>>()));
        let expr = engine.condition(text, &schema).map_err(refusal)?;
        let readings: Vec<_> =
            expr.columns().iter().map(|&at| (kinds[at], file.styles[at])).collect();
        // A constant that does not fit its column shows only when it is evaluated.
        let nulls = readings.iter().map(|(kind, _)| new_null_array(&kind.arrow(), 1)).collect();
        let condition = Self { text: text.to_owned(), expr, readings };
        condition
            .expr
            .evaluate(nulls, 1)
            .map_err(|error| invalid!("{}", condition.explain(error)))?;
        Ok(condition)
    }

    pub fn columns(&self) -> &[usize] {
        self.expr.columns()
    }

    pub fn apply(&self, file: &File, chunk: &Chunk) -> Result<Chunk> {
        let input = |(&at, &(kind, style)): (&usize, &(ColumnType, Style))| {
            file.read(chunk, at, |array, _| match kind.element() {
                // Even a NaN, so that the condition can leave it out.
                _ if *array.data_type() == kind.arrow() => Ok(array.clone()),
                Some(element) => Elements { element, asked_for: true, missing: Missing::Error }
                    .read_vectors(array, style),
                None => convert(array, kind, style),
            })
        };
        let inputs: Vec<ArrayRef> =
            self.columns().iter().zip(&self.readings).map(input).collect::<Result<_>>()?;
        let rows = chunk.numbers.len();
        let passed = self.expr.evaluate(inputs.clone(), rows).map_err(|error| {
            let fails = |&row: &usize| {
                self.expr.evaluate(inputs.iter().map(|i| i.slice(row, 1)).collect(), 1).is_err()
            };
            let place = file.source.place.at(chunk.numbers[(0..rows).find(fails).unwrap_or(0)]);
            place.error(
                self.columns().first().map(|&at| &*file.source.columns[at].title),
                self.explain(error),
            )
        })?;
        chunk.keep(truths(&passed))
    }

    fn explain(&self, error: cellcube_cube::CubeError) -> String {
        format!(
            "--where cannot work out {}: {}; compare a column with values of its own type, \
             and leave out words among numbers with a part of their own, as in x <> 'N/A' AND x > 2",
            quoted(&self.text),
            QueryError::from(error)
        )
    }
}
