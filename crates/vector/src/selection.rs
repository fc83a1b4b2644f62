//! Finds the lowest or greatest few elements of a vector without sorting it.
//!
//! Risk measures look at a thin tail. Deal the vector into lanes and take each lane's minimum:
//! the k-th lowest of those is at or above the k-th lowest element, so only the few elements up
//! to it need sorting. The same pass keeps each lane's lowest three, and a lane is read again only
//! if all three are among those few. A thick tail takes a general selection.

use std::cmp::Ordering;

use crate::cpu::Cpu;
use crate::element::{Scalar, Vector, each_element};
use crate::raw::prefetch;

/// Up to this many candidates are sorted by counting.
const FEW: usize = 32;
const AHEAD_ELEMENTS: usize = 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum End {
    Lowest,
    Greatest,
}

/// Keeps its buffers from one vector to the next.
#[derive(Debug, Default)]
pub struct Selector {
    cpu: Cpu,
    widened: Vec<f64>,
    tail: Vec<f64>,
    indices: Vec<usize>,
}

impl Selector {
    pub fn on(cpu: Cpu) -> Self {
        Self { cpu, ..Self::default() }
    }

    /// The zero-based indices of the `count` elements at `end`, the most extreme first, and the
    /// earlier first among equals. `None` if an element is NaN, since then there is no order.
    pub fn indices(&mut self, vector: Vector<'_>, count: usize, end: End) -> Option<&[usize]> {
        let count = count.min(vector.len());
        self.indices.clear();
        if count > 0 {
            // Turning a large integer into a float can make ties, but never reverses an order.
            let sign = end.sign();
            let bound = self.tail(vector, count, end)?[count - 1];
            each_element!(Vector, vector, values => {
                let within = (0..values.len()).filter(|&i| values[i].float() * sign <= bound);
                self.indices.extend(within);
                self.indices.sort_by(|&a, &b| {
                    let order = values[a].partial_cmp(&values[b]).unwrap_or(Ordering::Equal);
                    if end == End::Lowest { order } else { order.reverse() }
                });
            });
        }
        Some(&self.indices[..count])
    }

    /// The elements at two zero-based places in ascending order, `lower <= upper < len`.
    pub(crate) fn pair(
        &mut self,
        vector: Vector<'_>,
        lower: usize,
        upper: usize,
    ) -> Option<(f64, f64)> {
        let last = vector.len() - 1;
        if upper <= last - lower {
            let tail = self.select(vector, upper + 1, End::Lowest, 2)?;
            Some((tail[lower], tail[upper]))
        } else {
            let tail = self.select(vector, last - lower + 1, End::Greatest, 2)?;
            Some((-tail[last - lower], -tail[last - upper]))
        }
    }

    /// The `count` elements at `end` in ascending order, negated if they are the greatest.
    pub(crate) fn tail(&mut self, vector: Vector<'_>, count: usize, end: End) -> Option<&[f64]> {
        self.select(vector, count, end, count)
    }

    /// As [`Self::tail`], but only the last `sorted` are sure to be in their places.
    fn select(
        &mut self,
        vector: Vector<'_>,
        count: usize,
        end: End,
        sorted: usize,
    ) -> Option<&[f64]> {
        let values = vector.floats(&mut self.widened);
        let (tail, sign) = (&mut self.tail, end.sign());
        if tail.len() <= values.len() {
            tail.resize(values.len() + 1, 0.0);
        }
        let found = self.cpu.run(
            #[inline(always)]
            || {
                let found = match (count, values.len()) {
                    (..=8, 64..) => gather_tail::<16>(values, count, sign, tail),
                    (..=20, 128..) => gather_tail::<32>(values, count, sign, tail),
                    (..=48, 256..) => gather_tail::<64>(values, count, sign, tail),
                    _ => gather_all(values, sign, tail),
                }?;
                match found {
                    ..=16 => sort_by_counting::<16>(&mut tail[..found]),
                    17..=FEW => sort_by_counting::<FEW>(&mut tail[..found]),
                    _ => {}
                }
                Some(found)
            },
        )?;
        if found > FEW {
            tail[..found].select_nth_unstable_by(count - 1, f64::total_cmp);
            let start = count.saturating_sub(sorted);
            tail[..count].select_nth_unstable_by(start, f64::total_cmp);
            tail[start..count].sort_unstable_by(f64::total_cmp);
        }
        Some(&tail[..count])
    }
}

