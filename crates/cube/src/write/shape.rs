//! Lines a load's vectors up with their slice, so that position 3 is one scenario in every row.

use std::collections::BTreeMap;

use arrow::array::ArrayRef;
use cellcube_vector::{MAX_LENGTH, VectorBuf};
use foldhash::HashMap;

use super::{Rows, WriteOptions};
use crate::Result;
use crate::catalog::{Labels, Shape, Shapes};
use crate::error::{CubeError, Place};
use crate::names::quoted;
use crate::schema::TableSchema;
use crate::vectors::{Vectors, VectorsBuilder};

/// The shapes in which a load writes one slice.
pub(super) struct Lineup {
    /// What the slice had when the load began, unless all of it is being replaced.
    stored: Shapes,
    written: BTreeMap<usize, Written>,
    /// The slice, for messages.
    name: String,
    missing_is_zero: bool,
    /// A replacement may leave no stored row to line up with. Only the commit can tell.
    may_differ: bool,
}

struct Written {
    shape: Shape,
    /// The first vector, which set it.
    place: Place,
}

impl Lineup {
    pub fn new(stored: Shapes, options: &WriteOptions, slicer_values: String) -> Self {
        let name = match &*slicer_values {
            "" => "the table".to_owned(),
            values => format!("slice {values}"),
        };
        let (missing_is_zero, may_differ) = (options.missing_is_zero, options.replace.is_some());
        Self { stored, written: BTreeMap::new(), name, missing_is_zero, may_differ }
    }

    /// Checks every vector's length, and puts labelled elements in the slice's order.
    pub fn admit(&mut self, schema: &TableSchema, rows: &mut Rows) -> Result<()> {
        for (id, column) in schema.columns.iter().enumerate() {
            let Some(vectors) = Vectors::new(&rows.columns[id]) else { continue };
            let present =
                || (0..rows.numbers.len()).filter_map(|r| Some((r, vectors.get(r)?.len())));
            let Some((first, length)) = present().next() else { continue };
            let error = |row, problem| rows.place(row).error(Some(&column.title), problem);
            let labels = rows.labels.get(&id).cloned();
            let arrived = Shape { length: labels.as_ref().map_or(length, |l| l.len()), labels };
            if !(1..=MAX_LENGTH).contains(&arrived.length) {
                let problem = format!("a vector must have 1 to {MAX_LENGTH} values, not {length}");
                return Err(error(first, problem));
            }

            let order = match self.written.get(&id) {
                Some(written) => self.order(&arrived, &written.shape).map_err(|misfit| {
                    let other = written.place.beside(&rows.file);
                    error(first, format!("{}; {SAME_IN_A_LOAD}", misfit.against(&other)))
                })?,
                None => {
                    let (shape, order) = self.adopt(id, &arrived).map_err(|m| error(first, m))?;
                    self.written.insert(id, Written { shape, place: rows.place(first) });
                    order
                }
            };
            if let Some((row, found)) = present().find(|&(_, found)| found != arrived.length) {
                let misfit = Misfit::Length { found, expected: arrived.length };
                let (other, remedy) = match arrived.labels {
                    Some(_) => (
                        "the file of --labels".to_owned(),
                        "give it one label for each value, and no header",
                    ),
                    None => (self.written[&id].place.beside(&rows.file), SAME_IN_A_LOAD),
                };
                return Err(error(row, format!("{}; {remedy}", misfit.against(&other))));
            }
            if let Some(order) = order {
                rows.columns[id] = reorder(vectors, rows.numbers.len(), &order)?;
            }
        }
        Ok(())
    }

    /// The length that a column's next vector must have, if that is known.
    pub fn length_of(&self, id: usize) -> Option<usize> {
        let stored = self.stored.get(&id).filter(|_| !self.may_differ);
        Some(self.written.get(&id).map(|written| &written.shape).or(stored)?.length)
    }

