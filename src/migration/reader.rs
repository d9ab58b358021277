//! The slot reader reads the ops on the migrating slots, first from a snapshot and then from the
//! log after that snapshot. It runs in jobs, off the shard's thread.

use std::cell::Cell;
use std::sync::Arc;

use super::message::AbortCause;
use crate::log::{DataDir, FollowError, Follower, FollowerKind, VisitResult};
use crate::record::{self, Cause, OpBuffer, RawOp};
use crate::routing::SlotRange;
use crate::snapshot::SnapshotStream;

/// One job reads this much, give or take a frame or a chunk.
const JOB_BYTES: u64 = 1 << 20;

/// A slot reader keeps the source's position in its snapshot and its log between two jobs.
pub struct SlotReader {
    follower: Follower,
    has_opened_snapshot: bool,
    /// This is `None` before the snapshot has been opened, and after it has been read to its end.
    snapshot: Option<SnapshotStream>,
    slots: SlotRange,
    /// The reader stops after this record, which must be synced.
    pub goal_sequence: u64,
}

/// A job that reads returns the reader with the ops that it has found, or else why it cannot go on.
pub type ReadResult = Result<(Box<SlotReader>, OpBuffer), AbortCause>;

impl SlotReader {
    /// Creates a reader that starts from the newest snapshot. By the time of the first read there
    /// must be a snapshot at record `sequence` or later. The log after such a snapshot holds no
    /// earlier migration, whose ops would mean something else on the target.
    pub fn new(dir: Arc<DataDir>, shard: usize, slots: SlotRange, sequence: u64) -> Self {
        Self {
            follower: Follower::after(dir, shard, sequence, FollowerKind::Migration),
            has_opened_snapshot: false,
            snapshot: None,
            slots,
            goal_sequence: sequence,
        }
    }

    pub fn is_at_goal(&self) -> bool {
        self.has_opened_snapshot
            && self.snapshot.is_none()
            && self.follower.sequence() >= self.goal_sequence
    }

    /// Does the reading of one job.
    pub(super) fn read(mut self: Box<Self>) -> ReadResult {
        let shard = self.follower.shard();
        let failure = |cause: String| AbortCause::Failure(format!("shard {shard}: {cause}"));
        if !self.has_opened_snapshot {
            self.has_opened_snapshot = true;
            self.snapshot = SnapshotStream::open(&mut self.follower)
                .map_err(|error| failure(error.to_string()))?;
            if self.follower.sequence() < self.goal_sequence {
                return Err(failure("its newest snapshot is damaged".into()));
            }
        }
        let mut ops = OpBuffer::default();
        match self.collect_ops(&mut ops) {
            Ok(false) => Ok((self, ops)),
            Ok(true) => Err(AbortCause::Flush),
            Err(FollowError::Dropped) => Err(failure(
                "the copy fell behind the writes by more than cdc-max-pinned-bytes".into(),
            )),
            Err(error) => Err(failure(error.to_string())),
        }
    }

    /// Appends the next ops on the slots to `ops`. Returns whether it has read a flush.
    fn collect_ops(&mut self, ops: &mut OpBuffer) -> Result<bool, FollowError> {
        let slots = self.slots;
        let mut has_read_flush = false;
        let mut collect = |op: RawOp| {
            let envelope = op.envelope().map_err(|error| error.to_string())?;
            has_read_flush |= envelope.is_shard_wide();
            if !envelope.is_bookkeeping() && slots.has_key(envelope.key) {
                ops.push_with_cause(op, Cause::Import);
            }
            Ok(())
        };
        if let Some(snapshot) = &mut self.snapshot {
            let read_bytes = Cell::new(0);
            let mut visit = |op: RawOp| {
                read_bytes.update(|bytes| bytes + op.bytes().len() as u64);
                Ok(collect(op))
            };
            while read_bytes.get() < JOB_BYTES {
                if !snapshot.read(self.follower.dir(), &mut visit)? {
                    self.snapshot = None;
                    break;
                }
            }
        } else {
            self.follower
                .read(self.goal_sequence, JOB_BYTES, |record| -> VisitResult {
                    let mut ops = record::ops(record.ops);
                    Ok(ops.try_for_each(|op| collect(op.map_err(|error| error.to_string())?)))
                })?;
        }
        Ok(has_read_flush)
    }
}
