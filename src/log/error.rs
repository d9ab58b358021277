//! Every storage error names the file that it is about.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

/// `Result` is the result of an operation on stored files.
pub type Result<T = ()> = std::result::Result<T, StorageError>;

/// `StorageError` is a failure to read or write a stored file.
#[derive(Clone, Debug, thiserror::Error)]
pub enum StorageError {
    #[error("cannot {action} {}: {source}", path.display())]
    Io {
        action: &'static str,
        path: PathBuf,
        source: Arc<io::Error>,
    },
    #[error("{} is damaged at offset {offset}: {cause}", path.display())]
    Damaged {
        path: PathBuf,
        offset: u64,
        cause: String,
    },
    /// The file is intact, but this server cannot use it. `reason` includes the remedy.
    #[error("{} {reason}", path.display())]
    Unusable { path: PathBuf, reason: String },
}

impl StorageError {
    pub fn damaged(path: &Path, offset: u64, cause: impl ToString) -> Self {
        Self::Damaged {
            path: path.into(),
            offset,
            cause: cause.to_string(),
        }
    }

    pub fn unusable(path: &Path, reason: impl ToString) -> Self {
        Self::Unusable {
            path: path.into(),
            reason: reason.to_string(),
        }
    }

    /// Returns the error for a running server's file or directory that was deleted or moved, so
    /// that the next start would not find it.
    pub fn removed(path: &Path) -> Self {
        Self::unusable(path, "has been deleted or moved under the server")
    }

    /// Adds why the place where the frames end is damage, and not merely the end of the log: the
    /// log is known to have been synced up to record `known_synced`.
    pub fn despite_sync(mut self, known_synced: u64) -> Self {
        if let Self::Damaged { cause, .. } = &mut self {
            *cause += &format!(", and the log was synced up to record {known_synced}");
        }
        self
    }

    pub fn path(&self) -> &Path {
        match self {
            Self::Io { path, .. } | Self::Damaged { path, .. } | Self::Unusable { path, .. } => {
                path
            }
        }
    }

    pub fn is_damage_in(&self, file_name: &str) -> bool {
        matches!(self, Self::Damaged { path, .. } if path.ends_with(file_name))
    }

    /// Returns whether the manifest, a segment or a snapshot is damaged, as opposed to a scratch
    /// file.
    pub fn is_stored_damage(&self) -> bool {
        matches!(self, Self::Damaged { path, .. } if path.extension().is_none_or(|ending| ending != "tmp"))
    }

    pub fn is_disk_full(&self) -> bool {
        use io::ErrorKind::{QuotaExceeded, StorageFull};
        matches!(self, Self::Io { source, .. } if matches!(source.kind(), StorageFull | QuotaExceeded))
    }
}

/// Turns an error that reports damage into `None`, and passes other errors on.
pub fn unless_damaged<T>(result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(StorageError::Damaged { .. }) => Ok(None),
        result => result.map(Some),
    }
}

/// Turns an error that reports a full disk into `None`, and passes other errors on.
pub fn unless_disk_full<T>(result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(error) if error.is_disk_full() => Ok(None),
        result => result.map(Some),
    }
}

/// A `Disk` that encodes its files returns this as an I/O error if it cannot decode one.
/// [`IoContext`] reports that as damage.
#[derive(Debug, thiserror::Error)]
#[error("{cause}")]
pub struct Corruption {
    pub offset: u64,
    pub cause: &'static str,
}

impl From<Corruption> for io::Error {
    fn from(corruption: Corruption) -> Self {
        Self::new(io::ErrorKind::InvalidData, corruption)
    }
}

/// `IoContext` adds the action and the path to an I/O error.
pub trait IoContext<T> {
    /// Wraps the error so that it reads "cannot `action` `path`".
    fn trying_to(self, action: &'static str, path: &Path) -> Result<T>;
}

impl<T> IoContext<T> for io::Result<T> {
    fn trying_to(self, action: &'static str, path: &Path) -> Result<T> {
        self.map_err(|error| match error.downcast() {
            Ok(Corruption { offset, cause }) => StorageError::damaged(path, offset, cause),
            Err(source) => StorageError::Io {
                action,
                path: path.into(),
                source: source.into(),
            },
        })
    }
}
