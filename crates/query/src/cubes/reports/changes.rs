//! Splits a measure's move by its causes.
//!
//! Four steps lead from then to now: rows are dropped, the scenarios roll, the remaining rows change, and
//! rows are added. The measure is worked out after each, so the parts add up to the move. A row remains
//! if both sides have its key under the same member.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, Float64Array, Int64Array, RecordBatch, UInt32Array};
use arrow::compute::kernels::cmp::not_distinct;
use arrow::compute::{cast, take};
use cellcube_cube::vectors::{VectorsBuilder, list_type};
use cellcube_cube::{ColumnType, Shape, quoted};
use cellcube_vector::{Element, Vector, VectorError};
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::functions_aggregate::count::count_all;
use datafusion::logical_expr::{Expr, ident, lit};

use super::baseline::Sides;
use super::{Sheet, Side, check_no_tags, floats};
use crate::cubes::around::{Way, under};
use crate::cubes::grid::{Grid, United, value_column};
use crate::cubes::{Result, fault};
use crate::error::external;
use crate::functions::{Index, Recall, vectors_of};
use crate::question::CubeQuery;

/// What a part of the measure is once the scenarios have rolled.
enum Rolled {
    AsItWas,
    AsItIs,
    /// For each position now, that of the same scenario then. The first is the length then.
    Mixed(usize, Vec<Option<usize>>),
}

pub(super) fn sheet(sides: &Sides<'_>, query: &CubeQuery) -> Result<Sheet> {
    let (Sides { then, now, .. }, mut sheet) = (sides, sides.now.sheet(query));
    check_no_tags(&now.levels)?;
    let measure = now.cube.one_measure(query, false)?;
    let named = CubeQuery {
        measures: if query.measures.is_empty() {
            vec![measure.name.clone()]
        } else {
            query.measures.clone()
        },
        ..CubeQuery::default()
    };
    let ((formula, new), (_, old)) =
        (now.parts(&measure.expr)?, then.parts(&then.cube.one_measure(&named, false)?.expr)?);
    if old.len() != new.len() {
        return Err(fault!(
            "the columns of `{}` have changed, so its measures cannot be compared",
            now.cube.spec.table
        ));
    }
    let rolls =
        old.iter().zip(&new).map(|(old, new)| sides.roll(old, new)).collect::<Result<Vec<_>>>()?;
    let shared = sides.shared_levels()?;
    sheet.name(
        &["before", "dropped", "rolled", "changed", "new", "after", "move"],
        Some(&measure.look),
    );
    sheet.about.measure = Some(measure.name);

    for depth in sheet.depths() {
        let remains = shared.clone().gt_eq(lit(depth as i64));
        let grid = |side: &Side<'_>, parts: &[Expr]| {
            let remaining = parts
                .iter()
                .map(|part| under(part.clone(), &remains))
                .collect::<Result<Vec<_>>>()?;
            side.cube.grid(&side.levels[..depth], &side.conditions, &[parts, &remaining].concat())
        };
        let (before, after) = (grid(then, &old)?, grid(now, &new)?);
        let members = United::of(&after.keys, &before.keys)?;
        let (before, after) =
            (before.values_at(&before.find(&members)?)?, after.values_at(&after.find(&members)?)?);
        let ((first, dropped), (last, changed)) =
            (before.split_at(old.len()), after.split_at(new.len()));
        let rolled = rolls
            .iter()
            .zip(dropped.iter().zip(changed))
            .map(|(roll, (old, new))| roll.of(old, new));
        let rolled = rolled.collect::<Result<Vec<_>>>()?;
        let stages =
            [first, dropped, &rolled, changed, last].map(|parts| now.worked_out(&formula, parts));
        let stages = stages.into_iter().collect::<Result<Vec<_>>>()?;
        let step = |from: usize, to: usize| {
            Ok(arrow::compute::kernels::numeric::sub(&stages[to], &stages[from])?)
        };
        let columns = [
            Ok(stages[0].clone()),
            step(0, 1),
            step(1, 2),
            step(2, 3),
            step(3, 4),
            Ok(stages[4].clone()),
            step(0, 4),
        ];
        sheet.add(members.keys, columns.into_iter().collect::<Result<_>>()?);
    }
    Ok(sheet)
}

