//! `KnownDamage` remembers which files of a data directory its readers have found damaged.

use std::path::Path;

use crate::log::error::StorageError;

/// `DamageStatus` holds the figures about damage that `INFO` and the metrics show.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct DamageStatus {
    /// The damaged files that are still part of the data.
    pub damaged_files: u64,
    /// The damaged files that this process has found, including those that have been replaced.
    pub damaged_files_found: u64,
    /// How often the scrub has read all files.
    pub scrub_passes: u64,
}

/// `KnownDamage` holds one error for each damaged file, in the order in which they were found.
#[derive(Default)]
pub(super) struct KnownDamage {
    errors: Vec<StorageError>,
    found: u64,
    scrub_passes: u64,
}

impl KnownDamage {
    pub fn first(&self) -> Option<&StorageError> {
        self.errors.first()
    }

    pub fn all(&self) -> &[StorageError] {
        &self.errors
    }

    pub fn in_file(&self, path: &Path) -> Option<&StorageError> {
        self.errors.iter().find(|error| error.path() == path)
    }

    /// Remembers an error, and returns whether it is the first about its file.
    pub fn insert(&mut self, error: &StorageError) -> bool {
        let is_new = self.in_file(error.path()).is_none();
        if is_new {
            self.errors.push(error.clone());
            self.found += 1;
        }
        is_new
    }

    pub fn retain(&mut self, is_kept: impl Fn(&Path) -> bool) {
        self.errors.retain(|error| is_kept(error.path()));
    }

    pub fn count_scrub_pass(&mut self) {
        self.scrub_passes += 1;
    }

    /// Returns the counters without the errors, for a directory whose files have been replaced.
    pub fn counters_only(&self) -> Self {
        Self {
            errors: Vec::new(),
            ..*self
        }
    }

    pub fn status(&self) -> DamageStatus {
        DamageStatus {
            damaged_files: self.errors.len() as u64,
            damaged_files_found: self.found,
            scrub_passes: self.scrub_passes,
        }
    }
}
