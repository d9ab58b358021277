//! The files of a data directory or a backup, and the log in them. Knows no commands.

mod copy;
mod directory;
mod disk;
mod error;
mod follower;
mod frame;
pub mod layout;
mod live;
mod manifest;
pub mod metadata;
mod pace;
mod reader;
mod recent;
mod resume;
mod salvage;
mod seek;
mod segment;
mod segment_job;
mod source;
mod space;
mod storage_dir;
mod supply;
mod survey;
mod sync;
mod tail;
mod writer;

pub use copy::{COPIED_SEGMENT_BYTES, LogCopy};
pub use directory::{DataDir, lock, publish_manifest, rename_durably};
pub use disk::{Disk, DiskFile, LockedDir, Mapping, RealDisk, Volume, raise_open_files_limit};
pub use error::{IoContext, Result, StorageError, unless_damaged, unless_disk_full};
pub use follower::{FollowError, Follower, FollowerKind, Pins};
pub use live::{Log, LogSettings, ReserveError};
pub use manifest::{
    FileKind, FrameBoundary, Generation, Lineage, LogPoint, Manifest, Position, SegmentFile,
    ShardFiles, SnapshotFile, SyncProgress,
};
pub use pace::ProgressReporter;
pub use resume::ResumePlan;
pub use salvage::{FrameRun, SalvageScan};
pub use segment::{Segment, SegmentHeaders, SegmentLink};
pub use segment_job::{Reclaim, SegmentDone, SegmentJob, SpaceReport};
pub use source::{Access, FileReader, OnRead};
pub use space::DiskBudget;
pub use storage_dir::{NewFile, StorageDir, StoredShard, create_last_dir, remove_unneeded};
pub use survey::{LogScan, check_strays};
pub use sync::{SyncDone, SyncJob, SyncPoint};
pub use tail::{ReadEnd, ReadLimit, Tail, VisitResult};
