//! Cuts a closed log back to where another history has forked from it.

use super::set_aside;
use crate::log::{
    DataDir, Lineage, LogCopy, LogPoint, Position, ReadEnd, ReadLimit, Result, SegmentLink,
    ShardFiles, StoredShard, Tail, VisitResult,
};

/// `forks` has each shard's last record to stay. Nothing changes before one write of the manifest.
pub fn rewind(dir: &DataDir, lineage: &Lineage, forks: &[u64], now_ms: u64) -> Result {
    let old = dir.manifest();
    let mut manifest = old.with_lineage(lineage).expect("it was planned for it");
    let aside = dir.set_aside_folder(now_ms, forks.len())?;
    for (shard, (files, &fork)) in old.shards.iter().zip(forks).enumerate() {
        if files.is_closed && files.synced <= fork {
            continue;
        }
        let (log, generation) = (dir.shard(shard, files), old.generation());
        let point;
        (manifest.shards[shard], point) = cut(log, fork, lineage.generation())?;
        for path in set_aside::records(log, point, generation, &aside)? {
            tracing::warn!(
                "the records of shard {shard} after {fork} are not in the primary's history. \
                 `wal-tools dump {}` shows them",
                path.display()
            );
        }
    }
    dir.replace(manifest)
}

/// Files are never shortened, so the last one that stays in part is written anew.
fn cut(log: StoredShard, fork: u64, generation: u64) -> Result<(ShardFiles, LogPoint)> {
    let mut files = log.files.clone();
    (files.snapshots).retain(|snapshot| snapshot.position.point.sequence <= fork);
    let whole = files.retained_after..fork;
    (files.segments).retain(|it| {
        it.seal
            .is_some_and(|seal| whole.contains(&seal.last.sequence))
    });
    let link = files.segments.last().and_then(SegmentLink::after);
    let link = link.unwrap_or(SegmentLink::at(files.oldest().point));

    let mut copy = LogCopy::new(log.storage_dir, log.shard, generation, link);
    let (point, time_micros) = (link.seal.last, 0);
    let mut tail = Tail::after(Position { point, time_micros });
    let ending = tail.read(log, ReadLimit::through(fork), |record| -> VisitResult {
        copy.push(&record).map(Ok)
    })?;
    if let ReadEnd::NoMore(fault) | ReadEnd::Diverged(fault) = ending {
        return Err(fault);
    }
    files.segments.extend(copy.finish()?);
    (files.synced, files.is_closed) = (fork, true);
    Ok((files, tail.position.point))
}
