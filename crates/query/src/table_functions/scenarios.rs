//! `scenarios('table', 'column')`: each slice's positions and their labels.

use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, StringBuilder, UInt32Array};
use arrow::compute::take_arrays;
use cellcube_cube::{column_name, suggestion};
use datafusion::common::plan_err;

use super::{Call, Provider, in_memory};
use crate::error::external;

pub(super) fn call(Call { table: info, rest, .. }: Call<'_>) -> Provider {
    let (table, column) = (&info.schema.name, rest[0]);
    let schema = &info.schema;
    let vectors = || schema.columns.iter().zip(0..).filter(|(c, _)| c.kind.element().is_some());
    let Some((_, id)) = vectors().find(|(c, _)| c.name == column_name(column)) else {
        let hint = match vectors().next() {
            Some(_) => suggestion(column, vectors().map(|(c, _)| &*c.name)),
            None => "it has none at all".to_owned(),
        };
        return plan_err!("`{table}` has no column of vectors named `{column}`; {hint}");
    };

    let (mut slices, mut positions, mut labels) = (Vec::new(), Vec::new(), StringBuilder::new());
    for (shapes, slice) in info.slices.values().zip(0_u32..) {
        let Some(shape) = shapes.get(&id) else { continue };
        for index in 0..shape.length {
            slices.push(slice);
            positions.push(index as i64 + 1);
            labels.append_option(shape.labels.as_ref().map(|labels| &labels[index]));
        }
    }
    let slicers = info.slicer_values().map_err(external)?;
    let slicers = take_arrays(&slicers, &UInt32Array::from(slices), None)?;
    let own: [(&str, ArrayRef); 2] =
        [("position", Arc::new(Int64Array::from(positions))), ("label", Arc::new(labels.finish()))];
    in_memory(schema.names(&schema.slicers).into_iter().zip(slicers).chain(own))
}
