//! A `SegmentJob` does the work on a shard's files that must stay off the shard's thread: it
//! creates the next segment, maintains the reserves, and records in the manifest how far the log is
//! synced.
//!
//! On a volume that runs short of space it tries, in this order: dropping history, dropping what
//! consumers pin, smaller segments, and last a segment for deletions alone.

use std::sync::Arc;

use super::resume::ResumePlan;
use super::segment::WritableSegment;
use super::writer::SegmentWriter;
use crate::log::directory::budget::ReserveSizes;
use crate::log::directory::data_dir::DataDir;
use crate::log::directory::storage_dir::NewFile;
use crate::log::error::{Result, StorageError, unless_disk_full};
use crate::log::format::file_kind::FileKind;
use crate::log::format::shard_files::SyncProgress;

/// The smallest segment is the usual length divided by this.
const SMALL_SEGMENT_ONE_IN: u64 = 16;
/// A segment for deletions is at least the snapshot's size divided by this, since every few such
/// segments cost a checkpoint.
const DELETION_SEGMENT_ONE_IN: u64 = 128;
const DELETION_SEGMENTS_RESERVED: u64 = 4;
pub(super) const SEGMENT_BYTES_MIN: u64 = 4096;
/// How long to wait for the space of removed files. A removed file keeps its space while a backup
/// has it open, and some file systems free space late.
const LATE_SPACE_MS: u64 = 2000;

/// `Reclaim` is a function that drops the least valuable part of any shard's history. It returns
/// the size of the dropped files, or 0 if no history is left. It is passed in because only the
/// `snapshot` module can tell what is safe to drop.
pub type Reclaim = fn(&DataDir) -> Result<u64>;

/// `SpaceReport` holds what a segment job has found out about the space on the volume.
#[derive(Clone, Copy, Default)]
pub struct SpaceReport {
    /// How much more log this shard can count on, once all history is dropped.
    pub free_bytes: u64,
    /// The size of the ended segments that a checkpoint would turn into history.
    pub compactable_bytes: u64,
}

/// `NextSegment` is the state of the segment that the log moves on to next.
pub(super) enum NextSegment {
    /// The log has not been writable since recovery, and this plan will fill its first segment.
    Recovered(Box<ResumePlan>),
    /// The log has an open segment. This is the spare that follows it, if one is ready.
    Spare(Option<WritableSegment>),
}

impl NextSegment {
    pub fn spare(&self) -> Option<&WritableSegment> {
        match self {
            Self::Spare(spare) => spare.as_ref(),
            Self::Recovered(_) => None,
        }
    }
}

/// `DeletionRequest` is a deletion that has found no room in the log.
#[derive(Clone, Copy)]
pub(super) struct DeletionRequest {
    /// The length of segment that the deletion needs.
    pub len: u64,
    pub is_flush: bool,
}

/// `LogState` holds what a segment job needs to know about the running log.
pub struct LogState {
    pub progress: SyncProgress,
    pub open_segment: Option<WritableSegment>,
    /// How much can be appended to the open segment and the spare.
    pub allocated_bytes: u64,
    /// The most that a snapshot of the data as it is now would take.
    pub snapshot_bytes: u64,
}

/// `SegmentTask` says what a segment job is asked to do.
pub(super) struct SegmentTask {
    /// The next segment, which the job replaces, or `None` if no segment is needed.
    pub next_segment: Option<NextSegment>,
    /// The configured length of a segment.
    pub usual_len: u64,
    /// The length of segment that a waiting record needs.
    pub wanted_len: u64,
    pub deletion: Option<DeletionRequest>,
    /// The spare segment, if that stays with the log.
    pub spare: Option<WritableSegment>,
    /// The manifest must afterwards say that the log is synced up to this record.
    pub synced_min: u64,
    /// How to drop history, or `None` if the job may drop none.
    pub reclaim: Option<Reclaim>,
    /// The directory's count of checkpoints when the job was created.
    pub checkpoints_seen: u64,
    pub log: LogState,
}

