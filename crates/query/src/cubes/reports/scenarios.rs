//! The scenarios of a vector, as rows: all, the worst few, one, a histogram, or the worst window.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, Float64Array, Int64Array, UInt32Array, new_null_array,
};
use arrow::compute::{take, take_arrays};
use arrow::datatypes::{DataType, Int64Type};
use cellcube_cube::CubeError;
use cellcube_vector::Vector;
use datafusion::logical_expr::{Expr, lit};

use super::{Sheet, Side};
use crate::budget::bytes_of;
use crate::cubes::around::no_labels;
use crate::cubes::grid::{Grid, United};
use crate::cubes::{Result, fault};
use crate::functions::vectors_of;
use crate::question::{CubeQuery, Report};

const MAX_BINS: usize = 10_000;
/// What a row of the answer takes beside its members, with the copies that sorting makes.
const ROW_BYTES: usize = 160;

pub(super) fn sheet(side: Side<'_>, query: &CubeQuery, report: &Report) -> Result<Sheet> {
    let (measure, mut sheet) = (side.cube.one_measure(query, true)?, side.sheet(query));
    let (vector, labels) =
        (&measure.expr, side.cube.labels_of(&measure.expr).unwrap_or_else(no_labels));
    let call = |name: &str, rest: &[Expr]| {
        side.cube.state.scalar_functions()[name].call([std::slice::from_ref(vector), rest].concat())
    };
    let count = |count: usize| lit(count.min(i64::MAX as usize) as i64);
    let (names, amounts, measures): (&[&str], &[&str], _) = match report {
        Report::Worst(most) => {
            let measures = ["array_bottom_k", "array_bottom_k_indices"]
                .map(|name| call(name, &[count(*most)]));
            (&["position", "label"], &["value"], measures.to_vec())
        }
        Report::Scenario(label) => {
            sheet.order = Some("value");
            (&[], &["value"], vec![call("array_at", &[labels.clone(), lit(label)])])
        }
        Report::Histogram(1..=MAX_BINS) => (&[], &["low", "high"], vec![vector.clone()]),
        Report::Histogram(_) => {
            return Err(fault!("a histogram may have from 1 to {MAX_BINS} bins"));
        }
        Report::WorstWindow(length) => {
            let parameters = &side.cube.parameters;
            let rest =
                [count(*length), parameters.literal("confidence")?, parameters.literal("method")?];
            let measures = ["worst_window_var", "worst_window"].map(|name| call(name, &rest));
            (
                &["first_position", "first_label", "last_position", "last_label"],
                &["var"],
                measures.to_vec(),
            )
        }
        _ => (&["position", "label"], &["value"], vec![vector.clone()]),
    };
    sheet.about.measure = Some(measure.name.clone());
    sheet.name(names, None);
    sheet.name(amounts, Some(&measure.look));
    if let Report::Histogram(_) = report {
        sheet.name(&["count"], None);
    }
    for depth in sheet.depths() {
        let grid = side.cube.grid(&side.levels[..depth], &side.conditions, &measures)?;
        let placed = |members: &UInt32Array, positions: Int64Array| {
            let labels = side.labels(&labels, &grid, members, &positions)?;
            Result::Ok([Arc::new(positions) as ArrayRef, labels])
        };
        let all = UInt32Array::from_iter_values(0..grid.rows as u32);
        let (members, values) = match report {
            Report::Scenario(_) => (all, grid.values.clone()),
            Report::Histogram(bins) => histogram(&grid, *bins)?,
            Report::WorstWindow(length) => {
                let first = grid.values[1].as_primitive::<Int64Type>().clone();
                let last = first.iter().map(|first| Some(first? + *length as i64 - 1)).collect();
                let values =
                    [&placed(&all, first)?[..], &placed(&all, last)?, &grid.values[..1]].concat();
                (all, values)
            }
            _ => {
                let (members, positions, values) = unnested(&grid)?;
                let values = [&placed(&members, positions)?[..], &[values]].concat();
                (members, values)
            }
        };
        sheet.add(take_arrays(&grid.keys, &members, None)?, values);
    }
    Ok(sheet)
}

