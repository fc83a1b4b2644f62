//! Functions and aggregates of a user's own.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use cellcube_cube::{column_name, quoted};
use cellcube_vector::VectorError;
use datafusion::execution::{FunctionRegistry, SessionState};
use datafusion::logical_expr::{AggregateUDF, ScalarUDF};

use crate::aggregates::Custom;
use crate::error::QueryError;
use crate::functions::{Given, Kind, Outcome, Rowwise};

/// Folds the vectors of a group's rows into one, as `sum` does.
///
/// Rows are folded in parts, on several threads, and the parts are then merged. So the result must not
/// depend on how they are divided. All vectors of one fold have the same length.
pub trait VectorAggregate: Send + Sync + 'static {
    /// The state before any row. Its own length is free, but must then stay the same.
    fn start(&self, length: usize) -> Vec<f64> {
        vec![0.0; length]
    }

    /// Folds in one row. A vector of `f64` is borrowed from where it is stored.
    fn add(&self, state: &mut [f64], row: &[f64]);

    /// Folds in the state of other rows.
    fn merge(&self, state: &mut [f64], other: &[f64]);

    /// Turns the state of one row or more into the result, in place.
    fn finish(&self, state: &mut Vec<f64>, rows: u64) {
        let _ = (state, rows);
    }
}

/// Functions for SQL and for measures, beside those that are built in.
///
/// Each must give the same result for the same arguments, since answers are cached. None is called on a
/// null. The text of an error is shown to whoever asked.
#[derive(Clone, Default)]
pub struct Functions {
    scalars: Vec<Arc<ScalarUDF>>,
    aggregates: Vec<Arc<AggregateUDF>>,
}

impl Functions {
    /// Adds `name(vector)`, across rows.
    #[must_use]
    pub fn aggregate(mut self, name: &str, aggregate: impl VectorAggregate) -> Self {
        self.aggregates
            .push(Arc::new(Custom::function(Named(name.to_owned(), Arc::new(aggregate)))));
        self
    }

    /// Adds `name(vector, ...)`, which takes `N` numbers after a borrowed vector, and gives a number.
    #[must_use]
    pub fn number<const N: usize>(
        self,
        name: &str,
        of: impl Fn(&[f64], [f64; N]) -> Result<f64, String> + Send + Sync + 'static,
    ) -> Self {
        let failure = failure(name);
        self.scalar(name, N, Kind::Number, move |given| {
            let mut spare = Vec::new();
            given.numbers(|row| {
                let call = given.vector(0, row).zip(numbers(given, row));
                call.map(|(vector, numbers)| of(vector.floats(&mut spare), numbers))
                    .transpose()
                    .map_err(&failure)
            })
        })
    }

    /// The same, for one that gives a vector. It is handed a copy, which it changes in place.
    #[must_use]
    pub fn vector<const N: usize>(
        self,
        name: &str,
        change: impl Fn(&mut Vec<f64>, [f64; N]) -> Result<(), String> + Send + Sync + 'static,
    ) -> Self {
        let failure = failure(name);
        self.scalar(name, N, Kind::Vector, move |given| {
            let mut spare = Vec::new();
            given.vectors(|row, copy| {
                let Some((vector, numbers)) = given.vector(0, row).zip(numbers(given, row)) else {
                    return Ok(());
                };
                copy.extend_from_slice(vector.floats(&mut spare));
                change(copy, numbers).map_err(&failure)
            })
        })
    }

    #[doc(hidden)]
    pub fn is_empty(&self) -> bool {
        self.scalars.is_empty() && self.aggregates.is_empty()
    }

    fn scalar(
        mut self,
        name: &str,
        numbers: usize,
        gives: Kind,
        body: impl Fn(&Given<'_>) -> Outcome<arrow::array::ArrayRef> + Send + Sync + 'static,
    ) -> Self {
        let usage = ["vector", "vector, number", "vector, number, number", "vector, numbers..."]
            [numbers.min(3)];
        let takes = [vec![Kind::Vector], vec![Kind::Number; numbers]].concat();
        let function = Rowwise {
            name: name.to_owned(),
            usage,
            takes,
            optional: 0,
            gives,
            body: Arc::new(body),
        };
        self.scalars.push(Arc::new(function.into()));
        self
    }

    pub(crate) fn register(&self, state: &mut SessionState) -> Result<(), QueryError> {
        for function in &self.scalars {
            check_name(state, function.name())?;
            state.register_udf(function.clone())?;
        }
        for aggregate in &self.aggregates {
            check_name(state, aggregate.name())?;
            state.register_udaf(aggregate.clone())?;
        }
        Ok(())
    }
}

fn check_name(state: &SessionState, name: &str) -> Result<(), QueryError> {
    let is_taken = state.scalar_functions().contains_key(name)
        || state.aggregate_functions().contains_key(name)
        || state.window_functions().contains_key(name)
        || crate::cubes::OF_CUBES.iter().any(|own| own.0 == name);
    let problem = match column_name(name) == name && name.starts_with(char::is_alphabetic) {
        false => "cannot name a function; use small letters and digits, with `_` between them",
        true if is_taken => "names a function already; choose another name",
        true => return Ok(()),
    };
    Err(QueryError::Invalid(format!("{} {problem}", quoted(name))))
}

fn numbers<const N: usize>(given: &Given<'_>, row: usize) -> Option<[f64; N]> {
    (1..=N)
        .all(|place| given.has(place, row))
        .then(|| std::array::from_fn(|place| given.number(place + 1, row)))
}

fn failure(name: &str) -> impl Fn(String) -> VectorError + use<> {
    let name = name.to_owned();
    move |problem| VectorError::Invalid(format!("{name}: {problem}"))
}

/// Known by its name.
#[derive(Clone)]
pub(crate) struct Named(pub String, pub Arc<dyn VectorAggregate>);

impl fmt::Debug for Named {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl PartialEq for Named {
    fn eq(&self, other: &Self) -> bool {
        self.0 == other.0
    }
}

impl Eq for Named {}

impl Hash for Named {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.0.hash(state);
    }
}
