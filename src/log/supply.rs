//! Keeps a segment ready ahead of the log, so that a full disk shows before anything is applied.
//!
//! This is the part on the serving thread, which decides when a [`SegmentJob`] is due and what its
//! result means for writers.

use std::sync::Arc;

use super::segment::{FRAMES_AT, WritableSegment};
use super::segment_job::{Deletion, Stock, Task};
use super::writer::Writer;
use super::{
    DataDir, LogSettings, Result, ResumePlan, SegmentDone, SegmentJob, SpaceReport, StorageError,
    SyncProgress,
};
use crate::record::RecordKind;

const RETRY_MS: u64 = 250;
/// A job runs this often although no segment is needed. Each one makes the manifest vouch for what
/// was synced when the one before it started, so the manifest is at most twice this far behind.
const UPKEEP_MS: u64 = 500;

/// What a job needs to know of the running log.
pub struct LogState {
    pub progress: SyncProgress,
    pub open_segment: Option<WritableSegment>,
    /// How much can be appended to the open segment and the spare.
    pub allocated_bytes: u64,
    /// The most that a snapshot of the data as it is now would take.
    pub snapshot_bytes: u64,
}

/// The source of one shard's segments.
pub struct Supply {
    dir: Arc<DataDir>,
    shard: usize,
    settings: LogSettings,
    /// `None` while a job is replacing it.
    stock: Option<Stock>,
    has_job_out: bool,
    /// The length of segment that a waiting record needs.
    wanted_len: u64,
    /// A deletion that waits for a segment, which may come out of the deletion reserve.
    deletion: Option<Deletion>,
    /// A deletion for which the last job has found no segment.
    refused_deletion: Option<Deletion>,
    /// Whether the snapshot reserve has room for all the data that the allocated segments can add.
    covers_growth: bool,
    /// Why the last job failed.
    failure: Option<StorageError>,
    /// Files have been removed, and their space is expected back until this time.
    awaits_space_until_ms: u64,
    is_awaiting_space: bool,
    /// Whether the server's log has said that writes are refused.
    has_reported_failure: bool,
    space_report: SpaceReport,
    /// `None` until a job has run while the shard serves.
    last_job_ms: Option<u64>,
    /// The directory's count of checkpoints when the last finished job started.
    checkpoints_seen: u64,
    /// The last synced record when the last job started.
    synced_at_last_job: u64,
}

