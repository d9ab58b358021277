//! Reads the ops on some slots from a snapshot and the log after it, off the serving thread.

use std::cell::Cell;
use std::sync::Arc;

use super::AbortCause;
use crate::log::{DataDir, FollowError, Follower, FollowerKind, VisitResult};
use crate::record::{self, Cause, OpBuffer, RawOp};
use crate::routing::SlotRange;
use crate::snapshot::SnapshotStream;

/// What one job reads, give or take a frame or a chunk.
const STEP_BYTES: u64 = 1 << 20;

pub struct Reader {
    follower: Follower,
    has_opened: bool,
    base: Option<SnapshotStream>,
    slots: SlotRange,
    /// It reads up to this record, which must be synced.
    pub goal: u64,
}

pub struct Batch(pub(super) Result<(Box<Reader>, OpBuffer), AbortCause>);

impl Reader {
    /// There must be a snapshot at record `sequence` or later by the time it reads. The log after
    /// that has no earlier move in it, whose ops would mean something else on the target.
    pub fn new(dir: Arc<DataDir>, shard: usize, slots: SlotRange, sequence: u64) -> Self {
        Self {
            follower: Follower::after(dir, shard, sequence, FollowerKind::Migration),
            has_opened: false,
            base: None,
            slots,
            goal: sequence,
        }
    }

    pub fn is_at_goal(&self) -> bool {
        self.has_opened && self.base.is_none() && self.follower.sequence() >= self.goal
    }

    pub(super) fn read(mut self: Box<Self>) -> Batch {
        let mut ops = OpBuffer::default();
        Batch(self.read_into(&mut ops).map(|()| (self, ops)))
    }

    fn read_into(&mut self, ops: &mut OpBuffer) -> Result<(), AbortCause> {
        let shard = self.follower.shard();
        let failure = |cause: String| AbortCause::Failure(format!("shard {shard}: {cause}"));
        if !std::mem::replace(&mut self.has_opened, true) {
            self.base =
                SnapshotStream::open(&mut self.follower).map_err(|it| failure(it.to_string()))?;
            if self.follower.sequence() < self.goal {
                return Err(failure("its newest snapshot is damaged".into()));
            }
        }
        match self.read_on(ops) {
            Ok(false) => Ok(()),
            Ok(true) => Err(AbortCause::Flush),
            Err(FollowError::Dropped) => Err(failure(
                "the copy fell behind the writes by more than cdc-max-pinned-bytes".into(),
            )),
            Err(error) => Err(failure(error.to_string())),
        }
    }

    /// Says whether it has met a flush.
    fn read_on(&mut self, ops: &mut OpBuffer) -> Result<bool, FollowError> {
        let (slots, mut has_met_a_flush) = (self.slots, false);
        let mut take = |op: RawOp| {
            let envelope = op.envelope().map_err(|error| error.to_string())?;
            has_met_a_flush |= envelope.is_shard_wide();
            if !envelope.is_bookkeeping() && slots.has_key(envelope.key) {
                ops.push_with_cause(op, Cause::Import);
            }
            Ok(())
        };
        if let Some(base) = &mut self.base {
            let bytes = Cell::new(0);
            let mut visit = |op: RawOp| {
                bytes.update(|bytes| bytes + op.bytes().len() as u64);
                Ok(take(op))
            };
            while bytes.get() < STEP_BYTES {
                if !base.read(self.follower.dir(), &mut visit)? {
                    self.base = None;
                    break;
                }
            }
        } else {
            (self.follower).read(self.goal, STEP_BYTES, |record| -> VisitResult {
                let mut ops = record::ops(record.ops);
                Ok(ops.try_for_each(|op| take(op.map_err(|error| error.to_string())?)))
            })?;
        }
        Ok(has_met_a_flush)
    }
}
