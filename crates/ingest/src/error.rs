//! Why a load failed. Whatever the reason, the table is as it was.

use arrow::error::ArrowError;
use cellcube_cube::CubeError;

#[derive(Debug, thiserror::Error)]
pub enum LoadError {
    /// A flag or a file is at fault, but no single row.
    #[error("{0}")]
    Invalid(String),
    #[error("cannot read {file}: {cause}")]
    Read { file: String, cause: std::io::Error },
    #[error(transparent)]
    Cube(#[from] CubeError),
}

impl From<ArrowError> for LoadError {
    fn from(error: ArrowError) -> Self {
        Self::Cube(error.into())
    }
}

impl LoadError {
    pub(crate) fn reading(file: &str) -> impl Fn(std::io::Error) -> Self {
        move |cause| Self::Read { file: file.to_owned(), cause }
    }
}

/// A value that does not fit its column. Whoever knows the file and the column adds those.
#[derive(Debug)]
pub(crate) struct Misfit {
    pub row: usize,
    pub problem: String,
}

impl From<ArrowError> for Misfit {
    fn from(error: ArrowError) -> Self {
        Self { row: 0, problem: format!("{error}; leave the column out with --ignore") }
    }
}

macro_rules! invalid {
    ($($message:tt)*) => {
        $crate::LoadError::Invalid(format!($($message)*))
    };
}
pub(crate) use invalid;
