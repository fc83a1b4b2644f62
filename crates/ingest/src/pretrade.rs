//! Reads proposed rows as a load would, for a check that stores nothing.

use arrow::compute::sort;
use arrow::util::display::array_value_to_string;
use cellcube_cube::write::{Proposal, Target};
use cellcube_cube::{Snapshot, column_name};
use cellcube_query::{Answer, CubeQuery, Engine, Options, QueryError};

use crate::error::invalid;
use crate::load::{Load, Origin, Written};
use crate::survey::File;
use crate::{Input, LoadError, LoadOptions, Result};

/// It needs a thread of the runtime that may block.
pub fn pretrade(
    engine: &Engine,
    cube: &str,
    (input, reading): (Input, &LoadOptions),
    query: &CubeQuery,
    options: &Options,
) -> Result<Answer, QueryError> {
    let mut notes = Vec::new();
    let mut answer = engine.pretrade(cube, query, options, |before, table| {
        let proposed = propose(engine, before, table, input, reading.clone());
        let (proposal, own) = proposed.map_err(|error| match error {
            LoadError::Cube(error) => error.into(),
            other => QueryError::Invalid(other.to_string()),
        })?;
        notes = own;
        Ok(proposal)
    })?;
    answer.about.warnings.extend(notes);
    Ok(answer)
}

/// Rows that do not name their business date are of the latest.
fn propose(
    engine: &Engine,
    before: &Snapshot,
    table: &str,
    input: Input,
    mut options: LoadOptions,
) -> Result<(Proposal, Vec<String>)> {
    if options.replace.is_some() {
        return Err(invalid!(
            "a pre-trade check replaces rows only by their keys; use a branch to drop some"
        ));
    }
    let (target, info) = (Target::of(before, table)?, before.info(table)?);
    let folder = engine.cube().store().folder();
    let slicers = info.schema.names(&info.schema.slicers).into_iter().zip(info.slicer_values()?);
    for (name, dates) in slicers.filter(|(_, values)| values.data_type().is_temporal()) {
        let is_given = options.set.iter().any(|(own, _)| column_name(own) == name)
            || File::open(input.clone(), &options, folder, None)?
                .layout
                .names
                .iter()
                .any(|own| own == name);
        if let Some(last) = dates.len().checked_sub(1).filter(|_| !is_given) {
            options.set.push((name.to_owned(), array_value_to_string(&sort(&dates, None)?, last)?));
        }
    }
    let (table, options) = (table.to_owned(), &options);
    let load = Load { engine, table, target, options, origin: Origin::User, rejects: None };
    let Written { writer, notes, .. } = load.write(vec![input], &|_, _, _| ())?;
    Ok((writer.propose(before)?, notes))
}
