//! A backup run reports what it has copied, and what can be restored afterwards.

use serde::Serialize;

use crate::damage::Damage;
use crate::history::{RecoveryPoint, RestorableRange, Time};
use crate::record_range::RecordRange;

/// The report covers one run of a backup.
#[derive(Debug, Default, Serialize)]
pub struct BackupReport {
    /// Where each shard's copy ends.
    pub shards: Vec<RecoveryPoint>,
    pub copied_records: u64,
    pub copied_snapshots: u64,
    pub copied_bytes: u64,
    /// The new bases that this run has taken.
    pub gaps: Vec<Gap>,
    /// The records that the backup never got, in this run or in an earlier one.
    pub missing: Vec<RecordRange>,
    /// The backup has every write that the source's primary made before this time.
    pub complete_until: Option<Time>,
    /// Whether the source is running, and could not show that it has its primary's latest writes.
    pub source_is_behind: bool,
    /// Whether a restore gives the source's branch by default, and not one that was written later.
    pub source_is_default: bool,
    /// The named consumer that keeps the server's log for the backup.
    pub consumer: Option<String>,
    /// Whether the server's user lacks the right to have the log kept for the backup.
    pub consumer_is_refused: bool,
    pub damage: Vec<Damage>,
    pub restorable: Vec<RestorableRange>,
}

/// A gap lies where one log chain ends and the next begins.
#[derive(Debug, Serialize)]
pub struct Gap {
    pub after: RecoveryPoint,
    pub resumes_at: RecoveryPoint,
    pub cause: &'static str,
}