impl Side<'_> {
    /// A measure as a formula of its parts, and those parts. The first is the count of rows.
    fn parts(&self, measure: &Expr) -> Result<(Expr, Vec<Expr>)> {
        let mut parts = vec![count_all().unalias()];
        let replace = |node: Expr| {
            if !matches!(node, Expr::AggregateFunction(_)) && Way::of(&node).is_none() {
                return Ok(Transformed::no(node));
            }
            parts.extend((!parts.contains(&node)).then(|| node.clone()));
            let place = parts.iter().position(|part| *part == node).expect("it was added");
            Ok(Transformed::new(value_column(place), true, TreeNodeRecursion::Jump))
        };
        let formula = measure.clone().transform_down(replace).data()?;
        let is_plain = |part: &Expr| match Way::of(part) {
            Some((Way::SumOver(_), [inner])) => matches!(Way::of(inner), Some((Way::Convert, _))),
            other => matches!(other, None | Some((Way::Labels(_), _))),
        };
        if !parts.iter().all(is_plain) {
            return Err(fault!(
                "a move is split for a measure of the member's own rows, such as its VaR; \
                 use `compare` for one that looks at a parent, another date or a lower level"
            ));
        }
        Ok((formula, parts))
    }

    /// A member has no risk if it has no rows, or none that the measure takes.
    fn worked_out(&self, formula: &Expr, parts: &[ArrayRef]) -> Result<ArrayRef> {
        let columns = parts
            .iter()
            .enumerate()
            .map(|(place, part)| (format!("_value{place}"), part.clone(), true));
        let values = floats(
            &self
                .cube
                .evaluate(formula.clone(), &RecordBatch::try_from_iter_with_nullable(columns)?)?,
        )?;
        let (counts, labels) = (floats(&parts[0])?, ColumnType::List.arrow());
        let aggregates =
            Vec::from_iter(parts[1..].iter().filter(|part| *part.data_type() != labels));
        let or_zero =
            |(row, (value, rows)): (usize, (Option<f64>, Option<f64>))| match rows > Some(0.0) {
                true => value.or(aggregates.iter().all(|part| part.is_null(row)).then_some(0.0)),
                false => Some(0.0),
            };
        let values: Float64Array = values.iter().zip(&counts).enumerate().map(or_zero).collect();
        if values.null_count() > 0 {
            self.cube.warn(
                "the measure is null at some step, so some parts of its move are too".to_owned(),
            );
        }
        Ok(Arc::new(values))
    }

    fn shape(&self, vector: &Expr) -> Result<Option<&Shape>> {
        let slices = self.cube.slices_within(&self.conditions)?;
        let [(_, shapes)] = slices.each[..] else {
            return Err(fault!(
                "vectors are compared in one slice; fix each slicer of `{}` with `where`",
                self.cube.spec.table
            ));
        };
        Ok(self.cube.labelled_column(vector).and_then(|column| shapes.get(&column)))
    }

    /// Each row's identity, and then its members.
    fn rows(&self, identity: &[Expr]) -> Result<Grid> {
        let columns = identity.iter().chain(self.levels.iter().map(|level| &level.expr));
        let columns =
            columns.enumerate().map(|(place, own)| own.clone().alias(format!("_value{place}")));
        self.cube.run(self.cube.filtered(&self.conditions)?.project(columns)?, identity.len())
    }
}

