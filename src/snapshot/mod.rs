//! Where log and store meet: snapshots, folding the log into them, and recovery.

mod checkpoint;
mod fold;
mod format;
mod recovery;
mod retention;
mod route;

pub use checkpoint::{CheckpointDone, CheckpointJob};
pub use recovery::{Recovered, recover};

use crate::log::{FileKind, Result, ShardFiles, SnapshotFile, StorageError};
use crate::record::RawOp;
use crate::store::{Keyspace, apply};

/// Applies an op that came from a disk. The error completes "record 7 has ...".
#[inline]
fn apply_stored(keyspace: &mut Keyspace, op: RawOp) -> std::result::Result<(), String> {
    let op = op.decode().map_err(|error| error.to_string())?;
    apply(keyspace, &op, None)
        .map_err(|misfit| format!("an op that does not fit the data: {misfit}"))?;
    drop(keyspace.take_garbage());
    Ok(())
}

/// Tries `attempt` on the newest snapshot, and while it finds that snapshot damaged, on older ones
/// and last on none, as far as the log reaches back to them. Also gives the damaged ones' ids.
fn with_newest_intact<T>(
    files: &ShardFiles,
    mut attempt: impl FnMut(Option<SnapshotFile>) -> Result<T>,
) -> Result<(T, Vec<u64>)> {
    let bases = files
        .snapshots
        .iter()
        .rev()
        .copied()
        .map(Some)
        .chain([None]);
    let (mut damaged, mut first_error) = (Vec::new(), None::<StorageError>);
    for base in bases {
        let sequence = base.map_or(0, |base| base.position.mark.sequence);
        if let Some(error) = first_error.take_if(|_| sequence < files.retained_after) {
            return Err(error);
        }
        match (attempt(base), base) {
            (Err(error), Some(base)) if error.is_damage_in(&FileKind::Snapshot.name(base.id)) => {
                tracing::warn!("{error}; trying an older snapshot and the log after it");
                damaged.push(base.id);
                first_error.get_or_insert(error);
            }
            (result, _) => return Ok((result?, damaged)),
        }
    }
    unreachable!("the last attempt has no snapshot to blame")
}
