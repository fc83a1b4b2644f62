//! Turns a join that cannot double a row into look-ups, so that all above it can run in the cube.

use std::sync::Arc;

use cellcube_cube::Matching;
use datafusion::common::{JoinType, NullEquality, ScalarValue};
use datafusion::logical_expr::Operator;
use datafusion::physical_expr::ScalarFunctionExpr;
use datafusion::physical_expr::expressions::{BinaryExpr, Column, IsNotNullExpr, Literal};
use datafusion::physical_expr::utils::collect_columns;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::joins::HashJoinExec;

use super::expr::{Physical, replace_columns};
use super::scan::CubeScan;
use crate::functions::Lookup;

/// A larger table would take too long to prepare again after each change to it.
const MAX_REFERENCE_ROWS: u64 = 250_000;

pub(super) fn looked_up(join: &HashJoinExec) -> Option<CubeScan> {
    let plain = join.filter.is_none() && join.fetch().is_none() && !join.null_aware;
    (plain && join.null_equality == NullEquality::NullEqualsNothing).then_some(())?;
    let sides = [&join.left, &join.right].map(|side| side.downcast_ref::<CubeScan>());
    let sides = [sides[0]?, sides[1]?];
    let larger = usize::from(sides[1].table.info.rows > sides[0].table.info.rows);
    let (fact, is_inner) = match join.join_type {
        JoinType::Inner => (larger, true),
        JoinType::Left => (0, false),
        JoinType::Right => (1, false),
        _ => return None,
    };
    let (facts, other) = (sides[fact], sides[1 - fact]);
    let pairs = join.on.iter().map(|(left, right)| {
        let both = [left, right];
        let column = other.inline(both[1 - fact])?.downcast_ref::<Column>()?.index();
        Some((column, facts.inline(both[fact])?))
    });
    let mut pairs: Vec<_> = pairs.collect::<Option<_>>()?;
    let mut conditions = Vec::new();
    for condition in &other.conditions {
        match equality(condition) {
            Some(pair) => pairs.push(pair),
            None => conditions.push(condition),
        }
    }
    let (equal, arguments): (Vec<usize>, Vec<Physical>) = pairs.into_iter().unzip();

    let (table, schema) = (&other.table, &other.table.info.schema);
    let covers_key = !schema.key.is_empty() && schema.key.iter().all(|id| equal.contains(id));
    let used = other.outputs.iter().chain(&other.conditions).flat_map(collect_columns);
    let is_scalar = |column: Column| schema.columns[column.index()].kind.element().is_none();
    // With no match every column is null, which an expression of one need not be.
    let nulls_agree =
        is_inner || (conditions.is_empty() && other.outputs.iter().all(|o| o.is::<Column>()));
    let fits = |(&id, argument): (&usize, &Physical)| {
        let kind = schema.columns[id].kind.arrow();
        !kind.is_floating() && argument.data_type(facts.table_schema()).is_ok_and(|own| own == kind)
    };
    let is_small = table.info.rows <= MAX_REFERENCE_ROWS && table.spread().is_none();
    let can = covers_key && is_small && nulls_agree && equal.iter().zip(&arguments).all(fits);
    (can && used.into_iter().all(is_scalar)).then_some(())?;

    let matching = Matching { equal, as_of: None };
    let reference = table.reference(&matching).ok()?;
    let look_up = |id: usize| {
        let function = Lookup::function(&schema.name, schema, &reference, &matching, id);
        let (name, field) = (function.name().to_owned(), other.table_schema().field(id).clone());
        let options = facts.context.config.clone();
        Arc::new(ScalarFunctionExpr::new(
            &name,
            function.into(),
            arguments.clone(),
            field.into(),
            options,
        )) as Physical
    };
    let restated = |expr: &Physical| replace_columns(expr, |column| look_up(column.index())).ok();
    let mut all = facts.conditions.clone();
    if is_inner {
        all.push(Arc::new(IsNotNullExpr::new(look_up(schema.key[0]))));
        all.extend(conditions.into_iter().map(restated).collect::<Option<Vec<_>>>()?);
    }
    let mut outputs =
        [facts.outputs.clone(), other.outputs.iter().map(restated).collect::<Option<_>>()?];
    outputs.rotate_left(fact);
    let joined = facts.joined(all, outputs.concat(), join.join_schema().clone());
    Some(join.projection.as_ref().map(|kept| joined.keeping(kept, join.schema())).unwrap_or(joined))
}

/// A column, and the constant that a condition fixes it to.
fn equality(condition: &Physical) -> Option<(usize, Physical)> {
    let both = condition.downcast_ref::<BinaryExpr>().filter(|both| *both.op() == Operator::Eq)?;
    let value: &ScalarValue = both.right().downcast_ref::<Literal>()?.value();
    let column =
        both.left().downcast_ref::<Column>().filter(|_| !value.data_type().is_floating())?;
    Some((column.index(), both.right().clone()))
}
