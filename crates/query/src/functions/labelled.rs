//! Scenarios chosen by their labels.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, Float64Array, StringArray};
use arrow::compute::kernels::cast_utils::Parser;
use arrow::datatypes::Date32Type;
use cellcube_cube::quoted;
use cellcube_vector::VectorError;
use datafusion::logical_expr::ScalarUDF;

use super::rowwise::{Given, Kind, Outcome, own};

pub(super) fn all() -> [ScalarUDF; 2] {
    use Kind::{Labels, Number, Text, Vector};
    [
        own(("array_at", "vector, labels, 'label'"), (&[Vector, Labels, Text], 0), Number, at),
        own(
            ("array_between", "vector, labels, 'first', 'last'"),
            (&[Vector, Labels, Text, Text], 0),
            Vector,
            between,
        ),
    ]
}

/// Gives the chosen elements of a row's vector, and none if that is null.
fn chooser<'a>(
    given: &'a Given<'_>,
    choose: impl Fn(&StringArray, usize) -> Outcome<Vec<usize>> + 'a,
) -> impl FnMut(usize, &mut Vec<f64>) -> Outcome<()> + 'a {
    let mut last: Option<(usize, Vec<usize>)> = None;
    move |row, out| {
        let is_asked = (2..given.count()).all(|place| given.has(place, row));
        let Some(vector) = given.vector(0, row).filter(|_| is_asked) else { return Ok(()) };
        let (length, indices) = match &last {
            Some(last) if given.are_constant(1) => last,
            _ => {
                let labels = given.labels(1, row).ok_or_else(|| {
                    VectorError::Invalid(
                        "the vector has no labels, as it was loaded without --labels, or has been \
                         sorted or cut; choose by position, as in v[3] or v[1:250]"
                            .to_owned(),
                    )
                })?;
                &*last.insert((labels.len(), choose(&labels, row)?))
            }
        };
        VectorError::check_lengths(vector.len(), *length)?;
        out.extend(indices.iter().map(|&index| vector.number(index).to_f64()));
        Ok(())
    }
}

fn at(given: &Given<'_>) -> Outcome<ArrayRef> {
    let mut chosen = chooser(given, |labels, row| Ok(vec![position(labels, given.text(2, row))?]));
    let mut one = Vec::new();
    let values = given.rows().map(|row| chosen(row, &mut one).map(|()| one.pop()));
    Ok(Arc::new(values.collect::<Outcome<Float64Array>>()?))
}

fn between(given: &Given<'_>) -> Outcome<ArrayRef> {
    given.vectors(chooser(given, |labels, row| {
        window(labels, given.text(2, row), given.text(3, row))
    }))
}

fn position(labels: &StringArray, wanted: &str) -> Outcome<usize> {
    labels
        .iter()
        .position(|label| label == Some(wanted.trim()))
        .ok_or_else(|| lacking(labels, wanted))
}

fn lacking(labels: &StringArray, wanted: &str) -> VectorError {
    let [first, last] = [labels.iter().next(), labels.iter().next_back()]
        .map(|label| quoted(label.flatten().unwrap_or_default()));
    VectorError::Invalid(format!(
        "there is no scenario {}; the labels run from {first} to {last}",
        quoted(wanted)
    ))
}

/// Among dates, an end may be a day that has no scenario, if there are some on both sides of it.
fn window(labels: &StringArray, first: &str, last: &str) -> Outcome<Vec<usize>> {
    let date = |text: &str| Date32Type::parse_formatted(text.trim(), "%Y-%m-%d");
    let dates: Option<Vec<i32>> = labels.iter().map(|label| date(label?)).collect();
    let (Some(dates), Some(start), Some(end)) = (dates, date(first), date(last)) else {
        let (start, end) = (position(labels, first)?, position(labels, last)?);
        return Ok((start.min(end)..=start.max(end)).collect());
    };
    for (text, day) in [(first, start), (last, end)] {
        if dates.iter().all(|&own| own < day) || dates.iter().all(|&own| own > day) {
            return Err(lacking(labels, text));
        }
    }
    let days = start.min(end)..=start.max(end);
    let within = Vec::from_iter((0..dates.len()).filter(|&index| days.contains(&dates[index])));
    if within.is_empty() { Err(lacking(labels, first)) } else { Ok(within) }
}
