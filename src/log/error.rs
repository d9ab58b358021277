//! Errors that name a file.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

pub type Result<T = ()> = std::result::Result<T, StorageError>;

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
    /// Intact, but not for this server. `reason` includes the way out.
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

    /// For a running server's file or directory that is no longer where the next start would look.
    pub fn removed(path: &Path) -> Self {
        let reason = "has been deleted or moved under the server. Memory may hold the only copy: \
                      read the data out before a restart";
        Self::unusable(path, reason)
    }

    /// Says why the place where the frames end is damage, and not merely the end of the log.
    pub fn despite_witness(mut self, witnessed: u64) -> Self {
        if let Self::Damaged { cause, .. } = &mut self {
            *cause += &format!(", and the log was synced up to record {witnessed}");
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

    /// Whether the manifest, a segment or a snapshot is damaged, as opposed to a scratch file.
    pub fn is_stored_damage(&self) -> bool {
        matches!(self, Self::Damaged { path, .. } if path.extension().is_none_or(|ending| ending != "tmp"))
    }

    pub fn is_disk_full(&self) -> bool {
        use io::ErrorKind::{QuotaExceeded, StorageFull};
        matches!(self, Self::Io { source, .. } if matches!(source.kind(), StorageFull | QuotaExceeded))
    }
}

pub fn unless_damaged<T>(result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(StorageError::Damaged { .. }) => Ok(None),
        result => result.map(Some),
    }
}

pub fn unless_disk_full<T>(result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(error) if error.is_disk_full() => Ok(None),
        result => result.map(Some),
    }
}

pub trait IoContext<T> {
    /// Completes "cannot ... `path`".
    fn trying_to(self, action: &'static str, path: &Path) -> Result<T>;
}

impl<T> IoContext<T> for io::Result<T> {
    fn trying_to(self, action: &'static str, path: &Path) -> Result<T> {
        self.map_err(|source| StorageError::Io {
            action,
            path: path.into(),
            source: source.into(),
        })
    }
}
