//! The aggregate at the heart of a cube's query: a row for each group, and for each subtotal.

use std::collections::{BTreeSet, HashMap};

use arrow::datatypes::DataType;
use cellcube_vector::Fold;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::common::{Column, ScalarValue};
use datafusion::functions_aggregate::count::count_all;
use datafusion::functions_aggregate::expr_fn::grouping;
use datafusion::functions_nested::expr_fn::{array_compact, array_distinct, cardinality};
use datafusion::logical_expr::utils::find_aggregate_exprs;
use datafusion::logical_expr::{
    Case, Expr, ExprSchemable, LogicalPlanBuilder, cast, grouping_set, ident, lit, when,
};

use super::around::Way;
use super::levels::Level;
use super::looking::Grain;
use super::subtotals::MARKER;
use super::{Resolved, Result};
use crate::aggregates::Folding;

/// Figures, before they are named, ordered and cut.
pub(super) struct Figures {
    pub levels: Vec<Level>,
    /// The places of the levels, from the outermost in.
    pub nesting: Vec<usize>,
    /// How many of the outermost every row is grouped by.
    always: usize,
    aggregates: Vec<Expr>,
    /// Each marker of [`super::around`], and what stands for it.
    looks: HashMap<Expr, Expr>,
    /// If each of the finest groups is one row, what each aggregate makes of that row.
    of_one_row: Option<Vec<Expr>>,
    /// For each level, the one tag that is wanted of it.
    tags: Vec<Option<ScalarValue>>,
}

