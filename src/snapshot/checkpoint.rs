//! A checkpoint compacts the synced log into a snapshot, lists that in the manifest, and removes
//! the files that are not needed any more.

use std::sync::Arc;

use super::base::with_newest_intact;
use super::compaction::compact_log;
use super::retention::Retention;
use crate::log::{DataDir, FileKind, Position, Result, SnapshotFile, SyncProgress};

/// `CheckpointJob` is a checkpoint of one shard, to be run on a background thread.
pub struct CheckpointJob {
    pub dir: Arc<DataDir>,
    pub shard: usize,
    /// The position of the new snapshot. The log must be synced up to there.
    pub target: Position,
    pub progress: SyncProgress,
    pub retention: Retention,
}

/// `CheckpointDone` is the result of a [`CheckpointJob`]: the snapshot that it has published.
pub struct CheckpointDone(pub Result<SnapshotFile>);

impl CheckpointJob {
    pub fn run(self) -> CheckpointDone {
        let published = self.publish();
        self.dir.disk_budget().end_checkpoint();
        CheckpointDone(published)
    }

    fn publish(&self) -> Result<SnapshotFile> {
        let dir = &*self.dir;
        let shard = self.shard;
        let mut files = dir.files(shard);
        files.note(&self.progress);
        let log = dir.shard(shard, &files);
        let ((snapshot, new, bookkeeping), damaged) =
            with_newest_intact(&files, u64::MAX, |base| {
                let output = dir.disk_budget().create_snapshot(dir, shard)?;
                compact_log(log, base, self.target, dir, output, 0, 1)
                    .inspect_err(|error| dir.note_damage(error))
            })?;
        dir.update(shard, Some((FileKind::Snapshot, new)), |files| {
            // A stop does not wait for a checkpoint, and may have saved newer data from memory.
            if files.retained_after > snapshot.position.point.sequence {
                return;
            }
            files.note(&self.progress);
            files
                .snapshots
                .retain(|snapshot| !damaged.contains(&snapshot.id));
            files.snapshots.push(snapshot);
            // A power cut can lose the acknowledgements that came after the snapshot, so each
            // consumer's position in the snapshot is pinned too.
            let synced = bookkeeping
                .consumers()
                .values()
                .map(|position| position.sequence);
            dir.pins(shard).trim(|mut pins| {
                pins.extend(synced);
                self.retention.trim(files, &pins);
                files.retained_after
            });
        })?;
        Ok(snapshot)
    }
}
