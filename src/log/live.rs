//! The log of a running shard: what is written and synced, and when to do more of either.
//!
//! Times here are monotonic milliseconds, so a wall clock that jumps cannot delay a sync.

use std::collections::VecDeque;
use std::sync::Arc;

use super::recent::Recent;
use super::segment::SegmentLink;
use super::supply::{LogState, Supply};
use super::sync::SMALL_WRITE_BYTES;
use super::writer::{Write, Writer, room_for};
use super::{
    DataDir, Pins, Position, Reclaim, Result, ResumePlan, SegmentDone, SegmentJob, SpaceReport,
    StorageError, SyncDone, SyncJob, SyncPoint, SyncProgress,
};
use crate::record::{Record, RecordKind};

/// This much unsynced log starts a sync under every profile, to keep each one short.
const EAGER_SYNC_BYTES: u64 = 16 << 20;
/// With this much unsynced log, writers wait.
const UNSYNCED_BYTES_MAX: u64 = 256 << 20;
/// How long the log must have been quiet to get a frame that is only a witness.
const IDLE_MS: u64 = 20;

#[derive(Clone, Copy)]
pub struct LogSettings {
    pub segment_bytes: u64,
    /// Whether replies wait for the sync. The write is then left to the sync job too.
    pub syncs_each_write: bool,
    /// How long a written record may stay unsynced.
    pub loss_window_ms: Option<u64>,
    pub reclaim: Reclaim,
}

/// Why a record cannot be appended.
pub enum ReserveError<'l> {
    /// The next segment is on its way, or a checkpoint is about to free space for it.
    Transient,
    Persistent(&'l StorageError),
}

pub struct Log {
    settings: LogSettings,

    /// `None` only if the server started on a full disk.
    writer: Option<Writer>,
    /// Its segment is of an earlier generation, and takes no more records.
    is_writer_outdated: bool,
    supply: Supply,
    /// Ended segments that the manifest does not show as sealed, with the byte count at their end.
    ended: VecDeque<(SegmentLink, u64)>,

    last_time_micros: u64,
    /// Writes that the next `flush` carries out or passes on.
    pending: Vec<Write>,
    /// Taken from the writer.
    framed: SyncPoint,
    /// The last record that the kernel has.
    written: u64,
    synced: SyncPoint,
    /// The last record that a bare witness or the manifest vouches for.
    witnessed: u64,
    last_write_ms: u64,

    /// What has been flushed since the last sync job, and when the first of it was.
    next_sync: Option<(SyncJob, u64)>,
    /// For each running sync job, the byte count that it covers and the time of its first write.
    running_syncs: VecDeque<(u64, u64)>,
    /// A record that someone waits to see synced.
    awaited: u64,
    /// Replies wait for the next sync although the profile does not say so.
    is_pressed: bool,
    /// Only once a replica has asked for it.
    recent: Option<Recent>,
    is_behind: bool,
    pub sync_count: u64,
    /// A write or sync failed. What is on disk is then unknown, so this is final.
    failure: Option<StorageError>,
}

impl Log {
    /// Goes on from a recovered log, whose next snapshot may take `snapshot_bytes`. If not even a
    /// small segment fits on the disk, that is put off, and writes are refused.
    pub fn resume(
        dir: Arc<DataDir>,
        shard: usize,
        settings: LogSettings,
        resume: ResumePlan,
        last: Position,
        snapshot_bytes: u64,
    ) -> Result<Self> {
        let (supply, writer) = Supply::open(dir, shard, settings, resume, snapshot_bytes)?;
        let point = SyncPoint {
            position: last,
            bytes: 0,
        };
        Ok(Self {
            settings,
            writer,
            is_writer_outdated: false,
            supply,
            ended: VecDeque::new(),
            last_time_micros: last.time_micros,
            pending: Vec::new(),
            framed: point,
            written: last.point.sequence,
            synced: point,
            witnessed: last.point.sequence,
            last_write_ms: 0,
            next_sync: None,
            running_syncs: VecDeque::new(),
            awaited: 0,
            is_pressed: false,
            recent: None,
            is_behind: false,
            sync_count: 0,
            failure: None,
        })
    }

