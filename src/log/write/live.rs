//! `Log` is the log of a running shard. It tracks what is written and what is synced, and decides
//! when to write, to sync and to move on to the next segment.
//!
//! A record goes through these stages: `append` frames it in memory, `flush` writes it to the
//! kernel or hands it to a [`SyncJob`], and `finish_sync` notes that it is durable.
//!
//! Times here are monotonic milliseconds, so a wall clock that jumps cannot delay a sync.

use std::collections::VecDeque;
use std::sync::Arc;

use super::allocator::SegmentAllocator;
use super::recent::RecentRecords;
use super::restart::RestartedLog;
use super::resume::ResumePlan;
use super::segment_job::{LogState, SegmentDone, SegmentJob, SpaceReport};
use super::settings::LogSettings;
use super::sync::{SMALL_WRITE_BYTES, SyncDone, SyncJob, SyncPoint};
use super::writer::{SegmentWrite, SegmentWriter, room_for};
use crate::log::directory::data_dir::DataDir;
use crate::log::directory::pins::Pins;
use crate::log::error::{Result, StorageError};
use crate::log::format::position::Position;
use crate::log::format::segment::SegmentLink;
use crate::log::format::shard_files::SyncProgress;
use crate::record::{Record, RecordKind};

/// This much unsynced log starts a sync under every profile, to keep each sync short.
const EAGER_SYNC_BYTES: u64 = 16 << 20;
/// With this much unsynced log, writers wait.
const UNSYNCED_BYTES_MAX: u64 = 256 << 20;
/// After this long without a write, the log gets an empty frame with only a synced position.
const IDLE_MS: u64 = 20;

/// `ReserveError` says why a record cannot be appended.
pub enum ReserveError<'l> {
    /// The next segment is being made, or a checkpoint is about to free space for it. The caller
    /// should try again.
    Transient,
    /// The write must be refused, because of this error.
    Persistent(&'l StorageError),
}

/// `Mode` says how far the log has been stopped for a restart in new files.
#[derive(Clone, Copy, PartialEq)]
enum Mode {
    Running,
    /// The log takes no record, and syncs those that it has.
    Draining,
    /// The log takes no record, and touches no file.
    Suspended,
}

/// `Log` is the write-ahead log of a running shard. It never syncs on the caller's thread, except
/// when it is opened and closed: it returns jobs for the caller to run, and takes their results.
pub struct Log {
    settings: LogSettings,

    /// The writer of the open segment. It is `None` only if the server started on a full disk.
    writer: Option<SegmentWriter>,
    /// Whether the open segment belongs to an earlier generation, and so takes no more records.
    is_writer_outdated: bool,
    allocator: SegmentAllocator,
    /// The ended segments that the manifest does not yet show as sealed, each with the log's byte
    /// count at its end.
    ended: VecDeque<(SegmentLink, u64)>,

    last_time_micros: u64,
    /// The writes that the next `flush` executes or hands to a sync job.
    pending: Vec<SegmentWrite>,
    /// The end of the frames that have been taken from the writer.
    framed: SyncPoint,
    /// The last record that has been written to the kernel.
    written: u64,
    synced: SyncPoint,
    /// The last record that an empty frame or the manifest shows as synced.
    known_synced: u64,
    last_write_ms: u64,

    /// The sync job for what has been flushed since the last one, and the time of its first write.
    next_sync: Option<(SyncJob, u64)>,
    /// For each running sync job, the byte count that it covers and the time of its first write.
    running_syncs: VecDeque<(u64, u64)>,
    /// The last record whose sync has been requested.
    requested_sync: u64,
    /// Whether replies wait for the next sync, although the profile does not require that.
    is_sync_urgent: bool,
    /// The last records, which are kept only once a replica has asked for them.
    recent: Option<RecentRecords>,
    /// Whether a record has stayed unsynced for longer than the loss window.
    is_behind: bool,
    pub sync_count: u64,
    mode: Mode,
    /// The error which says that a segment in use has been deleted or moved. No record becomes
    /// durable then, until the log is restarted.
    removal: Option<StorageError>,
    /// Why writes are refused: a write or a sync has failed, or a restart has.
    failure: Option<StorageError>,
    /// Whether a write or a sync has failed. What is on disk is then unknown, so nothing ends that.
    is_failure_final: bool,
}

