//! A rewind cuts a closed log back to the point at which another history has forked from it.

use super::set_aside;
use crate::log::{
    DataDir, Lineage, LogCopy, LogPoint, Position, ReadEnd, ReadLimit, Result, SegmentLink,
    ShardFiles, StorageError, StoredShard, Tail, VisitResult,
};

/// Cuts each shard's log back to its record in `forks`, and sets aside the records after it.
/// Nothing changes until one final write of the manifest.
pub fn rewind(dir: &DataDir, lineage: &Lineage, forks: &[u64], now_ms: u64) -> Result {
    let old = dir.manifest();
    let mut manifest = old
        .with_lineage(lineage)
        .expect("the rewind was planned for this lineage");
    let set_aside_dir = dir.create_set_aside_dir(now_ms, forks.len())?;
    for (shard, (files, &fork)) in old.shards.iter().zip(forks).enumerate() {
        if files.is_closed && files.synced <= fork {
            continue;
        }
        let log = dir.shard(shard, files);
        let (kept_files, point) = cut(log, fork, lineage.generation())?;
        manifest.shards[shard] = kept_files;
        for path in set_aside::copy_records(log, point, old.generation(), &set_aside_dir)? {
            tracing::warn!(
                "the records of shard {shard} after {fork} are not in the primary's history. \
                 `wal-tools dump {}` shows them",
                path.display()
            );
        }
    }
    dir.replace(manifest)
}

/// Returns the shard's files without the records after `fork`, and the point at which they end.
/// Files are never shortened, so a segment that is kept in part is written anew.
fn cut(log: StoredShard, fork: u64, generation: u64) -> Result<(ShardFiles, LogPoint)> {
    if fork < log.files.retained_after {
        let reason = "has dropped the log that the rewind was planned for";
        return Err(StorageError::unusable(&log.storage_dir.root, reason));
    }
    let mut files = log.files.clone();
    files
        .snapshots
        .retain(|snapshot| snapshot.position.point.sequence <= fork);
    let whole = files.retained_after..fork;
    files.segments.retain(|segment| {
        segment
            .seal
            .is_some_and(|seal| whole.contains(&seal.last.sequence))
    });
    let link = files.segments.last().and_then(SegmentLink::after);
    let link = link.unwrap_or(SegmentLink::at(files.oldest().point));

    let mut copy = LogCopy::new(log.storage_dir, log.shard, generation, link);
    let mut tail = Tail::after(Position {
        point: link.seal.last,
        time_micros: 0,
    });
    let ending = tail.read(log, ReadLimit::through(fork), |record| -> VisitResult {
        copy.push(&record).map(Ok)
    })?;
    if let ReadEnd::NoMore(fault) | ReadEnd::Diverged(fault) = ending {
        return Err(fault);
    }
    files.segments.extend(copy.finish()?);
    files.synced = fork;
    files.is_closed = true;
    Ok((files, tail.position.point))
}
