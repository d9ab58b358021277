//! Subcommands that go on after finding a damaged file collect the damage for their reports.

use std::path::Path;

use ruvio::log::StorageError;
use serde::Serialize;

use crate::error::Result;

/// A damaged file is reported with the offset and the cause of its first fault.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Damage {
    pub file: String,
    pub offset: u64,
    pub cause: String,
}

impl Damage {
    /// Converts an error that reports damage. Any other error is returned as the error.
    pub(crate) fn of(error: StorageError) -> Result<Self> {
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

/// The list holds the first damage that was found in each file.
#[derive(Default)]
pub struct DamageList(pub Vec<Damage>);

impl DamageList {
    pub fn cause_in(&self, path: &Path) -> Option<&str> {
        let file = path.display().to_string();
        let damage = self.0.iter().find(|damage| damage.file == file)?;
        Some(&damage.cause)
    }

    /// Returns the value, or notes the damage and returns `None`. Any other error is passed on.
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
