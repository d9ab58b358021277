//! A base is the state onto which the log is replayed: a snapshot, or `None` for the empty state at
//! the beginning of the log.

use crate::log::{FileKind, Position, Result, ShardFiles, SnapshotFile, StorageError};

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
