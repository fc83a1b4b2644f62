//! What can be wrong with the arguments of a kernel.

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum VectorError {
    #[error(
        "vectors of unequal lengths, {0} and {1}, cannot be combined; \
         select vectors of one length, or cut the longer one with v[1:n]"
    )]
    Lengths(usize, usize),
    #[error(
        "integer overflow: the result does not fit in 64 bits; \
         multiply by 1.0 first to work in floats"
    )]
    Overflow,
    #[error("{what} must lie between 0 and 1, but is {value}; write 99% as 0.99")]
    Probability { what: &'static str, value: f64 },
    #[error("unknown {what} '{name}'; use one of {known}")]
    UnknownName { what: &'static str, name: String, known: String },
    #[error("position {position} is outside a vector of {length}; positions count from 1")]
    Position { position: i64, length: usize },
    #[error("{0}")]
    Invalid(String),
}

impl VectorError {
    pub fn check_lengths(one: usize, other: usize) -> Result<(), Self> {
        (one == other).then_some(()).ok_or(Self::Lengths(one, other))
    }
}

/// Finds what a user's word stands for, in any letter case.
pub(crate) fn look_up<T: Copy>(
    what: &'static str,
    name: &str,
    table: &[(&str, T)],
) -> Result<T, VectorError> {
    let found = table.iter().find(|(known, _)| known.eq_ignore_ascii_case(name));
    found.map(|&(_, value)| value).ok_or_else(|| VectorError::UnknownName {
        what,
        name: name.to_owned(),
        known: table.iter().map(|&(known, _)| known).collect::<Vec<_>>().join(", "),
    })
}
