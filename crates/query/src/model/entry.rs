//! A table of the model whose keys depend on its kind. Each is taken once, and any left is a mistake.

use std::collections::BTreeMap;
use std::ops::Range;

use cellcube_cube::{quoted, suggestion};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use toml::{Spanned, Value};

use super::{Mistake, Result, Text, at, parse_duration};

pub(super) type Written = BTreeMap<Text, Spanned<Value>>;

pub(super) struct Entry<'a> {
    written: &'a Written,
    name: Range<usize>,
    known: Vec<&'static str>,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "this is a name, or a list of names")]
enum Names {
    One(String),
    Many(Vec<String>),
}

impl<'a> Entry<'a> {
    pub fn new(name: &Text, written: &'a Written) -> Self {
        Self { written, name: name.span(), known: Vec::new() }
    }

    pub fn get<T: DeserializeOwned>(&mut self, key: &'static str) -> Result<Option<T>> {
        self.read(key, |value| value.try_into().map_err(|error| error.message().to_owned()))
    }

    /// Of any single value, as it is written.
    pub fn parsed<T>(
        &mut self,
        key: &'static str,
        parse: impl FnOnce(&str) -> std::result::Result<T, String>,
    ) -> Result<Option<T>> {
        self.read(key, |value| parse(&text(value)?))
    }

    pub fn flag(&mut self, key: &'static str) -> Result<bool> {
        Ok(self.get(key)?.unwrap_or(false))
    }

    pub fn names(&mut self, key: &'static str) -> Result<Vec<String>> {
        Ok(match self.get(key)? {
            Some(Names::One(names)) => names.split(',').map(|own| own.trim().to_owned()).collect(),
            Some(Names::Many(names)) => names,
            None => Vec::new(),
        })
    }

    pub fn pairs(&mut self, key: &'static str) -> Result<Vec<(String, String)>> {
        let pairs = self.read(key, |value| match value {
            Value::Table(all) => {
                all.into_iter().map(|(name, own)| Ok((name, text(own)?))).collect()
            }
            _ => Err(format!("write this as {key} = {{ column = \"...\" }}")),
        });
        Ok(pairs?.unwrap_or_default())
    }

    pub fn millis(&mut self, key: &'static str) -> Result<Option<u64>> {
        self.parsed(key, |typed| Ok(parse_duration(typed)?.as_millis() as u64))
    }

    /// In lower case.
    pub fn choice(&mut self, key: &'static str, choices: [&str; 2]) -> Result<Option<String>> {
        self.parsed(key, |typed| {
            let chosen = Some(typed.to_lowercase()).filter(|own| choices.contains(&&**own));
            chosen.ok_or_else(|| format!("this is \"{}\"", choices.join("\" or \"")))
        })
    }

    /// At this key if it is written, or else at the entry's name.
    pub fn blame(&self, key: &str, problem: impl ToString) -> Mistake {
        Mistake(self.written.get(key).map_or(self.name.clone(), Spanned::span), problem.to_string())
    }

    pub fn finish(self, what: &str) -> Result<()> {
        let stray = self.written.keys().find(|key| !self.known.contains(&&**key.get_ref()));
        stray.map_or(Ok(()), |key| {
            let hint = suggestion(key.get_ref(), self.known);
            Err(at(key, format!("{what} has no {}; {hint}", quoted(key.get_ref()))))
        })
    }

    fn read<T>(
        &mut self,
        key: &'static str,
        read: impl FnOnce(Value) -> std::result::Result<T, String>,
    ) -> Result<Option<T>> {
        self.known.push(key);
        let value = self.written.get(key);
        value.map(|own| read(own.get_ref().clone()).map_err(|why| at(own, why))).transpose()
    }
}

fn text(value: Value) -> std::result::Result<String, String> {
    match value {
        Value::String(text) => Ok(text),
        Value::Datetime(moment) => Ok(moment.to_string()),
        Value::Array(_) | Value::Table(_) => Err("this takes one value".to_owned()),
        other => Ok(other.to_string()),
    }
}
