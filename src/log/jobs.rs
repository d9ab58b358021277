//! The log's slow work, packed up to run off the serving thread.

use std::sync::Arc;

use super::segment::WritableSegment;
use super::writer::{Write, Writer};
use super::{Context, DataDir, FileKind, Position, Progress, Result, Resume};

/// For larger writes, zeroing ahead costs more than it saves.
const SMALL_WRITE_BYTES: usize = 64 << 10;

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
        self.position.mark.sequence
    }
}

/// These must run in the order in which they were made.
#[derive(Default)]
pub struct SyncJob {
    /// Still to be written, ahead of the sync.
    pub(super) writes: Vec<Write>,
    pub(super) segments: Vec<WritableSegment>,
    pub(super) covers: SyncPoint,
}

pub struct SyncDone(pub(super) Result<SyncPoint>);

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
        SyncDone(self.write_and_sync().map(|()| self.covers))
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
        let sync = |segment: &WritableSegment| segment.file.sync().trying_to("sync", &segment.path);
        self.segments.iter().try_for_each(sync)
    }
}

/// Gets the log a segment to write to. A failure loses nothing, so it is tried again later.
pub struct SegmentJob {
    pub(super) dir: Arc<DataDir>,
    pub(super) shard: usize,
    pub(super) len: u64,
    pub(super) progress: Progress,
    pub(super) state: SegmentState,
}

pub(super) enum SegmentState {
    /// The log has not been writable since recovery.
    Recovered(Box<Resume>),
    Resumed(Box<Writer>),
    /// The segment after the one being written.
    Spare(Option<WritableSegment>),
}

pub struct SegmentDone {
    pub(super) state: SegmentState,
    pub(super) progress: Progress,
    pub(super) result: Result,
}

impl SegmentJob {
    pub fn run(mut self) -> SegmentDone {
        let result = self.advance();
        SegmentDone {
            state: self.state,
            progress: self.progress,
            result,
        }
    }

    fn advance(&mut self) -> Result {
        let (dir, shard, len) = (&*self.dir, self.shard, self.len);
        match &mut self.state {
            SegmentState::Recovered(resume) => {
                self.state = SegmentState::Resumed(Box::new(resume.carry_out(dir, shard, len)?));
            }
            SegmentState::Resumed(_) => unreachable!("only a finished job is in this state"),
            SegmentState::Spare(spare) => {
                // One that is there is too small for a record that waits.
                let replaced = spare.as_ref().map(|spare| spare.listing.id);
                let (segment, new) = WritableSegment::create(dir, shard, len)?;
                dir.update(shard, Some((FileKind::Segment, new)), |files| {
                    files.note(&self.progress);
                    files.segments.retain(|listed| Some(listed.id) != replaced);
                    files.segments.push(segment.listing);
                })?;
                *spare = Some(segment);
            }
        }
        Ok(())
    }
}
