//! The files of a data directory, and the log in them. Knows no commands.

mod directory;
mod disk;
mod error;
mod frame;
mod jobs;
mod live;
mod manifest;
mod reader;
mod resume;
pub mod sealed;
mod segment;
mod source;
mod survey;
mod writer;

pub use directory::{DataDir, NewFile};
pub use disk::{Disk, File, Mapping, RealDisk};
pub use error::{Context, Result, StorageError};
pub use jobs::{SegmentDone, SegmentJob, SyncDone, SyncJob, SyncPoint};
pub use live::{Log, LogSettings, Shortage};
pub use manifest::{
    FileKind, Mark, Position, Progress, Seal, SegmentFile, ShardFiles, SnapshotFile,
};
pub use reader::read_records;
pub use resume::Resume;
pub use segment::Segment;
pub use source::{Access, Source};
pub use survey::Survey;
