//! Deletes rows, as a load that replaces them with none.

use cellcube_cube::scan::Expr;
use cellcube_cube::write::{TableWriter, WriteOptions};
use cellcube_cube::{ColumnType, TableSchema, column_name, quoted, table_name};
use cellcube_query::{Engine, QueryError};

use crate::convert::convert;
use crate::error::invalid;
use crate::text::Style;
use crate::{Report, Result, Signed};

/// Which rows to delete.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Deletion {
    /// Those that meet an SQL condition.
    Where(String),
    /// The one with these values, given for each column of the table's key.
    Key(Vec<(String, String)>),
}

pub fn delete(
    engine: &Engine,
    table: &str,
    rows: &Deletion,
    Signed { message, author, branch }: Signed,
) -> Result<Report> {
    let (cube, table) = (engine.cube(), table_name(table)?);
    let schema = TableSchema::clone(
        &cube
            .snapshot_on(&Default::default(), None, branch.as_deref())?
            .loaded_info(&table)?
            .schema,
    );
    let replace = Some(match rows {
        Deletion::Where(text) => {
            conditions(engine, text, &schema).map_err(|error| invalid!("--where: {error}"))?
        }
        Deletion::Key(values) => by_key(engine, values, &schema)?,
    });
    let options = WriteOptions {
        replace,
        source: "delete".to_owned(),
        message,
        author,
        ..WriteOptions::default()
    };
    let receipt = TableWriter::new(cube, cube.target(&table, branch.as_deref())?, schema, options)
        .commit()?;
    Ok(Report {
        table,
        version: receipt.version.to_string(),
        counts: receipt.counts,
        notes: Vec::new(),
        preview: None,
    })
}

/// The parts of a condition on a table's rows, all of which must hold.
pub(crate) fn conditions(
    engine: &Engine,
    text: &str,
    schema: &TableSchema,
) -> Result<Vec<Expr>, QueryError> {
    let parts = Engine::parts_of_condition(text)?;
    parts.iter().map(|part| engine.condition(part, &schema.arrow())).collect()
}

/// A value is read as a load would read it, and never as SQL.
fn by_key(engine: &Engine, values: &[(String, String)], schema: &TableSchema) -> Result<Vec<Expr>> {
    let (table, key) = (&schema.name, schema.names(&schema.key));
    if key.is_empty() {
        return Err(invalid!("`{table}` has no key; delete its rows with --where"));
    }
    let condition = |&id: &usize| {
        let column = &schema.columns[id];
        let given = values.iter().find(|(name, _)| column_name(name) == column.name);
        let Some((_, text)) =
            given.filter(|(_, text)| values.len() == key.len() && !text.is_empty())
        else {
            let example: Vec<_> = key.iter().map(|name| format!("--key {name}=VALUE")).collect();
            return Err(invalid!(
                "give each column of the key of `{table}` once, as in {}; delete several rows with --where",
                example.join(" ")
            ));
        };
        let text = if column.kind == ColumnType::Text { text } else { text.trim() };
        let texts = std::sync::Arc::new(arrow::array::StringArray::from(vec![text])) as _;
        let value = convert(&texts, column.kind, Style::PLAIN)
            .map_err(|misfit| invalid!("--key {}: {}", quoted(&column.name), misfit.problem))?;
        engine.equality(id, &value, &schema.arrow()).map_err(|error| invalid!("--key: {error}"))
    };
    schema.key.iter().map(condition).collect()
}
