//! Failures of the store, grouped by what the caller does next.

use std::io::ErrorKind;
use std::path::PathBuf;

#[derive(Clone, Debug, thiserror::Error)]
pub enum StoreError {
    // Mend the request.
    #[error("{0}")]
    Invalid(String),
    #[error(
        "there is no store in {}; name another folder with --store, \
         or make one with `cellcube load` or `cellcube demo`", .0.display()
    )]
    Missing(PathBuf),
    #[error("{} is not a cellcube database; name another folder with --store", .0.display())]
    Foreign(PathBuf),

    // Try again.
    #[error("the load was aborted before it could commit, and nothing was changed; run it again")]
    Aborted,
    #[error("the trigger has moved on, or been rewound, since that receipt; fetch its cells again")]
    StaleReceipt,
    #[error("over {waiting_mib} MiB of puts are waiting for the disk; try again shortly")]
    Busy { waiting_mib: usize },
    #[error("{0}; try again, and see `cellcube cluster status`")]
    Unavailable(String),
    #[error(
        "{0}, and the write may or may not have taken effect; a put can be sent again, and `cellcube log` shows a load"
    )]
    Undecided(String),

    // Attend to the store or the machine.
    #[error(
        "{} has storage format {found}, and this cellcube reads formats up to {}; \
         nothing was changed: upgrade cellcube to open it", path.display(), crate::FORMAT
    )]
    NewerFormat { path: PathBuf, found: u32 },
    #[error(
        "the store is damaged: {0}; `cellcube verify` lists the damage, and `cellcube restore` puts a backup back"
    )]
    Damaged(String),
    #[error("the disk of {} is full; nothing stored was lost: free some space and try again", .0.display())]
    Full(PathBuf),
    #[error("cannot use {}: {cause}; {remedy}", path.display())]
    Storage { path: PathBuf, cause: String, remedy: &'static str },
}

impl StoreError {
    pub fn io(path: impl Into<PathBuf>) -> impl FnOnce(std::io::Error) -> Self {
        move |error| match error.kind() {
            ErrorKind::StorageFull | ErrorKind::QuotaExceeded => Self::Full(path.into()),
            _ => Self::Storage {
                path: path.into(),
                cause: error.to_string(),
                remedy: "check that it is a folder that you may write to",
            },
        }
    }

    pub(crate) fn missing_cell(added_id: crate::AddedId) -> Self {
        Self::Damaged(format!("the cell with added_id {} is missing", added_id.0))
    }

    /// Whether it is of a set that is away, and so will pass.
    pub fn is_passing(&self) -> bool {
        matches!(self, Self::Unavailable(_) | Self::Undecided(_))
    }

    /// For a list of faults, where the remedy is given once.
    pub fn cause(self) -> String {
        match self {
            Self::Damaged(cause) | Self::Unavailable(cause) => cause,
            other => other.to_string(),
        }
    }
}

macro_rules! invalid {
    ($($message:tt)*) => {
        $crate::StoreError::Invalid(format!($($message)*))
    };
}
pub(crate) use invalid;
