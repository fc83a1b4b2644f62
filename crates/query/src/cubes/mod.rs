//! Cubes: names and structure over a table. A question for one becomes a plan, as SQL does.
//!
//! Every level is an expression of the fact table's own row, a joined one too ([`levels`]). So a
//! join can neither double nor drop a row, and bitmaps and rollups serve it as they serve any other.

mod around;
mod behind;
mod currency;
mod describe;
mod facets;
mod figures;
mod formulas;
mod grid;
mod levels;
mod looking;
mod nature;
mod parameters;
mod query;
mod reports;
mod slicers;
mod slices;
mod subtotals;
mod tags;
mod under;

use std::cell::{Cell, RefCell};
use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

pub(crate) use around::OF_CUBES;
use arrow::error::ArrowError;
pub use behind::CubeRisk;
use cellcube_cube::model::CubeSpec;
use cellcube_cube::{CubeError, Snapshot, Table, quoted, suggestion};
use datafusion::common::{DFSchema, DataFusionError};
use datafusion::datasource::provider_as_source;
use datafusion::execution::{SendableRecordBatchStream, SessionState};
use datafusion::logical_expr::{Expr, LogicalPlanBuilder};
pub use describe::{CubeInfo, CubeItem, CubePath};
pub(crate) use facets::facets;
use levels::Join;
pub(crate) use levels::is_lookup;
use parameters::Parameters;
pub(crate) use query::{check_measure, plan};
use subtotals::Subtotals;

use crate::catalog::CubeTable;
use crate::context::Context;
use crate::error::QueryError;
use crate::question::About;
use crate::sight::Visible;

type Result<T> = std::result::Result<T, Fault>;

/// A cube, checked against the tables of one snapshot.
pub(crate) struct Resolved<'a> {
    pub state: &'a SessionState,
    pub snapshot: &'a Arc<Snapshot>,
    name: &'a str,
    spec: &'a CubeSpec,
    pub table: &'a Arc<Table>,
    /// The table's.
    pub columns: DFSchema,
    joins: Vec<Join<'a>>,
    /// `None` outside a query.
    context: Option<Arc<Context>>,
    /// The formulas that have been planned, and those that are being.
    planned: RefCell<HashMap<Part, Expr>>,
    open: RefCell<Vec<Part>>,
    parameters: Parameters,
    /// What has been looked around for, and how many queries that has taken.
    found: RefCell<HashMap<looking::Sought, Expr>>,
    grids: Cell<usize>,
    /// Whether what it has planned holds such findings, and so can be run only once.
    is_fleeting: Cell<bool>,
    warnings: RefCell<Vec<String>>,
    under: RefCell<Vec<under::Under>>,
}

/// A part of a cube's model, by its name.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Part {
    Table,
    Join(String),
    Level(String),
    Slicer(String),
    Measure(String),
    Limits,
}

/// What is wrong, and the part to blame if it is not the question.
#[derive(Clone, Debug)]
pub(crate) struct Fault {
    pub part: Option<Part>,
    pub error: QueryError,
}

/// What turns the rows of a cube's plan into its answer.
#[derive(Default)]
pub(crate) struct Dressing {
    pub about: About,
    /// The tables whose rows went into the plan.
    pub read: Vec<String>,
    /// Whether the plan holds figures of its snapshot, and so cannot be kept.
    pub is_fleeting: bool,
    subtotals: Option<Subtotals>,
}

macro_rules! fault {
    ($($message:tt)*) => {
        $crate::cubes::Fault::from($crate::QueryError::Invalid(format!($($message)*)))
    };
}
use fault;

impl<'a> Resolved<'a> {
    /// The snapshot has the rows of the cube's tables.
    pub fn new(
        state: &'a SessionState,
        snapshot: &'a Arc<Snapshot>,
        name: &'a str,
        spec: &'a CubeSpec,
    ) -> Result<Self> {
        Self::asked(state, snapshot, name, spec, &[])
    }

    /// With these values for its parameters.
    fn asked(
        state: &'a SessionState,
        snapshot: &'a Arc<Snapshot>,
        name: &'a str,
        spec: &'a CubeSpec,
        parameters: &[(String, String)],
    ) -> Result<Self> {
        let table = table_of(snapshot, &spec.table).map_err(Fault::of(Part::Table))?;
        let columns = DFSchema::try_from(table.info.schema.arrow())?;
        let (planned, open, found, grids, is_fleeting, warnings, under) = Default::default();
        let parameters = Parameters::new(spec, parameters)?;
        let (joins, context) = (Vec::new(), state.config().get_extension::<Context>());
        context.as_ref().map(|context| context.visible(&spec.table)).transpose()?;
        let mut cube = Self {
            state,
            snapshot,
            name,
            spec,
            table,
            columns,
            joins,
            context,
            planned,
            open,
            parameters,
            found,
            grids,
            is_fleeting,
            warnings,
            under,
        };
        for join in &spec.joins {
            let join = cube.join(join).map_err(Fault::of(Part::Join(join.name.clone())))?;
            cube.joins.push(join);
        }
        for slicer in &spec.slicers {
            cube.check_slicer(slicer).map_err(Fault::of(Part::Slicer(slicer.column.clone())))?;
        }
        Ok(cube)
    }

