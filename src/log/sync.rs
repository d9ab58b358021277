//! A sync of the log, packed up to run on any thread.

use std::time::{Duration, Instant};

use super::segment::WritableSegment;
use super::writer::Write;
use super::{IoContext, Position, Result};

/// For larger writes, zeroing ahead costs more than it saves.
pub(super) const SMALL_WRITE_BYTES: usize = 16 << 10;

/// How far the log has got, in records and in bytes.
#[derive(Clone, Copy, Default)]
pub struct SyncPoint {
    pub position: Position,
    /// Counts from start-up.
    pub bytes: u64,
}

impl SyncPoint {
    #[inline]
    pub fn sequence(&self) -> u64 {
        self.position.point.sequence
    }
}

/// These must run in the order in which they were made.
#[derive(Default)]
pub struct SyncJob {
    /// Still to be written, ahead of the sync.
    pub(super) writes: Vec<Write>,
    pub(super) segments: Vec<WritableSegment>,
    pub(super) covers: SyncPoint,
    /// What it syncs, if that has been written and replies wait for a replica to get it.
    pub(super) pressed_bytes: usize,
}

pub struct SyncDone {
    pub(super) result: Result<SyncPoint>,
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

    /// How much it syncs if replies wait for it, and otherwise 0.
    pub fn awaited_bytes(&self) -> usize {
        let unwritten = self.writes.iter().map(|write| write.bytes.len());
        self.pressed_bytes + unwritten.sum::<usize>()
    }

    /// Group commit: takes on the next job's work, so that one sync serves both.
    pub fn absorb(&mut self, next: Self) {
        for write in next.writes {
            match self.writes.last_mut() {
                Some(last) if last.segment.listing.id == write.segment.listing.id => {
                    last.bytes.extend_from_slice(&write.bytes);
                }
                _ => self.writes.push(write),
            }
        }
        next.segments
            .iter()
            .for_each(|segment| self.include(segment));
        self.covers = next.covers;
    }

    pub fn run(self) -> SyncDone {
        let start = Instant::now();
        let result = self.write_and_sync().map(|()| self.covers);
        SyncDone {
            result,
            took: start.elapsed(),
        }
    }

    fn write_and_sync(&self) -> Result {
        self.writes.iter().try_for_each(Write::carry_out)?;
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
