//! An `Error` says why a subcommand stopped.

use std::io::{self, ErrorKind};
use std::path::Path;

use ruvio::log::StorageError;

/// Every subcommand returns this result.
pub type Result<T = ()> = std::result::Result<T, Error>;

/// An error stops a subcommand. Its variant decides the exit status.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Storage(#[from] StorageError),
    /// The request is understood, and cannot or must not be carried out.
    #[error("{0}")]
    Refused(String),
    /// The path is not what the command works on.
    #[error("{0}")]
    WrongPath(String),
    /// The request cannot be carried out now, and may succeed later.
    #[error("{0}")]
    Unavailable(String),
    #[error("cannot write the output: {0}")]
    Output(io::Error),
}

impl Error {
    /// Returns a refusal whose message is the path, followed by `reason`.
    pub(crate) fn refusing(path: &Path, reason: impl std::fmt::Display) -> Self {
        Self::Refused(format!("{} {reason}", path.display()))
    }

    /// Works like `refusing`, for a reason that may pass.
    pub(crate) fn unavailable(path: &Path, reason: &str) -> Self {
        Self::Unavailable(format!("{} {reason}", path.display()))
    }

    /// Returns whether the error may pass by itself, as an outage of a server or a store does.
    pub fn is_transient(&self) -> bool {
        match self {
            Self::Unavailable(_) => true,
            Self::Storage(StorageError::Io { source, .. }) => {
                matches!(source.kind(), ErrorKind::NotConnected | ErrorKind::TimedOut)
            }
            _ => false,
        }
    }

    pub fn is_bad_path(&self) -> bool {
        use ErrorKind::{
            AlreadyExists, InvalidFilename, NotADirectory, NotFound, PermissionDenied,
        };
        match self {
            Self::WrongPath(_) => true,
            Self::Storage(StorageError::Io { source, .. }) => matches!(
                source.kind(),
                NotFound | PermissionDenied | NotADirectory | AlreadyExists | InvalidFilename
            ),
            _ => false,
        }
    }

    pub fn is_damage(&self) -> bool {
        matches!(self, Self::Storage(StorageError::Damaged { .. }))
    }
}