impl End {
    fn sign(self) -> f64 {
        if self == Self::Lowest { 1.0 } else { -1.0 }
    }
}

/// Puts each value after all that are less, and after its earlier equals. It compares every pair,
/// but a register at a time, and has no branch to mispredict.
#[inline(always)]
fn sort_by_counting<const MOST: usize>(values: &mut [f64]) {
    let mut lanes = [f64::INFINITY; MOST];
    lanes[..values.len()].copy_from_slice(values);
    let mut places = [0_u64; MOST];
    for (index, &other) in values.iter().enumerate() {
        for lane in 0..MOST {
            let before = (other < lanes[lane]) | ((other == lanes[lane]) & (index < lane));
            places[lane] += u64::from(before);
        }
    }
    for lane in 0..values.len() {
        values[places[lane] as usize] = lanes[lane];
    }
}

#[inline(always)]
fn gather_all(values: &[f64], sign: f64, out: &mut [f64]) -> Option<usize> {
    let mut nan = false;
    for (out, x) in out.iter_mut().zip(values) {
        *out = x * sign;
        nan |= x.is_nan();
    }
    (!nan).then_some(values.len())
}

/// Copies to `out` a few elements, times `sign`, that include the lowest `count`; says how many.
#[inline(always)]
fn gather_tail<const LANES: usize>(
    values: &[f64],
    count: usize,
    sign: f64,
    out: &mut [f64],
) -> Option<usize> {
    let (chunks, rest) = values.as_chunks::<LANES>();
    let [mut minima, mut seconds, mut thirds] = [[f64::INFINITY; LANES]; 3];
    let mut sums = [0.0; LANES];
    let (min, max) =
        (|a: f64, b: f64| if a < b { a } else { b }, |a: f64, b: f64| if a > b { a } else { b });
    for chunk in chunks {
        // The next vector usually follows this one, and arrives while this one is sorted.
        for line in 0..LANES / 8 {
            prefetch(chunk.as_ptr().wrapping_add(8 * line + AHEAD_ELEMENTS));
        }
        for lane in 0..LANES {
            let x = chunk[lane] * sign;
            thirds[lane] = min(thirds[lane], max(seconds[lane], x));
            seconds[lane] = min(seconds[lane], max(minima[lane], x));
            minima[lane] = min(minima[lane], x);
            sums[lane] += x;
        }
    }
    // A NaN spoils its lane's sum. So do opposite infinities, hence the second look.
    let spoiled = sums.iter().chain(rest).fold(false, |any, x| any | x.is_nan());
    if spoiled && values.iter().any(|x| x.is_nan()) {
        return None;
    }

    let mut lower_lanes = [0_u64; LANES];
    for other in minima {
        for lane in 0..LANES {
            lower_lanes[lane] += u64::from(other < minima[lane]);
        }
    }
    let mut bound = f64::NEG_INFINITY;
    let mut wanted = 0_u64;
    for lane in 0..LANES {
        let within = lower_lanes[lane] < count as u64;
        wanted |= u64::from(within) << lane;
        bound = if within & (minima[lane] > bound) { minima[lane] } else { bound };
    }

    // Every element is written, and kept only if it counts: a branch would mostly be mispredicted.
    let mut found = 0;
    let mut offer = |x: f64| {
        out[found] = x;
        found += usize::from(x <= bound);
    };
    while wanted != 0 {
        let lane = wanted.trailing_zeros() as usize % LANES;
        wanted &= wanted - 1;
        if thirds[lane] <= bound {
            chunks.iter().for_each(|chunk| offer(chunk[lane] * sign));
        } else {
            offer(minima[lane]);
            offer(seconds[lane]);
        }
    }
    rest.iter().for_each(|x| offer(x * sign));
    Some(found)
}
