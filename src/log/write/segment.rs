//! `WritableSegment` creates a segment file, and holds it open for writing.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use crate::log::directory::storage_dir::{NewFile, StorageDir};
use crate::log::disk::DiskFile;
use crate::log::error::{IoContext, Result, StorageError};
use crate::log::format::file_kind::FileKind;
use crate::log::format::metadata::MetadataBlock;
use crate::log::format::segment::SegmentLabel;
use crate::log::format::shard_files::SegmentFile;

/// `zero_ahead` writes this many zeros at a time.
const ZEROED_AHEAD_BYTES: u64 = 512 << 10;

const BLOCK_BYTES: u64 = 4096;

/// `WritableSegment` is a segment that is open for writing.
#[derive(Clone)]
pub struct WritableSegment {
    pub listing: SegmentFile,
    pub file: Arc<dyn DiskFile>,
    pub path: Arc<PathBuf>,
    /// The end of the zeros that were last written ahead of the log.
    zeroed_to: Arc<AtomicU64>,
}

impl WritableSegment {
    /// Creates a segment with `len` bytes allocated. It may take new records only once the manifest
    /// lists the `NewFile`.
    pub fn create(dir: &StorageDir, shard: usize, len: u64) -> Result<(Self, NewFile)> {
        let (mut segment, new) = Self::create_growing(dir, shard)?;
        new.file.allocate(len).trying_to("allocate", &new.path)?;
        segment.listing.len = len;
        Ok((segment, new))
    }

    /// Creates a segment that has no space allocated, and no limit on its length.
    pub fn create_growing(dir: &StorageDir, shard: usize) -> Result<(Self, NewFile)> {
        let new = dir.create(shard)?;
        let id = new.id;
        let salt = dir.new_salt();
        new.write_at(
            0,
            &SegmentLabel {
                identity: dir.identity,
                shard: shard as u32,
                id,
                salt,
            }
            .encode_block(),
        )?;
        let listing = SegmentFile {
            id,
            len: u64::MAX,
            salt,
            seal: None,
        };
        let path = Arc::new(dir.path(shard, FileKind::Segment, id));
        Ok((
            Self {
                listing,
                file: new.file.clone(),
                path,
                zeroed_to: Arc::default(),
            },
            new,
        ))
    }

    /// Fails if a restart would not find this segment, since a write to a deleted file succeeds.
    pub fn check_in_place(&self) -> Result {
        let is_in_place = self.file.is_at(&self.path);
        if is_in_place.trying_to("find", &self.path)? {
            Ok(())
        } else {
            Err(StorageError::removed(&self.path))
        }
    }

    /// Writes zeros over some of the allocated space after `end`, the end of the log, unless that
    /// is already done.
    ///
    /// The first write to a block makes its sync wait for the file system's journal too, which
    /// doubles the time. Writing zeros ahead pays that price once for many small syncs.
    pub fn zero_ahead(&self, end: u64) -> Result {
        if end < self.zeroed_to.load(Ordering::Relaxed) {
            return Ok(());
        }
        let to = (end + ZEROED_AHEAD_BYTES)
            .next_multiple_of(BLOCK_BYTES)
            .min(self.listing.len);
        self.zeroed_to.store(to, Ordering::Relaxed);
        self.file
            .write_at(end, &vec![0; (to - end) as usize])
            .trying_to("write", &self.path)
    }
}
