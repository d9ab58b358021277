//! The retention policy decides which files a checkpoint removes.

use crate::log::ShardFiles;

/// `Retention` says how much history a checkpoint keeps.
#[derive(Clone, Copy)]
pub struct Retention {
    pub retain_bytes: u64,
    /// A pin with more log than this after it is ignored.
    pub pinned_bytes_max: u64,
}

impl Retention {
    /// Takes the files that are not retained off the list.
    ///
    /// At least `retain_bytes` of log stay, and all log after a pin, together with a base for that
    /// log: a snapshot that is not the newest, or the beginning of the log. So any retained moment
    /// can be rebuilt, even if the newest snapshot is damaged.
    pub fn trim(self, files: &mut ShardFiles, pins: &[u64]) {
        let Some(newest) = files.snapshots.pop() else {
            return;
        };
        let seals: Vec<_> = files
            .segments
            .iter()
            .filter_map(|segment| segment.seal)
            .collect();
        // This is the size of the sealed segments that lie wholly after a record.
        let bytes_after = |sequence: u64| -> u64 {
            let later = seals
                .iter()
                .skip_while(|seal| seal.last.sequence < sequence);
            later
                .skip(usize::from(sequence > 0))
                .map(|seal| seal.end)
                .sum()
        };

        let holds =
            |pin: &u64| *pin >= files.retained_after && bytes_after(*pin) <= self.pinned_bytes_max;
        let pinned = pins.iter().copied().filter(holds).min().unwrap_or(u64::MAX);
        let is_old_enough = |sequence| bytes_after(sequence) >= self.retain_bytes;
        let mut sequences = files
            .snapshots
            .iter()
            .map(|snapshot| snapshot.position.point.sequence);
        let base = sequences.rposition(|sequence| is_old_enough(sequence) && sequence <= pinned);
        if let Some(base) = base {
            files.drop_before_snapshot(base);
        }

        // The snapshots in between only serve to become the base later, so a few are enough.
        let mut last_kept = (files.retained_after == 0).then_some(0);
        files.snapshots.retain(|snapshot| {
            let sequence = snapshot.position.point.sequence;
            // Snapshots that only a pin keeps must not take more room than the log between them.
            let is_pinned = sequence > pinned && is_old_enough(sequence);
            let spacing = (self.retain_bytes / 2).max(if is_pinned { snapshot.len } else { 0 });
            let is_kept =
                last_kept.is_none_or(|kept| bytes_after(kept) - bytes_after(sequence) > spacing);
            if is_kept {
                last_kept = Some(sequence);
            }
            is_kept
        });
        files.snapshots.push(newest);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::log::{FrameBoundary, LogPoint, Position, SegmentFile, SnapshotFile};

    /// Writes 1000 records of 10 bytes, ten to a segment, with a checkpoint after every `period`.
    fn check(period: u64, retain_bytes: u64, snapshots_max: usize, segments_max: usize) {
        let mut files = ShardFiles::default();
        for sequence in 1..=1000 {
            let point = LogPoint {
                sequence,
                checksum: 0,
            };
            if sequence % 10 == 0 {
                let seal = Some(FrameBoundary {
                    end: 100,
                    last: point,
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
                    point,
                    time_micros: 0,
                };
                files.snapshots.push(SnapshotFile {
                    id: sequence,
                    len: 0,
                    op_bytes: 0,
                    position,
                });
                let pinned_bytes_max = 0;
                Retention {
                    retain_bytes,
                    pinned_bytes_max,
                }
                .trim(&mut files, &[]);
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
