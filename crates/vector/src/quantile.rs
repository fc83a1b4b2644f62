//! Quantiles, by numpy's thirteen methods and by the rank conventions of risk systems.
//!
//! Invariant: ranks are worked out in whole numbers. In floats 500 × (1 − 0.99) is a little over
//! 5, and rounding that up would pick the wrong scenario.

use std::str::FromStr;

use crate::element::Vector;
use crate::error::{VectorError, look_up};
use crate::selection::{End, Selector};

/// A number from 0 to 1, in twelve decimal places.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Probability(i128);

impl Probability {
    pub(crate) const ONE: i128 = 1_000_000_000_000;

    pub fn quantile(q: f64) -> Result<Self, VectorError> {
        Self::new("a quantile", q)
    }

    /// The share of scenarios that lie beyond a confidence: 1 − `confidence`.
    pub fn tail(confidence: f64) -> Result<Self, VectorError> {
        Ok(Self(Self::ONE - Self::new("a confidence", confidence)?.0))
    }

    fn new(what: &'static str, value: f64) -> Result<Self, VectorError> {
        let parts = (value * Self::ONE as f64).round();
        if (0.0..=Self::ONE as f64).contains(&parts) {
            Ok(Self(i128::from(parts as i64)))
        } else {
            Err(VectorError::Probability { what, value })
        }
    }

    /// `count` times this, in parts of [`Self::ONE`].
    pub(crate) fn of(self, count: usize) -> i128 {
        self.0 * count as i128
    }
}

/// The one-based rank nq + (slope × q + offset) / 24, which covers every convention.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Rank {
    slope: i128,
    offset: i128,
}

impl Rank {
    const PARTS: i128 = 24;
    const SIMPLE: Self = Self { slope: 0, offset: 0 };
    const CENTERED: Self = Self { slope: 0, offset: 12 };
    const INC: Self = Self { slope: -24, offset: 24 };
    const EXC: Self = Self { slope: 24, offset: 0 };
    const MEDIAN_UNBIASED: Self = Self { slope: 8, offset: 8 };
    const NORMAL_UNBIASED: Self = Self { slope: 6, offset: 9 };
}

/// What to do with a rank that falls between two elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Rounding {
    Linear,
    Lower,
    Higher,
    Midpoint,
    /// A tie goes to the even zero-based index.
    Nearest,
    /// A tie goes to the even one-based rank.
    NearestEvenRank,
    /// The higher element, but a whole rank takes the mean of its element and the next.
    Averaged,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct QuantileMethod(Rank, Rounding);

impl Default for QuantileMethod {
    fn default() -> Self {
        Self(Rank::INC, Rounding::Linear)
    }
}

impl FromStr for QuantileMethod {
    type Err = VectorError;

    fn from_str(name: &str) -> Result<Self, VectorError> {
        const METHODS: [(&str, QuantileMethod); 13] = [
            ("linear", QuantileMethod(Rank::INC, Rounding::Linear)),
            ("lower", QuantileMethod(Rank::INC, Rounding::Lower)),
            ("higher", QuantileMethod(Rank::INC, Rounding::Higher)),
            ("midpoint", QuantileMethod(Rank::INC, Rounding::Midpoint)),
            ("nearest", QuantileMethod(Rank::INC, Rounding::Nearest)),
            ("inverted_cdf", QuantileMethod(Rank::SIMPLE, Rounding::Higher)),
            ("averaged_inverted_cdf", QuantileMethod(Rank::SIMPLE, Rounding::Averaged)),
            ("closest_observation", QuantileMethod(Rank::SIMPLE, Rounding::NearestEvenRank)),
            ("interpolated_inverted_cdf", QuantileMethod(Rank::SIMPLE, Rounding::Linear)),
            ("hazen", QuantileMethod(Rank::CENTERED, Rounding::Linear)),
            ("weibull", QuantileMethod(Rank::EXC, Rounding::Linear)),
            ("median_unbiased", QuantileMethod(Rank::MEDIAN_UNBIASED, Rounding::Linear)),
            ("normal_unbiased", QuantileMethod(Rank::NORMAL_UNBIASED, Rounding::Linear)),
        ];
        look_up("quantile method", name, &METHODS)
    }
}