impl Side<'_> {
    /// The label of a position, for each of these rows of a grid. They are looked up once for each slice.
    fn labels(
        &self,
        labels: &Expr,
        grid: &Grid,
        members: &UInt32Array,
        positions: &Int64Array,
    ) -> Result<ArrayRef> {
        let sliced = self
            .levels
            .iter()
            .zip(&grid.keys)
            .filter(|(level, _)| self.cube.is_of_slicers(&level.expr));
        let (levels, keys): (Vec<_>, Vec<_>) =
            sliced.map(|(level, keys)| (level.clone(), keys.clone())).unzip();
        let found = self.cube.grid(&levels, &self.conditions, std::slice::from_ref(labels))?;
        let (slices, lists) =
            (found.find(&United { keys, rows: grid.rows })?, found.values[0].as_list::<i32>());
        let place = |(&member, position): (&u32, Option<i64>)| {
            let slice =
                slices.is_valid(member as usize).then(|| slices.value(member as usize) as usize)?;
            let position = position
                .filter(|&own| lists.is_valid(slice) && own <= lists.value_length(slice).into())?;
            Some(lists.value_offsets()[slice] as u32 + position as u32 - 1)
        };
        let places: UInt32Array = members.values().iter().zip(positions).map(place).collect();
        Ok(match lists.values().is_empty() {
            true => new_null_array(&DataType::Utf8, places.len()),
            false => take(lists.values(), &places, None)?,
        })
    }
}

fn reserve(grid: &Grid, rows: usize) -> Result<()> {
    let member_bytes = 3 * grid.keys.iter().map(bytes_of).sum::<usize>() / grid.rows.max(1);
    Ok(grid.held.grow(rows * (ROW_BYTES + member_bytes)).map_err(CubeError::from)?)
}

/// Each element's row, position and value. A second column of the grid has the positions.
fn unnested(grid: &Grid) -> Result<(UInt32Array, Int64Array, ArrayRef)> {
    let lists = grid.values[0].as_list::<i32>();
    reserve(grid, lists.values().len())?;
    let given = grid.values.get(1).map(vectors_of).transpose()?;
    let (mut members, mut positions, mut places) = (Vec::new(), Vec::new(), Vec::new());
    for row in (0..grid.rows).filter(|&row| lists.is_valid(row)) {
        let (start, length) = (lists.value_offsets()[row] as u32, lists.value_length(row) as u32);
        members.extend(std::iter::repeat_n(row as u32, length as usize));
        places.extend(start..start + length);
        match given.map(|given| given.get(row)) {
            None => positions.extend((1..=length.into()).map(Some)),
            Some(Some(Vector::I64(own))) => positions.extend(own.iter().copied().map(Some)),
            Some(_) => positions.resize(places.len(), None),
        }
    }
    Ok((members.into(), positions.into(), take(lists.values(), &UInt32Array::from(places), None)?))
}

/// Bins of one width, from each vector's least value to its greatest, which is in the last.
fn histogram(grid: &Grid, bins: usize) -> Result<(UInt32Array, Vec<ArrayRef>)> {
    reserve(grid, grid.rows * bins)?;
    let (vectors, mut spare) = (vectors_of(&grid.values[0])?, Vec::new());
    let (mut members, mut lows, mut highs, mut counts) =
        (Vec::new(), Vec::new(), Vec::new(), Vec::new());
    for row in 0..grid.rows {
        let Some(vector) = vectors.get(row).filter(|vector| !vector.is_empty()) else { continue };
        let values = vector.floats(&mut spare);
        let (least, most) = values
            .iter()
            .fold((f64::MAX, f64::MIN), |(least, most), &own| (least.min(own), most.max(own)));
        if vector.first_not_finite().is_some() || !(most - least).is_finite() {
            return Err(fault!(
                "a vector holds NaN or infinity, which is in no bin; mend the measure"
            ));
        }
        let bins = if least < most { bins } else { 1 };
        let edges =
            Vec::from_iter((0..bins).map(|bin| least + (most - least) / bins as f64 * bin as f64));
        let mut own = vec![0_i64; bins];
        values.iter().for_each(|&value| own[edges.partition_point(|&edge| edge <= value) - 1] += 1);
        members.extend(std::iter::repeat_n(row as u32, bins));
        highs.extend(edges[1..].iter().copied().chain([most]));
        lows.extend(edges);
        counts.extend(own);
    }
    let [lows, highs] = [lows, highs].map(|edges| Arc::new(Float64Array::from(edges)) as ArrayRef);
    Ok((members.into(), vec![lows, highs, Arc::new(Int64Array::from(counts))]))
}
