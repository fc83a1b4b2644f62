//! Works out the measures that look around the cube.
//!
//! Each is a query of its own, on the same snapshot and under the same filter, and is run while the
//! main one is planned. So no order, limit or test of measures can change what it finds.

use std::sync::Arc;

use arrow::array::{ArrayRef, ListBuilder, StringBuilder};
use datafusion::common::ScalarValue;
use datafusion::logical_expr::utils::find_aggregate_exprs;
use datafusion::logical_expr::{Expr, ExprSchemable, ident, lit};

use super::around::Way;
use super::figures::level_column;
use super::grid::value_column;
use super::levels::Level;
use super::{Resolved, Result, fault};
use crate::functions::{Index, Recall};

/// The rows of a query that are grouped by the same levels.
#[derive(Clone)]
pub(super) struct Grain<'a> {
    /// Each with the column in which those rows have it.
    pub levels: Vec<(Level, Expr)>,
    pub conditions: &'a [Expr],
    pub is_subtotal: bool,
}

/// The levels, their columns, the conditions, the measure, and any levels that it is summed over.
pub(super) type Sought = (Vec<(Level, Expr)>, Vec<Expr>, Expr, Vec<Level>);

impl Grain<'_> {
    pub fn column_of(&self, expr: &Expr) -> Option<&Expr> {
        self.levels.iter().find(|(level, _)| level.expr == *expr).map(|(_, column)| column)
    }

    fn keeping(&self, is_kept: impl Fn(&Expr) -> bool) -> Vec<(Level, Expr)> {
        self.levels.iter().filter(|(level, _)| is_kept(&level.expr)).cloned().collect()
    }
}