impl Log {
    /// Opens a recovered log for writing. Its next snapshot may take `snapshot_bytes`. If not even
    /// a small segment fits on the disk, the log opens without one, and refuses writes until it has
    /// one.
    pub fn resume(
        dir: Arc<DataDir>,
        shard: usize,
        settings: LogSettings,
        resume: ResumePlan,
        last: Position,
        snapshot_bytes: u64,
    ) -> Result<Self> {
        let (allocator, writer) =
            SegmentAllocator::open(dir, shard, settings, resume, snapshot_bytes)?;
        let point = SyncPoint {
            position: last,
            bytes: 0,
        };
        Ok(Self {
            settings,
            writer,
            is_writer_outdated: false,
            allocator,
            ended: VecDeque::new(),
            last_time_micros: last.time_micros,
            pending: Vec::new(),
            framed: point,
            written: last.point.sequence,
            synced: point,
            known_synced: last.point.sequence,
            last_write_ms: 0,
            next_sync: None,
            running_syncs: VecDeque::new(),
            requested_sync: 0,
            is_sync_urgent: false,
            recent: None,
            is_behind: false,
            sync_count: 0,
            mode: Mode::Running,
            removal: None,
            failure: None,
            is_failure_final: false,
        })
    }

    pub fn dir(&self) -> &Arc<DataDir> {
        self.allocator.dir()
    }

    pub fn shard(&self) -> usize {
        self.allocator.shard()
    }

    pub fn pins(&self) -> &Pins {
        self.dir().pins(self.shard())
    }

    pub fn synced(&self) -> SyncPoint {
        self.synced
    }

    pub fn last_sequence(&self) -> u64 {
        self.writer
            .as_ref()
            .map_or(self.framed.sequence(), |writer| writer.end().0)
    }

    /// Returns an estimate of the size of the log after a record, and the part of the estimate that
    /// is certain because it consists of whole segments.
    pub fn bytes_after(&self, sequence: u64) -> (u64, u64) {
        let manifest = self.dir().manifest();
        let files = &manifest.shards[self.allocator.shard()];
        let sealed = files.segments.iter().filter_map(|listing| listing.seal);
        let seals = sealed.chain(self.ended.iter().map(|(link, _)| link.seal));
        let ends = seals.map(|seal| (seal.last.sequence, seal.end));
        let mut before = files.retained_after;
        let mut bytes = 0;
        let mut whole_bytes = 0;
        // The first segment may begin before the retained log does.
        let mut is_whole = sequence == 0;
        for (last, len) in ends.chain(self.writer.as_ref().map(SegmentWriter::end)) {
            // The estimate assumes that all records in a segment have the same size.
            if last > before.max(sequence) {
                bytes += len * (last - before.max(sequence)) / (last - before);
                whole_bytes += if is_whole { len } else { 0 };
            }
            is_whole = last >= sequence;
            before = before.max(last);
        }
        (bytes, whole_bytes)
    }

    /// Returns the last record that replies may reflect.
    #[inline]
    pub fn released(&self) -> u64 {
        if self.settings.syncs_each_write {
            self.synced.sequence()
        } else {
            self.written
        }
    }

    /// Returns the number of bytes appended since start-up.
    #[inline]
    pub fn appended_bytes(&self) -> u64 {
        self.framed.bytes + self.writer.as_ref().map_or(0, SegmentWriter::pending_bytes) as u64
    }

    /// Returns the error of a failed write, sync or restart.
    #[inline]
    pub fn failure(&self) -> Option<&StorageError> {
        self.failure.as_ref()
    }

    /// Returns why the log cannot be written at all, not even for deletions, if that is so.
    pub fn unwritable_cause(&self) -> Option<&StorageError> {
        self.last_error()
            .filter(|_| self.failure.is_some() || self.writer.is_none())
    }

    /// Returns why writes are refused, or will be once the open segment is full.
    pub fn last_error(&self) -> Option<&StorageError> {
        self.failure().or(self.allocator.persistent_failure())
    }

    /// Returns what the last segment job found out about the space on the volume.
    #[inline]
    pub fn space_report(&self) -> SpaceReport {
        self.allocator.space_report()
    }

    /// Returns whether the space report and the snapshot reserve have been renewed since the last
    /// checkpoint.
    #[inline]
    pub fn is_space_report_fresh(&self) -> bool {
        self.allocator.is_up_to_date()
    }

