//! The parts of the model by which a team shares a server: roles and endpoints.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::Model;
use crate::names::{quoted, suggestion};
use crate::schema::ColumnType;
use crate::{CubeError, Result};

/// Each includes those before it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Right {
    #[default]
    Read,
    Write,
    Admin,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct RoleSpec {
    pub may: Right,
    /// SQL, for every table that is not among `tables`.
    pub filter: Option<String>,
    pub tables: BTreeMap<String, String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct EndpointSpec {
    pub sql: String,
    pub title: Option<String>,
    pub parameters: Vec<ParameterSpec>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ParameterSpec {
    pub name: String,
    /// Never a nested one.
    #[serde(rename = "type")]
    pub kind: ColumnType,
    /// It takes any number of values.
    pub is_list: bool,
    /// `None` if it must be given. No value stands for null, or for an empty list.
    pub default: Option<Vec<String>>,
}

impl Right {
    /// Each is also a role.
    pub const NAMED: [(&str, Self); 3] =
        [("read", Self::Read), ("write", Self::Write), ("admin", Self::Admin)];

    pub fn named(name: &str) -> Option<Self> {
        Self::NAMED.into_iter().find(|(own, _)| *own == name).map(|(_, right)| right)
    }

    pub fn name(self) -> &'static str {
        Self::NAMED[self as usize].0
    }
}

impl RoleSpec {
    pub fn has_filter(&self) -> bool {
        self.filter.is_some() || !self.tables.is_empty()
    }
}

impl Model {
    /// What a role may do, and whether it has a row filter.
    pub fn role(&self, name: &str) -> Result<(Right, bool)> {
        let own = || self.roles.get(name).map(|role| (role.may, role.has_filter()));
        Right::named(name).map(|right| (right, false)).or_else(own).ok_or_else(|| {
            let known = Right::NAMED.map(|(name, _)| name).into_iter();
            let hint = suggestion(name, known.chain(self.roles.keys().map(String::as_str)));
            CubeError::Unknown(format!("there is no role {}; {hint}", quoted(name)))
        })
    }
}
