//! The `cellcube` command, with an aggregate and two post-processors of its own.

use std::process::ExitCode;

use cellcube::{Functions, VectorAggregate};

/// In each scenario, the root of the sum of squares: the size of the result if no two rows were related.
struct RootSumSquares;

impl VectorAggregate for RootSumSquares {
    fn add(&self, squares: &mut [f64], row: &[f64]) {
        squares.iter_mut().zip(row).for_each(|(sum, value)| *sum += value * value);
    }

    fn merge(&self, squares: &mut [f64], other: &[f64]) {
        squares.iter_mut().zip(other).for_each(|(sum, more)| *sum += more);
    }

    fn finish(&self, squares: &mut Vec<f64>, _rows: u64) {
        squares.iter_mut().for_each(|sum| *sum = sum.sqrt());
    }
}

/// The deepest fall from a peak, if the scenarios came one after another. It only borrows the vector.
fn drawdown(results: &[f64], []: [f64; 0]) -> Result<f64, String> {
    let falls = results.iter().scan(0.0, |fall, result| {
        *fall = f64::min(*fall + result, 0.0);
        Some(*fall)
    });
    Ok(falls.fold(0.0, f64::min))
}

/// The results if every loss were cut off at a floor. It owns a copy, and changes that in place.
#[allow(clippy::ptr_arg, reason = "a function may also change the vector's length")]
fn stop_loss(results: &mut Vec<f64>, [floor]: [f64; 1]) -> Result<(), String> {
    if floor > 0.0 {
        return Err(format!("a loss is negative; write -{floor}"));
    }
    results.iter_mut().for_each(|result| *result = result.max(floor));
    Ok(())
}

fn main() -> ExitCode {
    let functions = Functions::default()
        .aggregate("root_sum_squares", RootSumSquares)
        .number("drawdown", drawdown)
        .vector("stop_loss", stop_loss);
    cellcube::main_with(&functions)
}
