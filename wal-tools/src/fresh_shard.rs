//! A fresh shard is one snapshot and an empty segment. `compact`, `restore` and `import` write such
//! shards.

use ruvio::log::{
    self, FileKind, LogCopy, NewFile, Position, ShardFiles, SnapshotFile, StorageDir, StoredShard,
};
use ruvio::snapshot::{compact_log, digest_of, with_newest_intact};
use ruvio::store::Digest;

use crate::history::KeyOwners;

/// Stores all that a shard needs to continue from `end`: a snapshot, which is read back for its
/// digest, and an empty segment. No manifest lists these files yet.
pub fn compact_to_fresh_shard(
    log: StoredShard,
    end: Position,
    into: &StorageDir,
    generation: u64,
    token_floor: u64,
    owners: &KeyOwners,
) -> log::Result<(ShardFiles, Digest)> {
    let shard = log.shard;
    let last = end.point.sequence;
    let ((snapshot, new, _), _) = with_newest_intact(log.files, last, |base| {
        compact_log(log, base, end, into, into.create(shard)?, token_floor)
    })?;
    let files = store_fresh_shard(into, shard, (snapshot, new), generation)?;
    let digest = digest_of(into.shard(shard, &files), snapshot, |key| {
        owners.has(shard, key)
    })?;
    Ok((files, digest))
}

/// Stores a new snapshot, and an empty segment that continues from the snapshot.
pub fn store_fresh_shard(
    into: &StorageDir,
    shard: usize,
    (snapshot, new): (SnapshotFile, NewFile),
    generation: u64,
) -> log::Result<ShardFiles> {
    into.store(shard, FileKind::Snapshot, new)?;
    LogCopy::empty_after(into, shard, generation, Some(snapshot))
}
