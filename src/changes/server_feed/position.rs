//! The feed has a position in each shard's log. The positions that it starts from can disagree about
//! a flush or a migration, and these functions find that out.

use std::sync::Arc;
use std::sync::atomic::Ordering::Acquire;

use super::barrier::Barrier;
use crate::changes::feed::STEP_BYTES;
use crate::log::{DataDir, FollowError, Follower, FollowerKind, VisitResult};
use crate::record::LocalMigration;
use crate::shard::ServerState;
use crate::snapshot::SnapshotStream;

/// The feed's position in one shard's log.
pub struct ShardPosition {
    pub follower: Follower,
    pub snapshot: Option<SnapshotStream>,
    pub barrier: Option<Barrier>,
    /// The id of the last flush before the position.
    pub flush_id: u64,
    /// The migrations from this shard that the feed has passed on their targets when it began.
    pub overtaken: Vec<LocalMigration>,
}

/// Returns the id of a shard's last flush up to record `sequence`. The log does not say that, but
/// the next flush after the record does.
pub fn flush_id_before(
    dir: &Arc<DataDir>,
    server: &ServerState,
    shard: usize,
    sequence: u64,
) -> Result<u64, FollowError> {
    // In this order, the flush with this id is among the synced records.
    let synced_id = server.flushes.synced_id(shard);
    let synced = server.shards[shard].synced_sequence.load(Acquire);
    if synced_id == 0 {
        return Ok(0);
    }
    let mut follower = Follower::after(dir.clone(), shard, sequence, FollowerKind::Subscription);
    let mut next_id = None;
    while next_id.is_none() && follower.sequence() < synced {
        follower.read(synced, STEP_BYTES, |record| -> VisitResult {
            next_id = next_id.or(record.flush_id());
            Ok(Ok(()))
        })?;
    }
    Ok(next_id.map_or(synced_id, |id| id - 1))
}

/// Notes each migration whose target has been read past it, while its source has not been read up to
/// it. The source's remaining writes to those slots would overwrite newer values.
pub fn note_overtaken_migrations(shards: &mut [ShardPosition], server: &ServerState) {
    for migration in server.ownership.get().migrations() {
        let has_arrived = shards[migration.target].follower.sequence() >= migration.target_sequence;
        let source = &mut shards[migration.source];
        if has_arrived && source.follower.sequence() < migration.source_sequence {
            source.overtaken.push(migration);
        }
    }
}