/// `SegmentOutcome` says what a segment job has achieved.
#[derive(Default)]
pub(super) struct SegmentOutcome {
    /// Why the job made no segment, or none for writes that add data.
    pub failure: Option<StorageError>,
    /// The error to report if the open segment or the spare has been removed from the directory.
    pub removal: Option<StorageError>,
    /// Whether the snapshot reserve has room for all the data that the allocated segments can add.
    pub covers_growth: bool,
    pub space_report: SpaceReport,
    /// How long to wait for space, if files were removed and their space has not come back yet.
    pub space_expected_within_ms: Option<u64>,
    /// How many of the log's ended segments the manifest shows as sealed after this job.
    pub recorded_seals: usize,
    /// The writer of the first segment after recovery.
    pub writer: Option<Box<SegmentWriter>>,
}

/// `SegmentJob` is a background job that provides the log with its next segment. A failure loses
/// nothing, so the job is tried again later.
pub struct SegmentJob {
    dir: Arc<DataDir>,
    shard: usize,
    pub(super) task: Box<SegmentTask>,
    outcome: Box<SegmentOutcome>,
}

/// `SegmentDone` is the result of a [`SegmentJob`], for the log that started it.
pub struct SegmentDone {
    pub(super) task: Box<SegmentTask>,
    pub(super) outcome: Box<SegmentOutcome>,
}

impl SegmentJob {
    pub(super) fn new(dir: Arc<DataDir>, shard: usize, task: SegmentTask) -> Self {
        Self {
            dir,
            shard,
            task: Box::new(task),
            outcome: Box::default(),
        }
    }

    pub fn run(mut self) -> SegmentDone {
        let mut unsealed = self.task.log.open_segment.iter().chain(&self.task.spare);
        match unsealed.try_for_each(WritableSegment::check_in_place) {
            Err(error @ StorageError::Unusable { .. }) => self.outcome.removal = Some(error),
            checked => {
                let provided = self.provide_space();
                let recorded = self.record_synced();
                self.outcome.failure = provided
                    .and(recorded)
                    .and(checked)
                    .and_then(|()| self.measure())
                    .err();
                self.outcome.space_report.compactable_bytes = self.compactable_bytes();
            }
        }
        SegmentDone {
            task: self.task,
            outcome: self.outcome,
        }
    }

    fn provide_space(&mut self) -> Result {
        if self.is_resuming() {
            self.with_reclaim(|job| match &mut job.task.next_segment {
                Some(NextSegment::Recovered(resume)) => resume.set_torn_aside(&job.dir, job.shard),
                _ => Ok(()),
            })?;
        }
        let covered = self.with_reclaim(Self::reserve_for_allocated);
        // Any other fault leaves the reserves as they were, and says nothing about space.
        self.outcome.covers_growth = !covered.as_ref().is_err_and(StorageError::is_disk_full);
        let provided = covered.and_then(|()| self.make_segments());
        if provided.as_ref().is_err_and(StorageError::is_disk_full) {
            self.provide_for_deletions()?;
        }
        provided
    }

    /// Reserves space for all the data that the allocated segments can add. If that fails, it at
    /// once reserves what is available for the current data, since another program may be taking
    /// space too.
    fn reserve_for_allocated(&mut self) -> Result {
        let covered = self.allocate(0, || Ok(()));
        if covered.as_ref().is_err_and(StorageError::is_disk_full) && !self.is_resuming() {
            let sizes = self.reserve_sizes(0);
            self.dir
                .disk_budget()
                .refill(&self.dir, self.shard, sizes)?;
        }
        covered
    }

    fn is_resuming(&self) -> bool {
        matches!(self.task.next_segment, Some(NextSegment::Recovered(_)))
    }

