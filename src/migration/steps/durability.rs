//! Before a migration goes on, some of its records must be on disk, or also on replicas.

use crate::commands::CommandError;
use crate::shard::Shard;

/// Returns whether record `sequence` is as durable as this server can make it, and if it is not,
/// requests its sync.
pub fn poll_synced(shard: &mut Shard, sequence: u64) -> Result<bool, CommandError> {
    match shard.log().data_dir() {
        Some(_) => shard.db.log_mut().poll_sync(sequence),
        None => Ok(true),
    }
}

/// Returns whether record `sequence` is on disk here and on that many replicas, and if it is not,
/// has it synced urgently.
pub fn poll_replicated(
    shard: &mut Shard,
    sequence: u64,
    replicas: usize,
) -> Result<bool, CommandError> {
    if !poll_synced(shard, sequence)? {
        shard.db.log_mut().sync_now();
        return Ok(false);
    }
    let linked = shard.role.replicas();
    // In a managed group, only the members of the in-sync set keep a record through a failover.
    let is_committed = !shard.role.is_managed() || linked.committed() >= sequence;
    Ok(is_committed && linked.holding(sequence) >= replicas)
}
