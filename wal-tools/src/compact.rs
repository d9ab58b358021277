//! Folds a stopped directory's whole log into one snapshot.

use std::path::Path;
use std::sync::Arc;

use serde::Serialize;

use super::owners::Owners;
use super::stored::Stored;
use super::{Error, Result, ShardDigest, Tools};
use ruvio::log::layout::{CLUSTER, MANIFEST};
use ruvio::log::{
    self, DataDir, FileKind, IoContext, LockedDir, LogCopy, LogScan, NewFile, Position, ResumePlan,
    ShardFiles, SnapshotFile, StorageDir, StorageError, StoredShard, unless_disk_full,
};
use ruvio::snapshot::{compact_log, digest_of, reclaim, with_newest_intact};
use ruvio::store::Digest;

#[derive(Debug, Serialize)]
pub struct Compaction {
    pub bytes_before: u64,
    pub bytes_after: u64,
    pub shards: Vec<ShardDigest>,
    /// If the keys were dealt anew.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub new_generation: Option<u64>,
}

impl Tools {
    pub fn compact(&self, root: &Path) -> Result<Compaction> {
        self.compact_into(root, None)
    }

    /// With `shard_count`, it then deals the keys to that many shards.
    pub fn compact_into(&self, root: &Path, shard_count: Option<usize>) -> Result<Compaction> {
        let lock: Arc<dyn LockedDir> = self.lock_data(root, "compact")?.into();
        let open = || -> Result<DataDir> {
            let manifest = Stored::open(self, root)?.newest().manifest.clone();
            let storage_dir = self.storage_dir(root, MANIFEST, manifest.identity);
            Ok(DataDir::new(storage_dir, lock.clone(), manifest)?)
        };
        let dir = open()?;
        let shards = 0..dir.manifest().shards.len();
        let sizes = shards.map(|shard| dir.disk_budget().stored_sizes(&*dir.disk, shard));
        let sizes = sizes.collect::<log::Result<Vec<_>>>()?;
        let is_disk_full = |result: &Result<Compaction>| matches!(result, Err(Error::Storage(error)) if error.is_disk_full());
        let compacted = self.compact_locked(root, lock.clone(), shard_count);
        if !is_disk_full(&compacted) {
            return compacted;
        }
        // The history would go at the end anyway, so it may as well make room now.
        let (dir, mut dropped_bytes) = (open()?, 0);
        while let Some(bytes @ 1..) = unless_disk_full(reclaim(&dir))? {
            dropped_bytes += bytes;
        }
        let mut compacted = self.compact_locked(root, lock.clone(), shard_count);
        if let Ok(compaction) = &mut compacted {
            compaction.bytes_before += dropped_bytes;
        } else {
            // The server will need its reserves to get out of the full volume.
            for (shard, sizes) in sizes.into_iter().enumerate() {
                unless_disk_full(dir.disk_budget().refill(&dir, shard, sizes))?;
            }
        }
        compacted
    }

    fn compact_locked(
        &self,
        root: &Path,
        lock: Arc<dyn LockedDir>,
        shard_count: Option<usize>,
    ) -> Result<Compaction> {
        let names = self.disk.list(root).trying_to("list", root)?;
        if shard_count.is_some() && names.contains(&CLUSTER.into()) {
            let reason = "is in a cluster, whose map deals its slots. Add a group with that many \
                          shards, and move the slots there";
            return Err(Error::refusing(root, reason));
        }
        let stored = Stored::open(self, root)?;
        let span = stored.newest();
        let storage_dir = self.storage_dir(root, MANIFEST, stored.storage_dir.identity);
        let dir = DataDir::new(storage_dir, lock, span.manifest.clone())?;
        let (mut bytes_before, mut bytes_after, mut shards) = (0, 0, Vec::new());
        let ends = stored.shards().map(|shard| {
            let scan = LogScan::run(stored.log(span, shard))?;
            let end = stored.end(span, shard)?;
            if end.point != scan.last() {
                let cause = "it is at odds with the log about the last record";
                return Err(StorageError::damaged(&dir.listing_path, 0, cause));
            }
            Ok((scan, end))
        });
        let (scans, ends): (Vec<_>, Vec<_>) = ends.collect::<log::Result<_>>()?;
        let owners = Owners::at(&stored, span, &ends)?;
        for shard in stored.shards() {
            dir.disk_budget().remove_reserves(&*dir.disk, shard)?;
        }
        for (shard, (scan, end)) in scans.into_iter().zip(ends).enumerate() {
            let log = stored.log(span, shard);
            dir.remove_strays(shard)?;
            ResumePlan::plan(log, scan)?.set_torn_aside(&dir, shard)?;
            let (files, digest) = fold_afresh(log, end, &dir, dir.generation(), 0, &owners)?;
            bytes_before += log.files.bytes();
            bytes_after += files.bytes();
            dir.update(shard, None, |listed| *listed = files)?;
            shards.push(ShardDigest {
                shard,
                place: span.place(shard, end),
                digest: digest.to_string(),
            });
        }
        let mut new_generation = None;
        if let Some(count) = shard_count {
            shards = self.reshard(&dir, &owners, count)?;
            bytes_after = dir.manifest().shards.iter().map(ShardFiles::bytes).sum();
            new_generation = Some(dir.manifest().generation());
        }
        Ok(Compaction {
            new_generation,
            bytes_before,
            bytes_after,
            shards,
        })
    }
}

/// Stores all that a shard needs to go on from `end`: a snapshot, which has been read back, and an
/// empty segment. Nothing lists them yet.
pub fn fold_afresh(
    log: StoredShard,
    end: Position,
    into: &StorageDir,
    generation: u64,
    token_floor: u64,
    owners: &Owners,
) -> log::Result<(ShardFiles, Digest)> {
    let (shard, last) = (log.shard, end.point.sequence);
    let ((snapshot, new, _), _) = with_newest_intact(log.files, last, |base| {
        compact_log(log, base, end, into, into.create(shard)?, token_floor)
    })?;
    let files = store_afresh(into, shard, (snapshot, new), generation)?;
    let digest = digest_of(into.shard(shard, &files), snapshot, |key| {
        owners.has(shard, key)
    })?;
    Ok((files, digest))
}

/// Stores a new snapshot, and an empty segment to go on from it.
pub fn store_afresh(
    into: &StorageDir,
    shard: usize,
    (snapshot, new): (SnapshotFile, NewFile),
    generation: u64,
) -> log::Result<ShardFiles> {
    into.store(shard, FileKind::Snapshot, new)?;
    LogCopy::empty_after(into, shard, generation, Some(snapshot))
}
