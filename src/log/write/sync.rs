//! A `SyncJob` makes records durable: it writes and syncs a part of the log, on any thread.

use std::time::{Duration, Instant};

use super::segment::WritableSegment;
use super::writer::SegmentWrite;
use crate::log::error::{IoContext, Result};
use crate::log::format::position::Position;

/// Only a write up to this size is followed by `zero_ahead`. For larger writes that costs more than
/// it saves.
pub(super) const SMALL_WRITE_BYTES: usize = 16 << 10;

/// `SyncPoint` is a position in the log, with the number of bytes appended up to it.
#[derive(Clone, Copy, Default)]
pub struct SyncPoint {
    pub position: Position,
    /// The number of bytes appended since start-up.
    pub bytes: u64,
}

impl SyncPoint {
    #[inline]
    pub fn sequence(&self) -> u64 {
        self.position.point.sequence
    }
}

/// `SyncJob` is a sync of the log. A shard's sync jobs must run in the order in which they were
/// created.
#[derive(Default)]
pub struct SyncJob {
    /// The writes to execute before the sync.
    pub(super) writes: Vec<SegmentWrite>,
    pub(super) segments: Vec<WritableSegment>,
    /// The point up to which the log is durable after this job.
    pub(super) covers: SyncPoint,
    /// The number of bytes to sync that are already written, if replies wait for a replica to get
    /// them.
    pub(super) urgent_bytes: usize,
}

/// `SyncDone` is the result of a [`SyncJob`], for the log that started it.
pub struct SyncDone {
    pub(super) result: Result<SyncPoint>,
    /// The number of bytes appended up to the point that the job was to make durable.
    pub(super) covered_bytes: u64,
    pub took: Duration,
}

impl SyncJob {
    pub(super) fn include(&mut self, segment: &WritableSegment) {
        if self
            .segments
            .last()
            .is_none_or(|last| last.listing.id != segment.listing.id)
        {
            self.segments.push(segment.clone());
        }
    }

    /// Returns how many bytes the job syncs if replies wait for it, and otherwise 0.
    pub fn awaited_bytes(&self) -> usize {
        let unwritten = self.writes.iter().map(|write| write.bytes.len());
        self.urgent_bytes + unwritten.sum::<usize>()
    }

    /// Takes on the next job's work, so that one sync serves both. This is group commit.
    pub fn absorb(&mut self, next: Self) {
        for write in next.writes {
            match self.writes.last_mut() {
                Some(last) if last.segment.listing.id == write.segment.listing.id => {
                    last.bytes.extend_from_slice(&write.bytes);
                }
                _ => self.writes.push(write),
            }
        }
        for segment in &next.segments {
            self.include(segment);
        }
        self.covers = next.covers;
    }

    pub fn run(self) -> SyncDone {
        let start = Instant::now();
        let result = self.write_and_sync().map(|()| self.covers);
        SyncDone {
            result,
            covered_bytes: self.covers.bytes,
            took: start.elapsed(),
        }
    }

    fn write_and_sync(&self) -> Result {
        self.writes.iter().try_for_each(SegmentWrite::execute)?;
        if let Some(last) = self
            .writes
            .last()
            .filter(|last| last.bytes.len() <= SMALL_WRITE_BYTES)
        {
            last.segment
                .zero_ahead(last.offset + last.bytes.len() as u64)?;
        }
        for segment in &self.segments {
            segment.file.sync().trying_to("sync", &segment.path)?;
            segment.check_in_place()?;
        }
        Ok(())
    }
}
