//! Why a tool stops, and damage as a finding.

use std::io::{self, ErrorKind};
use std::path::Path;

use serde::Serialize;

use ruvio::log::StorageError;

pub type Result<T = ()> = std::result::Result<T, Error>;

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
    #[error("cannot write the output: {0}")]
    Output(io::Error),
}

impl Error {
    pub(super) fn refusing(path: &Path, reason: impl std::fmt::Display) -> Self {
        Self::Refused(format!("{} {reason}", path.display()))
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

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Damage {
    pub file: String,
    pub offset: u64,
    pub cause: String,
}

impl Damage {
    /// Gives other errors back.
    pub(super) fn of(error: StorageError) -> Result<Self> {
        match error {
            StorageError::Damaged {
                path,
                offset,
                cause,
            } => Ok(Self {
                file: path.display().to_string(),
                offset,
                cause,
            }),
            error => Err(error.into()),
        }
    }
}

impl std::fmt::Display for Damage {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        let error = StorageError::damaged(self.file.as_ref(), self.offset, &self.cause);
        error.fmt(out)
    }
}

/// The damage found so far: the first in each file.
#[derive(Default)]
pub struct Findings(pub Vec<Damage>);

impl Findings {
    pub fn cause_in(&self, path: &Path) -> Option<&str> {
        let file = path.display().to_string();
        let damage = self.0.iter().find(|damage| damage.file == file)?;
        Some(&damage.cause)
    }

    /// Notes damage and goes on. Any other error stops the work.
    pub fn note<T>(&mut self, result: ruvio::log::Result<T>) -> Result<Option<T>> {
        let damage = match result {
            Ok(value) => return Ok(Some(value)),
            Err(error) => Damage::of(error)?,
        };
        if !self.0.iter().any(|known| known.file == damage.file) {
            self.0.push(damage);
        }
        Ok(None)
    }
}
