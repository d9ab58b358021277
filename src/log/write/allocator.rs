//! `SegmentAllocator` keeps a spare segment ready ahead of the log, so that a full disk is noticed
//! before a write is applied.
//!
//! The allocator runs on the shard's thread. It decides when a [`SegmentJob`] is due, and what the
//! job's result means for writers.

use std::sync::Arc;

use super::resume::ResumePlan;
use super::segment::WritableSegment;
use super::segment_job::{
    DeletionRequest, LogState, NextSegment, SegmentDone, SegmentJob, SegmentTask, SpaceReport,
};
use super::settings::LogSettings;
use super::writer::SegmentWriter;
use crate::log::directory::data_dir::DataDir;
use crate::log::error::{Result, StorageError};
use crate::log::format::segment::FRAMES_AT;
use crate::log::format::shard_files::SyncProgress;
use crate::record::RecordKind;

const RETRY_MS: u64 = 250;
/// A job runs this often even if no segment is needed. Each job makes the manifest record what was
/// synced when the previous job started, so the manifest is at most twice this far behind.
const UPKEEP_MS: u64 = 500;

/// A `SegmentAllocator` provides one shard's log with its segments.
pub struct SegmentAllocator {
    dir: Arc<DataDir>,
    shard: usize,
    settings: LogSettings,
    /// The next segment, or `None` while a job is replacing it.
    next_segment: Option<NextSegment>,
    is_job_running: bool,
    /// The length of segment that a waiting record needs.
    wanted_len: u64,
    /// A deletion that waits for a segment, which may come out of the deletion reserve.
    deletion: Option<DeletionRequest>,
    /// A deletion for which the last job has found no segment.
    refused_deletion: Option<DeletionRequest>,
    /// Whether the snapshot reserve has room for all the data that the allocated segments can add.
    covers_growth: bool,
    /// Why the last job failed.
    failure: Option<StorageError>,
    /// The time until which the space of removed files is expected to come back.
    awaits_space_until_ms: u64,
    is_awaiting_space: bool,
    /// Whether the server's log has said that writes are refused.
    has_reported_failure: bool,
    space_report: SpaceReport,
    /// When the last job started, or `None` until a job has run while the shard serves.
    last_job_ms: Option<u64>,
    /// The directory's count of checkpoints when the last finished job started.
    checkpoints_seen: u64,
    /// The last synced record when the last job started.
    synced_at_last_job: u64,
}

impl SegmentAllocator {
    /// Runs the first job on the caller's thread. Also returns the writer of the first segment,
    /// unless the disk has no room for any segment.
    pub fn open(
        dir: Arc<DataDir>,
        shard: usize,
        settings: LogSettings,
        resume: ResumePlan,
        snapshot_bytes: u64,
    ) -> Result<(Self, Option<SegmentWriter>)> {
        dir.remove_strays(shard)?;
        // The reserves' space is what lets the server start on a volume that has filled up
        // meanwhile.
        dir.disk_budget().remove_reserves(&*dir.disk, shard)?;
        let mut allocator = Self {
            checkpoints_seen: dir.disk_budget().checkpoint_count(),
            dir,
            shard,
            settings,
            next_segment: Some(NextSegment::Recovered(Box::new(resume))),
            is_job_running: false,
            wanted_len: 0,
            deletion: None,
            refused_deletion: None,
            covers_growth: false,
            failure: None,
            awaits_space_until_ms: 0,
            is_awaiting_space: false,
            has_reported_failure: false,
            space_report: SpaceReport::default(),
            last_job_ms: None,
            synced_at_last_job: 0,
        };
        let state = LogState {
            progress: SyncProgress::default(),
            open_segment: None,
            allocated_bytes: 0,
            snapshot_bytes,
        };
        let mut job = allocator.job(0, state);
        // No history is dropped yet, since the shards have not all said what their consumers pin.
        job.task.reclaim = None;
        let (_, writer) = allocator.finish(job.run(), 0)?;
        allocator.last_job_ms = None;
        match (&allocator.failure, &allocator.next_segment) {
            (Some(error), _) if !error.is_disk_full() => return Err(error.clone()),
            (_, Some(NextSegment::Recovered(resume))) => resume.sync_in_place(&allocator.dir)?,
            _ => {}
        }
        Ok((allocator, writer))
    }

    pub fn dir(&self) -> &Arc<DataDir> {
        &self.dir
    }

    pub fn shard(&self) -> usize {
        self.shard
    }

    pub fn is_job_running(&self) -> bool {
        self.is_job_running
    }

    #[inline]
    pub fn space_report(&self) -> SpaceReport {
        self.space_report
    }

    #[inline]
    pub fn covers_growth(&self) -> bool {
        self.covers_growth
    }

    /// Returns whether a job has checked the space since the last checkpoint of any shard.
    #[inline]
    pub fn is_up_to_date(&self) -> bool {
        self.dir.disk_budget().checkpoint_count() == self.checkpoints_seen
    }

    pub fn is_failing(&self) -> bool {
        self.failure.is_some()
    }

    fn spare(&self) -> Option<&WritableSegment> {
        self.next_segment.as_ref().and_then(NextSegment::spare)
    }

    pub fn spare_len(&self) -> u64 {
        self.spare().map_or(0, |spare| spare.listing.len)
    }

    /// Returns why the last job failed, unless it lacked space that is about to be freed.
    pub fn persistent_failure(&self) -> Option<&StorageError> {
        let space = self.dir.disk_budget();
        let is_transient = |error: &StorageError| {
            error.is_disk_full()
                && (self.is_awaiting_space || space.can_any_shard_free() || !self.is_up_to_date())
        };
        self.failure.as_ref().filter(|error| !is_transient(error))
    }

