//! Reads files that go into no table.

use arrow::array::ArrayRef;
use cellcube_cube::write::Target;
use cellcube_cube::{Field, TableSchema, column_name};

use crate::error::invalid;
use crate::notes::Watch;
use crate::plan::{Asked, Plan, check_no_codes};
use crate::reading::{Meter, read_rows};
use crate::survey::File;
use crate::{Input, LoadOptions, Result};

/// Reads files as the first load of a table would, and stores nothing. It gives `columns` to `emit`, for
/// as long as that says so. With none, it finds them, and gives their schema and its notes.
pub(crate) fn read_alone(
    inputs: Vec<Input>,
    options: &LoadOptions,
    columns: &[Field],
    emit: &mut dyn FnMut(Vec<ArrayRef>, usize) -> bool,
) -> Result<(Option<TableSchema>, Vec<String>)> {
    let (mut options, mut files) = (options.clone(), Vec::new());
    let wanted = Vec::from_iter(columns.iter().map(|column| column_name(&column.path[0])));
    options.types = wanted
        .iter()
        .zip(columns)
        .map(|(name, own)| (name.clone(), own.kind.to_string()))
        .collect();
    for input in inputs {
        let mut file = File::open(input, &options, &std::env::temp_dir(), None)?;
        file.gather(&options, &file.layout.used(), &|_| ())?;
        files.push(file);
    }
    let asked = Asked::new(&options, &files)?;
    if !columns.is_empty() && files.iter().all(|file| file.rows == 0) {
        return Ok((None, Vec::new()));
    }
    let target = Target { id: Default::default(), existing: None, branch: None };
    let plan = Plan::new("the source", &target, &files, asked, &options)?;
    let meter = Meter::new(&files, &|_, _, _| ());
    if columns.is_empty() {
        let mut watch = Watch::default();
        read_rows(&plan, &files, &meter, &mut |rows| {
            watch.observe(&plan.schema, &rows);
            Ok(())
        })?;
        let of_rows =
            watch.notes(&plan.schema).into_iter().map(|note| note.replace("with --where or ", ""));
        let notes = files.into_iter().flat_map(|file| file.source.notes).chain(of_rows).collect();
        return Ok((Some(plan.schema), notes));
    }
    for (column, file) in
        plan.schema.columns.iter().flat_map(|own| files.iter().map(move |file| (own, file)))
    {
        if wanted.contains(&column.name) {
            check_no_codes(
                column,
                file,
                "apply the model again, or give the column as text in `columns`",
            )?;
        }
    }
    let places = wanted.iter().map(|name| plan.schema.position(name).expect("it was given a type"));
    let places = Vec::from_iter(places);
    read_rows(&plan, &files, &meter, &mut |rows| {
        let columns = places.iter().map(|&place| rows.columns[place].clone()).collect();
        emit(columns, rows.numbers.len())
            .then_some(())
            .ok_or_else(|| invalid!("the reading has stopped"))
    })?;
    Ok((None, Vec::new()))
}
