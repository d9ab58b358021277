//! Which files a checkpoint may remove.

use crate::log::ShardFiles;

/// Keeps at least `retain_bytes` of log, and a base for it: a snapshot that is not the newest, or
/// the log's very beginning. So any retained moment can be rebuilt, even if the newest is damaged.
pub fn trim(files: &mut ShardFiles, retain_bytes: u64) {
    let Some(newest) = files.snapshots.pop() else {
        return;
    };
    let seals: Vec<_> = files
        .segments
        .iter()
        .filter_map(|segment| segment.seal)
        .collect();
    // The size of the sealed segments that lie wholly after a record.
    let bytes_after = |sequence: u64| -> u64 {
        let later = seals
            .iter()
            .skip_while(|seal| seal.last.sequence < sequence);
        later
            .skip(usize::from(sequence > 0))
            .map(|seal| seal.end)
            .sum()
    };

    let is_old_enough = |sequence| bytes_after(sequence) >= retain_bytes;
    let base = files
        .snapshots
        .iter()
        .rposition(|snapshot| is_old_enough(snapshot.position.mark.sequence));
    if let Some(base) = base {
        files.drop_before_snapshot(base);
    }

    // The snapshots in between are only there to become the base one day. A few will do.
    let mut last_kept = (files.retained_after == 0).then_some(0);
    files.snapshots.retain(|snapshot| {
        let sequence = snapshot.position.mark.sequence;
        let is_kept = last_kept
            .is_none_or(|kept| bytes_after(kept) - bytes_after(sequence) > retain_bytes / 2);
        if is_kept {
            last_kept = Some(sequence);
        }
        is_kept
    });
    files.snapshots.push(newest);
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::log::{Mark, Position, Seal, SegmentFile, SnapshotFile};

    /// Writes 1000 records of 10 bytes, ten to a segment, with a checkpoint after every `period`.
    fn check(period: u64, retain_bytes: u64, snapshots_max: usize, segments_max: usize) {
        let mut files = ShardFiles::default();
        for sequence in 1..=1000 {
            let mark = Mark {
                sequence,
                checksum: 0,
            };
            if sequence % 10 == 0 {
                let seal = Some(Seal {
                    end: 100,
                    last: mark,
                });
                files.segments.push(SegmentFile {
                    id: sequence,
                    len: 100,
                    salt: 0,
                    seal,
                });
            }
            if sequence % period == 0 {
                let position = Position {
                    mark,
                    time_micros: 0,
                };
                files.snapshots.push(SnapshotFile {
                    id: sequence,
                    len: 0,
                    op_bytes: 0,
                    position,
                });
                trim(&mut files, retain_bytes);
                let base = files.retained_after;
                assert!(base == 0 || (base < sequence && (sequence - base) * 10 >= retain_bytes));
                assert!(base == 0 || files.snapshots[0].id == base);
                assert!(
                    files
                        .segments
                        .first()
                        .is_none_or(|first| first.id - 10 <= base)
                );
                assert!(
                    files.snapshots.len() <= snapshots_max && files.segments.len() <= segments_max
                );
            }
        }
    }

    #[test]
    fn the_log_keeps_a_base_and_stays_bounded_however_often_checkpoints_come() {
        check(1, 400, 4, 9);
        check(7, 400, 4, 9);
        check(45, 400, 3, 10);
        check(200, 400, 2, 21);
        check(3, 0, 2, 2);
    }
}
