//! What a client may see.
//!
//! A row filter is no part of the plan, where an optimiser could move a user's expression beneath
//! it and an error then quote a hidden row. Each scan takes it from the query's [`Veil`], and tries
//! it before anything else. A table that the filter does not fit cannot be read at all.

use std::collections::{BTreeSet, HashMap};
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use arrow::array::{AsArray, RecordBatch};
use arrow::compute::filter_record_batch;
use arrow::datatypes::SchemaRef;
use cellcube_cube::model::{CubeSpec, Model};
use cellcube_cube::{Mark, Snapshot, Table};
use datafusion::common::DFSchema;
use datafusion::execution::SessionState;
use datafusion::logical_expr::{Expr, lit};
use datafusion::physical_expr::split_conjunction;

use crate::conditions::logical_condition;
use crate::cubes::{Resolved, is_lookup};
use crate::error::QueryError;
use crate::plan::{Physical, TableExpr};
use crate::{repeatable, session};

type Result<T> = std::result::Result<T, QueryError>;

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub enum Sight {
    #[default]
    All,
    /// Every row, but no system table.
    Tables,
    Rows(RowFilter),
}

/// A role of the latest model, whatever version is read.
#[derive(Clone, Debug)]
pub struct RowFilter {
    role: String,
    model: Arc<Model>,
    mark: Mark,
}

/// A row filter, fitted to the tables of one query.
#[derive(Debug)]
pub(crate) struct Veil {
    role: String,
    /// Or why the filter does not fit.
    tables: HashMap<String, Result<Visible>>,
    /// The tables whose rows went into it.
    pub read: Vec<String>,
    /// Those of which it hides whole slices, with those.
    pub narrowed: HashMap<String, Arc<Table>>,
}

/// Of a table's own columns.
#[derive(Clone, Debug)]
pub(crate) struct Visible {
    pub condition: Expr,
    pub parts: Vec<Physical>,
}

impl Sight {
    pub(crate) fn filter(&self) -> Option<&RowFilter> {
        if let Self::Rows(filter) = self { Some(filter) } else { None }
    }
}

impl RowFilter {
    /// The model of `latest` has the role.
    pub fn new(role: &str, latest: &Snapshot) -> Self {
        Self { role: role.to_owned(), model: latest.model.clone(), mark: latest.model_mark }
    }

    pub fn identity(&self) -> (&str, Mark) {
        (&self.role, self.mark)
    }

