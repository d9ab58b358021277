//! These types describe how far a slot migration has got. `crate::migration` does the work.

use serde::{Deserialize, Serialize};

use super::map::MigrationRoute;
use crate::routing::SlotRange;

/// The state of a migration is the coarse stage that operators see.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MigrationState {
    Copying,
    /// The target owns the slots, and the source is freeing its copies of the keys.
    Cleaning,
    Done,
    Cancelling,
    Cancelled,
}

/// The status describes the latest migration whose source is on this server.
#[derive(Clone, Debug)]
pub struct MigrationStatus {
    pub state: MigrationState,
    pub slots: SlotRange,
    pub source_shard: usize,
    pub target_shard: usize,
    /// How many keys the target has imported so far.
    pub keys: usize,
    /// How many rounds of copying there have been.
    pub rounds: u64,
    /// When the migration began, on the monotonic clock.
    pub started_ms: u64,
    pub ended_ms: Option<u64>,
    /// How long the slots were not served during the cutover.
    pub freeze_micros: Option<u64>,
    pub error: Option<String>,
    /// The migration's id and route, if coordinators have started it.
    pub coordinated: Option<(u64, MigrationRoute)>,
    /// Whether the coordinators can commit the migration.
    pub is_ready: bool,
}

impl MigrationStatus {
    pub fn new(slots: SlotRange, source_shard: usize, target_shard: usize, now_ms: u64) -> Self {
        Self {
            state: MigrationState::Copying,
            slots,
            source_shard,
            target_shard,
            keys: 0,
            rounds: 0,
            started_ms: now_ms,
            ended_ms: None,
            freeze_micros: None,
            error: None,
            coordinated: None,
            is_ready: false,
        }
    }
}

/// The source of a migration reports this progress to the coordinators' leader.
#[derive(Serialize, Deserialize)]
pub enum MigrationProgress {
    Copying,
    /// The source and the target would each keep their part through a failover, and both wait for
    /// the coordinators' decision.
    Ready,
    Failed(String),
}
