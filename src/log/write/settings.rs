//! The durability profile and the configuration reach a shard's log as `LogSettings`.

use super::segment_job::Reclaim;

/// `LogSettings` holds the settings of a shard's log, which follow from the durability profile.
#[derive(Clone, Copy)]
pub struct LogSettings {
    pub segment_bytes: u64,
    /// Whether replies wait for the sync. The write is then left to the sync job too.
    pub syncs_each_write: bool,
    /// How long a written record may stay unsynced.
    pub loss_window_ms: Option<u64>,
    pub reclaim: Reclaim,
}
