//! Where log and store meet: snapshots, folding the log into them, and recovery.

mod base;
mod checkpoint;
mod fold;
mod format;
mod partitioned;
mod queue;
mod reclaim;
mod recovery;
mod replay;
mod retention;
mod route;

pub use base::SnapshotStream;
pub use checkpoint::{CheckpointDone, CheckpointJob};
pub use fold::compact_log;
pub use format::{
    SYNC_EVERY_BYTES, SnapshotReader, SnapshotWriter, check_base, snapshot_bytes_max,
};
pub use reclaim::reclaim;
pub use recovery::{Recovered, recover_all};
pub use replay::{Replay, digest_of};
pub use retention::Retention;
pub use route::PartitionedOps;

use crate::log::{FileKind, Position, Result, ShardFiles, SnapshotFile, StorageError};
use crate::record::RawOp;
use crate::store::{Keyspace, apply, finish_deferred};

/// Applies an op that was read from disk, and frees what it displaces at once. The error completes
/// "record 7 has ...".
#[inline]
pub fn apply_stored(keyspace: &mut Keyspace, op: RawOp) -> std::result::Result<(), String> {
    apply_import(keyspace, op)?;
    finish_deferred(keyspace);
    drop(keyspace.take_garbage());
    Ok(())
}

/// Applies an encoded op on a shard that is serving, and leaves it to the shard to free what the op
/// displaces. The error completes "record 7 has ...".
#[inline]
pub fn apply_import(keyspace: &mut Keyspace, op: RawOp) -> std::result::Result<(), String> {
    let op = op.decode().map_err(|error| error.to_string())?;
    apply(keyspace, &op, None)
        .map_err(|misfit| format!("an op that does not fit the data: {misfit}"))
}

/// Returns the position at which the log continues after a base.
pub fn position_of(base: Option<SnapshotFile>) -> Position {
    base.map_or(Position::default(), |base| base.position)
}

/// Runs `attempt` on the newest snapshot up to record `through`. While that snapshot turns out to
/// be damaged, it tries older ones, and last no snapshot at all, as far as the retained log reaches
/// back. Also returns the ids of the damaged snapshots.
pub fn with_newest_intact<T>(
    files: &ShardFiles,
    through: u64,
    mut attempt: impl FnMut(Option<SnapshotFile>) -> Result<T>,
) -> Result<(T, Vec<u64>)> {
    let mut damaged = Vec::new();
    let mut first_error = None::<StorageError>;
    let is_early_enough = |base: &_| position_of(*base).point.sequence <= through;
    for base in files.bases().rev().filter(is_early_enough) {
        match (attempt(base), base) {
            (Err(error), Some(base)) if error.is_damage_in(&FileKind::Snapshot.name(base.id)) => {
                tracing::warn!("{error}; looking for an older snapshot and the log after it");
                damaged.push(base.id);
                first_error.get_or_insert(error);
            }
            (result, _) => return Ok((result?, damaged)),
        }
    }
    Err(first_error
        .expect("the manifest was checked to have a base, and the caller is not before it"))
}
