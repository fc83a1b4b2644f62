//! The aggregate at the heart of a cube's query: a row for each group, and for each subtotal.

use std::collections::BTreeSet;

use arrow::datatypes::DataType;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{Column, ScalarValue};
use datafusion::functions_aggregate::count::count_all;
use datafusion::functions_aggregate::expr_fn::grouping;
use datafusion::functions_nested::expr_fn::{array_compact, array_distinct, cardinality};
use datafusion::logical_expr::utils::find_aggregate_exprs;
use datafusion::logical_expr::{
    Expr, ExprSchemable, LogicalPlanBuilder, cast, grouping_set, ident, lit, when,
};

use super::levels::Level;
use super::subtotals::MARKER;
use super::{Resolved, Result};
use crate::functions::vector_element;

/// Figures, before they are named, ordered and cut.
pub(super) struct Figures {
    pub levels: Vec<Level>,
    /// The places of the levels, from the outermost in.
    pub nesting: Vec<usize>,
    /// How many of the outermost every row is grouped by.
    always: usize,
    aggregates: Vec<Expr>,
}

impl Figures {
    /// Vectors are never totalled across a slicer, so those levels then go outermost.
    pub fn new<'e>(
        cube: &Resolved<'_>,
        levels: Vec<Level>,
        measures: impl IntoIterator<Item = &'e Expr>,
        totals: bool,
    ) -> Self {
        let aggregates = find_aggregate_exprs(measures);
        let is_vector = |expr: &Expr| {
            expr.get_type(&cube.columns).is_ok_and(|own| vector_element(&own).is_some())
        };
        let slicers: Vec<_> = cube.slicers().iter().map(|slicer| ident(&slicer.column)).collect();
        let is_kept = |place: &usize| {
            totals && aggregates.iter().any(is_vector) && slicers.contains(&levels[*place].expr)
        };
        let (kept, rest): (Vec<_>, Vec<_>) = (0..levels.len()).partition(is_kept);
        let always = if totals { kept.len() } else { levels.len() };
        Self { levels, nesting: [kept, rest].concat(), always, aggregates }
    }

    /// An expression of aggregates, as one of the columns of [`Self::plan`].
    pub fn restated(&self, expr: &Expr) -> Result<Expr> {
        let replace = |node: Expr| {
            let place = self.aggregates.iter().position(|aggregate| *aggregate == node);
            Ok(place
                .map_or(Transformed::no(node), |place| Transformed::yes(aggregate_column(place))))
        };
        Ok(expr.clone().transform_down(replace).data()?)
    }

    /// A column for each level and aggregate, and the marker. A row counts under each of its tags
    /// but only once in a total over them, so such a total needs an aggregate of its own.
    pub fn plan(&self, rows: LogicalPlanBuilder) -> Result<LogicalPlanBuilder> {
        let is_list = |depth: usize| self.levels[self.nesting[depth - 1]].data_type.is_list();
        let depths: Vec<usize> = (self.always..=self.levels.len()).collect();
        let mut parts = depths
            .chunk_by(|_, &deeper| !is_list(deeper))
            .map(|depths| self.part(rows.clone(), depths));
        let first = parts.next().expect("there is a depth")?;
        parts.try_fold(first, |all, part| Ok(all.union(part?.build()?)?))
    }

    /// The rows that are grouped by each of these numbers of levels.
    fn part(&self, rows: LogicalPlanBuilder, depths: &[usize]) -> Result<LogicalPlanBuilder> {
        let used = &self.nesting[..depths[depths.len() - 1]];
        let read: BTreeSet<&Column> = self.aggregates.iter().flat_map(Expr::column_refs).collect();
        let mut columns: Vec<Expr> = read.into_iter().cloned().map(Expr::Column).collect();
        let is_list = |place: &&usize| self.levels[**place].data_type.is_list();
        for place in used {
            let mut expr = self.levels[*place].expr.clone();
            if is_list(&place) {
                let tags = array_distinct(array_compact(expr));
                expr = when(cardinality(tags.clone()).gt(lit(0_u64)), tags).end()?;
            }
            columns.push(expr.alias(format!("_level{place}")));
        }
        let mut plan = if used.is_empty() { rows } else { rows.project(columns)? };
        for place in used.iter().filter(is_list) {
            plan = plan.unnest_column(Column::from_name(format!("_level{place}")))?;
        }

        let keys =
            |depth: &usize| Vec::from_iter(used[..*depth].iter().map(|&place| level_column(place)));
        let sets = if let [only] = depths {
            keys(only)
        } else {
            vec![grouping_set(depths.iter().map(keys).collect())]
        };
        let aggregates = self
            .aggregates
            .iter()
            .enumerate()
            .map(|(place, call)| call.clone().alias(format!("_sum{place}")));
        let optional = &used[depths[0]..];
        let groupings = optional
            .iter()
            .map(|&place| grouping(level_column(place)).alias(format!("_out{place}")));
        // An aggregate needs something to work out, even if no measure does.
        let filler = self.aggregates.is_empty().then(count_all);
        plan = plan.aggregate(sets, aggregates.chain(groupings).chain(filler))?;

        let mut columns = Vec::new();
        for (place, level) in self.levels.iter().enumerate() {
            let member = if let DataType::List(item) = &level.data_type {
                item.data_type()
            } else {
                &level.data_type
            };
            let null = lit(ScalarValue::try_from(member)?).alias(format!("_level{place}"));
            columns.push(if used.contains(&place) { level_column(place) } else { null });
        }
        columns.extend((0..self.aggregates.len()).map(aggregate_column));
        let left_out =
            optional.iter().map(|place| cast(ident(format!("_out{place}")), DataType::Int64));
        columns.push(
            left_out
                .fold(lit((self.levels.len() - used.len()) as i64), |sum, out| sum + out)
                .alias(MARKER),
        );
        Ok(plan.project(columns)?)
    }
}

/// No column of a table starts with `_`.
pub(super) fn level_column(place: usize) -> Expr {
    ident(format!("_level{place}"))
}

fn aggregate_column(place: usize) -> Expr {
    ident(format!("_sum{place}"))
}
