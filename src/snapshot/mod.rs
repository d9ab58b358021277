//! The snapshot module joins the log and the store. It reads and writes snapshots, compacts the log
//! into them, and recovers a shard's data.

mod apply;
mod apply_batch;
mod base;
mod checkpoint;
mod compaction;
mod format;
mod memory_scan;
mod partitioned_log;
mod partitioned_ops;
mod reclaim;
mod recovery;
mod replay;
mod rescue;
mod retention;
mod scrub;
mod stream;

pub use apply::apply_stored;
pub use base::{position_of, with_newest_intact};
pub use checkpoint::{CheckpointDone, CheckpointJob};
pub use compaction::compact_log;
pub use format::{
    SYNC_EVERY_BYTES, SnapshotReader, SnapshotWriter, check_base, snapshot_bytes_max,
};
pub use partitioned_ops::PartitionedOps;
pub use reclaim::reclaim;
pub use recovery::{Recovered, recover_all};
pub use replay::{Replay, digest_of, digest_of_partitions};
pub use rescue::{MemorySnapshot, Remedy, RescueDone, RescueJob, RescueOutcome};
pub use retention::Retention;
pub use scrub::{Scrub, ScrubStep};
pub use stream::SnapshotStream;
