//! The rows that a question is of: its filter, and a value for each slicer that it leaves open.

use std::collections::HashSet;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, BooleanArray, Scalar};
use arrow::compute::kernels::cmp::eq;
use arrow::compute::{SortOptions, and, filter, sort_to_indices};
use arrow::util::display::array_value_to_string;
use cellcube_cube::model::SlicerSpec;
use cellcube_cube::scan::Facet;
use cellcube_cube::{ColumnType, quoted, suggestion};
use datafusion::common::{DataFusionError, ScalarValue};
use datafusion::logical_expr::utils::split_conjunction_owned;
use datafusion::logical_expr::{Expr, ident, lit};

use super::formulas::Scope;
use super::levels::Level;
use super::{Dressing, Resolved, Result, fault};
use crate::context::Context;
use crate::plan::CubeScan;
use crate::session;

impl Resolved<'_> {
    /// The table's, and then those that the model adds.
    pub fn slicers(&self) -> Vec<SlicerSpec> {
        let schema = &self.table.info.schema;
        let given =
            |name: &str| self.spec.slicers.iter().find(|slicer| slicer.column == name).cloned();
        let own = |name: &&str| {
            given(name).unwrap_or(SlicerSpec { column: (*name).to_owned(), default: None })
        };
        let names = schema.names(&schema.slicers);
        let added = self.spec.slicers.iter().filter(|slicer| !names.contains(&&*slicer.column));
        names.iter().map(own).chain(added.cloned()).collect()
    }

    pub(super) fn check_slicer(&self, slicer: &SlicerSpec) -> Result<()> {
        let schema = &self.table.info.schema;
        let Some(id) = schema.position(&slicer.column) else {
            let hint =
                suggestion(&slicer.column, schema.columns.iter().map(|column| &*column.name));
            return Err(fault!(
                "`{}` has no column {}; {hint}",
                schema.name,
                quoted(&slicer.column)
            ));
        };
        let kind = schema.columns[id].kind;
        if kind.is_nested() || kind == ColumnType::Float {
            return Err(fault!("`{}` is of type {kind}, and so cannot be a slicer", slicer.column));
        }
        self.given_default(slicer, id).map(drop)
    }

    fn given_default(&self, slicer: &SlicerSpec, id: usize) -> Result<Option<ScalarValue>> {
        let kind = self.table.info.schema.columns[id].kind;
        let read = |text: &String| {
            let misfit = |_| {
                fault!(
                    "{} is not a value of `{}`, which is of type {kind}",
                    quoted(text),
                    slicer.column
                )
            };
            ScalarValue::try_from_string(text.clone(), &kind.arrow()).map_err(misfit)
        };
        slicer.default.as_ref().map(read).transpose()
    }

    /// The conditions on rows, and the start of the dressing. A slicer that `by` or the filter
    /// chooses among is left to them. Defaults are chosen with no regard to the filter, dates first, and
    /// each among the rows that those before it leave.
    pub(super) fn rows_wanted(
        &self,
        typed: &[String],
        by: &[Level],
    ) -> Result<(Vec<Expr>, Dressing)> {
        let typed = typed.iter().filter(|text| !text.trim().is_empty());
        let given = typed
            .clone()
            .map(|text| self.condition(text, Scope::Row))
            .collect::<Result<Vec<_>>>()?;
        let (slicers, mut named) =
            (self.slicers().into_iter().map(|slicer| slicer.column).collect(), HashSet::new());
        given
            .iter()
            .chain(by.iter().map(|level| &level.expr))
            .for_each(|expr| choices(expr, &slicers, &mut named));

        let schema = &self.table.info.schema;
        let mut dressing = Dressing::default();
        dressing.about.filter = typed.cloned().collect();
        dressing.read.extend(self.spec.joins.iter().map(|join| join.table.clone()));
        let open = self.slicers().into_iter().filter(|slicer| !named.contains(&slicer.column));
        let mut open: Vec<_> =
            open.filter_map(|slicer| Some((schema.position(&slicer.column)?, slicer))).collect();
        open.sort_by_key(|(id, slicer)| {
            (slicer.default.is_none(), !schema.columns[*id].kind.arrow().is_temporal())
        });
        let mut chosen: Vec<(usize, ScalarValue)> = Vec::new();
        for (id, slicer) in open {
            let value = match self.given_default(&slicer, id)? {
                Some(value) => Some(value),
                None if schema.slicers.contains(&id) => {
                    greatest(&self.values_in_slices(id, &chosen)?)?
                }
                None => {
                    dressing.read.push(schema.name.clone());
                    greatest(&self.values_in_rows(id, &chosen)?)?
                }
            };
            if let Some(value) = value {
                let shown =
                    array_value_to_string(&value.to_array()?, 0).map_err(DataFusionError::from)?;
                let holds = |all: ArrayRef| {
                    (0..all.len()).any(|at| {
                        ScalarValue::try_from_array(&all, at).is_ok_and(|own| own == value)
                    })
                };
                if schema.slicers.contains(&id) && !holds(self.values_in_slices(id, &[])?) {
                    let (name, shown) = (&slicer.column, quoted(&shown));
                    dressing
                        .about
                        .warnings
                        .push(format!("no row has {shown}, the model's default for `{name}`"));
                }
                dressing.about.slicers.push((slicer.column, shown));
                chosen.push((id, value));
            }
        }
        let given = given.into_iter().flat_map(split_conjunction_owned);
        Ok((self.equalities(&chosen).chain(given).collect(), dressing))
    }

    fn equalities(&self, chosen: &[(usize, ScalarValue)]) -> impl Iterator<Item = Expr> {
        chosen.iter().map(|(id, value)| {
            ident(&self.table.info.schema.columns[*id].name).eq(lit(value.clone()))
        })
    }

    fn values_in_slices(&self, id: usize, chosen: &[(usize, ScalarValue)]) -> Result<ArrayRef> {
        let (all, ids) = (self.table.info.slicer_values()?, &self.table.info.schema.slicers);
        let of = |id: &usize| ids.iter().position(|own| own == id).map(|place| &all[place]);
        let narrowed = || {
            let mut wanted = BooleanArray::from(vec![true; all[0].len()]);
            for (values, value) in chosen.iter().filter_map(|(id, value)| Some((of(id)?, value))) {
                wanted = and(&wanted, &eq(values, &Scalar::new(value.to_array()?))?)?;
            }
            Ok::<_, DataFusionError>(filter(of(&id).expect("it is a slicer"), &wanted)?)
        };
        Ok(narrowed()?)
    }

    fn values_in_rows(&self, id: usize, chosen: &[(usize, ScalarValue)]) -> Result<ArrayRef> {
        let column = &self.table.info.schema.columns[id];
        let found = self.facets(self.equalities(chosen), [ident(&column.name)])?.pop();
        Ok(found.map_or_else(
            || arrow::array::new_empty_array(&column.kind.arrow()),
            |facet| facet.values,
        ))
    }

    /// Of the rows that may be seen, and meet the conditions.
    pub(super) fn facets(
        &self,
        conditions: impl IntoIterator<Item = Expr>,
        attributes: impl IntoIterator<Item = Expr>,
    ) -> Result<Vec<Facet>> {
        let physical = |expr| session::row_expr(self.state, expr, &self.columns);
        let conditions =
            conditions.into_iter().map(physical).collect::<datafusion::common::Result<_>>()?;
        let attributes =
            attributes.into_iter().map(physical).collect::<datafusion::common::Result<Vec<_>>>()?;
        let alone = || Arc::new(Context::alone(self.snapshot.clone(), self.state));
        let scan =
            CubeScan::new(self.context.clone().unwrap_or_else(alone), self.table.clone(), &[])?;
        Ok(scan.given(conditions).facets(&attributes)?)
    }
}

/// The slicers that an expression chooses among: those of its tests that are of slicers alone. A
/// trade's time to maturity is made from the date too, but is no reason to add up several dates.
fn choices(expr: &Expr, slicers: &HashSet<String>, found: &mut HashSet<String>) {
    match expr {
        Expr::BinaryExpr(both) if both.op.is_logic_operator() => {
            [&both.left, &both.right].into_iter().for_each(|side| choices(side, slicers, found));
        }
        Expr::Not(test) => choices(test, slicers, found),
        _ => {
            let columns = HashSet::from_iter(
                expr.column_refs().into_iter().map(|column| column.name.clone()),
            );
            found.extend(
                Some(columns).filter(|columns| columns.is_subset(slicers)).into_iter().flatten(),
            );
        }
    }
}

fn greatest(values: &ArrayRef) -> Result<Option<ScalarValue>> {
    let downwards = SortOptions { descending: true, nulls_first: false };
    let first = sort_to_indices(values, Some(downwards), Some(1)).map_err(DataFusionError::from)?;
    let first = first.values().first().map(|&row| row as usize).filter(|&row| values.is_valid(row));
    Ok(first.map(|row| ScalarValue::try_from_array(values, row)).transpose()?)
}
