//! A fresh shard is one snapshot and an empty segment. `compact`, `restore` and `import` write such
//! shards.

use ruvio::log::{
    self, FileKind, LogCopy, NewFile, Position, ShardFiles, SnapshotFile, StorageDir, StoredShard,
};
use ruvio::record::PARTITIONS;
use ruvio::snapshot::{compact_log, digest_of_partitions, with_newest_intact};
use ruvio::store::Digest;

use crate::history::KeyOwners;

/// Each thread holds one partition in memory, and a second one gains most of the speed.
const THREADS_MAX: usize = 2;

/// Stores all that a shard needs to continue from `end`: a snapshot, which is read back for its
/// digest, and an empty segment. No manifest lists these files yet.
pub fn compact_to_fresh_shard(
    log: StoredShard,
    end: Position,
    into: &StorageDir,
    generation: u64,
    token_floor: u64,
    owners: &KeyOwners,
    cores: usize,
) -> log::Result<(ShardFiles, Digest)> {
    let shard = log.shard;
    let threads = cores.min(THREADS_MAX);
    let last = end.point.sequence;
    let ((snapshot, new, _), _) = with_newest_intact(log.files, last, |base| {
        compact_log(
            log,
            base,
            end,
            into,
            into.create(shard)?,
            token_floor,
            threads,
        )
    })?;
    let files = store_fresh_shard(into, shard, (snapshot, new), generation)?;
    let stored = into.shard(shard, &files);
    let digest = std::thread::scope(|scope| {
        let digest_share = |first| {
            let partitions = (first..PARTITIONS).step_by(threads);
            let is_covered = move |key: &[u8]| owners.has(shard, key);
            scope.spawn(move || digest_of_partitions(stored, snapshot, partitions, is_covered))
        };
        let shares = Vec::from_iter((0..threads).map(digest_share)).into_iter();
        let digests = shares.map(|share| share.join().expect("digesting does not panic"));
        digests.sum::<log::Result<_>>()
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