    /// Returns how much can be appended to the segments that are already allocated.
    pub fn allocated_bytes(&self) -> u64 {
        self.writer.as_ref().map_or(0, SegmentWriter::room) + self.allocator.spare_len()
    }

    /// Returns what the next manifest should record.
    pub fn progress(&self) -> SyncProgress {
        let ends = self.ended.iter();
        let synced_ends = ends.filter(|(_, bytes)| *bytes <= self.synced.bytes);
        SyncProgress {
            synced: self.synced.sequence(),
            seals: synced_ends.map(|(link, _)| (link.id, link.seal)).collect(),
        }
    }

    /// Returns whether writers must wait for a sync or a restart to finish.
    #[inline]
    pub fn needs_backpressure(&self) -> bool {
        self.is_behind
            || self.mode != Mode::Running
            || self.appended_bytes() - self.synced.bytes > UNSYNCED_BYTES_MAX
    }

    /// Makes sure that up to two records with `op_bytes` of ops in all can be appended. On a full
    /// volume that depends on their `kind`, which is computed only then.
    #[inline]
    pub fn reserve(
        &mut self,
        op_bytes: usize,
        kind: impl FnOnce() -> RecordKind,
    ) -> std::result::Result<(), ReserveError<'_>> {
        let room = room_for(op_bytes);
        if self.failure.is_none() && self.allocator.covers_growth() && self.has_room(room) {
            return Ok(());
        }
        let kind = self.allocator.is_failing().then(kind);
        self.reserve_slowly(room, kind.unwrap_or(RecordKind::Addition))
    }

    #[inline]
    fn has_room(&self, room: u64) -> bool {
        !self.is_writer_outdated
            && self
                .writer
                .as_ref()
                .is_some_and(|writer| writer.room() >= room)
    }

    #[cold]
    fn reserve_slowly(
        &mut self,
        room: u64,
        kind: RecordKind,
    ) -> std::result::Result<(), ReserveError<'_>> {
        let is_deletion = kind > RecordKind::Addition;
        let may_append = self.failure.is_none() && (is_deletion || self.allocator.covers_growth());
        if may_append && (self.has_room(room) || self.rotate(room)) {
            return Ok(());
        }
        if is_deletion && self.failure.is_none() && self.allocator.request_for_deletion(room, kind)
        {
            return Err(ReserveError::Transient);
        }
        Err(self
            .last_error()
            .map_or(ReserveError::Transient, ReserveError::Persistent))
    }

    /// Makes the next record start a new segment, as it must after a change of generation.
    pub fn end_segment(&mut self) {
        self.is_writer_outdated = self.writer.is_some();
    }

    /// Returns whether a sync has started and has not ended.
    pub fn is_syncing(&self) -> bool {
        !self.running_syncs.is_empty() && self.failure.is_none()
    }

    pub fn has_running_jobs(&self) -> bool {
        self.allocator.is_job_running() || self.is_syncing()
    }

    /// Moves on to a segment that has `room`, and returns whether such a segment was ready.
    fn rotate(&mut self, room: u64) -> bool {
        let Some(segment) = self.allocator.take(room) else {
            return false;
        };
        self.is_writer_outdated = false;
        let link = self.take_frames();
        self.ended.push_back((link, self.framed.bytes));
        self.writer = Some(SegmentWriter::open(
            segment,
            self.dir().generation(),
            link,
            self.synced.sequence(),
        ));
        true
    }

    /// Frames a record in memory. The caller has made room for it with `reserve`.
    #[inline]
    pub fn append(&mut self, record: &Record) {
        self.writer
            .as_mut()
            .expect("room was reserved")
            .append(record);
        self.last_time_micros = record.time_micros;
        if let Some(recent) = &mut self.recent {
            recent.push(record);
        }
    }

    /// Returns the encoded records after `sent` up to `last`, if they are all still in memory. The
    /// first call starts keeping them.
    pub fn recent_records(&mut self, sent: u64, last: u64) -> Option<&[u8]> {
        self.recent.get_or_insert_default().between(sent, last)
    }

    /// Makes the next `flush` sync all records so far, in the way that is quickest for a few
    /// records.
    pub fn sync_now(&mut self) {
        self.is_sync_urgent |=
            self.request_sync(self.last_sequence()) && !self.settings.syncs_each_write;
    }

    fn take_frames(&mut self) -> SegmentLink {
        let (write, link) = self.writer.as_mut().expect("the log is open").take();
        let position = Position {
            point: link.seal.last,
            time_micros: self.last_time_micros,
        };
        self.framed = SyncPoint {
            position,
            bytes: self.framed.bytes + write.bytes.len() as u64,
        };
        if !write.bytes.is_empty() {
            self.pending.push(write);
        }
        link
    }

    /// Makes the next `flush` start the sync of record `sequence`, unless a sync is running.
    /// Returns whether that had not been requested yet.
    pub fn request_sync(&mut self, sequence: u64) -> bool {
        let is_new_request = sequence > self.requested_sync;
        self.requested_sync = self.requested_sync.max(sequence);
        is_new_request
    }

    pub fn requested_sync(&self) -> u64 {
        self.requested_sync
    }

    /// Writes what has been appended, and starts a sync if one is due.
    pub fn flush(&mut self, now_ms: u64) -> Option<SyncJob> {
        if self.failure.is_some() || self.mode == Mode::Suspended {
            return None;
        }
        if now_ms >= self.last_write_ms + IDLE_MS && self.mode == Mode::Running {
            self.add_synced_frame();
        }
        self.write_pending(now_ms);

        let unsynced_since = self
            .running_syncs
            .front()
            .map(|(_, since_ms)| *since_ms)
            .or(self.next_sync.as_ref().map(|(_, since_ms)| *since_ms));
        let age_and_window = unsynced_since
            .map(|since| now_ms - since)
            .zip(self.settings.loss_window_ms);
        // Past the window, more writes would only add to what a power cut can take.
        self.is_behind = age_and_window.is_some_and(|(age, window)| age > window);
        // A sync starts halfway through the window, so that it can end within it.
        let is_due = age_and_window.is_some_and(|(age, window)| age >= window / 2)
            || self.requested_sync > self.synced.sequence()
            || self.framed.bytes - self.synced.bytes >= EAGER_SYNC_BYTES;
        if self.settings.syncs_each_write || (is_due && self.running_syncs.is_empty()) {
            return self.start_sync();
        }
        None
    }

    /// Adds an empty frame which says that the last record is synced. `room_for` leaves room for
    /// one such frame.
    fn add_synced_frame(&mut self) {
        let synced = self.synced.sequence();
        if let Some(writer) = &mut self.writer
            && writer.pending_bytes() == 0
            && self.framed.sequence() == synced
            && self.known_synced < synced
        {
            writer.open_frame();
            self.known_synced = synced;
        }
    }

    fn write_pending(&mut self, now_ms: u64) {
        if self
            .writer
            .as_ref()
            .is_none_or(|writer| writer.pending_bytes() == 0)
        {
            return;
        }
        self.take_frames();
        self.last_write_ms = now_ms;
        let (job, _) = self
            .next_sync
            .get_or_insert_with(|| (SyncJob::default(), now_ms));
        job.covers = self.framed;
        for write in &self.pending {
            job.include(&write.segment);
        }
        if self.settings.syncs_each_write {
            job.writes.append(&mut self.pending);
            return;
        }
        let is_sync_urgent = self.is_sync_urgent;
        let written = self.pending.drain(..).try_for_each(|write| {
            write.execute()?;
            if is_sync_urgent && write.bytes.len() <= SMALL_WRITE_BYTES {
                let end = write.offset + write.bytes.len() as u64;
                write.segment.zero_ahead(end)?;
            }
            Ok(())
        });
        match written {
            Ok(()) => self.written = self.framed.sequence(),
            Err(error) => self.fail(error),
        }
    }

    fn start_sync(&mut self) -> Option<SyncJob> {
        let (mut job, since_ms) = self.next_sync.take()?;
        if std::mem::take(&mut self.is_sync_urgent) {
            job.urgent_bytes = (job.covers.bytes - self.synced.bytes) as usize;
        }
        self.running_syncs.push_back((job.covers.bytes, since_ms));
        Some(job)
    }

    /// Takes the result of a sync job. The records that the job covers are durable from here on.
    pub fn finish_sync(&mut self, done: SyncDone) {
        self.running_syncs
            .retain(|(bytes, _)| *bytes > done.covered_bytes);
        match done.result {
            // A later success says nothing about the pages that the failed sync dropped.
            _ if self.failure.is_some() => {}
            Err(error @ StorageError::Unusable { .. }) => self.note_removal(error),
            Err(error) => self.fail(error),
            Ok(_) if self.removal.is_some() => {}
            Ok(point) => {
                self.synced = point;
                self.sync_count += 1;
                self.dir().note_synced(self.shard(), point.sequence());
                self.writer
                    .as_mut()
                    .expect("the log is open")
                    .synced_sequence = point.sequence();
            }
        }
    }

    /// Stops the log for good: every later write is refused.
    pub fn fail(&mut self, error: StorageError) {
        tracing::error!("{error}; no write is taken until the server is restarted");
        self.next_sync = None;
        if !std::mem::replace(&mut self.is_failure_final, true) {
            self.failure = Some(error);
        }
    }

    fn note_removal(&mut self, error: StorageError) {
        self.mode = Mode::Suspended;
        self.removal.get_or_insert(error);
    }

    /// Returns a segment job if one is due. `snapshot_bytes` is the most that a snapshot of the
    /// current data would take.
    pub fn segment_job(&mut self, now_ms: u64, snapshot_bytes: u64) -> Option<SegmentJob> {
        self.allocator.report();
        if self.failure.is_some()
            || self.mode != Mode::Running
            || !self.allocator.is_job_due(now_ms)
        {
            return None;
        }
        let state = LogState {
            progress: self.progress(),
            open_segment: self.writer.as_ref().map(|writer| writer.segment().clone()),
            allocated_bytes: self.allocated_bytes(),
            snapshot_bytes,
        };
        Some(self.allocator.job(now_ms, state))
    }

    pub fn finish_segment(&mut self, done: SegmentDone, now_ms: u64) {
        match self.allocator.finish(done, now_ms) {
            Ok((recorded_seals, first_writer)) => {
                self.ended.drain(..recorded_seals);
                self.writer = self.writer.take().or(first_writer);
            }
            Err(error) => self.note_removal(error),
        }
    }

    /// Makes all records durable, and notes that in the log. No sync or segment job may be running.
    pub fn close(mut self) -> Result {
        // The first round syncs the records, and the second syncs the frame that says so.
        for _ in 0..2 {
            if self.failure.is_some() || self.removal.is_some() {
                break;
            }
            self.add_synced_frame();
            self.write_pending(0);
            if let Some(job) = self.start_sync() {
                self.finish_sync(job.run());
            }
        }
        let progress = self.progress();
        self.failure.or(self.removal).map_or(Ok(()), Err)?;
        // The records are safe even if this fails: the manifest only repeats what that frame says.
        if let Err(error) = self.allocator.close(&progress) {
            tracing::warn!("{error}");
        }
        Ok(())
    }
}

