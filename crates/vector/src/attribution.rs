//! Shares a parent's risk figure out among its members.
//!
//! Each way of doing so weighs a few scenarios, chosen by the parent alone. So members whose vectors
//! add up to the parent's have shares that add up to its figure.

use crate::element::{Scalar, Vector, each_element};
use crate::error::VectorError;
use crate::quantile::{Probability, Quantile, QuantileMethod};
use crate::raw::prefetch;
use crate::selection::{End, Selector};
use crate::shortfall::{Shortfall, ShortfallRule};

/// Values this close, against their size, differ only by the order in which they were added up.
const SAME: f64 = 1e-12;
const AHEAD_ELEMENTS: usize = 64;

#[derive(Clone, Debug)]
pub struct Attribution {
    length: usize,
    /// Zero-based indices, with their weights. `None` if the parent holds a NaN.
    weights: Option<Vec<(usize, f64)>>,
}

/// The parent is not empty.
impl Attribution {
    pub fn of_quantile(quantile: Quantile, parent: Vector<'_>, selector: &mut Selector) -> Self {
        let weights = quantile.locate(parent.len()).and_then(|place| {
            let worst = selector.indices(parent, place.upper + 1, End::Lowest)?;
            Some(match place.lower == place.upper {
                true => vec![(worst[place.lower], 1.0)],
                false => {
                    vec![
                        (worst[place.lower], 1.0 - place.weight),
                        (worst[place.upper], place.weight),
                    ]
                }
            })
        });
        Self { length: parent.len(), weights }
    }

    pub fn of_shortfall(shortfall: Shortfall, parent: Vector<'_>, selector: &mut Selector) -> Self {
        let scenarios = shortfall.tail.of(parent.len());
        let whole = (scenarios / Probability::ONE) as usize;
        let fraction = (scenarios % Probability::ONE) as f64 / Probability::ONE as f64;
        let (whole, fraction) = match shortfall.rule {
            ShortfallRule::Fractional if whole > 0 => (whole, fraction),
            ShortfallRule::Fractional | ShortfallRule::Floor => (whole.max(1), 0.0),
            ShortfallRule::Ceil => ((whole + usize::from(fraction > 0.0)).max(1), 0.0),
            ShortfallRule::BelowVar => {
                let linear = Quantile { at: shortfall.tail, method: QuantileMethod::default() };
                let upper = linear.locate(parent.len()).map_or(0, |place| place.upper);
                let worst = selector.tail(parent, upper + 1, End::Lowest);
                match worst.map_or(0, |worst| worst.partition_point(|&x| x < worst[upper])) {
                    0 => return Self::of_quantile(linear, parent, selector),
                    below => (below, 0.0),
                }
            }
        };
        let worst = selector.indices(parent, whole + usize::from(fraction > 0.0), End::Lowest);
        let weight = |rank| if rank < whole { 1.0 } else { fraction } / (whole as f64 + fraction);
        let weights = worst.map(|worst| worst.iter().copied().zip((0..).map(weight)).collect());
        Self { length: parent.len(), weights }
    }

    /// A member is fitted as a quadratic in the parent, on the parent's `count` worst scenarios, and
    /// read off at the parent's quantile. The fit is by polynomials that are orthogonal on those
    /// scenarios, since the squares of large amounts would swamp the normal equations.
    pub fn of_fit(
        quantile: Quantile,
        count: usize,
        parent: Vector<'_>,
        selector: &mut Selector,
    ) -> Self {
        let mut fit = || {
            let at = quantile.of(parent, selector)?;
            let worst = selector.indices(parent, count, End::Lowest)?;
            let values = Vec::from_iter(worst.iter().map(|&index| parent.number(index).to_f64()));
            let (least, most) = (*values.first()?, *values.last()?);
            let gaps = values
                .windows(2)
                .filter(|two| two[1] - two[0] > SAME * least.abs().max(most.abs()));
            // Each polynomial is held as its values in those scenarios, and last at the quantile.
            let scaled =
                Vec::from_iter(values.iter().chain([&at]).map(|x| (x - least) / (most - least)));
            let dot = |a: &[f64], b: &[f64]| {
                a.iter().zip(b).take(values.len()).map(|(a, b)| a * b).sum::<f64>()
            };
            let mut basis = vec![vec![1.0; scaled.len()]];
            for degree in 0..gaps.count().min(2) {
                let mut next =
                    Vec::from_iter(basis[degree].iter().zip(&scaled).map(|(p, x)| p * x));
                for earlier in &basis {
                    let share = dot(&next, earlier) / dot(earlier, earlier);
                    next.iter_mut().zip(earlier).for_each(|(own, other)| *own -= share * other);
                }
                basis.push(next);
            }
            let factors = Vec::from_iter(basis.iter().map(|p| p[values.len()] / dot(p, p)));
            let weight = |rank: usize| {
                basis.iter().zip(&factors).map(|(p, factor)| p[rank] * factor).sum::<f64>()
            };
            Some(worst.iter().copied().zip((0..).map(weight)).collect())
        };
        Self { length: parent.len(), weights: fit() }
    }

    pub fn share(&self, member: Vector<'_>) -> Result<f64, VectorError> {
        VectorError::check_lengths(member.len(), self.length)?;
        Ok(self.weights.as_ref().map_or(f64::NAN, |weights| {
            each_element!(Vector, member, values => {
                weights.iter().map(|&(index, weight)| values[index].float() * weight).sum()
            })
        }))
    }

    /// Of many members. Each reads a few scattered elements, so those of later ones are asked for early.
    pub fn shares(&self, members: &[Option<Vector<'_>>]) -> Result<Vec<Option<f64>>, VectorError> {
        let weights = self.weights.as_deref().unwrap_or_default();
        let ahead = AHEAD_ELEMENTS.div_ceil(weights.len().max(1));
        let ask_for = |member: &Vector<'_>| {
            let (start, step) = (member.bytes().as_ptr(), member.element().bytes());
            weights.iter().for_each(|&(index, _)| prefetch(start.wrapping_add(index * step)));
        };
        members.iter().take(ahead).flatten().for_each(ask_for);
        let mut shares = Vec::with_capacity(members.len());
        for (place, member) in members.iter().enumerate() {
            members.get(place + ahead).into_iter().flatten().for_each(ask_for);
            shares.push(member.map(|member| self.share(member)).transpose()?);
        }
        Ok(shares)
    }
}

/// Puts in `rest` what is left of a parent without one member.
pub fn without(parent: &[f64], member: Vector<'_>, rest: &mut Vec<f64>) -> Result<(), VectorError> {
    VectorError::check_lengths(member.len(), parent.len())?;
    rest.clear();
    each_element!(Vector, member, values => rest.extend(parent.iter().zip(values).map(|(p, x)| p - x.float())));
    Ok(())
}
