//! The files of a data directory, and the log in them. Knows no commands.

mod directory;
mod disk;
mod error;
mod frame;
mod live;
mod manifest;
mod reader;
mod resume;
pub mod sealed;
mod segment;
mod source;
mod supply;
mod survey;
mod sync;
mod writer;

pub use directory::{DataDir, NewFile};
pub use disk::{Disk, File, LockedDir, Mapping, RealDisk};
pub use error::{Context, Result, StorageError};
pub use live::{Log, LogSettings, Shortage};
pub use manifest::{
    FileKind, Mark, Position, Progress, Seal, SegmentFile, ShardFiles, SnapshotFile,
};
pub use reader::read_records;
pub use resume::Resume;
pub use segment::Segment;
pub use source::{Access, Source};
pub use supply::{SegmentDone, SegmentJob};
pub use survey::Survey;
pub use sync::{SyncDone, SyncJob, SyncPoint};