impl Figures {
    /// Vectors are never totalled across a slicer, so those levels then go outermost.
    pub fn new<'e>(
        cube: &Resolved<'_>,
        levels: Vec<Level>,
        conditions: &[Expr],
        measures: impl IntoIterator<Item = &'e Expr>,
        totals: bool,
    ) -> Result<Self> {
        let measures = Vec::from_iter(measures);
        let has_vectors =
            find_aggregate_exprs(measures.clone()).iter().any(|own| cube.is_vector(own));
        let slicers: Vec<_> = cube.slicers().iter().map(|slicer| ident(&slicer.column)).collect();
        let is_kept =
            |place: &usize| totals && has_vectors && slicers.contains(&levels[*place].expr);
        let (kept, rest): (Vec<_>, Vec<_>) = (0..levels.len()).partition(is_kept);
        let always = if totals { kept.len() } else { levels.len() };
        let (aggregates, looks, of_one_row) = Default::default();
        let tags = levels.iter().map(|level| cube.tag_wanted(level)).collect();
        let nesting = [kept, rest].concat();
        let mut this = Self { levels, nesting, always, aggregates, looks, of_one_row, tags };

        let mut markers = Vec::new();
        for measure in &measures {
            measure.apply(|node| {
                markers.extend(Way::of(node).map(|_| node));
                Ok(if Way::of(node).is_some() {
                    TreeNodeRecursion::Jump
                } else {
                    TreeNodeRecursion::Continue
                })
            })?;
        }
        for marker in markers {
            if !this.looks.contains_key(marker) {
                this.looks.insert(marker.clone(), this.look(cube, marker, conditions)?);
            }
        }
        let plain = measures.into_iter().map(|measure| this.without_markers(measure));
        this.aggregates = find_aggregate_exprs(&plain.collect::<Result<Vec<_>>>()?);
        if cube.has_one_row_each(&this.levels, conditions)? {
            this.of_one_row =
                this.aggregates.iter().map(|aggregate| of_row(cube, aggregate)).collect();
        }
        Ok(this)
    }

    /// A subtotal has fewer levels, and so looks from another place.
    fn look(&self, cube: &Resolved<'_>, marker: &Expr, conditions: &[Expr]) -> Result<Expr> {
        let all = self.levels.len();
        let from = |depth: usize| {
            let places = (0..all).filter(|place| self.nesting[..depth].contains(place));
            let levels =
                places.map(|place| (self.levels[place].clone(), level_column(place))).collect();
            cube.looked(marker, &Grain { levels, conditions, is_subtotal: depth < all })
        };
        let finest = from(all)?;
        let others = (self.always..all)
            .map(|depth| Ok((Box::new(lit((all - depth) as i64)), Box::new(from(depth)?))));
        let mut others = others.collect::<Result<Vec<_>>>()?;
        others.retain(|(_, found)| **found != finest);
        Ok(match others.is_empty() {
            true => finest,
            false => {
                Expr::Case(Case::new(Some(Box::new(ident(MARKER))), others, Some(Box::new(finest))))
            }
        })
    }

    fn without_markers(&self, expr: &Expr) -> Result<Expr> {
        let replace = |node: Expr| {
            let found = Way::of(&node).and_then(|_| self.looks.get(&node)).cloned();
            Ok(found.map_or(Transformed::no(node), Transformed::yes))
        };
        Ok(expr.clone().transform_down(replace).data()?)
    }

    /// A measure, as an expression of the columns of [`Self::plan`].
    pub fn restated(&self, expr: &Expr) -> Result<Expr> {
        let replace = |node: Expr| {
            let place = self.aggregates.iter().position(|aggregate| *aggregate == node);
            Ok(place
                .map_or(Transformed::no(node), |place| Transformed::yes(aggregate_column(place))))
        };
        Ok(self.without_markers(expr)?.transform_down(replace).data()?)
    }

    /// A column for each level and aggregate, and the marker. A row counts under each of its tags
    /// but only once in a total over them, so such a total needs an aggregate of its own.
    pub fn plan(&self, rows: LogicalPlanBuilder) -> Result<LogicalPlanBuilder> {
        let is_list = |depth: usize| self.levels[self.nesting[depth - 1]].data_type.is_list();
        let depths: Vec<usize> = (self.always..=self.levels.len()).collect();
        let single = |depth: usize| self.of_one_row.as_ref().filter(|_| depth == self.levels.len());
        let parts = depths.chunk_by(|_, &deeper| !is_list(deeper) && single(deeper).is_none());
        let mut parts = parts.map(|depths| match single(depths[0]) {
            Some(values) => self.rows_alone(rows.clone(), values),
            None => self.part(rows.clone(), depths),
        });
        let first = parts.next().expect("there is a depth")?;
        parts.try_fold(first, |all, part| Ok(all.union(part?.build()?)?))
    }

    /// With nothing to add up, the cube reads each vector where it lies and keeps no total of it.
    fn rows_alone(&self, rows: LogicalPlanBuilder, values: &[Expr]) -> Result<LogicalPlanBuilder> {
        let levels = self
            .levels
            .iter()
            .enumerate()
            .map(|(place, level)| level.expr.clone().alias(format!("_level{place}")));
        let values = values
            .iter()
            .enumerate()
            .map(|(place, value)| value.clone().alias(format!("_sum{place}")));
        Ok(rows.project(levels.chain(values).chain([lit(0_i64).alias(MARKER)]))?)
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
            plan = match &self.tags[*place] {
                Some(tag) if !tag.is_null() => {
                    plan.filter(level_column(*place).eq(lit(tag.clone())))?
                }
                _ => plan,
            };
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

impl Resolved<'_> {
    /// Whether these levels, and the slicers that the conditions fix, cover the table's key.
    fn has_one_row_each(&self, levels: &[Level], conditions: &[Expr]) -> Result<bool> {
        let schema = &self.table.info.schema;
        let is_grouped =
            |id: usize| levels.iter().any(|level| level.expr == ident(&schema.columns[id].name));
        let (slicers, own): (Vec<usize>, Vec<_>) =
            schema.key.iter().partition(|id| schema.slicers.contains(id));
        if own.is_empty()
            || !own.into_iter().all(is_grouped)
            || levels.iter().any(|level| level.data_type.is_list())
        {
            return Ok(false);
        }
        for id in slicers.into_iter().chain(schema.slicers.clone()).filter(|&id| !is_grouped(id)) {
            if self.values_within(&schema.columns[id].name, conditions)?.len() > 1 {
                return Ok(false);
            }
        }
        Ok(true)
    }
}

fn of_row(cube: &Resolved<'_>, aggregate: &Expr) -> Option<Expr> {
    let Expr::AggregateFunction(call) = aggregate else { return None };
    let ([argument], fold) = (&call.params.args[..], Folding::of(&call.func).map(|own| own.fold))
    else {
        return None;
    };
    let filter = call.params.filter.as_deref().cloned();
    let value = match (fold, filter) {
        (None, filter) if call.func.name() == "count" => {
            let given = argument.clone().is_not_null();
            when(filter.map_or(given.clone(), |filter| filter.and(given)), lit(1_i64))
                .otherwise(lit(0_i64))
                .ok()?
        }
        (Some(Fold::Sum | Fold::Mean | Fold::Min | Fold::Max), None) => argument.clone(),
        (Some(Fold::Sum | Fold::Mean | Fold::Min | Fold::Max), Some(filter)) => {
            when(filter, argument.clone()).end().ok()?
        }
        _ => return None,
    };
    value.cast_to(&aggregate.get_type(&cube.columns).ok()?, &cube.columns).ok()
}

/// No column of a table starts with `_`.
pub(super) fn level_column(place: usize) -> Expr {
    ident(format!("_level{place}"))
}

fn aggregate_column(place: usize) -> Expr {
    ident(format!("_sum{place}"))
}
