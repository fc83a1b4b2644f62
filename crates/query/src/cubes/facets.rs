//! The attribute selector's answer: how many of the wanted rows have each value of each attribute.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, Int64Array, RecordBatch, StringArray};
use arrow::compute::{SortOptions, sort_to_indices};
use arrow::datatypes::DataType;
use arrow::util::display::{ArrayFormatter, FormatOptions};
use cellcube_cube::Snapshot;
use cellcube_cube::scan::Facet;
use datafusion::common::DataFusionError;
use datafusion::execution::SessionState;

use super::levels::Level;
use super::query::check_size;
use super::{Resolved, Result, spec_of};
use crate::context::Context;
use crate::error::QueryError;
use crate::functions::vector_element;
use crate::question::{Answer, CubeQuery};
use crate::repeatable;

pub(crate) fn facets(
    state: &SessionState,
    snapshot: &Arc<Snapshot>,
    name: &str,
    query: &CubeQuery,
) -> std::result::Result<Answer, QueryError> {
    let spec = spec_of(snapshot, name)?;
    let cube = Resolved::asked(state, snapshot, name, &spec, &query.parameters)?;
    check_size(query)?;
    let levels = cube.attributes(&query.by)?;
    let (conditions, mut dressing) = cube.rows_wanted(&query.filter, &[])?;
    let varies =
        conditions.iter().chain(levels.iter().map(|level| &level.expr)).any(repeatable::varies);
    let tables = BTreeSet::from_iter(snapshot.loaded.keys().cloned()).into_iter().collect();
    let basis = (!varies).then(|| Context::of(state).basis(tables));
    let found = cube.facets(conditions, levels.iter().map(|level| level.expr.clone()))?;
    let batch = table(&levels, &found, query.limit.unwrap_or(usize::MAX))?;
    cube.tell(&mut dressing.about);
    Ok(Answer::whole(batch, Context::of(state).about(dressing.about), basis))
}

impl Resolved<'_> {
    /// With none named, all levels but amounts, instants, and a column that is the table's key.
    fn attributes(&self, named: &[String]) -> Result<Vec<Level>> {
        let mut levels = self.levels(named)?;
        let is_map = |level: &&Level| matches!(level.data_type, DataType::Map(..));
        levels.iter().filter(|level| !is_map(level)).try_for_each(Level::check_groups)?;
        if levels.is_empty() {
            let schema = &self.table.info.schema;
            let key: Vec<_> =
                schema.key.iter().copied().filter(|id| !schema.slicers.contains(id)).collect();
            levels = self
                .level_names(false)
                .iter()
                .map(|name| self.level(name))
                .collect::<Result<_>>()?;
            levels.retain(|Level { name, data_type: own, .. }| {
                let is_amount =
                    own.is_floating() || own.is_decimal() || vector_element(own).is_some();
                !is_amount
                    && !matches!(own, DataType::Timestamp(..))
                    && schema.names(&key) != [name]
            });
        }
        Ok(levels)
    }
}

/// Each attribute's values, the commonest first.
fn table(
    levels: &[Level],
    facets: &[Facet],
    limit: usize,
) -> std::result::Result<RecordBatch, DataFusionError> {
    let (mut names, mut texts, mut counts) = (Vec::new(), Vec::new(), Vec::new());
    for Facet { attribute, entry, values, counts: own } in facets {
        let level = &levels[*attribute].name;
        let name = entry.as_ref().map_or(level.clone(), |key| format!("{level}.{key}"));
        let ascending = sort_to_indices(values, Some(SortOptions::default().nulls_last()), None)?;
        let mut rows: Vec<usize> = ascending.values().iter().map(|&row| row as usize).collect();
        rows.sort_by_key(|&row| Reverse(own[row]));
        let formatter = ArrayFormatter::try_new(values, &FormatOptions::default())?;
        for row in rows.into_iter().take(limit) {
            names.push(name.clone());
            texts.push(values.is_valid(row).then(|| formatter.value(row).to_string()));
            counts.push(own[row] as i64);
        }
    }
    Ok(RecordBatch::try_from_iter_with_nullable([
        ("attribute", Arc::new(StringArray::from(names)) as ArrayRef, false),
        ("value", Arc::new(StringArray::from(texts)), true),
        ("count", Arc::new(Int64Array::from(counts)), false),
    ])?)
}
