//! Element-wise arithmetic: one or two vectors in, one out.

use crate::cpu::Cpu;
use crate::element::{Number, Scalar, Vector, VectorBuf, each_element};
use crate::error::VectorError;
use crate::sweep::{negative, positive};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Operator {
    Add,
    Subtract,
    Multiply,
    /// Always gives floats.
    Divide,
}

/// One side of an operator. A number meets every element of the other side.
#[derive(Clone, Copy, Debug)]
pub enum Operand<'a> {
    Vector(Vector<'a>),
    Number(Number),
}

impl Operator {
    /// Appends the result to `out`: `I64` for a sum, difference or product of integers, else `F64`.
    pub fn apply(
        self,
        cpu: Cpu,
        left: Operand<'_>,
        right: Operand<'_>,
        out: &mut VectorBuf,
    ) -> Result<(), VectorError> {
        // The vector that comes first is copied out, and the other side is applied in place.
        let (first, other, swapped) = match (left, right) {
            (Operand::Vector(a), Operand::Vector(b)) if a.len() != b.len() => {
                return Err(VectorError::Lengths(a.len(), b.len()));
            }
            (Operand::Vector(first), other) => (first, other, false),
            (other, Operand::Vector(first)) => (first, other, true),
            _ => unreachable!("one side is a vector"),
        };
        match append_wide(cpu, first, out) {
            Wide::Float(out) => {
                macro_rules! combine {
                    ($($step:tt)*) => {{
                        let step = |a: f64, b: f64| a $($step)* b;
                        cpu.run(#[inline(always)] || combine_floats(out, other, swapped, step))
                    }};
                }
                match self {
                    Self::Add => combine!(+),
                    Self::Subtract => combine!(-),
                    Self::Multiply => combine!(*),
                    Self::Divide => combine!(/),
                }
                Ok(())
            }
            Wide::Int(out) => {
                let step = match self {
                    Self::Add => i64::checked_add,
                    Self::Subtract => i64::checked_sub,
                    Self::Multiply => i64::checked_mul,
                    Self::Divide => unreachable!("a quotient is a float"),
                };
                for (index, a) in out.iter_mut().enumerate() {
                    let b = match other {
                        Operand::Vector(other) => each_element!(Vector, other, v => v[index].int()),
                        Operand::Number(Number::Int(number)) => number,
                        Operand::Number(Number::Float(_)) => unreachable!("a float gives floats"),
                    };
                    let result = if swapped { step(b, *a) } else { step(*a, b) };
                    *a = result.ok_or(VectorError::Overflow)?;
                }
                Ok(())
            }
        }
    }
}

#[inline(always)]
fn combine_floats(
    out: &mut [f64],
    other: Operand<'_>,
    swapped: bool,
    step: impl Fn(f64, f64) -> f64,
) {
    match other {
        Operand::Vector(other) => each_element!(Vector, other, values => {
            for (a, b) in out.iter_mut().zip(values) {
                *a = step(*a, b.float());
            }
        }),
        Operand::Number(number) => {
            let b = number.to_f64();
            for a in out {
                *a = if swapped { step(b, *a) } else { step(*a, b) };
            }
        }
    }
}

/// A function from one vector to another of the same length.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Transform {
    Negate,
    Abs,
    /// Negative elements become 0.
    Positive,
    /// Positive elements become 0.
    Negative,
    Cumsum,
}

impl Transform {
    /// Appends the result to `out`, which is of the wide type of `vector`.
    pub fn apply(
        self,
        cpu: Cpu,
        vector: Vector<'_>,
        out: &mut VectorBuf,
    ) -> Result<(), VectorError> {
        match append_wide(cpu, vector, out) {
            Wide::Float(out) => cpu.run(
                #[inline(always)]
                || match self {
                    // Unlike `-x`, this leaves no negative zero to be printed.
                    Self::Negate => out.iter_mut().for_each(|x| *x = 0.0 - *x),
                    Self::Abs => out.iter_mut().for_each(|x| *x = x.abs()),
                    Self::Positive => out.iter_mut().for_each(|x| *x = positive(*x)),
                    Self::Negative => out.iter_mut().for_each(|x| *x = negative(*x)),
                    Self::Cumsum => (1..out.len()).for_each(|i| out[i] += out[i - 1]),
                },
            ),
            Wide::Int(out) => {
                let mut previous = 0_i64;
                for x in out {
                    let result = match self {
                        Self::Negate => x.checked_neg(),
                        Self::Abs => x.checked_abs(),
                        Self::Positive => Some(0.max(*x)),
                        Self::Negative => Some(0.min(*x)),
                        Self::Cumsum => previous.checked_add(*x),
                    };
                    previous = result.ok_or(VectorError::Overflow)?;
                    *x = previous;
                }
            }
        }
        Ok(())
    }
}

enum Wide<'a> {
    Float(&'a mut [f64]),
    Int(&'a mut [i64]),
}

/// Appends `vector` in the type of `out`, and returns the copy.
fn append_wide<'a>(cpu: Cpu, vector: Vector<'_>, out: &'a mut VectorBuf) -> Wide<'a> {
    let start = out.len();
    match out {
        VectorBuf::F64(out) => {
            cpu.run(
                #[inline(always)]
                || each_element!(Vector, vector, v => out.extend(v.iter().map(|x| x.float()))),
            );
            Wide::Float(&mut out[start..])
        }
        VectorBuf::I64(out) => {
            assert!(vector.element().is_integer());
            each_element!(Vector, vector, v => out.extend(v.iter().map(|x| x.int())));
            Wide::Int(&mut out[start..])
        }
        _ => unreachable!("results are of a wide type"),
    }
}