    pub fn dir(&self) -> &Arc<DataDir> {
        self.supply.dir()
    }

    pub fn shard(&self) -> usize {
        self.supply.shard()
    }

    pub fn pins(&self) -> &Pins {
        self.dir().pins(self.shard())
    }

    pub fn synced(&self) -> SyncPoint {
        self.synced
    }

    pub fn last_sequence(&self) -> u64 {
        (self.writer.as_ref()).map_or(self.framed.sequence(), |writer| writer.end().0)
    }

    /// How much log there is after a record: an estimate, and the part of that which is certain.
    pub fn bytes_after(&self, sequence: u64) -> (u64, u64) {
        let manifest = self.dir().manifest();
        let files = &manifest.shards[self.supply.shard()];
        let sealed = files.segments.iter().filter_map(|listing| listing.seal);
        let seals = sealed.chain(self.ended.iter().map(|(link, _)| link.seal));
        let ends = seals.map(|seal| (seal.last.sequence, seal.end));
        let (mut before, mut bytes, mut whole_bytes) = (files.retained_after, 0, 0);
        // The first segment may begin before the retained log does.
        let mut is_whole = sequence == 0;
        for (last, len) in ends.chain(self.writer.as_ref().map(Writer::end)) {
            // Within a segment, it takes all records to be of one size.
            if last > before.max(sequence) {
                bytes += len * (last - before.max(sequence)) / (last - before);
                whole_bytes += if is_whole { len } else { 0 };
            }
            is_whole = last >= sequence;
            before = before.max(last);
        }
        (bytes, whole_bytes)
    }

    /// The last record that replies may reflect.
    #[inline]
    pub fn released(&self) -> u64 {
        if self.settings.syncs_each_write {
            self.synced.sequence()
        } else {
            self.written
        }
    }

    /// Counts from start-up.
    #[inline]
    pub fn appended_bytes(&self) -> u64 {
        self.framed.bytes + self.writer.as_ref().map_or(0, Writer::pending_bytes) as u64
    }

    #[inline]
    pub fn failure(&self) -> Option<&StorageError> {
        self.failure.as_ref()
    }

    /// Why the log cannot be written at all, if that is so.
    pub fn unwritable_cause(&self) -> Option<&StorageError> {
        self.last_error()
            .filter(|_| self.failure.is_some() || self.writer.is_none())
    }

    /// Why writes are refused, or will be when the current segment is full.
    pub fn last_error(&self) -> Option<&StorageError> {
        self.failure().or(self.supply.lasting_failure())
    }

    /// What the last segment job has found out about the space on the volume.
    #[inline]
    pub fn space_report(&self) -> SpaceReport {
        self.supply.space_report()
    }

    /// Whether that, and the snapshot reserve, have been renewed since the last checkpoint.
    #[inline]
    pub fn is_space_report_fresh(&self) -> bool {
        self.supply.is_up_to_date()
    }

    /// How much can be appended to the segments that are already allocated.
    pub fn allocated_bytes(&self) -> u64 {
        self.writer.as_ref().map_or(0, Writer::room) + self.supply.spare_len()
    }

    /// What the next manifest should record.
    pub fn progress(&self) -> SyncProgress {
        let ends = self.ended.iter();
        let synced_ends = ends.filter(|(_, bytes)| *bytes <= self.synced.bytes);
        SyncProgress {
            synced: self.synced.sequence(),
            seals: synced_ends.map(|(link, _)| (link.id, link.seal)).collect(),
        }
    }

    /// Whether writers must wait for a sync to finish.
    #[inline]
    pub fn needs_backpressure(&self) -> bool {
        self.is_behind || self.appended_bytes() - self.synced.bytes > UNSYNCED_BYTES_MAX
    }

