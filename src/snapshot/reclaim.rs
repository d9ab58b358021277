//! Reclaiming frees space on a volume that runs short, by dropping history: the log and the
//! snapshots that no recovery needs. History that is not pinned goes first, on any shard, starting
//! with the oldest.

use super::base::position_of;
use super::format::check_base;
use crate::log::{DataDir, FileKind, Result, ShardFiles};

/// Drops one piece of history, and returns the size of its files, or 0 if no history is left.
pub fn reclaim(dir: &DataDir) -> Result<u64> {
    let manifest = dir.manifest();
    let mut shards = Vec::from_iter(manifest.shards.iter().enumerate());
    shards.sort_by_cached_key(|(_, files)| std::cmp::Reverse(files.history_bytes()));
    for honours_pins in [true, false] {
        for &(shard, files) in &shards {
            let pins = dir.pins(shard).sequences();
            let has_any = drop_one(&mut files.clone(), &pins, honours_pins) > 0;
            if has_any && has_intact_newest(dir, shard, files)? {
                let dropped_bytes = drop_from(dir, shard, files, honours_pins)?;
                // Nothing is dropped only if a checkpoint or a new consumer has come in between.
                // The caller should then try again.
                return Ok(dropped_bytes.max(1));
            }
        }
    }
    Ok(0)
}

/// Reads the newest snapshot back, and returns whether it is intact. Until then, older files may be
/// the only good copy.
pub(super) fn has_intact_newest(dir: &DataDir, shard: usize, files: &ShardFiles) -> Result<bool> {
    let log = dir.shard(shard, files);
    let newest = files.snapshots.last().copied();
    let checked = newest.map_or(Ok(()), |newest| {
        dir.check_known_damage(&log.path(FileKind::Snapshot, newest.id))?;
        check_base(log, Some(newest))
    });
    match checked {
        Err(error) if error.is_stored_damage() => {
            dir.note_damage(&error);
            Ok(false)
        }
        checked => checked.map(|()| true),
    }
}

/// Drops one piece of a shard's history. `checked` holds the shard's files as they were when its
/// newest snapshot was read back.
fn drop_from(dir: &DataDir, shard: usize, checked: &ShardFiles, honours_pins: bool) -> Result<u64> {
    let mut dropped_bytes = 0;
    let mut retained_after = 0;
    dir.update(shard, None, |files| {
        dir.pins(shard).trim(|pins| {
            if files.snapshots.last() == checked.snapshots.last() {
                dropped_bytes = drop_one(files, &pins, honours_pins);
            }
            retained_after = files.retained_after;
            retained_after
        });
    })?;
    if !honours_pins && dropped_bytes > 0 {
        tracing::warn!(
            "the volume is short of space, so the log of shard {shard} up to record \
             {retained_after} is dropped, although a consumer or a replica has not read it"
        );
    }
    Ok(dropped_bytes)
}

/// Takes the oldest piece of history that no pin needs off the list. If there is none and
/// `honours_pins` is false, it takes the oldest of all. Returns the size of the dropped files.
fn drop_one(files: &mut ShardFiles, pins: &[u64], honours_pins: bool) -> u64 {
    let bytes_before = files.bytes();
    if files.retained_after > 0 {
        // A segment that was still open at the last checkpoint may have ended since.
        files.drop_before_snapshot(0);
    }
    while files.bytes() == bytes_before {
        let starts = Vec::from_iter(files.bases().map(|base| position_of(base).point.sequence));
        let is_needed = |pair: &[u64]| pins.iter().any(|pin| (pair[0]..pair[1]).contains(pin));
        let unneeded = starts.windows(2).position(|pair| !is_needed(pair));
        // The log's very beginning is a base without a snapshot.
        let first_snapshot = starts.len() - files.snapshots.len();
        match unneeded.or((!honours_pins && starts.len() > 1).then_some(0)) {
            None => break,
            Some(0) => files.drop_before_snapshot(1 - first_snapshot),
            Some(base) => {
                files.snapshots.remove(base - first_snapshot);
            }
        }
    }
    bytes_before - files.bytes()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::log::{FrameBoundary, LogPoint, Position, SegmentFile, SnapshotFile};

    /// Returns ten segments of ten records each, and snapshots after records 30, 60 and 90.
    fn sample() -> ShardFiles {
        let point = |sequence| LogPoint {
            sequence,
            checksum: 0,
        };
        let segment = |id| SegmentFile {
            id,
            len: 100,
            salt: 0,
            seal: Some(FrameBoundary {
                end: 100,
                last: point(id * 10),
            }),
        };
        let snapshot = |id| SnapshotFile {
            id,
            len: 1,
            op_bytes: 1,
            position: Position {
                point: point(id),
                time_micros: 0,
            },
        };
        ShardFiles {
            segments: (1..=10).map(segment).collect(),
            snapshots: [30, 60, 90].map(snapshot).into(),
            ..ShardFiles::default()
        }
    }

    /// Returns where the log starts, and which snapshots are left, after each step.
    fn steps(pins: &[u64], honours_pins: bool) -> Vec<(u64, Vec<u64>)> {
        let mut files = sample();
        let step = || {
            (drop_one(&mut files, pins, honours_pins) > 0).then(|| {
                let ids = files.snapshots.iter().map(|snapshot| snapshot.id);
                (files.retained_after, ids.collect())
            })
        };
        std::iter::from_fn(step).collect()
    }

    #[test]
    fn history_goes_oldest_first_and_the_newest_snapshot_stays() {
        let expected = [(30, vec![30, 60, 90]), (60, vec![60, 90]), (90, vec![90])];
        assert_eq!(steps(&[], true), expected);
        assert_eq!(steps(&[95], true), expected);
    }

    #[test]
    fn a_pin_keeps_its_base_until_nothing_else_is_left() {
        assert_eq!(
            steps(&[35], true),
            [(30, vec![30, 60, 90]), (30, vec![30, 90])]
        );
        assert_eq!(
            steps(&[5, 65], false),
            [(0, vec![60, 90]), (60, vec![60, 90]), (90, vec![90])]
        );
    }
}