impl Supply {
    /// Also gives the writer for the first segment, unless the disk has no room for one at all.
    pub fn open(
        dir: Arc<DataDir>,
        shard: usize,
        settings: LogSettings,
        resume: ResumePlan,
        snapshot_bytes: u64,
    ) -> Result<(Self, Option<Writer>)> {
        dir.remove_strays(shard)?;
        // Their space is what lets the server start on a volume that has filled up meanwhile.
        dir.disk_budget().remove_reserves(&*dir.disk, shard)?;
        let mut supply = Self {
            checkpoints_seen: dir.disk_budget().checkpoint_count(),
            dir,
            shard,
            settings,
            stock: Some(Stock::Recovered(Box::new(resume))),
            has_job_out: false,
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
        let mut job = supply.job(0, state);
        // No history is dropped yet, since the shards have not all said what their consumers pin.
        job.task.reclaim = None;
        let (_, writer) = supply.finish(job.run(), 0)?;
        supply.last_job_ms = None;
        match (&supply.failure, &supply.stock) {
            (Some(error), _) if !error.is_disk_full() => return Err(error.clone()),
            (_, Some(Stock::Recovered(resume))) => resume.sync_in_place(&supply.dir)?,
            _ => {}
        }
        Ok((supply, writer))
    }

    pub fn dir(&self) -> &Arc<DataDir> {
        &self.dir
    }

    pub fn shard(&self) -> usize {
        self.shard
    }

    pub fn has_job_out(&self) -> bool {
        self.has_job_out
    }

    #[inline]
    pub fn space_report(&self) -> SpaceReport {
        self.space_report
    }

    #[inline]
    pub fn covers_growth(&self) -> bool {
        self.covers_growth
    }

    /// Whether a job has looked after the space since the last checkpoint of any shard.
    #[inline]
    pub fn is_up_to_date(&self) -> bool {
        self.dir.disk_budget().checkpoint_count() == self.checkpoints_seen
    }

    pub fn is_failing(&self) -> bool {
        self.failure.is_some()
    }

    fn spare(&self) -> Option<&WritableSegment> {
        self.stock.as_ref().and_then(Stock::spare)
    }

    pub fn spare_len(&self) -> u64 {
        self.spare().map_or(0, |spare| spare.listing.len)
    }

    /// Why the last job failed, unless it lacked space that is about to be freed.
    pub fn lasting_failure(&self) -> Option<&StorageError> {
        let space = self.dir.disk_budget();
        let may_pass = |error: &StorageError| {
            error.is_disk_full()
                && (self.is_awaiting_space || space.can_any_shard_free() || !self.is_up_to_date())
        };
        self.failure.as_ref().filter(|error| !may_pass(error))
    }

    /// The spare segment, if it has `room`. If not, the next job makes one that has.
    pub fn take(&mut self, room: u64) -> Option<WritableSegment> {
        let len = FRAMES_AT + room;
        let taken = match &mut self.stock {
            Some(Stock::Spare(spare)) => spare.take_if(|spare| spare.listing.len >= len),
            _ => None,
        };
        self.wanted_len = if taken.is_some() {
            0
        } else {
            self.wanted_len.max(len)
        };
        taken
    }

    /// Asks for a segment with `room` out of the deletion reserve. Says whether there is a chance.
    pub fn request_for_deletion(&mut self, room: u64, kind: RecordKind) -> bool {
        let request = Deletion {
            len: FRAMES_AT + room,
            is_flush: kind == RecordKind::Flush,
        };
        let is_hopeless = |refused: Deletion| {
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
        let rest_ms = match self.failure {
            Some(_) if self.deletion.is_none() => RETRY_MS,
            _ if self.needs_segment() || self.deletion.is_some() => 0,
            _ => UPKEEP_MS,
        };
        !self.has_job_out
            && (self.last_job_ms.is_none_or(|last| now_ms >= last + rest_ms)
                || !self.is_up_to_date())
    }

    pub fn job(&mut self, now_ms: u64, log: LogState) -> SegmentJob {
        let synced = log.progress.synced;
        // A spare that stays can be taken while the job is out.
        let needs_segment = self.needs_segment();
        let task = Task {
            stock: self.stock.take_if(|_| needs_segment),
            usual_len: self.settings.segment_bytes,
            wanted_len: self.wanted_len,
            deletion: self.deletion,
            spare: self.spare().cloned(),
            witness_min: std::mem::replace(&mut self.synced_at_last_job, synced),
            reclaim: (now_ms >= self.awaits_space_until_ms).then_some(self.settings.reclaim),
            checkpoints_seen: self.dir.disk_budget().checkpoint_count(),
            log,
        };
        self.has_job_out = true;
        self.last_job_ms = Some(now_ms);
        SegmentJob::new(self.dir.clone(), self.shard, task)
    }

    /// Gives how many of the log's seals the manifest now records, and the first writer if the job
    /// has made that. An error means that the log can no longer be written.
    pub fn finish(&mut self, done: SegmentDone, now_ms: u64) -> Result<(usize, Option<Writer>)> {
        let SegmentDone { task, outcome } = done;
        let was_short = self.is_short();
        self.has_job_out = false;
        self.checkpoints_seen = task.checkpoints_seen;
        self.failure = outcome.failure;
        self.covers_growth = outcome.covers_growth;
        self.space_report = outcome.space_report;
        if task.stock.is_some() {
            self.stock = task.stock;
            self.wanted_len = 0;
        }
        self.deletion = None;
        self.refused_deletion = task.deletion.filter(|it| self.spare_len() < it.len);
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
            None => Ok((outcome.recorded_seals, outcome.writer.map(|it| *it))),
        }
    }

    /// Tells the server's log when writes begin to be refused, and when they are taken again.
    #[inline]
    pub fn report(&mut self) {
        if self.failure.is_none() {
            if std::mem::take(&mut self.has_reported_failure) {
                tracing::info!("the log has room again");
            }
        } else if !self.has_reported_failure
            && let Some(error) = self.lasting_failure()
        {
            tracing::error!("{error}; writes that do not fit are refused until there is room");
            self.has_reported_failure = true;
        }
    }

    /// Records how far the log has got, and gives the spare's space back. The reserves stay, so
    /// that the next start has room although another program has filled the volume.
    pub fn close(self, progress: &SyncProgress) -> Result {
        let Some(Stock::Spare(spare)) = self.stock else {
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
