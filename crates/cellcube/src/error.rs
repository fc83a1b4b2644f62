//! The library's one error.

use cellcube_cube::CubeError;
use cellcube_ingest::LoadError;
use cellcube_query::QueryError;
use cellcube_store::StoreError;

/// Why a call failed, by what to do next. The text names the cause and the remedy.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The request or its files must be mended. Nothing was changed.
    #[error("{0}")]
    Invalid(String),
    /// A cell's three keys already hold another body. Put a correction under a higher `ref_key`.
    #[error("{0}")]
    Taken(String),
    /// Other work is in the way. Nothing was changed, and the call can be made again.
    #[error("{0}")]
    Conflict(String),
    /// The store, the machine or an outside source needs attention.
    #[error("{0}")]
    Failed(String),
}

impl From<StoreError> for Error {
    fn from(error: StoreError) -> Self {
        match error {
            StoreError::Invalid(_) | StoreError::Missing(_) | StoreError::Foreign(_) => {
                Self::Invalid(error.to_string())
            }
            StoreError::Aborted
            | StoreError::StaleReceipt
            | StoreError::Busy { .. }
            | StoreError::Unavailable(_) => Self::Conflict(error.to_string()),
            _ => Self::Failed(error.to_string()),
        }
    }
}

impl From<CubeError> for Error {
    fn from(error: CubeError) -> Self {
        match error {
            CubeError::Store(error) => error.into(),
            CubeError::Conflict { .. } | CubeError::Filling(_) => Self::Conflict(error.to_string()),
            other => QueryError::from(other).into(),
        }
    }
}

impl From<QueryError> for Error {
    fn from(error: QueryError) -> Self {
        match error {
            QueryError::Invalid(message)
            | QueryError::Unknown(message)
            | QueryError::Forbidden(message) => Self::Invalid(message),
            QueryError::Failed(message)
            | QueryError::Full(message)
            | QueryError::Source(message)
            | QueryError::Unavailable(message) => Self::Failed(message),
        }
    }
}

impl From<LoadError> for Error {
    fn from(error: LoadError) -> Self {
        match error {
            LoadError::Cube(error) => error.into(),
            other => Self::Invalid(other.to_string()),
        }
    }
}

impl From<std::io::Error> for Error {
    fn from(error: std::io::Error) -> Self {
        Self::Failed(error.to_string())
    }
}
