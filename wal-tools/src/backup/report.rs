//! A backup run reports what it has copied, and what can be restored afterwards.

use serde::Serialize;

use crate::damage::Damage;
use crate::history::{RecoveryPoint, RestorableRange};

/// The report covers one run of a backup.
#[derive(Debug, Default, Serialize)]
pub struct BackupReport {
    /// Where each shard's copy ends.
    pub shards: Vec<RecoveryPoint>,
    pub copied_records: u64,
    pub copied_snapshots: u64,
    pub copied_bytes: u64,
    pub gaps: Vec<Gap>,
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
