//! One immutable view of the store.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use cellcube_store::{AddedId, Version};
use cellcube_vector::memory::Memory;

use crate::branch::Branch;
use crate::catalog::TableInfo;
use crate::home::Home;
use crate::model::Model;
use crate::names::suggestion;
use crate::table::Table;
use crate::tokens::Tokens;
use crate::{CubeError, Result};

/// The added id and the time of a write. The time tells it from that of another store, or of a copy.
pub type Mark = (AddedId, i64);

/// The whole store at one version, with the rows of the tables that were asked for.
#[derive(Clone, Debug)]
pub struct Snapshot {
    pub version: Version,
    pub tables: Arc<BTreeMap<String, TableInfo>>,
    pub model: Arc<Model>,
    pub model_mark: Mark,
    pub tokens: Arc<Tokens>,
    pub branches: Arc<BTreeMap<String, Arc<Branch>>>,
    /// The one whose tables it has; `None` for main.
    pub branch: Option<Arc<Branch>>,
    pub loaded: HashMap<String, Arc<Table>>,
    pub(crate) last_commit: AddedId,
    /// It is not main as it is now.
    pub past: bool,
    pub(crate) home: Arc<Home>,
}

impl Snapshot {
    pub fn info(&self, name: &str) -> Result<&TableInfo> {
        let read = self.loaded.get(name).map(|table| &table.info);
        read.or(self.tables.get(name)).ok_or_else(|| {
            if self.model.sources.contains_key(name) {
                return CubeError::Invalid(format!(
                    "`{name}` is an outside source, which SQL can read and nothing else; \
                     name a table of the store"
                ));
            }
            let known = self.tables.keys().chain(self.model.sources.keys());
            let hint = suggestion(name, known.map(String::as_str));
            let then = match &self.branch {
                Some(branch) => {
                    format!(" on the branch `{}`, which has only those of its base", branch.name)
                }
                None if self.past => format!(" at version {}", self.version),
                None => String::new(),
            };
            CubeError::Unknown(format!("there is no table `{name}`{then}; {hint}"))
        })
    }

    /// For what only a loaded table allows.
    pub fn loaded_info(&self, name: &str) -> Result<&TableInfo> {
        let info = self.info(name)?;
        info.declared.is_none().then_some(info).ok_or_else(|| {
            CubeError::Invalid(format!(
                "`{name}` is declared over cells, and is no loaded table; \
                 work on its cells, or change the model"
            ))
        })
    }

    pub fn memory(&self) -> &Arc<Memory> {
        &self.home.memory
    }

    /// The same, with the rows of no table.
    pub fn outline(&self) -> Self {
        Self { loaded: HashMap::new(), ..self.clone() }
    }

    /// The same, with every table there and no rows in any, to check a plan against.
    pub fn hollow(&self) -> Self {
        let empty = |(name, info): (&String, &TableInfo)| {
            (name.clone(), Arc::new(Table::empty(&self.home, info.clone())))
        };
        Self { loaded: self.tables.iter().map(empty).collect(), ..self.clone() }
    }

    /// The last writes to the model and to these tables. They are the same in every process, for as
    /// long as none of those changes.
    pub fn marks(&self, tables: &[String]) -> Result<Vec<Mark>> {
        let mut marks = vec![self.model_mark];
        for info in tables.iter().map(|name| self.tables.get(name)) {
            marks.push(info.map(|info| (info.last_commit, info.updated)).unwrap_or_default());
            let declared = info.and_then(|info| info.declared.as_ref());
            for source in declared.iter().flat_map(|declared| &declared.sources) {
                marks.extend(self.home.store.last_puts(&source.column, &self.version)?);
            }
        }
        Ok(marks)
    }

    /// Whether one of these tables has been written since a version.
    pub fn has_changed<'a>(
        &self,
        mut tables: impl Iterator<Item = &'a String>,
        since: &Version,
    ) -> bool {
        tables.any(|name| {
            self.tables.get(name).is_some_and(|info| info.last_commit > since.commit_number())
        })
    }

    /// What whoever reads these tables must be told.
    pub fn warnings(&self) -> Vec<String> {
        let tables = BTreeMap::from_iter(&self.loaded).into_iter();
        let counts = tables.map(|(name, table)| (name, table.info.misfits.len()));
        let warning = |(name, count)| {
            let rows = if count == 1 { "row whose cells do" } else { "rows whose cells do" };
            format!(
                "`{name}` leaves out {count} {rows} not fit it; see SELECT * FROM misfits('{name}')"
            )
        };
        counts.filter(|&(_, count)| count > 0).map(warning).collect()
    }
}
