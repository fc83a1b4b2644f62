//! Measures then and now, side by side.

use arrow::array::{Array, ArrayRef, BooleanArray};
use arrow::compute::cast;
use arrow::compute::kernels::numeric::sub;
use arrow::compute::kernels::zip::zip;
use arrow::datatypes::DataType;
use datafusion::common::ScalarValue;
use datafusion::functions_aggregate::count::count_all;
use datafusion::logical_expr::{Expr, ExprSchemable};

use super::baseline::Sides;
use super::{Sheet, floats};
use crate::cubes::Result;
use crate::cubes::grid::{Grid, United};
use crate::cubes::nature::is_zero_without_rows;
use crate::question::{CubeQuery, Look};

pub(super) fn sheet(Sides { then, now, .. }: &Sides<'_>, query: &CubeQuery) -> Result<Sheet> {
    let (mut sheet, outputs) = (now.sheet(query), now.cube.outputs(&query.measures)?);
    for output in &outputs {
        sheet.name_sides(&output.name, &output.look, &output.expr.get_type(&now.cube.columns)?);
    }
    let old: Vec<Expr> =
        then.cube.outputs(&query.measures)?.into_iter().map(|output| output.expr).collect();
    let new: Vec<Expr> = outputs.into_iter().map(|output| output.expr).collect();
    if old.len() != new.len() || new.is_empty() {
        return Err(crate::cubes::fault!("name the measures to compare"));
    }
    let zeros = Vec::from_iter(new.iter().map(is_zero_without_rows));
    let [old, new] = [old, new].map(|measures| [measures, vec![count_all().unalias()]].concat());
    for depth in sheet.depths() {
        let before = then.cube.grid(&then.levels[..depth], &then.conditions, &old)?;
        let after = now.cube.grid(&now.levels[..depth], &now.conditions, &new)?;
        sheet.add_sides(United::of(&after.keys, &before.keys)?, &before, &after, &zeros)?;
    }
    Ok(sheet)
}

impl Sheet {
    pub(super) fn name_sides(&mut self, name: &str, look: &Look, data_type: &DataType) {
        let sides =
            ["before", "after", "change"].into_iter().take(2 + usize::from(data_type.is_numeric()));
        let column = |side| {
            (
                format!("{name}_{side}"),
                Look { title: format!("{} {side}", look.title), ..look.clone() },
            )
        };
        self.columns.extend(sides.map(column));
    }

    /// The last value of each grid is its count of rows. A member that has none on one side counts as
    /// zero in the change of each measure that `zeros` marks, and has no change in the others.
    pub(super) fn add_sides(
        &mut self,
        members: United,
        before: &Grid,
        after: &Grid,
        zeros: &[bool],
    ) -> Result<()> {
        let side = |grid: &Grid| {
            let mut values = grid.values_at(&grid.find(&members)?)?;
            let counts = floats(&values.pop().expect("it has the count"))?;
            Result::Ok((
                values,
                BooleanArray::from_iter(counts.iter().map(|rows| Some(rows > Some(0.0)))),
            ))
        };
        let ((old, old_rows), (new, new_rows), mut columns) =
            (side(before)?, side(after)?, Vec::new());
        for ((old, new), &is_zero) in old.into_iter().zip(new).zip(zeros) {
            let common = match (old.data_type(), new.data_type()) {
                (old, new) if old.is_integer() && new.is_integer() => DataType::Int64,
                (old, new) if old == new => new.clone(),
                _ => DataType::Float64,
            };
            let or_zero = |values: &ArrayRef, has_rows: &BooleanArray| {
                let stand_in = match is_zero {
                    true => ScalarValue::new_zero(&common)?,
                    false => ScalarValue::try_from(&common)?,
                };
                Result::Ok(zip(has_rows, &cast(values, &common)?, &stand_in.to_scalar()?)?)
            };
            let change =
                || Result::Ok(sub(&or_zero(&new, &new_rows)?, &or_zero(&old, &old_rows)?)?);
            let change = new.data_type().is_numeric().then(change).transpose()?;
            columns.extend([old, new].into_iter().chain(change));
        }
        self.add(members.keys, columns);
        Ok(())
    }
}
