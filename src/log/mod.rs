//! The log module stores records in the files of a data directory or a backup. It knows no
//! commands.
//!
//! Its folders, each of which imports only the earlier ones, are `format` (the bytes on disk),
//! `directory` (which files exist, and their space), `read` and `write`. All of them use the files
//! beside this one.

mod directory;
mod disk;
mod error;
mod file_reader;
mod format;
mod progress;
mod read;
mod write;

pub use directory::budget::DiskBudget;
pub use directory::damage::DamageStatus;
pub use directory::data_dir::{DataDir, lock, publish_manifest, rename_durably};
pub use directory::layout;
pub use directory::pins::{FollowerKind, Pins};
pub use directory::restore_mark::RestoreMark;
pub use directory::set_aside::set_aside_damaged;
pub use directory::storage_dir::{
    NewFile, StorageDir, StoredShard, create_last_dir, remove_unneeded,
};
pub use disk::{
    Disk, DiskFile, LockedDir, Mapping, RealDisk, Volume, is_url, raise_open_files_limit,
};
pub use error::{Corruption, IoContext, Result, StorageError, unless_damaged, unless_disk_full};
pub use file_reader::{Access, FileReader, OnRead};
pub use format::file_kind::FileKind;
pub use format::lineage::{Generation, Lineage};
pub use format::manifest::Manifest;
pub use format::metadata;
pub use format::position::{FrameBoundary, LogPoint, Position};
pub use format::segment::SegmentLink;
pub use format::shard_files::{SegmentFile, ShardFiles, SnapshotFile, SyncProgress};
pub use progress::ProgressReporter;
pub use read::follower::{FollowError, Follower};
pub use read::salvage::{FrameRun, SalvageScan};
pub use read::scan::{LogScan, check_strays};
pub use read::segment::{Segment, SegmentHeaders};
pub use read::segment_check::SegmentCheck;
pub use read::tail::{ReadEnd, ReadLimit, Tail, VisitResult};
pub use write::copy::{COPIED_SEGMENT_BYTES, LogCopy};
pub use write::live::{Log, ReserveError};
pub use write::restart::RestartedLog;
pub use write::resume::ResumePlan;
pub use write::segment_job::{Reclaim, SegmentDone, SegmentJob, SpaceReport};
pub use write::settings::LogSettings;
pub use write::sync::{SyncDone, SyncJob, SyncPoint};