    fn make_segments(&mut self) -> Result {
        let len_min = match &self.task.next_segment {
            None => return Ok(()),
            Some(NextSegment::Recovered(resume)) => resume.segment_len_min(),
            Some(NextSegment::Spare(_)) => 0,
        };
        // A segment of the usual length comes first, so that a huge record that does not fit cannot
        // starve other writes.
        if self.spare().is_none() {
            let mut len = self.task.usual_len.max(len_min);
            let mut made = self.with_reclaim(|job| job.make_segment(len));
            while made.as_ref().is_err_and(StorageError::is_disk_full)
                && len / 2 >= self.small_len().max(len_min)
            {
                len /= 2;
                made = self.make_segment(len);
            }
            made?;
        }
        let wanted_len = self.task.wanted_len;
        if self
            .spare()
            .is_none_or(|spare| spare.listing.len >= wanted_len)
        {
            return Ok(());
        }
        // A waiting command is run again, and its record may have grown by then.
        let len = wanted_len + wanted_len / 4;
        if len > self.free_bytes()? {
            // No consumer loses its place for a record that would not fit anyway.
            return self.make_segment(len);
        }
        self.with_reclaim(|job| job.make_segment(len))
    }

    /// Makes a segment that all writes may use.
    fn make_segment(&mut self, len: u64) -> Result {
        let made = self.allocate(len, || WritableSegment::create(&self.dir, self.shard, len))?;
        self.install(made)
    }

    /// Runs `create`, which makes a segment of `len`, after reserving space for the data that
    /// this segment and the earlier ones can add to the next snapshot.
    fn allocate<T>(&self, len: u64, create: impl FnOnce() -> Result<T>) -> Result<T> {
        let sizes = self.reserve_sizes(self.task.log.allocated_bytes + len);
        let budget = self.dir.disk_budget();
        budget.allocate(&self.dir, self.shard, sizes, len, create)
    }

    /// Keeps deletions and checkpoints going on a full volume.
    fn provide_for_deletions(&mut self) -> Result {
        let dir = self.dir.clone();
        let shard = self.shard;
        let len_min = match &self.task.next_segment {
            Some(NextSegment::Recovered(resume)) => resume.segment_len_min().max(SEGMENT_BYTES_MIN),
            Some(NextSegment::Spare(_)) => self.task.deletion.map_or(0, |deletion| deletion.len),
            None => 0,
        };
        if len_min > self.spare().map_or(0, |spare| spare.listing.len) {
            let create = |len| WritableSegment::create(&dir, shard, len);
            let lens = len_min..=self.deletion_segment_len();
            // One segment's worth of the reserve is kept for a flush and the small snapshot after
            // it, which free the volume from any state.
            let is_flush = self.task.deletion.is_some_and(|deletion| deletion.is_flush);
            let kept_bytes = if is_flush { 0 } else { *lens.end() };
            let budget = dir.disk_budget();
            let made = budget.allocate_for_deletions(&dir, shard, lens, kept_bytes, create);
            if let Some(made) = unless_disk_full(made)? {
                self.outcome.covers_growth = false;
                self.install(made)?;
            }
        }
        if self.outcome.covers_growth {
            return Ok(());
        }
        dir.disk_budget().refill(&dir, shard, self.reserve_sizes(0))
    }

    /// Lists a new segment, as the spare or as the first one after recovery.
    fn install(&mut self, (segment, new): (WritableSegment, NewFile)) -> Result {
        if let Some(NextSegment::Recovered(resume)) = &self.task.next_segment {
            let writer = resume.execute(&self.dir, self.shard, segment, new)?;
            self.task.log.allocated_bytes += writer.room();
            self.outcome.writer = Some(Box::new(writer));
            self.task.next_segment = Some(NextSegment::Spare(None));
            return Ok(());
        }
        let replaced = self.spare().map(|spare| spare.listing);
        let added = Some((FileKind::Segment, new));
        let listed = self.dir.update(self.shard, added, |files| {
            files.note(&self.task.log.progress);
            files.segments.retain(|listed| Some(*listed) != replaced);
            files.segments.push(segment.listing);
        });
        if self.dir.is_in_doubt() {
            // Recovery may find either manifest, and neither spare is in both.
            self.task.next_segment = Some(NextSegment::Spare(None));
        }
        listed?;
        self.outcome.recorded_seals = self.task.log.progress.seals.len();
        self.task.log.allocated_bytes += segment.listing.len;
        self.task.log.allocated_bytes -= replaced.map_or(0, |listing| listing.len);
        self.task.next_segment = Some(NextSegment::Spare(Some(segment)));
        Ok(())
    }

