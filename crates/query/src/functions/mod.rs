//! Functions and operators on each row's own vectors.

mod arguments;
mod inflating;
mod labelled;
mod lookup;
mod operators;
mod recall;
mod risk;
mod rowwise;
mod vector;

use std::sync::Arc;

pub(crate) use arguments::{vector_element, vectors_of};
use cellcube_cube::memory::Memory;
use cellcube_vector::{End, Statistic, Transform};
use datafusion::execution::SessionState;
use datafusion::logical_expr::ScalarUDF;
pub(crate) use lookup::Lookup;
pub(crate) use operators::{Arithmetic, Operators};
pub(crate) use recall::{Index, Recall, shown};
pub(crate) use rowwise::{Given, Kind, Outcome, Rowwise};
use vector::VectorFunction;

/// Those that DataFusion also has take its place, and keep its other names.
pub(crate) fn all(state: &SessionState, memory: &Arc<Memory>) -> Vec<ScalarUDF> {
    use End::{Greatest, Lowest};
    use vector::Kind;
    let functions = [
        ("array_sum", Kind::Statistic(Statistic::Sum)),
        ("array_avg", Kind::Statistic(Statistic::Mean)),
        ("array_min", Kind::Statistic(Statistic::Min)),
        ("array_max", Kind::Statistic(Statistic::Max)),
        ("array_product", Kind::Statistic(Statistic::Product)),
        ("array_var", Kind::Statistic(Statistic::Variance { sample: true })),
        ("array_var_pop", Kind::Statistic(Statistic::Variance { sample: false })),
        ("array_stddev", Kind::Statistic(Statistic::Deviation { sample: true })),
        ("array_stddev_pop", Kind::Statistic(Statistic::Deviation { sample: false })),
        ("array_quantile", Kind::Quantile),
        ("array_quantile_index", Kind::QuantileIndex),
        ("array_top_k", Kind::Extremes(Greatest)),
        ("array_bottom_k", Kind::Extremes(Lowest)),
        ("array_top_k_indices", Kind::ExtremePositions(Greatest)),
        ("array_bottom_k_indices", Kind::ExtremePositions(Lowest)),
        ("array_nth_lowest", Kind::Nth(Lowest)),
        ("array_nth_greatest", Kind::Nth(Greatest)),
        ("array_cumsum", Kind::Transform(Transform::Cumsum)),
        ("array_positive", Kind::Transform(Transform::Positive)),
        ("array_negative", Kind::Transform(Transform::Negative)),
        ("array_abs", Kind::Transform(Transform::Abs)),
        ("array_take", Kind::Take),
        ("value_at_risk", Kind::ValueAtRisk),
        ("expected_shortfall", Kind::Shortfall),
    ];
    let builtin = |name| state.scalar_functions().get(name).cloned();
    let own = functions.map(|(name, kind)| VectorFunction::new(name, kind, builtin(name)).into());
    own.into_iter()
        .chain(inflating::all(state, memory))
        .chain(risk::all())
        .chain(labelled::all())
        .collect()
}
