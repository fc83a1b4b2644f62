//! The rollups that the model declares for each table, and what each of them keeps.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::datatypes::DataType;
use cellcube_cube::model::{Model, rollup_name};
use cellcube_cube::rollup::Rollup;
use cellcube_cube::{Column, Snapshot, TableSchema};
use datafusion::common::tree_node::TreeNode;
use datafusion::common::{Result, plan_datafusion_err};
use datafusion::execution::SessionState;
use datafusion::functions_aggregate::count::count_all;
use datafusion::logical_expr::expr::AggregateFunction;
use datafusion::logical_expr::utils::find_aggregate_exprs;
use datafusion::logical_expr::{Expr, ExprSchemable};
use parking_lot::Mutex;

use crate::aggregates::Folding;
use crate::cubes::{Fault, Resolved, is_lookup};
use crate::error::{QueryError, external};
use crate::plan::{Work, work_of};
use crate::session;

/// Beside the folds, these have states of a bounded size that merge exactly.
const ALSO_KEPT: [&str; 5] = ["count", "var", "var_pop", "stddev", "stddev_pop"];
/// With any of these of a number, all are kept, as they cost next to nothing.
const FAMILY: [&str; 5] = ["count", "sum", "avg", "min", "max"];

#[derive(Debug)]
pub(crate) struct Declared {
    /// Such as `risk.book+currency`.
    pub name: String,
    pub rollup: Arc<Rollup>,
    /// The aggregates that it keeps, as SQL.
    pub kept: Vec<String>,
}

/// Each rollup of a table by its name, or why its cube no longer fits the store.
pub(crate) type Listed = Vec<Result<Arc<Declared>, (String, QueryError)>>;

#[derive(Default)]
pub(crate) struct Rollups(Mutex<HashMap<String, OfTable>>);

struct OfTable {
    model: Arc<Model>,
    /// Of the tables that its cubes name, or `None` where one is missing.
    schemas: Vec<Option<Arc<TableSchema>>>,
    listed: Arc<Listed>,
}

impl Rollups {
    /// A rollup changes no answer, so a past snapshot is given the present ones if there are any.
    pub fn of(&self, state: &SessionState, snapshot: &Snapshot, table: &str) -> Arc<Listed> {
        let cubes = || snapshot.model.cubes.iter().filter(|(_, cube)| cube.table == table);
        let joined = cubes().flat_map(|(_, cube)| &cube.joins).map(|join| &*join.table);
        let schema = |name| snapshot.tables.get(name).map(|info| info.schema.clone());
        let schemas: Vec<_> = [table].into_iter().chain(joined).map(schema).collect();

        let mut all = self.0.lock();
        match all.get(table) {
            Some(known)
                if known.schemas == schemas && Arc::ptr_eq(&known.model, &snapshot.model) =>
            {
                return known.listed.clone();
            }
            Some(known) if snapshot.past => {
                let outline =
                    |schema: &Option<Arc<TableSchema>>| schema.as_ref().map(|s| (s.id, s.kinds()));
                let fits = outline(&known.schemas[0]) == outline(&schemas[0]);
                return if fits { known.listed.clone() } else { Arc::default() };
            }
            _ => {}
        }
        let earlier = all.remove(table).map(|known| known.listed).unwrap_or_default();
        let mut listed = Listed::new();
        let hollow = Arc::new(snapshot.hollow());
        for (cube_name, spec) in cubes().filter(|(_, cube)| !cube.rollups.is_empty()) {
            let cube = Resolved::new(state, &hollow, cube_name, spec);
            for levels in &spec.rollups {
                let name = format!("{cube_name}.{}", rollup_name(levels));
                let declared = cube
                    .as_ref()
                    .map_err(Fault::clone)
                    .and_then(|cube| declare(cube, &name, levels));
                listed.push(declared.map_err(|fault| (name, fault.into())).map(|mut new| {
                    let mut known =
                        earlier.iter().chain(&listed).flatten().map(|known| &known.rollup);
                    new.rollup = known
                        .find(|known| known.is_like(&new.rollup))
                        .unwrap_or(&new.rollup)
                        .clone();
                    Arc::new(new)
                }));
            }
        }
        let known = OfTable { model: snapshot.model.clone(), schemas, listed: Arc::new(listed) };
        all.entry(table.to_owned()).or_insert(known).listed.clone()
    }

