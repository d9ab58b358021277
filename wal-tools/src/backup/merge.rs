//! Frequent backup runs leave small segments, which are merged so that their number stays bounded.

use ruvio::log::{
    COPIED_SEGMENT_BYTES, FileKind, LogCopy, Position, Result, Segment, ShardFiles, StorageDir,
    Tail,
};

use crate::history::{FileRef, LogChain};

const SMALL_SEGMENT_BYTES_MAX: u64 = COPIED_SEGMENT_BYTES / 4;
const SMALL_SEGMENTS_MAX: usize = 32;

/// Merges the small segments at the end of each shard's log, and returns the files that were
/// replaced.
pub fn merge_small_segments(
    storage_dir: &StorageDir,
    chain: &mut LogChain,
) -> Result<Vec<FileRef>> {
    let generation = chain.manifest.generation();
    let mut replaced = Vec::new();
    for (shard, files) in chain.manifest.shards.iter_mut().enumerate() {
        replaced.extend(merge_shard(storage_dir, shard, generation, files)?);
    }
    Ok(replaced)
}

fn merge_shard(
    storage_dir: &StorageDir,
    shard: usize,
    generation: u64,
    files: &mut ShardFiles,
) -> Result<Vec<FileRef>> {
    let lens = Vec::from_iter(files.segments.iter().map(|listing| listing.len));
    let Some(first) = first_to_merge(&lens) else {
        return Ok(Vec::new());
    };
    let log = storage_dir.shard(shard, files);
    let link = Segment::open(log, files.segments[first])?.previous()?;
    let last = files.segments[lens.len() - 1].seal.unwrap_or_default().last;
    let mut copy = LogCopy::new(storage_dir, shard, generation, link);
    let mut tail = Tail::after(Position {
        point: link.seal.last,
        time_micros: 0,
    });
    tail.read_to(log, last, |record| copy.push(&record).map(Ok))?;
    let replaced = files.segments.splice(first.., copy.finish()?);
    Ok(replaced
        .map(|old| (shard, FileKind::Segment, old.id))
        .collect())
}

/// Returns the index from which segments of these lengths are merged, if a merge is due. A segment
/// is rewritten only into a file three times its size, so no byte is rewritten often.
fn first_to_merge(lens: &[u64]) -> Option<usize> {
    let small = lens
        .iter()
        .rev()
        .take_while(|len| **len < SMALL_SEGMENT_BYTES_MAX);
    let first = lens.len() - small.count();
    let sum_from = |index: usize| lens[index..].iter().sum::<u64>();
    if sum_from(first) >= COPIED_SEGMENT_BYTES {
        return Some(first);
    }
    let mut candidates = (first..lens.len()).filter(|_| lens.len() - first > SMALL_SEGMENTS_MAX);
    candidates.find(|index| 3 * lens[*index] <= sum_from(*index))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn small_segments_of_any_size_stay_few_and_are_seldom_rewritten() {
        for segment_bytes in [700, 50_000, 3 << 20] {
            let mut lens = Vec::new();
            let mut rewritten = 0;
            for runs in 1..=20_000 {
                lens.push(segment_bytes);
                if let Some(first) = first_to_merge(&lens) {
                    let merged = lens.drain(first..).sum();
                    rewritten += merged;
                    lens.push(merged);
                }
                let total = runs * segment_bytes;
                assert!(lens.len() as u64 <= 34 + total / (SMALL_SEGMENT_BYTES_MAX / 8));
                assert!(rewritten <= 10 * total);
            }
        }
    }
}
