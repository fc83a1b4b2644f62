//! A field as a model writes it: `"path:type"`, or `{ path, type, name }`.

use std::collections::HashSet;

use cellcube_cube::{ColumnType, Field, TableSchema, column_name, quoted, suggestion};
use cellcube_vector::MAX_LENGTH;
use serde::Deserialize;
use toml::{Spanned, Value};

use super::{Mistake, at};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Written {
    path: Path,
    #[serde(rename = "type")]
    kind: Option<String>,
    name: Option<String>,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "a path is a string with dots, or a list of keys")]
enum Path {
    Dotted(String),
    Keys(Vec<String>),
}

/// The fields of a loaded `table` are its columns, and have their types. `names` are those taken.
pub(super) fn all(
    written: &[Spanned<Value>],
    table: Option<&TableSchema>,
    names: &mut HashSet<String>,
) -> Result<Vec<Field>, Mistake> {
    each(written, names, |value| field(value, table, true))
}

/// The vectors of a source need no length.
pub(super) fn of_source(written: &[Spanned<Value>]) -> Result<Vec<Field>, Mistake> {
    each(written, &mut HashSet::new(), |value| field(value, None, false))
}

fn each(
    written: &[Spanned<Value>],
    names: &mut HashSet<String>,
    read: impl Fn(&Value) -> Result<Field, String>,
) -> Result<Vec<Field>, Mistake> {
    let mut checked = |value: &Value| {
        let field = read(value)?;
        if names.insert(field.name.clone()) {
            return Ok(field);
        }
        Err(format!(
            "the name `{}` is taken; give this field another, as {{ path = \"{}\", name = \"...\" }}",
            field.name,
            field.path.join(".")
        ))
    };
    written
        .iter()
        .map(|value| checked(value.get_ref()).map_err(|problem| at(value, problem)))
        .collect()
}

fn field(value: &Value, table: Option<&TableSchema>, needs_length: bool) -> Result<Field, String> {
    let Written { path, kind, name } = match value {
        Value::String(short) => {
            let (path, kind) =
                short.rsplit_once(':').map_or((&**short, None), |(path, kind)| (path, Some(kind)));
            Written {
                path: Path::Dotted(path.to_owned()),
                kind: kind.map(str::to_owned),
                name: None,
            }
        }
        Value::Table(_) => {
            value.clone().try_into().map_err(|error: toml::de::Error| error.message().to_owned())?
        }
        _ => {
            return Err(
                "a field is a string such as \"fare:float\", or { path, type, name }".to_owned()
            );
        }
    };
    let mut path = match path {
        Path::Dotted(text) => text.split('.').map(|key| key.trim().to_owned()).collect(),
        Path::Keys(keys) => keys,
    };
    let name = column_name(&name.unwrap_or_else(|| path.join(" ")));
    if name.is_empty() || path.is_empty() {
        return Err("a field needs a path, and a name with a letter or a digit".to_owned());
    }
    let mut usual = ColumnType::Text;
    if let Some(table) = table {
        let Some(id) = table.position(&column_name(&path[0])) else {
            let hint = suggestion(&path[0], table.columns.iter().map(|column| &*column.name));
            return Err(format!("`{}` has no column {}; {hint}", table.name, quoted(&path[0])));
        };
        path[0] = table.columns[id].name.clone();
        usual = if path.len() == 1 { table.columns[id].kind } else { usual };
    }
    let (kind, length) =
        kind.map_or(Ok((usual, None)), |typed| typed_kind(&typed, needs_length))?;
    Ok(Field { name, path, kind, length })
}

/// A vector's type has its length: a body could not otherwise be known not to fit.
fn typed_kind(typed: &str, needs_length: bool) -> Result<(ColumnType, Option<usize>), String> {
    let brackets = typed.trim().strip_suffix(']').and_then(|rest| rest.split_once('['));
    let kind: ColumnType =
        brackets.map_or(typed.to_owned(), |(element, _)| format!("{element}[]")).parse()?;
    let Some(element) = kind.element().filter(|_| needs_length) else { return Ok((kind, None)) };
    let length = brackets.and_then(|(_, length)| length.trim().parse().ok());
    match length.filter(|length| (1..=MAX_LENGTH).contains(length)) {
        Some(length) => Ok((kind, Some(length))),
        None => {
            Err(format!("a vector needs its length, from 1 to {MAX_LENGTH}, as in {element}[500]"))
        }
    }
}
