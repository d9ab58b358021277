//! The steps of one backup run share its settings and its report.

use ruvio::log::{self, StorageDir};

use super::report::BackupReport;
use super::retention::RetentionWindow;
use crate::damage::DamageList;
use crate::error::Result;

/// This state lasts for one run of a backup.
pub struct RunState {
    /// The time that must stay restorable, if `--keep` was given.
    pub window: Option<RetentionWindow>,
    /// Whether the run waits for the threads that it starts, or leaves their results to a later
    /// run.
    pub waits: bool,
    /// Whether the source is a stopped member of a group, whose whole log is copied.
    pub takes_uncommitted: bool,
    pub report: BackupReport,
    pub damage_list: DamageList,
}

impl RunState {
    /// Notes damage in the source and returns `None`. Damage in the backup, `into`, is an error.
    pub fn unless_source_is_damaged<T>(
        &mut self,
        result: log::Result<T>,
        into: &StorageDir,
    ) -> Result<Option<T>> {
        match result {
            Err(error) if into.holds(error.path()) => Err(error.into()),
            result => self.damage_list.note(result),
        }
    }
}
