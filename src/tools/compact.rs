//! Folds a stopped directory's whole log into one snapshot.

use std::path::Path;

use serde::Serialize;

use super::stored::Stored;
use super::{Result, ShardDigest, Tools};
use crate::log::layout::MANIFEST;
use crate::log::{
    self, DataDir, FileKind, Folder, Link, LogCopy, Position, Resume, ShardFiles, StorageError,
    StoredShard, Survey,
};
use crate::snapshot::{digest_of, fold, with_newest_intact};
use crate::store::Digest;

#[derive(Debug, Serialize)]
pub struct Compaction {
    pub bytes_before: u64,
    pub bytes_after: u64,
    pub shards: Vec<ShardDigest>,
}

impl Tools {
    pub fn compact(&self, root: &Path) -> Result<Compaction> {
        let lock = self.lock_data(root, "compact")?;
        let stored = Stored::open(self, root)?;
        let span = stored.newest();
        let folder = self.folder(root, MANIFEST, stored.folder.identity);
        let dir = DataDir::new(folder, lock, span.manifest.clone())?;
        let (mut bytes_before, mut bytes_after, mut shards) = (0, 0, Vec::new());
        for shard in stored.shards() {
            let log = stored.log(span, shard);
            let survey = Survey::take(log)?;
            let end = stored.end(span, shard)?;
            if end.mark != survey.last() {
                let cause = "it is at odds with the log about the last record";
                return Err(StorageError::damaged(&dir.listing_path, 0, cause).into());
            }
            dir.remove_strays(shard)?;
            Resume::plan(log, survey)?.set_torn_aside(&dir, shard)?;
            let (files, digest) = fold_afresh(log, end, &dir, dir.generation, 0)?;
            bytes_before += log.files.bytes();
            bytes_after += files.bytes();
            dir.update(shard, None, |listed| *listed = files)?;
            shards.push(ShardDigest {
                shard,
                place: span.place(shard, end),
                digest: digest.to_string(),
            });
        }
        Ok(Compaction {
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
    into: &Folder,
    generation: u64,
    token_floor: u64,
) -> log::Result<(ShardFiles, Digest)> {
    let (shard, last) = (log.shard, end.mark.sequence);
    let ((snapshot, new, _), _) = with_newest_intact(log.files, last, |base| {
        fold(log, base, end, into, token_floor)
    })?;
    into.store(shard, FileKind::Snapshot, new)?;
    let files = ShardFiles {
        synced: last,
        retained_after: last,
        snapshots: vec![snapshot],
        segments: LogCopy::new(into, shard, generation, Link::at(end.mark)).finish()?,
        is_closed: true,
    };
    let digest = digest_of(into.shard(shard, &files), snapshot)?;
    Ok((files, digest))
}
