//! The files of a data directory or a backup, and the log in them. Knows no commands.

mod copy;
mod directory;
mod disk;
mod error;
mod folder;
mod follower;
mod frame;
pub mod layout;
mod live;
mod manifest;
mod pace;
mod reader;
mod recent;
mod resume;
mod salvage;
pub mod sealed;
mod seek;
mod segment;
mod segment_job;
mod source;
mod space;
mod supply;
mod survey;
mod sync;
mod tail;
mod writer;

pub use copy::{COPIED_SEGMENT_BYTES, LogCopy};
pub use directory::{DataDir, lock, publish_manifest, switch};
pub use disk::{Disk, File, LockedDir, Mapping, RealDisk, Volume, raise_open_files_limit};
pub use error::{Context, Result, StorageError, unless_damaged, unless_disk_full};
pub use folder::{Folder, NewFile, StoredShard, create_last_dir, remove_unneeded};
pub use follower::{FollowError, Follower, Pins, Purpose};
pub use live::{Log, LogSettings, Shortage};
pub use manifest::{
    FileKind, Generation, Lineage, Manifest, Mark, Position, Progress, Seal, SegmentFile,
    ShardFiles, SnapshotFile,
};
pub use pace::Pace;
pub use resume::Resume;
pub use salvage::{Salvage, Stretch};
pub use segment::{Link, Provenance, Segment};
pub use segment_job::{Reclaim, SegmentDone, SegmentJob, SpaceReport};
pub use source::{Access, OnRead, Source};
pub use space::Space;
pub use survey::{Survey, check_strays};
pub use sync::{SyncDone, SyncJob, SyncPoint};
pub use tail::{Ending, Limit, Tail, Verdict};
