//! `SegmentCheck` verifies the checksums of a running log's segment, one frame at a time. It never
//! joins the pieces of a large record, so it holds no more than a frame in memory.

use super::frames::CHECKSUM_MISMATCH;
use super::segment::Segment;
use crate::log::directory::storage_dir::StoredShard;
use crate::log::error::{Result, StorageError};
use crate::log::file_reader::Access;
use crate::log::format::frame::{FrameKind, extend_checksum};
use crate::log::format::position::FrameBoundary;
use crate::log::format::segment::FRAMES_AT;

/// `SegmentCheck` is a check of one segment that is under way.
pub struct SegmentCheck {
    segment: Segment,
    /// The end of the last frame that was checked, which may lie within a large record.
    checked: FrameBoundary,
    /// The record that a segment without a seal must reach. What follows it may still be changing.
    synced: u64,
}

impl SegmentCheck {
    /// Opens the shard's segment at `index`, or returns `None` if it need not hold anything yet.
    /// The log must have been synced up to record `synced` before `log` was taken from the manifest.
    pub fn open(mut log: StoredShard, index: usize, mut synced: u64) -> Result<Option<Self>> {
        let segments = &log.files.segments;
        let listing = segments[index];
        // A direct read of the open segment would make the shard's writes wait for it.
        log.access = listing.seal.map_or(Access::Read, |_| Access::Uncached);
        let mut segment = Segment::open(log, listing)?;
        if listing.seal.is_none() {
            let begins_after = match index.checked_sub(1) {
                Some(before) => segments[before].seal.map(|seal| seal.last.sequence),
                None => Some(log.files.retained_after),
            };
            let may_be_unused = begins_after.is_none_or(|sequence| sequence >= synced);
            if may_be_unused && segment.opening()?.is_none() {
                return Ok(None);
            }
            // A segment that has ended shows that in its successor, before the manifest does.
            if let Some(next) = segments.get(index + 1)
                && let Some(opening) = Segment::open(log, *next)?.opening()?
            {
                synced = synced.min(opening.previous.seal.last.sequence);
            }
        }
        let checked = FrameBoundary {
            end: FRAMES_AT,
            last: segment.previous()?.seal.last,
        };
        Ok(Some(Self {
            segment,
            checked,
            synced,
        }))
    }

    /// Checks the next frame and returns its size, or returns `None` if no frame is left to check.
    pub fn check_next(&mut self) -> Result<Option<u64>> {
        let is_done = match self.segment.listing.seal {
            Some(seal) => self.checked == seal,
            None => self.checked.last.sequence >= self.synced,
        };
        if is_done {
            return Ok(None);
        }
        let offset = self.checked.end;
        let frame = self.segment.frame_at(offset)?;
        let (header, body) = frame.map_err(|cause| self.damage(cause))?;
        if header.kind != FrameKind::Padding {
            let bytes = self.segment.file.read(body.clone())?;
            if extend_checksum(self.checked.last.checksum, bytes) != header.point.checksum {
                return Err(self.damage(CHECKSUM_MISMATCH));
            }
            self.checked.last = header.point;
        }
        self.checked.end = body.end;
        Ok(Some(body.end - offset))
    }

    fn damage(&self, cause: &str) -> StorageError {
        let error = self.segment.file.damaged(self.checked.end, cause);
        match self.segment.listing.seal {
            Some(_) => error,
            None => error.despite_sync(self.synced),
        }
    }
}