    /// Returns the spare segment if it has `room`. Otherwise the next job makes a spare that is
    /// large enough.
    pub fn take(&mut self, room: u64) -> Option<WritableSegment> {
        let len = FRAMES_AT + room;
        let taken = match &mut self.next_segment {
            Some(NextSegment::Spare(spare)) => spare.take_if(|spare| spare.listing.len >= len),
            _ => None,
        };
        self.wanted_len = if taken.is_some() {
            0
        } else {
            self.wanted_len.max(len)
        };
        taken
    }

    /// Asks for a segment with `room` out of the deletion reserve. Returns whether the request can
    /// succeed.
    pub fn request_for_deletion(&mut self, room: u64, kind: RecordKind) -> bool {
        let request = DeletionRequest {
            len: FRAMES_AT + room,
            is_flush: kind == RecordKind::Flush,
        };
        let is_hopeless = |refused: DeletionRequest| {
            request.len >= refused.len && (refused.is_flush || !request.is_flush)
        };
        let has_chance = self.is_short() && !self.refused_deletion.is_some_and(is_hopeless);
        // A waiting flush goes first, since it may be the only deletion that still fits.
        if has_chance && self.deletion.is_none_or(|waiting| !waiting.is_flush) {
            self.deletion = Some(request);
        }
        has_chance
    }

    fn is_short(&self) -> bool {
        self.failure
            .as_ref()
            .is_some_and(StorageError::is_disk_full)
    }

    fn needs_segment(&self) -> bool {
        let deletion_len = self.deletion.map_or(0, |deletion| deletion.len);
        self.spare_len() < self.wanted_len.max(deletion_len).max(1)
    }

    #[inline]
    pub fn is_job_due(&self, now_ms: u64) -> bool {
        let interval_ms = match self.failure {
            Some(_) if self.deletion.is_none() => RETRY_MS,
            _ if self.needs_segment() || self.deletion.is_some() => 0,
            _ => UPKEEP_MS,
        };
        !self.is_job_running
            && (self
                .last_job_ms
                .is_none_or(|last| now_ms >= last + interval_ms)
                || !self.is_up_to_date())
    }

    pub fn job(&mut self, now_ms: u64, log: LogState) -> SegmentJob {
        let synced = log.progress.synced;
        // A spare that stays with the allocator can be taken while the job runs.
        let needs_segment = self.needs_segment();
        let task = SegmentTask {
            next_segment: self.next_segment.take_if(|_| needs_segment),
            usual_len: self.settings.segment_bytes,
            wanted_len: self.wanted_len,
            deletion: self.deletion,
            spare: self.spare().cloned(),
            synced_min: std::mem::replace(&mut self.synced_at_last_job, synced),
            reclaim: (now_ms >= self.awaits_space_until_ms).then_some(self.settings.reclaim),
            checkpoints_seen: self.dir.disk_budget().checkpoint_count(),
            log,
        };
        self.is_job_running = true;
        self.last_job_ms = Some(now_ms);
        SegmentJob::new(self.dir.clone(), self.shard, task)
    }

    /// Takes the result of a job. Returns how many of the log's ended segments the manifest shows
    /// as sealed, and the first writer if the job has made it. An error means that the log cannot
    /// be written any more.
    pub fn finish(
        &mut self,
        done: SegmentDone,
        now_ms: u64,
    ) -> Result<(usize, Option<SegmentWriter>)> {
        let SegmentDone { task, outcome } = done;
        let was_short = self.is_short();
        self.is_job_running = false;
        self.checkpoints_seen = task.checkpoints_seen;
        self.failure = outcome.failure;
        self.covers_growth = outcome.covers_growth;
        self.space_report = outcome.space_report;
        if task.next_segment.is_some() {
            self.next_segment = task.next_segment;
            self.wanted_len = 0;
        }
        self.deletion = None;
        self.refused_deletion = task
            .deletion
            .filter(|deletion| self.spare_len() < deletion.len);
        if let Some(wait_ms) = outcome.space_expected_within_ms {
            self.awaits_space_until_ms = now_ms + wait_ms;
        }
        // A job that was not allowed to drop history has not shown that there is no room.
        self.is_awaiting_space = now_ms < self.awaits_space_until_ms || task.reclaim.is_none();
        if self.is_short() != was_short {
            self.dir.disk_budget().count_short_shard(!was_short);
        }
        match outcome.removal {
            Some(error) => Err(error),
            None => Ok((outcome.recorded_seals, outcome.writer.map(|writer| *writer))),
        }
    }

    /// Forgets the spare segment, which the manifest no longer lists. No job may be running.
    pub fn forget_spare(&mut self) {
        self.next_segment = Some(NextSegment::Spare(None));
        self.last_job_ms = None;
    }

    /// Logs a message when writes begin to be refused, and when they are accepted again.
    #[inline]
    pub fn report(&mut self) {
        if self.failure.is_none() {
            if std::mem::take(&mut self.has_reported_failure) {
                tracing::info!("the log has room again");
            }
        } else if !self.has_reported_failure
            && let Some(error) = self.persistent_failure()
        {
            tracing::error!("{error}; writes that do not fit are refused until there is room");
            self.has_reported_failure = true;
        }
    }

    /// Records how far the log is synced, and removes the spare segment. The reserves stay, so that
    /// the next start has room even if another program fills the volume.
    pub fn close(self, progress: &SyncProgress) -> Result {
        let Some(NextSegment::Spare(spare)) = self.next_segment else {
            return Ok(());
        };
        let spare = spare.map(|spare| spare.listing.id);
        self.dir.update(self.shard, None, |files| {
            files.note(progress);
            files.is_closed = true;
            files.segments.retain(|segment| Some(segment.id) != spare);
        })
    }
}
