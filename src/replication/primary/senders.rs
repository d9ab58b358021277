//! The senders read the log or a snapshot for a replica, a bounded step at a time. They are
//! synchronous and read files, so their steps run on the blocking pool.

use std::sync::Arc;

use crate::log::{
    Access, DataDir, FileKind, FileReader, FollowError, Follower, FollowerKind, LogPoint, Result,
    SnapshotFile, VisitResult,
};
use crate::net::frame::encode_frame;
use crate::record::codec;
use crate::replication::wire::{SenderStatus, ToReplica};
use crate::snapshot::{check_base, position_of, with_newest_intact};

const STEP_BYTES: u64 = 256 << 10;

/// A cursor in one shard's log that turns the following records into frames for a replica.
pub struct LogSender(Follower);

impl LogSender {
    /// Creates a sender that starts after record `sequence`, without touching a file.
    pub fn after(dir: Arc<DataDir>, shard: usize, sequence: u64) -> Self {
        Self(Follower::after(dir, shard, sequence, FollowerKind::Replica))
    }

    /// Returns the sequence number of the last record that has been read.
    pub fn sequence(&self) -> u64 {
        self.0.sequence()
    }

    /// Skips the records up to `sequence`, which have been sent from memory.
    pub fn skip_to(&mut self, sequence: u64) {
        self.0.move_to(sequence);
    }

    /// Returns whether the replica's log, which ends at `point`, is a prefix of this log. The
    /// record at `point` must be synced.
    pub fn starts_at(&self, point: LogPoint) -> std::result::Result<bool, FollowError> {
        Ok(self.0.point()? == point)
    }

    /// Returns a frame with the next records, up to `synced`.
    pub fn step(
        &mut self,
        synced: u64,
        status: SenderStatus,
    ) -> std::result::Result<Vec<u8>, FollowError> {
        let mut records = Vec::new();
        self.0.read(synced, STEP_BYTES, |record| -> VisitResult {
            codec::encode(&record, &mut records);
            Ok(Ok(()))
        })?;
        let records = &records;
        Ok(encode_frame(&ToReplica::Records { records, status }))
    }
}

/// An open snapshot that is turned into frames for a replica. The file stays readable even if a
/// checkpoint removes it.
pub struct SnapshotSender {
    /// The snapshot's file, and how many bytes of it have been read.
    file: Option<(FileReader, u64)>,
    pub sequence: u64,
}

impl SnapshotSender {
    /// Opens the newest intact snapshot, or none if the whole log is retained and `at_least` is 0.
    pub fn open(dir: &DataDir, shard: usize, at_least: u64) -> Result<Self> {
        let files = dir.files(shard);
        let log = dir.shard(shard, &files);
        let through = match (at_least, files.retained_after) {
            (0, 0) => 0,
            _ => u64::MAX,
        };
        let (base, _) = with_newest_intact(&files, through, |snapshot| {
            check_base(log, snapshot)
                .inspect_err(|error| dir.note_damage(error))
                .map(|()| snapshot)
        })?;
        let open = |base: SnapshotFile| {
            let path = log.path(FileKind::Snapshot, base.id);
            log.storage_dir
                .open(path, base.len, Access::Read)
                .map(|file| (file, 0))
        };
        Ok(Self {
            file: base.map(open).transpose()?,
            sequence: position_of(base).point.sequence,
        })
    }

    /// Returns a frame with the next piece of the snapshot, or `None` at its end.
    pub fn step(&mut self) -> Result<Option<Vec<u8>>> {
        let Some((file, offset)) = self.file.as_mut().filter(|(file, at)| *at < file.len) else {
            return Ok(None);
        };
        let range = *offset..file.len.min(*offset + STEP_BYTES);
        *offset = range.end;
        Ok(Some(encode_frame(&ToReplica::SnapshotPiece(
            file.read(range)?,
        ))))
    }
}