impl QuantileMethod {
    pub fn from_rank_and_rounding(rank: &str, rounding: &str) -> Result<Self, VectorError> {
        let ranks = [
            ("simple", Rank::SIMPLE),
            ("centered", Rank::CENTERED),
            ("inc", Rank::INC),
            ("exc", Rank::EXC),
        ];
        let roundings = [
            ("linear", Rounding::Linear),
            ("lower", Rounding::Lower),
            ("higher", Rounding::Higher),
            ("nearest", Rounding::Nearest),
            ("midpoint", Rounding::Midpoint),
        ];
        Ok(Self(look_up("rank", rank, &ranks)?, look_up("rounding", rounding, &roundings)?))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Quantile {
    pub at: Probability,
    pub method: QuantileMethod,
}

/// Two zero-based places in ascending order, and how far the quantile lies towards the upper.
#[derive(Clone, Copy, Debug)]
pub struct Location {
    pub(crate) lower: usize,
    pub(crate) upper: usize,
    pub(crate) weight: f64,
}

impl Quantile {
    /// `None` for an empty vector, and NaN if an element is.
    pub fn of(self, vector: Vector<'_>, selector: &mut Selector) -> Option<f64> {
        Some(self.locate(vector.len())?.value(vector, selector))
    }

    /// Where it lies in any vector of this length; `None` if that is empty.
    pub fn locate(self, length: usize) -> Option<Location> {
        const ONE: i128 = Rank::PARTS * Probability::ONE;
        let last = length.checked_sub(1)? as i128;
        let QuantileMethod(Rank { slope, offset }, rounding) = self.method;
        let rank = self.at.of(length) * Rank::PARTS + self.at.0 * slope + offset * Probability::ONE;
        let whole = rank / ONE;
        let fraction = rank - whole * ONE;
        let up = |yes: bool| f64::from(u8::from(yes));
        let weight = match rounding {
            Rounding::Linear => fraction as i64 as f64 / ONE as f64,
            Rounding::Lower => 0.0,
            Rounding::Higher => up(fraction > 0),
            Rounding::Midpoint => up(fraction > 0) / 2.0,
            Rounding::Nearest if 2 * fraction == ONE => up(whole % 2 == 0),
            Rounding::NearestEvenRank if 2 * fraction == ONE => up(whole % 2 == 1),
            Rounding::Nearest | Rounding::NearestEvenRank => up(2 * fraction > ONE),
            Rounding::Averaged if fraction == 0 => 0.5,
            Rounding::Averaged => 1.0,
        };
        let lower = whole - 1 + i128::from(weight == 1.0);
        let upper = whole - i128::from(weight == 0.0);
        let clamp = |place: i128| place.clamp(0, last) as usize;
        Some(Location { lower: clamp(lower), upper: clamp(upper), weight })
    }
}

impl Location {
    /// NaN if an element is.
    pub fn value(&self, vector: Vector<'_>, selector: &mut Selector) -> f64 {
        let pair = selector.pair(vector, self.lower, self.upper);
        pair.map_or(f64::NAN, |(lower, upper)| self.between(lower, upper))
    }

    /// The zero-based index of the element here: the nearer one, where it lies between two.
    /// `None` if an element is NaN.
    pub fn index(&self, vector: Vector<'_>, selector: &mut Selector) -> Option<usize> {
        let up = self.weight > 0.5 || (self.weight == 0.5 && self.upper.is_multiple_of(2));
        let place = if up { self.upper } else { self.lower };
        Some(selector.indices(vector, place + 1, End::Lowest)?[place])
    }

    /// Starts from the nearer end, so that the result never leaves the two values.
    fn between(&self, lower: f64, upper: f64) -> f64 {
        let span = upper - lower;
        if lower == upper {
            lower
        } else if !span.is_finite() {
            lower * (1.0 - self.weight) + upper * self.weight
        } else if self.weight < 0.5 {
            lower + span * self.weight
        } else {
            upper - span * (1.0 - self.weight)
        }
    }
}