/// These methods restart the log in new files, after a snapshot of the data in memory.
impl Log {
    pub fn removal(&self) -> Option<&StorageError> {
        self.removal.as_ref()
    }

    pub fn is_failure_final(&self) -> bool {
        self.is_failure_final
    }

    /// Makes writers wait until `restart`. Returns the end of the log once no job is running, and
    /// all records are synced that still can be.
    pub fn poll_suspended(&mut self) -> Option<Position> {
        if self.mode != Mode::Suspended {
            self.mode = Mode::Draining;
            self.request_sync(self.last_sequence());
            if self.synced.sequence() < self.last_sequence() {
                return None;
            }
            self.mode = Mode::Suspended;
        }
        if self.allocator.is_job_running() || !self.running_syncs.is_empty() {
            return None;
        }
        if self.writer.is_some() {
            self.take_frames();
        }
        Some(self.framed.position)
    }

    /// Makes a suspended log refuse writes with `error`, instead of making them wait.
    pub fn refuse_until_restart(&mut self, error: StorageError) {
        if !self.is_failure_final {
            self.failure = Some(error);
        }
    }

    /// Goes on in the new segment. All records up to the snapshot are durable from here on.
    pub fn restart(&mut self, restarted: RestartedLog) {
        let position = restarted.snapshot.position;
        let sequence = position.point.sequence;
        if sequence != self.framed.sequence() {
            self.recent = None;
        }
        self.is_writer_outdated = restarted.generation != self.dir().generation();
        self.writer = Some(restarted.writer);
        self.allocator.forget_spare();
        self.ended.clear();
        self.pending.clear();
        self.next_sync = None;
        self.framed.position = position;
        self.synced = self.framed;
        self.written = sequence;
        self.known_synced = sequence;
        self.is_behind = false;
        self.mode = Mode::Running;
        self.removal = None;
        self.failure = None;
        self.dir().note_synced(self.shard(), sequence);
    }
}