    /// Makes sure that up to two records with `op_bytes` of ops between them can be appended. On a
    /// full volume that depends on their `kind`, which is asked for only then.
    #[inline]
    pub fn reserve(
        &mut self,
        op_bytes: usize,
        kind: impl FnOnce() -> RecordKind,
    ) -> std::result::Result<(), ReserveError<'_>> {
        let room = room_for(op_bytes);
        if self.failure.is_none() && self.supply.covers_growth() && self.has_room(room) {
            return Ok(());
        }
        let kind = self.supply.is_failing().then(kind);
        self.reserve_slowly(room, kind.unwrap_or(RecordKind::Addition))
    }

    #[inline]
    fn has_room(&self, room: u64) -> bool {
        !self.is_writer_outdated && self.writer.as_ref().is_some_and(|it| it.room() >= room)
    }

    #[cold]
    fn reserve_slowly(
        &mut self,
        room: u64,
        kind: RecordKind,
    ) -> std::result::Result<(), ReserveError<'_>> {
        let is_deletion = kind > RecordKind::Addition;
        let may_append = self.failure.is_none() && (is_deletion || self.supply.covers_growth());
        if may_append && (self.has_room(room) || self.rotate(room)) {
            return Ok(());
        }
        if is_deletion && self.failure.is_none() && self.supply.request_for_deletion(room, kind) {
            return Err(ReserveError::Transient);
        }
        Err(self
            .last_error()
            .map_or(ReserveError::Transient, ReserveError::Persistent))
    }

    pub fn end_segment(&mut self) {
        self.is_writer_outdated = self.writer.is_some();
    }

    pub fn has_running_jobs(&self) -> bool {
        self.supply.has_job_out() || (!self.running_syncs.is_empty() && self.failure.is_none())
    }

    /// Moves on to a segment that has `room`, if one is ready.
    fn rotate(&mut self, room: u64) -> bool {
        let Some(segment) = self.supply.take(room) else {
            return false;
        };
        self.is_writer_outdated = false;
        let link = self.take_frames();
        self.ended.push_back((link, self.framed.bytes));
        self.writer = Some(Writer::open(
            segment,
            self.dir().generation(),
            link,
            self.synced.sequence(),
        ));
        true
    }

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

    /// As [`Recent::between`].
    pub fn recent_records(&mut self, sent: u64, last: u64) -> Option<&[u8]> {
        self.recent.get_or_insert_default().between(sent, last)
    }

    /// Has all records so far synced at once, and in the way that is quickest for a few.
    pub fn sync_now(&mut self) {
        self.is_pressed |=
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

    /// Brings the sync of record `sequence` forward, and says whether that is news.
    pub fn request_sync(&mut self, sequence: u64) -> bool {
        let is_news = sequence > self.awaited;
        self.awaited = self.awaited.max(sequence);
        is_news
    }

    /// Writes what has been appended, and starts a sync if one is due.
    pub fn flush(&mut self, now_ms: u64) -> Option<SyncJob> {
        if self.failure.is_some() {
            return None;
        }
        if now_ms >= self.last_write_ms + IDLE_MS {
            self.add_witness();
        }
        self.write_pending(now_ms);

        let unsynced_since = self
            .running_syncs
            .front()
            .map(|sync| sync.1)
            .or(self.next_sync.as_ref().map(|sync| sync.1));
        let age_and_window = unsynced_since
            .map(|since| now_ms - since)
            .zip(self.settings.loss_window_ms);
        // Past the window, more writes would only add to what a power cut can take.
        self.is_behind = age_and_window.is_some_and(|(age, window)| age > window);
        // A sync starts halfway through the window, so that it can end within it.
        let is_due = age_and_window.is_some_and(|(age, window)| age >= window / 2)
            || self.awaited > self.synced.sequence()
            || self.framed.bytes - self.synced.bytes >= EAGER_SYNC_BYTES;
        if self.settings.syncs_each_write || (is_due && self.running_syncs.is_empty()) {
            return self.start_sync();
        }
        None
    }

    /// Lets the log say that its last record is synced. `room_for` leaves room for one such frame.
    fn add_witness(&mut self) {
        let synced = self.synced.sequence();
        if let Some(writer) = &mut self.writer
            && writer.pending_bytes() == 0
            && self.framed.sequence() == synced
            && self.witnessed < synced
        {
            writer.open_frame();
            self.witnessed = synced;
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
        self.pending
            .iter()
            .for_each(|write| job.include(&write.segment));
        if self.settings.syncs_each_write {
            return job.writes.append(&mut self.pending);
        }
        let is_pressed = self.is_pressed;
        let written = self.pending.drain(..).try_for_each(|write| {
            write.carry_out()?;
            match is_pressed && write.bytes.len() <= SMALL_WRITE_BYTES {
                true => (write.segment).zero_ahead(write.offset + write.bytes.len() as u64),
                false => Ok(()),
            }
        });
        match written {
            Ok(()) => self.written = self.framed.sequence(),
            Err(error) => self.fail(error),
        }
    }

    fn start_sync(&mut self) -> Option<SyncJob> {
        let (mut job, since_ms) = self.next_sync.take()?;
        if std::mem::take(&mut self.is_pressed) {
            job.pressed_bytes = (job.covers.bytes - self.synced.bytes) as usize;
        }
        self.running_syncs.push_back((job.covers.bytes, since_ms));
        Some(job)
    }

    pub fn finish_sync(&mut self, done: SyncDone) {
        match done.result {
            // It says nothing of the pages that the failed one dropped.
            _ if self.failure.is_some() => {}
            Err(error) => self.fail(error),
            Ok(point) => {
                self.synced = point;
                self.sync_count += 1;
                self.dir().note_synced(self.shard(), point.sequence());
                self.running_syncs.retain(|(bytes, _)| *bytes > point.bytes);
                self.writer.as_mut().expect("the log is open").witness = point.sequence();
            }
        }
    }

    pub fn fail(&mut self, error: StorageError) {
        tracing::error!("{error}; no write is taken until the server is restarted");
        self.next_sync = None;
        self.failure.get_or_insert(error);
    }

    /// `snapshot_bytes` is the most that a snapshot of the data as it is now would take.
    pub fn segment_job(&mut self, now_ms: u64, snapshot_bytes: u64) -> Option<SegmentJob> {
        self.supply.report();
        if self.failure.is_some() || !self.supply.is_job_due(now_ms) {
            return None;
        }
        let state = LogState {
            progress: self.progress(),
            open_segment: self.writer.as_ref().map(|it| it.segment().clone()),
            allocated_bytes: self.allocated_bytes(),
            snapshot_bytes,
        };
        Some(self.supply.job(now_ms, state))
    }

    pub fn finish_segment(&mut self, done: SegmentDone, now_ms: u64) {
        match self.supply.finish(done, now_ms) {
            Ok((recorded_seals, first_writer)) => {
                self.ended.drain(..recorded_seals);
                self.writer = self.writer.take().or(first_writer);
            }
            // The sync of that segment has failed for the same reason.
            Err(_) if self.failure.is_some() => {}
            Err(error) => self.fail(error),
        }
    }

    /// Makes all records durable and witnessed. No sync or segment job may be running.
    pub fn close(mut self) -> Result {
        for _records_then_witness in 0..2 {
            if self.failure.is_none() {
                self.add_witness();
                self.write_pending(0);
            }
            if let Some(job) = self.start_sync() {
                self.finish_sync(job.run());
            }
        }
        let progress = self.progress();
        self.failure.map_or(Ok(()), Err)?;
        // The records are safe without it: the manifest is only a second witness.
        if let Err(error) = self.supply.close(&progress) {
            tracing::warn!("{error}");
        }
        Ok(())
    }
}