    fn cubes<'a>(&'a self, table: &'a str) -> impl Iterator<Item = (&'a String, &'a CubeSpec)> {
        self.model.cubes.iter().filter(move |(_, cube)| cube.table == table)
    }

    /// These tables, and those through which the filter may reach them.
    pub(crate) fn reach(&self, tables: &BTreeSet<String>) -> BTreeSet<String> {
        let (mut all, mut new) = (BTreeSet::new(), Vec::from_iter(tables));
        while let Some(table) = new.pop() {
            if all.insert(table.clone()) {
                let joins = self.cubes(table).flat_map(|(_, cube)| &cube.joins);
                new.extend(joins.map(|join| &join.table));
            }
        }
        all
    }

    /// Also gives the snapshot without the slices that are hidden, lest a message list them or a
    /// cube default to one.
    pub(crate) fn fit(
        &self,
        state: &SessionState,
        snapshot: &Arc<Snapshot>,
    ) -> Result<(Veil, Arc<Snapshot>)> {
        let (role, tables, read, narrowed) = (self.role.clone(), HashMap::new(), vec![], [].into());
        let (mut veil, mut seen) =
            (Veil { role, tables, read, narrowed }, Snapshot::clone(snapshot));
        for (name, table) in &snapshot.loaded {
            let (visible, schema) = (self.of_table(state, snapshot, name), &table.info.schema);
            if let Ok(Visible { condition, parts }) = &visible {
                if repeatable::has(condition, is_lookup) {
                    let joins = self.cubes(name).flat_map(|(_, cube)| &cube.joins);
                    let joined = joins.map(|join| join.table.clone());
                    veil.read.extend(joined.filter(|name| snapshot.loaded.contains_key(name)));
                }
                let parts = parts.iter().map(|part| TableExpr::compile(part, &schema.arrow()));
                let mut parts = parts.collect::<datafusion::common::Result<Vec<_>>>()?;
                parts.retain(|part| schema.are_slicers(part.columns()));
                if !parts.is_empty() {
                    seen.loaded.insert(name.clone(), Arc::new(table.within(&parts)?));
                    veil.narrowed.insert(name.clone(), table.clone());
                }
            }
            veil.tables.insert(name.clone(), visible);
        }
        for (name, source) in &snapshot.model.sources {
            veil.tables.insert(name.clone(), self.of_source(state, name, source.arrow()));
        }
        Ok((veil, Arc::new(seen)))
    }

    fn text(&self, table: &str) -> Result<&str> {
        let role = &self.model.roles[&self.role];
        let text = role.tables.get(table).or(role.filter.as_ref());
        text.map(String::as_str).ok_or(QueryError::Invalid("it has no filter for it".to_owned()))
    }

    /// By the table's own columns, or else by the levels of a cube over it.
    pub(crate) fn of_table(
        &self,
        state: &SessionState,
        snapshot: &Arc<Snapshot>,
        table: &str,
    ) -> Result<Visible> {
        let text = self.text(table)?;
        let attempt = |name: &str, spec: &CubeSpec| {
            let cube = Resolved::new(state, snapshot, name, spec)?;
            Visible::new(state, cube.row_condition(text)?, &cube.columns)
        };
        let plain = CubeSpec { table: table.to_owned(), ..CubeSpec::default() };
        attempt(table, &plain).or_else(|misfit| {
            self.cubes(table).find_map(|(name, cube)| attempt(name, cube).ok()).ok_or(misfit)
        })
    }

    pub(crate) fn of_source(
        &self,
        state: &SessionState,
        name: &str,
        schema: SchemaRef,
    ) -> Result<Visible> {
        let condition = logical_condition(state, self.text(name)?, &schema)?;
        Visible::new(state, condition, &DFSchema::try_from(schema)?)
    }
}

impl Visible {
    fn new(state: &SessionState, condition: Expr, columns: &DFSchema) -> Result<Self> {
        if repeatable::varies(&condition) {
            return Err(QueryError::Invalid("a filter cannot use the time".to_owned()));
        }
        let whole = session::row_expr(state, condition.clone(), columns)?;
        let parts = split_conjunction(&whole).into_iter().filter(|_| condition != lit(true));
        Ok(Self { parts: parts.cloned().collect(), condition })
    }

    /// The batch starts with the table's columns.
    pub fn rows(&self, batch: RecordBatch) -> datafusion::common::Result<RecordBatch> {
        self.parts.iter().try_fold(batch, |batch, part| {
            let wanted = part.evaluate(&batch)?.into_array(batch.num_rows())?;
            Ok(filter_record_batch(&batch, wanted.as_boolean())?)
        })
    }
}

impl Veil {
    pub fn of(&self, table: &str) -> Result<&Visible> {
        let fitted = self.tables.get(table).map(|own| own.as_ref().map_err(QueryError::to_string));
        fitted.unwrap_or_else(|| Err("name it by a plain string".to_owned())).map_err(|cause| {
            let role = &self.role;
            QueryError::Forbidden(format!(
                "the role `{role}` may not read `{table}`, which its row filter does not fit ({}); \
                 the model can open it, with tables.{table} = \"true\" under [roles.{role}]",
                cause.split([';', '\n']).next().unwrap_or_default()
            ))
        })
    }

    pub fn refusal(&self, what: &str) -> QueryError {
        let role = &self.role;
        QueryError::Forbidden(format!(
            "the role `{role}` has a row filter, and so may not read {what}"
        ))
    }
}

impl PartialEq for RowFilter {
    fn eq(&self, other: &Self) -> bool {
        self.identity() == other.identity()
    }
}

impl Eq for RowFilter {}

impl Hash for RowFilter {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.identity().hash(state);
    }
}
