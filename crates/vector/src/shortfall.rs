//! Expected shortfall: the mean of the worst scenarios, by four rules for where they end.

use std::str::FromStr;

use crate::element::Vector;
use crate::error::{VectorError, look_up};
use crate::quantile::{Probability, Quantile, QuantileMethod};
use crate::selection::{End, Selector};

/// Which scenarios count, of n, when the tail's share is a.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum ShortfallRule {
    /// The worst na, the last one weighted by its fraction.
    #[default]
    Fractional,
    /// The worst floor(na), and at least one.
    Floor,
    /// The worst ceil(na), and at least one.
    Ceil,
    /// Those strictly below the linear quantile, or that quantile if there are none.
    BelowVar,
}

impl FromStr for ShortfallRule {
    type Err = VectorError;

    fn from_str(name: &str) -> Result<Self, VectorError> {
        let rules = [
            ("fractional", Self::Fractional),
            ("floor", Self::Floor),
            ("ceil", Self::Ceil),
            ("below_var", Self::BelowVar),
        ];
        look_up("shortfall rule", name, &rules)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Shortfall {
    pub tail: Probability,
    pub rule: ShortfallRule,
}

impl Shortfall {
    /// `None` for an empty vector, and NaN if an element is.
    pub fn of(self, vector: Vector<'_>, selector: &mut Selector) -> Option<f64> {
        (!vector.is_empty()).then(|| self.of_ordered(vector, selector).unwrap_or(f64::NAN))
    }

    fn of_ordered(self, vector: Vector<'_>, selector: &mut Selector) -> Option<f64> {
        let scenarios = self.tail.of(vector.len());
        let whole = (scenarios / Probability::ONE) as usize;
        let fraction = (scenarios % Probability::ONE) as f64 / Probability::ONE as f64;
        let count = match self.rule {
            ShortfallRule::Fractional if whole > 0 && fraction > 0.0 => {
                let worst = selector.tail(vector, whole + 1, End::Lowest)?;
                let sum = worst[..whole].iter().sum::<f64>() + fraction * worst[whole];
                return Some(sum / (whole as f64 + fraction));
            }
            ShortfallRule::Fractional | ShortfallRule::Floor => whole,
            ShortfallRule::Ceil => whole + usize::from(fraction > 0.0),
            ShortfallRule::BelowVar => {
                let linear = Quantile { at: self.tail, method: QuantileMethod::default() };
                let place = linear.locate(vector.len())?;
                let worst = selector.tail(vector, place.upper + 1, End::Lowest)?;
                // What is below the quantile is below its upper neighbour. Comparing with that
                // keeps the rounding of the interpolation out of the choice.
                let below = worst.partition_point(|&x| x < worst[place.upper]);
                return Some(if below == 0 { worst[0] } else { mean(&worst[..below]) });
            }
        };
        selector.tail(vector, count.max(1), End::Lowest).map(mean)
    }
}

fn mean(values: &[f64]) -> f64 {
    values.iter().sum::<f64>() / values.len() as f64
}
