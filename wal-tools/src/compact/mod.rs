//! `wal-tools compact` replaces the whole log of a stopped data directory with one snapshot for
//! each shard.

mod reshard;

use std::path::Path;
use std::sync::Arc;

use ruvio::log::layout::{CLUSTER, MANIFEST};
use ruvio::log::{
    self, DataDir, IoContext, LockedDir, LogScan, ResumePlan, ShardFiles, StorageError,
    unless_disk_full,
};
use ruvio::snapshot::reclaim;
use serde::Serialize;

use crate::digest::ShardDigest;
use crate::error::{Error, Result};
use crate::fresh_shard::compact_to_fresh_shard;
use crate::history::{KeyOwners, StoredHistory};
use crate::tools::Tools;

/// A compaction reports the directory's size before and after, and each shard's digest.
#[derive(Debug, Serialize)]
pub struct CompactReport {
    pub bytes_before: u64,
    pub bytes_after: u64,
    pub shards: Vec<ShardDigest>,
    /// The new generation, if the keys were redistributed over the shards.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub new_generation: Option<u64>,
}

impl Tools {
    pub fn compact(&self, root: &Path) -> Result<CompactReport> {
        self.compact_and_reshard(root, None)
    }

    /// Compacts the directory. With `shard_count`, the keys are then redistributed over that many
    /// shards.
    pub fn compact_and_reshard(
        &self,
        root: &Path,
        shard_count: Option<usize>,
    ) -> Result<CompactReport> {
        let lock: Arc<dyn LockedDir> = self.lock_data(root, "compact")?.into();
        let open = || -> Result<DataDir> {
            let manifest = StoredHistory::open(self, root)?.newest().manifest.clone();
            let storage_dir = self.storage_dir(root, MANIFEST, manifest.identity);
            Ok(DataDir::new(storage_dir, lock.clone(), manifest)?)
        };
        let dir = open()?;
        let shards = 0..dir.manifest().shards.len();
        let sizes = shards.map(|shard| dir.disk_budget().stored_sizes(&*dir.disk, shard));
        let sizes = sizes.collect::<log::Result<Vec<_>>>()?;

        let compacted = self.compact_locked(root, lock.clone(), shard_count);
        if !matches!(&compacted, Err(Error::Storage(error)) if error.is_disk_full()) {
            return compacted;
        }
        // The retained log would be dropped at the end anyway, so it is dropped now to make room.
        let dir = open()?;
        let mut dropped_bytes = 0;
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
    ) -> Result<CompactReport> {
        let names = self.disk.list(root).trying_to("list", root)?;
        if shard_count.is_some() && names.contains(&CLUSTER.into()) {
            let reason = "is in a cluster, whose map assigns its slots. Add a group with that many \
                          shards, and move the slots there";
            return Err(Error::refusing(root, reason));
        }
        let history = StoredHistory::open(self, root)?;
        let chain = history.newest();
        let storage_dir = self.storage_dir(root, MANIFEST, history.storage_dir.identity);
        let dir = DataDir::new(storage_dir, lock, chain.manifest.clone())?;
        let mut bytes_before = 0;
        let mut bytes_after = 0;
        let mut shards = Vec::new();
        let ends = history.shards().map(|shard| {
            let scan = LogScan::run(history.log(chain, shard))?;
            let end = history.end(chain, shard)?;
            if end.point != scan.last() {
                let cause = "it disagrees with the log about the last record";
                return Err(StorageError::damaged(&dir.listing_path, 0, cause));
            }
            Ok((scan, end))
        });
        let (scans, ends): (Vec<_>, Vec<_>) = ends.collect::<log::Result<_>>()?;
        let owners = KeyOwners::at(&history, chain, &ends)?;
        for shard in history.shards() {
            dir.disk_budget().remove_reserves(&*dir.disk, shard)?;
        }
        for (shard, (scan, end)) in scans.into_iter().zip(ends).enumerate() {
            let log = history.log(chain, shard);
            dir.remove_strays(shard)?;
            ResumePlan::plan(log, scan)?.set_torn_aside(&dir, shard)?;
            let (files, digest) =
                compact_to_fresh_shard(log, end, &dir, dir.generation(), 0, &owners, self.cores)?;
            bytes_before += log.files.bytes();
            bytes_after += files.bytes();
            dir.update(shard, None, |listed| *listed = files)?;
            shards.push(ShardDigest {
                shard,
                point: chain.recovery_point(shard, end),
                digest: digest.to_string(),
            });
        }
        let mut new_generation = None;
        if let Some(count) = shard_count {
            shards = self.reshard(&dir, &owners, count)?;
            bytes_after = dir.manifest().shards.iter().map(ShardFiles::bytes).sum();
            new_generation = Some(dir.manifest().generation());
        }
        Ok(CompactReport {
            new_generation,
            bytes_before,
            bytes_after,
            shards,
        })
    }
}
