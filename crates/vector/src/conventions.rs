//! The measures that regulators and desks have agreed on, beside plain VaR and ES.

use crate::element::Vector;
use crate::error::VectorError;
use crate::quantile::{Probability, Quantile};
use crate::selection::{End, Selector};

/// Of the horizons of 10, 20, 40, 60 and 120 days: how far each is past the last, in tens of days.
const HORIZON_WEIGHTS: [f64; 5] = [1.0, 1.0, 2.0, 2.0, 6.0];
/// The elements of all of a vector's windows together.
const MAX_SEARCHED: usize = 1 << 30;

/// The vector is not empty, and its oldest scenario comes first.
pub fn age_weighted_var(
    vector: Vector<'_>,
    tail: Probability,
    decay: f64,
    selector: &mut Selector,
) -> Result<f64, VectorError> {
    if !(decay > 0.0 && decay <= 1.0) {
        return Err(VectorError::Invalid(format!(
            "the decay must be over 0 and at most 1, but is {decay}; a usual one is 0.99"
        )));
    }
    let Some(order) = selector.indices(vector, vector.len(), End::Lowest) else {
        return Ok(f64::NAN);
    };
    let by_age =
        Vec::from_iter(std::iter::successors(Some(1.0), |w| Some(w * decay)).take(order.len()));
    let wanted = tail.of(1) as f64 / Probability::ONE as f64 * by_age.iter().sum::<f64>();
    let (mut reached, mut last) = (0.0, vector.number(order[0]).to_f64());
    for &index in order {
        let (weight, value) = (by_age[order.len() - 1 - index], vector.number(index).to_f64());
        if reached + weight >= wanted && weight > 0.0 {
            return Ok(last + (value - last) * (wanted - reached) / weight);
        }
        (reached, last) = (reached + weight, value);
    }
    Ok(last)
}

/// The zero-based start and the quantile of the worst run of `length` scenarios, the earliest of equals.
pub fn worst_window(
    values: &[f64],
    length: usize,
    quantile: Quantile,
    selector: &mut Selector,
) -> Result<(usize, f64), VectorError> {
    let all = values.len();
    let Some(place) = quantile.locate(length).filter(|_| length <= all) else {
        return Err(VectorError::Invalid(format!(
            "a window must have from 1 to the vector's {all} scenarios"
        )));
    };
    if (all - length + 1) * length > MAX_SEARCHED {
        return Err(VectorError::Invalid(format!(
            "the windows may hold {MAX_SEARCHED} scenarios in all; search a part of the vector"
        )));
    }
    let figures = values.windows(length).map(|window| place.value(Vector::F64(window), selector));
    let worse = |one: (usize, f64), other: (usize, f64)| {
        if other.1 < one.1 || other.1.is_nan() { other } else { one }
    };
    Ok(figures.enumerate().reduce(worse).expect("there is a window"))
}

/// FRTB's, from the ES that shocks only the factors of each horizon or longer.
pub fn liquidity_horizon_es(shortfalls: [f64; 5]) -> f64 {
    -shortfalls.iter().zip(HORIZON_WEIGHTS).map(|(es, weight)| weight * es * es).sum::<f64>().sqrt()
}

/// Basel's zone for so many exceptions in 250 days.
pub fn traffic_light(exceptions: u64) -> &'static str {
    match exceptions {
        ..=4 => "green",
        5..=9 => "amber",
        _ => "red",
    }
}

/// Appends a position's results in another currency, whose rate moves by a share in each scenario.
pub fn convert(
    pnl: &[f64],
    value: f64,
    moves: &[f64],
    spot: f64,
    out: &mut Vec<f64>,
) -> Result<(), VectorError> {
    VectorError::check_lengths(pnl.len(), moves.len())?;
    out.extend(
        pnl.iter().zip(moves).map(|(pnl, moved)| (pnl * (1.0 + moved) + value * moved) * spot),
    );
    Ok(())
}
