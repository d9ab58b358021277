//! A shard does no slow work itself. It hands out jobs, and takes their results back.

use crate::log::{SegmentDone, SegmentJob, SyncDone, SyncJob};
use crate::snapshot::{CheckpointDone, CheckpointJob, RescueDone, RescueJob};
use crate::store::Garbage;

/// Work for another thread. Jobs of one kind must run in order, and jobs of different kinds must
/// not wait for each other, except that a rescue job may share the segment jobs' thread.
pub enum Job {
    Sync(SyncJob),
    Segment(SegmentJob),
    Checkpoint(CheckpointJob),
    Rescue(RescueJob),
    /// These values are too large to be dropped on the serving thread.
    Free(Vec<Garbage>),
}

/// The outcome of a [`Job`].
pub enum JobResult {
    Sync(SyncDone),
    Segment(SegmentDone),
    Checkpoint(CheckpointDone),
    Rescue(RescueDone),
}
