//! The four types of element, and borrowed and owned runs of them.

use std::fmt;
use std::str::FromStr;

use crate::error::{VectorError, look_up};

// Vectors are stored as they lie in memory, and the format says little-endian.
const _: () = assert!(cfg!(target_endian = "little"));

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Element {
    F64,
    F32,
    I64,
    I32,
}

impl Element {
    const NAMES: [(&str, Self); 4] =
        [("f64", Self::F64), ("f32", Self::F32), ("i64", Self::I64), ("i32", Self::I32)];

    #[inline]
    pub fn bytes(self) -> usize {
        match self {
            Self::F64 | Self::I64 => 8,
            Self::F32 | Self::I32 => 4,
        }
    }

    pub fn is_integer(self) -> bool {
        matches!(self, Self::I64 | Self::I32)
    }

    /// The type in which arithmetic on this one is done.
    pub fn wide(self) -> Self {
        if self.is_integer() { Self::I64 } else { Self::F64 }
    }
}

impl FromStr for Element {
    type Err = VectorError;

    fn from_str(name: &str) -> Result<Self, VectorError> {
        look_up("element type", name, &Self::NAMES)
    }
}

impl fmt::Display for Element {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(Self::NAMES[*self as usize].0)
    }
}

/// One number of a wide type.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Number {
    Float(f64),
    Int(i64),
}

impl Number {
    pub fn to_f64(self) -> f64 {
        match self {
            Self::Float(value) => value,
            Self::Int(value) => value as f64,
        }
    }
}

/// Runs one expression on whichever slice an enum of the four element types holds.
macro_rules! each_element {
    ($kind:ident, $value:expr, $values:ident => $body:expr) => {
        match $value {
            $kind::F64($values) => $body,
            $kind::F32($values) => $body,
            $kind::I64($values) => $body,
            $kind::I32($values) => $body,
        }
    };
}
pub(crate) use each_element;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Vector<'a> {
    F64(&'a [f64]),
    F32(&'a [f32]),
    I64(&'a [i64]),
    I32(&'a [i32]),
}

impl<'a> Vector<'a> {
    /// Views packed numbers, which must be aligned for their type.
    #[inline]
    pub fn from_bytes(element: Element, bytes: &'a [u8]) -> Self {
        match element {
            Element::F64 => Self::F64(view(bytes)),
            Element::F32 => Self::F32(view(bytes)),
            Element::I64 => Self::I64(view(bytes)),
            Element::I32 => Self::I32(view(bytes)),
        }
    }

    #[inline]
    pub fn bytes(self) -> &'a [u8] {
        each_element!(Self, self, values => bytemuck::cast_slice(values))
    }

    pub fn element(self) -> Element {
        match self {
            Self::F64(_) => Element::F64,
            Self::F32(_) => Element::F32,
            Self::I64(_) => Element::I64,
            Self::I32(_) => Element::I32,
        }
    }

    #[inline]
    pub fn len(self) -> usize {
        each_element!(Self, self, values => values.len())
    }

    pub fn is_empty(self) -> bool {
        self.len() == 0
    }

    /// The element at a zero-based `index`, in its wide type.
    pub fn number(self, index: usize) -> Number {
        match self.element().is_integer() {
            true => Number::Int(each_element!(Self, self, values => values[index].int())),
            false => Number::Float(each_element!(Self, self, values => values[index].float())),
        }
    }

    /// The index of the first element that is NaN or infinite.
    pub fn first_not_finite(self) -> Option<usize> {
        each_element!(Self, self, values => {
            // Looking at all without a branch is several times as fast as stopping early.
            let all_finite = values.iter().fold(true, |all, x| all & x.float().is_finite());
            if all_finite { None } else { values.iter().position(|x| !x.float().is_finite()) }
        })
    }

    /// The elements as `f64`, copied into `spare` unless they already are.
    pub fn floats<'b>(self, spare: &'b mut Vec<f64>) -> &'b [f64]
    where
        'a: 'b,
    {
        if let Self::F64(values) = self {
            return values;
        }
        spare.clear();
        each_element!(Self, self, values => spare.extend(values.iter().map(|x| x.float())));
        spare
    }
}

/// An empty slice of bytes need not be aligned.
#[inline]
pub(crate) fn view<T: Scalar>(bytes: &[u8]) -> &[T] {
    if bytes.is_empty() { &[] } else { bytemuck::cast_slice(bytes) }
}

/// A growing run of elements: one vector, or many end to end.
#[derive(Clone, Debug, PartialEq)]
pub enum VectorBuf {
    F64(Vec<f64>),
    F32(Vec<f32>),
    I64(Vec<i64>),
    I32(Vec<i32>),
}

impl VectorBuf {
    pub fn new(element: Element) -> Self {
        match element {
            Element::F64 => Self::F64(Vec::new()),
            Element::F32 => Self::F32(Vec::new()),
            Element::I64 => Self::I64(Vec::new()),
            Element::I32 => Self::I32(Vec::new()),
        }
    }

    pub fn as_vector(&self) -> Vector<'_> {
        match self {
            Self::F64(values) => Vector::F64(values),
            Self::F32(values) => Vector::F32(values),
            Self::I64(values) => Vector::I64(values),
            Self::I32(values) => Vector::I32(values),
        }
    }

    pub fn len(&self) -> usize {
        self.as_vector().len()
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    pub fn reserve(&mut self, elements: usize) {
        each_element!(Self, self, values => values.reserve(elements));
    }

    /// Appends `count` copies of a value that this type holds exactly, such as zero.
    pub fn fill(&mut self, value: f64, count: usize) {
        each_element!(Self, self, values => values.resize(values.len() + count, value as _));
    }

    /// Appends `vector`, which must be of this type.
    pub fn extend(&mut self, vector: Vector<'_>) {
        assert_eq!(self.as_vector().element(), vector.element());
        each_element!(Self, self, values => values.extend_from_slice(view(vector.bytes())));
    }

    /// Appends the elements of `vector`, which must be of this type, at the zero-based `indices`.
    pub fn extend_taking(&mut self, vector: Vector<'_>, indices: &[usize]) {
        fn take<T: Scalar>(out: &mut Vec<T>, from: &[T], indices: &[usize]) {
            out.extend(indices.iter().map(|&index| from[index]));
        }
        assert_eq!(self.as_vector().element(), vector.element());
        each_element!(Self, self, values => take(values, view(vector.bytes()), indices));
    }
}

/// What kernels need of an element.
pub(crate) trait Scalar: bytemuck::Pod + PartialOrd {
    fn float(self) -> f64;
    /// Meant for the integer types; kernels never call it on floats.
    fn int(self) -> i64;
}

macro_rules! scalars {
    ($($type:ty),*) => {$(
        impl Scalar for $type {
            #[inline(always)]
            fn float(self) -> f64 {
                self as f64
            }

            #[inline(always)]
            fn int(self) -> i64 {
                self as i64
            }
        }
    )*};
}
scalars!(f64, f32, i64, i32);
