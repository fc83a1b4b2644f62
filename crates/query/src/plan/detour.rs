//! Puts an aggregate of a table in terms of one of its rollups, if that can give the same answer.

use std::sync::Arc;

use arrow::datatypes::Schema;
use cellcube_cube::rollup::{Route, Source};
use cellcube_cube::scan::Aggregation;
use cellcube_vector::Fold;
use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::physical_expr::expressions::Column;

use super::expr::{Physical, TableExpr, signature};
use super::measure::{Measure, Way, Work};
use crate::aggregates::Folding;
use crate::rollups::Declared;

#[derive(Clone, Debug)]
pub(super) struct Detour {
    pub via: Arc<Declared>,
    /// These two are of the rollup's columns.
    conditions: Vec<Physical>,
    work: Work,
    accumulated: Vec<Source>,
    vectors: Vec<usize>,
}

impl Detour {
    pub fn new(
        via: &Arc<Declared>,
        table: &Schema,
        conditions: &[Physical],
        work: &Work,
    ) -> Option<Self> {
        let all =
            |exprs: &[Physical]| exprs.iter().map(|expr| via.restated(expr)).collect::<Option<_>>();
        let (conditions, keys) = (all(conditions)?, all(&work.keys)?);
        let (mut measures, mut accumulated, mut vectors) = (Vec::new(), Vec::new(), Vec::new());
        for measure in &work.measures {
            let (filter, stored) = match via.place_of(measure, table) {
                Some(place) => (None, Some(place)),
                None => {
                    let filter = measure
                        .filter
                        .as_ref()
                        .map_or(Some(None), |f| via.restated(f).map(Some))?;
                    (filter, via.place_of(&Measure { filter: None, ..measure.clone() }, table))
                }
            };
            let mut way = measure.way.clone();
            match (&mut way, stored) {
                (Way::InPlace { weight, .. }, _) => {
                    vectors.push(stored?);
                    *weight = None;
                }
                (Way::Accumulated { arguments, .. }, Some(place)) => {
                    accumulated.push(Source::Stored(place));
                    arguments.clear();
                }
                (Way::Accumulated { function, arguments }, None) => {
                    let fold = Folding::of(function.call.fun()).map(|folding| folding.fold);
                    let repeats_count = !function.call.is_distinct()
                        && !matches!(fold, Some(Fold::Min | Fold::Max));
                    *arguments = all(arguments).filter(|_| !repeats_count)?;
                    accumulated.push(Source::Keys);
                }
            }
            measures.push(Measure { name: measure.name.clone(), way, filter });
        }
        Some(Self {
            via: via.clone(),
            conditions,
            work: Work { keys, measures },
            accumulated,
            vectors,
        })
    }

    pub fn route(&self) -> Result<Route> {
        let schema = self.via.rollup.schema.arrow();
        let conditions = self.conditions.iter().map(|expr| TableExpr::compile(expr, &schema));
        Ok(Route {
            conditions: conditions.collect::<Result<_>>()?,
            aggregation: self.work.compile(&schema)?,
            accumulated: self.accumulated.clone(),
            vectors: self.vectors.clone(),
        })
    }
}

impl Declared {
    /// An expression of the table's columns as one of the rollup's, if it needs no others.
    fn restated(&self, expr: &Physical) -> Option<Physical> {
        let mut lacking = false;
        let replace = |node: Physical| {
            // A key is a column, or one step from it.
            let is_near = node.children().first().copied().unwrap_or(&node).is::<Column>();
            let own = is_near.then(|| signature(&node)).transpose()?;
            let mut keys = self.rollup.aggregation().keys.iter();
            let Some(place) = keys.position(|(key, _)| Some(key.signature()) == own.as_deref())
            else {
                lacking |= node.is::<Column>();
                return Ok(Transformed::no(node));
            };
            let column = Column::new(&self.rollup.schema.columns[place].name, place);
            Ok(Transformed::yes(Arc::new(column) as Physical))
        };
        expr.clone().transform_down(replace).data().ok().filter(|_| !lacking)
    }

    /// Where the rollup keeps this measure, among those of its kind.
    fn place_of(&self, measure: &Measure, table: &Schema) -> Option<usize> {
        let (mut wanted, own) = (Aggregation::default(), self.rollup.aggregation());
        measure.compile(table, &mut wanted).ok()?;
        match wanted.vectors.first().map(|vector| vector.signature()) {
            Some(wanted) => own.vectors.iter().position(|own| own.signature() == wanted),
            None => {
                let wanted = wanted.accumulated[0].signature();
                own.accumulated.iter().position(|own| own.signature() == wanted)
            }
        }
    }
}
