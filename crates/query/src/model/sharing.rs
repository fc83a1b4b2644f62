//! `[roles]` and `[endpoints]`.

use std::collections::BTreeMap;
use std::sync::Arc;

use cellcube_cube::model::{EndpointSpec, ParameterSpec, Right, RoleSpec};
use cellcube_cube::{ColumnType, Snapshot, quoted};
use serde::Deserialize;
use toml::{Spanned, Value};

use super::{Compiler, Result, Text, at, named};
use crate::question::{Bound, Options};
use crate::sight::RowFilter;
use crate::sql::{self, ParameterType};

/// Every query's route takes them.
pub const RESERVED_PARAMETERS: [&str; 6] = ["at", "branch", "cache", "format", "rollups", "stream"];

#[derive(Deserialize, Default)]
#[serde(default, deny_unknown_fields)]
pub(super) struct RoleEntry {
    may: Option<Text>,
    #[serde(rename = "where")]
    filter: Option<Text>,
    tables: BTreeMap<Text, Text>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct EndpointEntry {
    sql: Text,
    title: Option<String>,
    #[serde(default)]
    parameters: BTreeMap<Text, Spanned<Value>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct ParameterEntry {
    #[serde(rename = "type")]
    kind: String,
    default: Option<Value>,
    #[serde(default)]
    optional: bool,
}

pub(super) fn role(name: &Text, entry: &RoleEntry) -> Result<RoleSpec> {
    if Right::named(&name.get_ref().to_lowercase()).is_some() {
        return Err(at(name, "this role is built in; choose another name"));
    }
    let may = entry.may.as_ref().map(|may| {
        Right::named(&may.get_ref().to_lowercase())
            .ok_or_else(|| at(may, "`may` is \"read\", \"write\" or \"admin\""))
    });
    let condition = |text: &Text| {
        sql::parse_expression(text.get_ref()).map_err(|error| at(text, error))?;
        Ok(text.get_ref().clone())
    };
    let spec = RoleSpec {
        may: may.transpose()?.unwrap_or_default(),
        filter: entry.filter.as_ref().map(condition).transpose()?,
        tables: named(&entry.tables, |_, text| condition(text))?,
    };
    if spec.has_filter() && spec.may != Right::Read {
        return Err(at(
            name,
            "a role with a row filter may only read, since a write can replace rows that it does \
             not see; give the writer a second token",
        ));
    }
    Ok(spec)
}

impl Compiler<'_> {
    /// `store` is hollow, and has the model with its roles.
    pub(super) fn check_role(
        &mut self,
        name: &Text,
        entry: &RoleEntry,
        store: &Arc<Snapshot>,
    ) -> Result<()> {
        let (name, state) = (name.get_ref().to_lowercase(), &self.engine.state);
        let (filter, sources) = (RowFilter::new(&name, store), &store.model.sources);
        let fit = |table: &str| match sources.get(table) {
            Some(source) => filter.of_source(state, table, source.arrow()),
            None => filter.of_table(state, store, table),
        };
        for (table, text) in &entry.tables {
            let table = table.get_ref().to_lowercase();
            match store.info(&table) {
                Err(absent) if !sources.contains_key(&table) => {
                    self.warnings.push(absent.to_string())
                }
                _ => _ = fit(&table).map_err(|error| at(text, error))?,
            }
        }
        let Some(text) = &entry.filter else { return Ok(()) };
        let all = store.tables.keys().chain(sources.keys());
        let others = Vec::from_iter(
            all.filter(|table| !store.model.roles[&name].tables.contains_key(*table)),
        );
        let misfits =
            Vec::from_iter(others.iter().filter_map(|table| Some((table, fit(table).err()?))));
        if let Some((_, first)) = misfits.first() {
            let tables = Vec::from_iter(misfits.iter().map(|(table, _)| table.as_str())).join(", ");
            let cause =
                if misfits.len() == others.len() { format!(" ({first})") } else { String::new() };
            self.warnings.push(format!(
                "the role `{name}` cannot read {tables}, which {} does not fit{cause}; \
                 tables.NAME = \"true\" opens one",
                quoted(text.get_ref())
            ));
        }
        Ok(())
    }

    pub(super) fn endpoint(
        &mut self,
        name: &Text,
        entry: &EndpointEntry,
        store: &Snapshot,
    ) -> Result<EndpointSpec> {
        let parameters = named(&entry.parameters, |name, written| {
            let own = name.get_ref().to_lowercase();
            if RESERVED_PARAMETERS.contains(&&*own) {
                return Err(at(name, format!("every query takes `{own}`; choose another name")));
            }
            parameter(own, written.get_ref()).map_err(|problem| at(written, problem))
        })?;
        let of = |spec: &ParameterSpec| ParameterType { kind: spec.kind, is_list: spec.is_list };
        let known = parameters.iter().map(|(name, spec)| (name.clone(), of(spec))).collect();
        let bound = Bound { sql: entry.sql.get_ref().clone(), ..Bound::default() };
        let used = crate::describe::parameters_of(&bound).map_err(|error| at(&entry.sql, error))?;
        if let Some(name) = used.iter().find(|name| !parameters.contains_key(*name)) {
            return Err(at(
                &entry.sql,
                format!(
                    "${name} has no type; add it to `parameters`, as in {{ desk = \"text\" }} for $desk"
                ),
            ));
        }
        if let Some(name) =
            entry.parameters.keys().find(|name| !used.contains(&name.get_ref().to_lowercase()))
        {
            return Err(at(
                name,
                format!("the SQL does not use ${}; use it, or remove it", name.get_ref()),
            ));
        }
        let options = Options { no_rollups: true, ..Options::default() };
        let sql = bound.sql.clone();
        let tables = self.tables_of(&sql).map_err(|error| at(&entry.sql, error))?;
        if !self.is_pending("endpoint", name.get_ref(), &tables) {
            self.engine
                .describe(bound, known, store, &options)
                .map_err(|error| at(&entry.sql, error))?;
        }
        Ok(EndpointSpec {
            sql,
            title: entry.title.clone(),
            parameters: parameters.into_values().collect(),
        })
    }
}

fn parameter(name: String, written: &Value) -> std::result::Result<ParameterSpec, String> {
    let ParameterEntry { kind, default, optional } = match written {
        Value::String(kind) => {
            ParameterEntry { kind: kind.clone(), default: None, optional: false }
        }
        Value::Table(_) => written
            .clone()
            .try_into()
            .map_err(|error: toml::de::Error| error.message().to_owned())?,
        _ => return Err("a parameter is a type such as \"int\", or { type, default }".to_owned()),
    };
    let item = kind.trim().strip_suffix("[]");
    let (is_list, kind) = (item.is_some(), item.unwrap_or(&kind).parse::<ColumnType>()?);
    if kind.is_nested() {
        return Err("a parameter is one value, or a list of them such as \"text[]\"".to_owned());
    }
    let text = |value: &Value| {
        let text = match value {
            Value::String(text) => text.clone(),
            Value::Datetime(moment) => moment.to_string(),
            other => other.to_string(),
        };
        match kind.accepts(&text) && !value.is_array() && !value.is_table() {
            true => Ok(text),
            false => Err(format!("the default {} is no {kind}", quoted(&text))),
        }
    };
    let default = match default {
        Some(Value::Array(items)) if is_list => {
            Some(items.iter().map(text).collect::<std::result::Result<_, _>>()?)
        }
        Some(value) => Some(vec![text(&value)?]),
        None => optional.then(Vec::new),
    };
    Ok(ParameterSpec { name, kind, is_list, default })
}