    /// Lets go of those whose tables are gone.
    pub fn retain(&self, snapshot: &Snapshot) {
        self.0.lock().retain(|table, _| snapshot.tables.contains_key(table));
    }
}

pub(crate) fn declare(
    cube: &Resolved<'_>,
    name: &str,
    levels: &[String],
) -> Result<Declared, Fault> {
    let table = &cube.table.info.schema;
    let mut keys = Vec::new();
    for level in cube.slicers().iter().map(|slicer| &slicer.column).chain(levels) {
        for key in cube.rollup_keys(level)? {
            keys.extend((!keys.contains(&key)).then_some(key));
        }
    }

    let measures = cube.measures().into_iter().map(|measure| cube.measure(&measure.name));
    let mut aggregates = vec![count_all().unalias()];
    for call in find_aggregate_exprs(&measures.collect::<Result<Vec<_>, _>>()?) {
        let Expr::AggregateFunction(mut call) = call else { continue };
        let is_kept = Folding::of(&call.func).is_some() || ALSO_KEPT.contains(&call.func.name());
        let whole = Expr::AggregateFunction(call.clone());
        if !is_kept || call.params.distinct || whole.exists(|node| Ok(is_lookup(node)))? {
            continue;
        }
        // A filter on its keys can be applied later, unless it keeps an expression from failing.
        let on_keys =
            |filter: &mut Box<Expr>| cube.parts(filter).iter().all(|part| keys.contains(part));
        if matches!(call.params.args[..], [Expr::Column(_)]) {
            call.params.filter.take_if(on_keys);
        }
        let mut family = vec![call.func.clone()];
        if let [argument] = &call.params.args[..]
            && argument.get_type(&cube.columns)?.is_numeric()
            && !argument.column_refs().is_empty()
        {
            family.extend(FAMILY.map(|name| cube.state.aggregate_functions()[name].clone()));
        }
        for func in family {
            let member =
                Expr::AggregateFunction(AggregateFunction { func, params: call.params.clone() });
            aggregates.extend((!aggregates.contains(&member)).then_some(member));
        }
    }

    let named =
        aggregates.iter().zip(0..).map(|(call, n): (_, usize)| call.clone().alias(n.to_string()));
    let plan = cube.scan()?.aggregate(Vec::<Expr>::new(), named)?.build()?;
    let plan = session::plan_alone(cube.state, cube.snapshot, &plan)?;
    let too_large = || plan_datafusion_err!("a measure is too large for a rollup; split it");
    let measures = work_of(&plan).ok_or_else(too_large)?.measures;
    let physical =
        keys.iter().map(|key| cube.state.create_physical_expr(key.clone(), &cube.columns));
    let aggregation =
        Work { keys: physical.collect::<Result<_>>()?, measures }.compile(&table.arrow())?;

    let column = |(key, (_, data_type)): (&Expr, &(_, DataType))| {
        let kind = crate::type_name(data_type).parse().expect("keys are of the types of columns");
        Column {
            name: key.human_display().to_string(),
            title: String::new(),
            kind,
            exceeds_f64: false,
        }
    };
    let columns = keys.iter().zip(&aggregation.keys).map(column).collect();
    let (slicers, key) = ((0..table.slicers.len()).collect(), Vec::new());
    let schema =
        TableSchema { id: table.id, name: table.name.clone(), version: 0, columns, key, slicers };
    let rollup = Arc::new(Rollup::new(schema, aggregation).map_err(external)?);
    let kept = aggregates.iter().map(|call| call.human_display().to_string()).collect();
    Ok(Declared { name: name.to_owned(), rollup, kept })
}
