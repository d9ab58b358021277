//! Keeps what a replica gives up, for its operator.

use std::path::PathBuf;

use crate::log::{
    DataDir, FileKind, LogCopy, LogPoint, Position, ReadLimit, Result, SegmentFile, SegmentLink,
    StorageDir, StoredShard, Tail, VisitResult,
};

/// Copies the records after `fork` into segments of their own, in `aside`.
pub fn records(
    log: StoredShard,
    fork: LogPoint,
    generation: u64,
    aside: &StorageDir,
) -> Result<Vec<PathBuf>> {
    let mut copy = LogCopy::new(aside, log.shard, generation, SegmentLink::at(fork));
    let position = Position {
        point: fork,
        time_micros: 0,
    };
    Tail::after(position).read_all(log, ReadLimit::NONE, |record| -> VisitResult {
        copy.push(&record).map(Ok)
    })?;
    let path = |listing: SegmentFile| aside.path(log.shard, FileKind::Segment, listing.id);
    Ok(copy.finish()?.into_iter().map(path).collect())
}

/// Makes a data directory with all that `dir` holds, out of second names for its files.
pub fn everything(dir: &DataDir, now_ms: u64) -> Result<PathBuf> {
    let manifest = dir.manifest();
    let files = (manifest.shards.iter().enumerate())
        .flat_map(|(shard, files)| files.files().map(move |(kind, id)| (shard, kind, id)));
    dir.set_aside(now_ms, manifest.shards.len(), files)
}