    /// Runs `attempt`. While that fails on a full disk, it drops a piece of history and tries
    /// again.
    fn with_reclaim(&mut self, mut attempt: impl FnMut(&mut Self) -> Result) -> Result {
        loop {
            let result = attempt(self);
            let is_full = result.as_ref().is_err_and(StorageError::is_disk_full);
            let Some(reclaim) = self.task.reclaim.filter(|_| is_full) else {
                return result;
            };
            // A segment can be dropped only once the manifest says where it ends.
            if self.outcome.recorded_seals < self.task.log.progress.seals.len() {
                self.record_progress()?;
            }
            let available_before = self.dir.volume()?.available_bytes;
            let dropped_bytes = reclaim(&self.dir)?;
            if dropped_bytes == 0 {
                return result;
            }
            if self.dir.volume()?.available_bytes < available_before + dropped_bytes / 2 {
                self.outcome.space_expected_within_ms = Some(LATE_SPACE_MS);
                self.task.reclaim = None;
            }
        }
    }

    /// Makes the manifest show the log as synced up to `synced_min`. Without such a note outside
    /// the segment, synced log that is overwritten with zeros would pass for unused space.
    fn record_synced(&mut self) -> Result {
        if self.dir.manifest().shards[self.shard].synced >= self.task.synced_min {
            return Ok(());
        }
        // This is not worth any of the deletion reserve, and the next job tries again.
        unless_disk_full(self.dir.record_synced()).map(drop)
    }

    fn record_progress(&mut self) -> Result {
        let progress = &self.task.log.progress;
        self.dir
            .update(self.shard, None, |files| files.note(progress))?;
        self.outcome.recorded_seals = progress.seals.len();
        Ok(())
    }

    /// Measures the shard's share of the free space. A job that has failed skips this and reports
    /// no free space, since a quota can be exhausted while the volume still shows some.
    fn measure(&mut self) -> Result {
        let shards = self.dir.manifest().shards.len() as u64;
        self.outcome.space_report.free_bytes = self.free_bytes()? / shards;
        Ok(())
    }

    /// Returns how much log the volume would have room for without history. Each byte of log may
    /// also need a byte of snapshot reserve.
    fn free_bytes(&self) -> Result<u64> {
        let manifest = self.dir.manifest();
        let history: u64 = manifest
            .shards
            .iter()
            .map(|files| files.history_bytes())
            .sum();
        Ok((self.dir.volume()?.usable_bytes() + history) / 2)
    }

    fn compactable_bytes(&self) -> u64 {
        let writer = self.outcome.writer.as_ref().map(|writer| writer.segment());
        let open = writer.or(self.task.log.open_segment.as_ref());
        let manifest = self.dir.manifest();
        let files = &manifest.shards[self.shard];
        let uncompacted = files.segments_after(files.compacted_through());
        let ended = uncompacted
            .take_while(|listing| open.is_some_and(|open| listing.id != open.listing.id));
        ended.map(|listing| listing.len).sum()
    }

    fn spare(&self) -> Option<&WritableSegment> {
        self.task.next_segment.as_ref().and_then(NextSegment::spare)
    }

    fn small_len(&self) -> u64 {
        (self.task.usual_len / SMALL_SEGMENT_ONE_IN).max(SEGMENT_BYTES_MIN)
    }

    fn deletion_segment_len(&self) -> u64 {
        let share = self.task.log.snapshot_bytes / DELETION_SEGMENT_ONE_IN;
        // A power of two changes rarely, and so does the reserve.
        self.small_len().max(1 << share.max(1).ilog2())
    }

    fn reserve_sizes(&self, growth_bytes: u64) -> ReserveSizes {
        ReserveSizes {
            snapshot_bytes: self.task.log.snapshot_bytes + growth_bytes,
            deletion_bytes: DELETION_SEGMENTS_RESERVED * self.deletion_segment_len(),
        }
    }
}