impl Resolved<'_> {
    /// What stands for a marker in the rows of a grain.
    pub(super) fn looked(&self, marker: &Expr, grain: &Grain<'_>) -> Result<Expr> {
        self.is_fleeting.set(true);
        let (way, arguments) = Way::of(marker).expect("it is a marker");
        let (measure, conditions) = (arguments[0].clone(), grain.conditions.to_vec());
        let null = lit(ScalarValue::try_from(marker.get_type(&self.columns)?)?);
        // Vectors are never totalled across a slicer.
        let has_vectors = find_aggregate_exprs([&measure]).iter().any(|own| self.is_vector(own));
        let stays =
            |level: &Expr| has_vectors && level.try_as_col().is_some() && self.is_of_slicers(level);
        match way {
            Way::Parent => {
                let mut levels = grain.levels.clone();
                let Some(last) = levels.iter().rposition(|(level, _)| !stays(&level.expr)) else {
                    return Ok(null);
                };
                levels.remove(last);
                self.sought((levels, conditions, measure, Vec::new()))
            }
            Way::GrandTotal => self.sought((grain.keeping(stays), conditions, measure, Vec::new())),
            Way::SumOver(over) => {
                self.sought((grain.levels.clone(), conditions, measure, over.clone()))
            }
            Way::Slice(own) => {
                let named = Vec::from_iter(
                    own.iter().flat_map(Expr::column_refs).map(|column| column.name.clone()),
                );
                let conditions = [self.free_of(&conditions, &named)?, own.clone()].concat();
                if self.table.info.rows > 0 && self.slices_within(&conditions)?.is_empty() {
                    self.warn(format!(
                        "no slice meets the condition on `{}` in filtered()",
                        named[0]
                    ));
                }
                self.sought((
                    grain.keeping(|level| !is_of(level, &named)),
                    conditions,
                    measure,
                    Vec::new(),
                ))
            }
            Way::Previous => Ok(self.previous(measure, grain)?.unwrap_or(null)),
            Way::Labels(column) => self.labels(*column, grain),
            Way::Convert => self.converted(arguments, grain),
        }
    }

    fn sought(&self, mut sought: Sought) -> Result<Expr> {
        self.leave_members(&sought.0, &mut sought.1);
        if let Some(found) = self.found.borrow().get(&sought) {
            return Ok(found.clone());
        }
        let (levels, conditions, measure, over) = &sought;
        let (mut all, columns): (Vec<_>, Vec<_>) = levels.iter().cloned().unzip();
        for level in over {
            all.extend(all.iter().all(|own| own.expr != level.expr).then(|| level.clone()));
        }
        let mut plan = self.grid_plan(&all, conditions, std::slice::from_ref(measure))?;
        if all.len() > levels.len() {
            plan =
                plan.aggregate((0..levels.len()).map(level_column), [self.sum(value_column(0))])?;
        }
        let grid = self.run(plan, levels.len())?;
        let mut recall = Recall::new(&grid.keys, grid.values[0].clone())?;
        recall.held = Some(grid.held);
        let found = recall.call(columns)?;
        self.found.borrow_mut().insert(sought, found.clone());
        Ok(found)
    }

    /// `None` where there is no previous date.
    fn previous(&self, measure: Expr, grain: &Grain<'_>) -> Result<Option<Expr>> {
        let name = self.date_slicer()?;
        let (date, named) = (ident(&name), std::slice::from_ref(&name));
        let mut conditions = self.free_of(grain.conditions, named)?;
        let (all, own) =
            (self.values_within(&name, &conditions)?, self.values_within(&name, grain.conditions)?);
        match grain.column_of(&date) {
            None if own.len() > 1 && grain.is_subtotal => return Ok(None),
            None if own.len() > 1 => {
                return Err(fault!(
                    "previous() needs one `{name}` for each row; group by it, or fix it with `where`"
                ));
            }
            _ => {}
        }
        if let Some(first) = all.first().filter(|&first| own.first() == Some(first)) {
            self.warn(format!("no `{name}` before {first} has data, so previous() is null there"));
        }
        let is_own = |two: &&[ScalarValue]| own.contains(&two[1]);
        let (earlier, later): (Vec<_>, Vec<_>) =
            all.windows(2).filter(is_own).map(|two| (two[0].clone(), two[1].clone())).unzip();
        conditions.push(match &earlier[..] {
            [] => return Ok(None),
            [only] => date.clone().eq(lit(only.clone())),
            _ => date.clone().in_list(earlier.iter().cloned().map(lit).collect(), false),
        });
        if let Some(slice) =
            self.slice_lacking(grain.conditions, (self, &conditions), Some(&name))?
        {
            self.warn(format!(
                "the previous `{name}` has no rows with {slice}, so previous() lacks them"
            ));
        }
        let mut levels = grain.keeping(|level| *level == date || !is_of(level, named));
        for (_, column) in levels.iter_mut().filter(|(level, _)| level.expr == date) {
            let [later, earlier] =
                [&later, &earlier].map(|dates| ScalarValue::iter_to_array(dates.clone()));
            *column = Recall::new(&[later?], earlier?)?.call(vec![column.clone()])?;
        }
        self.sought((levels, conditions, measure, Vec::new())).map(Some)
    }

    fn labels(&self, column: usize, grain: &Grain<'_>) -> Result<Expr> {
        let (slices, schema) = (self.slices_within(grain.conditions)?, &self.table.info.schema);
        let grouped = schema.names(&schema.slicers).into_iter().zip(&slices.values);
        let grouped = grouped.filter_map(|(name, values)| {
            Some((values.clone(), grain.column_of(&ident(name))?.clone()))
        });
        let (keys, columns): (Vec<ArrayRef>, Vec<_>) = grouped.unzip();
        let all = Vec::from_iter(
            slices
                .each
                .iter()
                .map(|(_, shapes)| shapes.get(&column).and_then(|shape| shape.labels.as_ref())),
        );
        let firsts = Index::new(&keys)?.find(&keys, all.len())?;
        if all.iter().zip(firsts.values()).any(|(own, &first)| *own != all[first as usize]) {
            return Err(fault!(
                "the slices of `{}` have different scenarios; fix its slicers with `where`, or group by them",
                schema.name
            ));
        }
        let mut lists = ListBuilder::new(StringBuilder::new());
        all.iter()
            .for_each(|labels| lists.append_option(labels.map(|labels| labels.iter().map(Some))));
        Ok(Recall::new(&keys, Arc::new(lists.finish()))?.call(columns)?)
    }
}

/// Whether an expression is made of these columns alone.
pub(super) fn is_of(expr: &Expr, names: &[String]) -> bool {
    let columns = expr.column_refs();
    !columns.is_empty() && columns.iter().all(|column| names.contains(&column.name))
}
