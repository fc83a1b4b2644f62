//! Failures of the store, grouped by what the caller does next.

use std::path::PathBuf;

#[derive(Debug, thiserror::Error)]
pub enum StoreError {
    #[error(
        "there is no store in {}; name another folder with --store, \
         or make one with `cellcube load` or `cellcube demo`", .0.display()
    )]
    Missing(PathBuf),
    #[error(
        "{} has storage format {found}, and this cellcube reads formats up to {}; \
         nothing was changed: upgrade cellcube to open it", path.display(), crate::FORMAT
    )]
    NewerFormat { path: PathBuf, found: u32 },
    #[error("{} is not a cellcube database; name another folder with --store", .0.display())]
    Foreign(PathBuf),
    #[error("the load was aborted before it could commit, and nothing was changed; run it again")]
    Aborted,
    #[error("the store is damaged: {0}; restore it from a copy")]
    Damaged(String),
    #[error("cannot use {}: {cause}; {remedy}", path.display())]
    Storage { path: PathBuf, cause: String, remedy: &'static str },
}

impl StoreError {
    pub(crate) fn io(path: impl Into<PathBuf>) -> impl FnOnce(std::io::Error) -> Self {
        move |error| Self::Storage {
            path: path.into(),
            cause: error.to_string(),
            remedy: "check that --store names a folder that you may write to",
        }
    }
}
