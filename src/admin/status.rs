//! `INFO` and the metrics both start from one summary of a shard.

use crate::log::DamageStatus;
use crate::shard::{LogStatus, Shard, Stats};

/// A status holds the figures of one shard at one moment.
pub struct Status {
    pub shard: usize,
    pub run_id: String,
    pub uptime_ms: u64,
    pub connected_clients: usize,
    pub blocked_clients: usize,
    pub is_ready: bool,
    pub last_sequence: u64,
    /// The Unix time of the last snapshot in seconds, or the time of start-up if there is none.
    pub last_save: u64,
    pub stats: Stats,
    pub log: LogStatus,
    /// The figures of the whole data directory, which all shards share.
    pub damage: DamageStatus,
}

/// Returns whether the shard has all its data and a role, and is not stopping.
pub fn is_ready(shard: &Shard) -> bool {
    let state = shard.role.state();
    let awaits_role = state.is_managed && state.assignment.is_none();
    !shard.sessions.is_stopping() && state.loading_since_ms.is_none() && !awaits_role
}

impl Status {
    pub fn of(shard: &Shard) -> Self {
        let context = &shard.context;
        let log = shard.log().status();
        // A time in the future, from a wrong clock, would hide every later save from the clients
        // that poll `LASTSAVE`.
        let now_seconds = context.clock().now_ms() / 1000;
        let saved_at = log.saved_at.filter(|seconds| *seconds <= now_seconds);
        let damage = shard.log().data_dir().map(|dir| dir.damage_status());
        Self {
            shard: shard.index(),
            run_id: context.run_id().into(),
            uptime_ms: context.elapsed_ms(),
            connected_clients: shard.sessions.count(),
            blocked_clients: shard.observers.blocked.len(),
            is_ready: is_ready(shard),
            last_sequence: shard.log().last_sequence(),
            last_save: saved_at.unwrap_or(context.started_at_seconds()),
            stats: context.stats,
            log,
            damage: damage.unwrap_or_default(),
        }
    }
}
