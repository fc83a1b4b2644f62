//! One number from one vector, where no ordering is needed.

use crate::cpu::Cpu;
use crate::element::{Element, Number, Scalar, Vector, each_element};
use crate::error::VectorError;
use crate::sweep::{greatest, least};

/// Running results kept side by side. Fixed, so that the digits do not depend on the CPU.
const LANES: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Statistic {
    Sum,
    Mean,
    Min,
    Max,
    Product,
    Variance { sample: bool },
    Deviation { sample: bool },
}

impl Statistic {
    pub fn result_element(self, element: Element) -> Element {
        match self {
            Self::Sum | Self::Min | Self::Max => element.wide(),
            _ => Element::F64,
        }
    }

    /// `None` for an empty vector, and for the sample variance of one element.
    pub fn of(self, cpu: Cpu, vector: Vector<'_>) -> Result<Option<Number>, VectorError> {
        if vector.is_empty() {
            return Ok(None);
        }
        if self.result_element(vector.element()).is_integer() {
            let result = each_element!(Vector, vector, values => self.of_ints(values));
            return Ok(Some(Number::Int(result.try_into().map_err(|_| VectorError::Overflow)?)));
        }
        let result = each_element!(Vector, vector, values => {
            cpu.run(#[inline(always)] || self.of_floats(values))
        });
        Ok(result.map(Number::Float))
    }

    fn of_ints<T: Scalar>(self, values: &[T]) -> i128 {
        let values = values.iter().map(|x| i128::from(x.int()));
        match self {
            Self::Min => values.fold(i128::MAX, i128::min),
            Self::Max => values.fold(i128::MIN, i128::max),
            _ => values.sum(),
        }
    }

    #[inline(always)]
    fn of_floats<T: Scalar>(self, values: &[T]) -> Option<f64> {
        let length = values.len() as f64;
        let add = |a, b| a + b;
        Some(match self {
            Self::Sum => reduce(values, 0.0, |x| x, add),
            Self::Mean => reduce(values, 0.0, |x| x, add) / length,
            Self::Min => reduce(values, f64::INFINITY, |x| x, least),
            Self::Max => reduce(values, f64::NEG_INFINITY, |x| x, greatest),
            // In lanes, large factors could overflow before they met the small ones between them.
            Self::Product => values.iter().map(|x| x.float()).product(),
            Self::Variance { sample } | Self::Deviation { sample } => {
                if sample && values.len() == 1 {
                    return None;
                }
                // Two passes: a sum of squares less a squared sum would cancel its own digits.
                let mean = reduce(values, 0.0, |x| x, add) / length;
                let squares = reduce(values, 0.0, |x| (x - mean) * (x - mean), add);
                let variance = squares / (length - f64::from(u8::from(sample)));
                if matches!(self, Self::Variance { .. }) { variance } else { variance.sqrt() }
            }
        })
    }
}

#[inline(always)]
fn reduce<T: Scalar>(
    values: &[T],
    start: f64,
    term: impl Fn(f64) -> f64,
    step: impl Fn(f64, f64) -> f64,
) -> f64 {
    let (chunks, rest) = values.as_chunks::<LANES>();
    let mut lanes = [start; LANES];
    for chunk in chunks {
        for lane in 0..LANES {
            lanes[lane] = step(lanes[lane], term(chunk[lane].float()));
        }
    }
    lanes.into_iter().chain(rest.iter().map(|x| term(x.float()))).fold(start, &step)
}