    /// The shape that a column's first vector sets, and how to bring it into that shape.
    fn adopt(&self, id: usize, arrived: &Shape) -> std::result::Result<(Shape, Order), String> {
        let Some(stored) = self.stored.get(&id) else { return Ok((arrived.clone(), None)) };
        match self.order(arrived, stored) {
            Ok(order) => Ok((labelled(stored, arrived), order)),
            Err(_) if self.may_differ => Ok((arrived.clone(), None)),
            Err(misfit) => Err(self.against_stored(&misfit)),
        }
    }

    /// The slice's shapes after this load, given those of the stored rows that will remain.
    pub fn settle(&self, schema: &TableSchema, remaining: Option<&Shapes>) -> Result<Shapes> {
        let mut shapes = remaining.cloned().unwrap_or_default();
        for (&id, Written { shape, place }) in &self.written {
            let stored = shapes.entry(id).or_insert_with(|| shape.clone());
            let problem = match self.order(shape, stored) {
                Ok(None) => {
                    *stored = labelled(stored, shape);
                    continue;
                }
                Ok(Some(_)) => {
                    let (table, what) = (schema.name.clone(), "reordered the scenarios of");
                    return Err(CubeError::Conflict { table, what });
                }
                Err(misfit) => self.against_stored(&misfit),
            };
            return Err(place.clone().error(Some(&schema.columns[id].title), problem));
        }
        Ok(shapes)
    }

    fn against_stored(&self, misfit: &Misfit) -> String {
        format!(
            "{}; send the same scenarios, replace all of {} with --replace, \
             or keep sets of scenarios apart in a table with a --slicer",
            misfit.against(&self.name),
            self.name
        )
    }

    fn order(&self, from: &Shape, to: &Shape) -> std::result::Result<Order, Misfit> {
        let (Some(from), Some(to)) = (&from.labels, &to.labels) else {
            let misfit = Misfit::Length { found: from.length, expected: to.length };
            return if from.length == to.length { Ok(None) } else { Err(misfit) };
        };
        if Labels::ptr_eq(from, to) || from == to {
            return Ok(None);
        }
        let mut places: HashMap<&String, usize> = from.iter().zip(0..).collect();
        let order: Vec<_> = to.iter().map(|label| places.remove(label)).collect();
        if let Some(extra) = places.into_values().min() {
            return Err(Misfit::Extra(from[extra].clone()));
        }
        match order.iter().position(Option::is_none) {
            Some(lacking) if !self.missing_is_zero => Err(Misfit::Lacks(to[lacking].clone())),
            _ => Ok(Some(order.iter().map(|place| place.unwrap_or(from.len())).collect())),
        }
    }
}

const SAME_IN_A_LOAD: &str = "give every row the same scenarios, \
    or keep sets of scenarios apart in a table with a --slicer";

/// For each position, where its element is in the arriving vector; one past the end stands for
/// zero. `None` if the vector is in order already.
type Order = Option<Vec<usize>>;

enum Misfit {
    Length { found: usize, expected: usize },
    Extra(String),
    Lacks(String),
}

impl Misfit {
    fn against(&self, other: &str) -> String {
        match self {
            Self::Length { found, expected } => {
                format!("the vector has {found} values, but {other} has {expected}")
            }
            Self::Extra(label) => {
                format!("the vector has scenario {}, which {other} lacks", quoted(label))
            }
            Self::Lacks(label) => {
                format!("the vector lacks scenario {}, which {other} has", quoted(label))
            }
        }
    }
}

/// `stored`, with the labels of `arrived` if it has none of its own.
fn labelled(stored: &Shape, arrived: &Shape) -> Shape {
    Shape { length: stored.length, labels: stored.labels.clone().or(arrived.labels.clone()) }
}

fn reorder(vectors: Vectors<'_>, rows: usize, order: &[usize]) -> Result<ArrayRef> {
    let element = vectors.element();
    let mut out = VectorsBuilder::new(element);
    for vector in (0..rows).map(|row| vectors.get(row)) {
        if let Some(vector) = vector {
            let mut padded = VectorBuf::new(element);
            padded.extend(vector);
            padded.fill(0.0, 1);
            out.values.extend_taking(padded.as_vector(), order);
        }
        out.end_row(vector.is_some());
    }
    Ok(out.finish()?)
}
