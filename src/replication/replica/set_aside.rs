//! Data that a replica gives up is set aside: it is kept in a `set-aside-*` directory within the
//! data directory, for the operator to inspect.

use std::path::PathBuf;

use crate::log::{
    DataDir, FileKind, LogCopy, LogPoint, Position, ReadLimit, Result, SegmentFile, SegmentLink,
    StorageDir, StoredShard, Tail, VisitResult,
};

/// Copies the records after `fork` into new segments in `set_aside_dir`, and returns their paths.
pub fn copy_records(
    log: StoredShard,
    fork: LogPoint,
    generation: u64,
    set_aside_dir: &StorageDir,
) -> Result<Vec<PathBuf>> {
    let mut copy = LogCopy::new(set_aside_dir, log.shard, generation, SegmentLink::at(fork));
    let position = Position {
        point: fork,
        time_micros: 0,
    };
    Tail::after(position).read_all(log, ReadLimit::NONE, |record| -> VisitResult {
        copy.push(&record).map(Ok)
    })?;
    let path = |listing: SegmentFile| set_aside_dir.path(log.shard, FileKind::Segment, listing.id);
    Ok(copy.finish()?.into_iter().map(path).collect())
}

/// Makes a data directory of hard links to all files of `dir`, and returns its path.
pub fn link_all_files(dir: &DataDir, now_ms: u64) -> Result<PathBuf> {
    let manifest = dir.manifest();
    let files = manifest
        .shards
        .iter()
        .enumerate()
        .flat_map(|(shard, files)| files.files().map(move |(kind, id)| (shard, kind, id)));
    dir.set_aside(now_ms, manifest.shards.len(), files)
}
