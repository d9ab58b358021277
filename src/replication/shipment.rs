//! Reads what a replica is sent, a bounded step at a time.

use std::sync::Arc;

use super::wire::ToReplica;
use crate::log::{
    Access, DataDir, FileKind, FileReader, FollowError, Follower, FollowerKind, LogPoint, Result,
    SnapshotFile, VisitResult,
};
use crate::net::frame::encode_frame;
use crate::record::codec;
use crate::snapshot::{check_base, position_of, with_newest_intact};

const STEP_BYTES: u64 = 256 << 10;

pub struct LogSender(Follower);

impl LogSender {
    /// Touches no file.
    pub fn after(dir: Arc<DataDir>, shard: usize, sequence: u64) -> Self {
        Self(Follower::after(dir, shard, sequence, FollowerKind::Replica))
    }

    /// The last record that it has read.
    pub fn sequence(&self) -> u64 {
        self.0.sequence()
    }

    /// The records up to this one have been sent in another way.
    pub fn skip_to(&mut self, sequence: u64) {
        self.0.move_to(sequence);
    }

    /// Whether the replica's records are this log's. The mark's record must be synced.
    pub fn starts_at(&self, point: LogPoint) -> std::result::Result<bool, FollowError> {
        Ok(self.0.point()? == point)
    }

    /// A frame with the next records, up to `synced`.
    pub fn step(
        &mut self,
        synced: u64,
        committed: u64,
    ) -> std::result::Result<Vec<u8>, FollowError> {
        let mut records = Vec::new();
        self.0.read(synced, STEP_BYTES, |record| -> VisitResult {
            codec::encode(&record, &mut records);
            Ok(Ok(()))
        })?;
        let records = &records;
        Ok(encode_frame(&ToReplica::Records { records, committed }))
    }
}

/// Its file stays readable although a checkpoint removes it.
pub struct SnapshotSender {
    /// With how much has been read of it.
    file: Option<(FileReader, u64)>,
    pub sequence: u64,
}

impl SnapshotSender {
    /// Takes the newest intact snapshot, or none if the whole log is there and `at_least` is 0.
    pub fn open(dir: &DataDir, shard: usize, at_least: u64) -> Result<Self> {
        let files = dir.files(shard);
        let log = dir.shard(shard, &files);
        let through = match (at_least, files.retained_after) {
            (0, 0) => 0,
            _ => u64::MAX,
        };
        let (base, _) = with_newest_intact(&files, through, |it| check_base(log, it).map(|()| it))?;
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

    /// A frame with the next piece, if there is one.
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
