//! The work that a shard leaves to other threads.

use crate::log::{SegmentDone, SegmentJob, SyncDone, SyncJob};
use crate::snapshot::{CheckpointDone, CheckpointJob};
use crate::store::Garbage;

/// Jobs of one kind run in order. Those of different kinds must not wait for each other.
pub enum Job {
    Sync(SyncJob),
    Segment(SegmentJob),
    Checkpoint(CheckpointJob),
    /// To be dropped.
    Free(Vec<Garbage>),
}

pub enum Done {
    Sync(SyncDone),
    Segment(SegmentDone),
    Checkpoint(CheckpointDone),
}