impl Sides<'_> {
    /// For a row of either side: how many of the outer levels are the same on the other, or null if
    /// that lacks its key.
    fn shared_levels(&self) -> Result<Expr> {
        let schema = &self.now.cube.table.info.schema;
        let identity = schema
            .names(&schema.key)
            .into_iter()
            .filter(|&name| Some(name) != self.date.as_deref());
        let identity = Vec::from_iter(identity.map(ident));
        if identity.is_empty() {
            return Err(fault!(
                "`{}` has no key by which to follow a row; load it with --key, or use `compare`",
                schema.name
            ));
        }
        let (old, new) = (self.then.rows(&identity)?, self.now.rows(&identity)?);
        let rows: UInt32Array = Index::new(&old.keys)?.find(&new.keys, new.rows)?;
        let mut depths = Vec::from_iter(rows.iter().map(|row| row.map(|_| 0)));
        for (level, (old, new)) in (0..).zip(old.values.iter().zip(&new.values)) {
            let same = not_distinct(&cast(&take(old, &rows, None)?, new.data_type())?, new)?;
            let deeper = depths
                .iter_mut()
                .zip(same.values())
                .filter(|(depth, same)| *same && **depth == Some(level));
            deeper.for_each(|(depth, _)| *depth = Some(level + 1));
        }
        let mut recall = Recall::new(&new.keys, Arc::new(Int64Array::from(depths)))?;
        recall.held = Some(new.held);
        Ok(recall.call(identity)?)
    }

    fn roll(&self, old: &Expr, new: &Expr) -> Result<Rolled> {
        if !self.now.cube.is_vector(new) {
            return Ok(if matches!(Way::of(new), Some((Way::Labels(_), _))) {
                Rolled::AsItIs
            } else {
                Rolled::AsItWas
            });
        }
        let (before, after) = (self.then.shape(old)?, self.now.shape(new)?);
        if let (Some(before), Some(after)) =
            [before, after].map(|shape| shape?.labels.as_ref()).into()
        {
            let places: HashMap<_, _> = before.iter().zip(0..).collect();
            return Ok(Rolled::Mixed(
                before.len(),
                after.iter().map(|label| places.get(label).copied()).collect(),
            ));
        }
        let [then, now] = [&self.then, &self.now]
            .map(|side| side.cube.slices_within(&side.conditions).map(|own| own.each));
        let (then, now) = (then?, now?);
        let is_same = before
            .zip(after)
            .map_or(then[0].1 == now[0].1, |(before, after)| before.length == after.length);
        (is_same && then[0].0 == now[0].0).then_some(Rolled::AsItWas).ok_or_else(|| {
            fault!(
                "the scenarios of {} cannot be lined up, as the vectors have no labels, or are sorted or cut; \
                 load both sides with --labels, or use `compare`",
                quoted(&self.now.cube.spec.table)
            )
        })
    }
}

impl Rolled {
    fn of(&self, old: &ArrayRef, new: &ArrayRef) -> Result<ArrayRef> {
        let (length, places) = match self {
            Self::AsItWas => return Ok(old.clone()),
            Self::AsItIs => return Ok(new.clone()),
            Self::Mixed(length, places) => (*length, places),
        };
        let (old, new) =
            (cast(old, &list_type(Element::F64))?, cast(new, &list_type(Element::F64))?);
        let (before, after, mut out) =
            (vectors_of(&old)?, vectors_of(&new)?, VectorsBuilder::new(Element::F64));
        for row in 0..new.len() {
            let (before, after) = (before.get(row), after.get(row));
            for (vector, length) in [(before, length), (after, places.len())] {
                vector
                    .iter()
                    .try_for_each(|own| VectorError::check_lengths(own.len(), length))
                    .map_err(external)?;
            }
            // Rows with no vector add nothing, as in any sum.
            let element = |vector: Option<Vector<'_>>, at| {
                vector.map_or(0.0, |vector| vector.number(at).to_f64())
            };
            let mixed = places
                .iter()
                .enumerate()
                .map(|(now, then)| then.map_or(element(after, now), |then| element(before, then)));
            let is_given = before.is_some() || after.is_some();
            out.values.extend(Vector::F64(&Vec::from_iter(mixed.filter(|_| is_given))));
            out.end_row(is_given);
        }
        Ok(out.finish()?)
    }
}