    fn warn(&self, warning: String) {
        let warnings = &mut *self.warnings.borrow_mut();
        warnings.extend((!warnings.contains(&warning)).then_some(warning));
    }

    /// Adds what an answer is to say of all that has been planned.
    fn tell(&self, about: &mut About) {
        about.title =
            Some(self.spec.title.clone().unwrap_or_else(|| self.name.trim().to_lowercase()));
        about.parameters = self.parameters.used();
        about.warnings.extend(self.warnings.take().into_iter().chain(self.parameters.warnings()));
    }

    pub fn row_condition(&self, text: &str) -> Result<Expr> {
        self.condition(text, formulas::Scope::Row)
    }

    /// The filter that the client's role has for a table, if it has one.
    fn visible(&self, table: &str) -> Option<&Visible> {
        self.context.as_ref()?.visible(table).ok()?.filter(|visible| !visible.parts.is_empty())
    }

    pub fn scan(&self) -> Result<LogicalPlanBuilder> {
        let source = provider_as_source(Arc::new(CubeTable::new(&self.table.info)));
        Ok(LogicalPlanBuilder::scan(
            datafusion::common::TableReference::bare(&*self.spec.table),
            source,
            None,
        )?)
    }
}

fn table_of<'a>(snapshot: &'a Snapshot, name: &str) -> Result<&'a Arc<Table>> {
    snapshot.info(name)?;
    Ok(snapshot.loaded.get(name).expect("a cube's tables are asked for"))
}

/// The model's cube of this name, or else the one that every table is.
fn spec_of(snapshot: &Snapshot, typed: &str) -> std::result::Result<CubeSpec, QueryError> {
    let name = typed.trim().to_lowercase();
    let of_table = || {
        snapshot
            .tables
            .contains_key(&name)
            .then(|| CubeSpec { table: name.clone(), ..CubeSpec::default() })
    };
    snapshot.model.cubes.get(&name).cloned().or_else(of_table).ok_or_else(|| {
        let hint = suggestion(&name, names(snapshot));
        QueryError::Unknown(format!("there is no cube {}; {hint}", quoted(typed)))
    })
}

/// The model's cubes, and then the tables'.
fn names(snapshot: &Snapshot) -> impl Iterator<Item = &str> {
    let cubes = &snapshot.model.cubes;
    cubes
        .keys()
        .chain(snapshot.tables.keys().filter(|name| !cubes.contains_key(*name)))
        .map(String::as_str)
}

/// A snapshot with the rows of all the tables that its own model gives a cube.
pub(crate) fn snapshot_for(
    name: &str,
    take: impl Fn(&BTreeSet<String>) -> std::result::Result<Arc<Snapshot>, QueryError>,
) -> std::result::Result<Arc<Snapshot>, QueryError> {
    let mut asked = BTreeSet::new();
    loop {
        let snapshot = take(&asked)?;
        let spec = spec_of(&snapshot, name)?;
        let needed = spec.tables().cloned().collect();
        if asked == needed {
            return Ok(snapshot);
        }
        asked = needed;
    }
}

impl Dressing {
    pub fn arranged(&self, rows: SendableRecordBatchStream) -> SendableRecordBatchStream {
        match &self.subtotals {
            Some(subtotals) => subtotals.arranged(rows),
            None => rows,
        }
    }
}

impl Fault {
    /// Blames a part, unless one within it has been.
    fn of(part: Part) -> impl FnOnce(Self) -> Self {
        |fault| Self { part: fault.part.or(Some(part)), ..fault }
    }
}

impl From<QueryError> for Fault {
    fn from(error: QueryError) -> Self {
        Self { part: None, error }
    }
}

impl From<DataFusionError> for Fault {
    fn from(error: DataFusionError) -> Self {
        QueryError::from(error).into()
    }
}

impl From<ArrowError> for Fault {
    fn from(error: ArrowError) -> Self {
        QueryError::from(error).into()
    }
}

impl From<CubeError> for Fault {
    fn from(error: CubeError) -> Self {
        QueryError::from(error).into()
    }
}

impl From<Fault> for QueryError {
    /// The model was checked when it was applied, so a part that fails now has lost its footing.
    fn from(Fault { part, error }: Fault) -> Self {
        let part = match part {
            None => return error,
            Some(Part::Table) => "table".to_owned(),
            Some(Part::Limits) => "table of limits".to_owned(),
            Some(Part::Join(name)) => format!("join `{name}`"),
            Some(Part::Level(name)) => format!("level `{name}`"),
            Some(Part::Slicer(name)) => format!("slicer `{name}`"),
            Some(Part::Measure(name)) => format!("measure `{name}`"),
        };
        Self::Invalid(format!(
            "the cube's {part} no longer fits the store, so mend the model: {error}"
        ))
    }
}
