//! A `ShardLog` numbers records, passes them to the log on disk, and knows what may be shown.
//!
//! A record becomes durable in three steps. `append` buffers it. `flush` writes the records of one
//! event-loop iteration and hands out a sync job. `complete` takes that job's result, and the
//! record is then on disk.
//!
//! `reply_state` holds each reply until its records are *released*. Under `always` that is when they
//! are on disk. Under the weaker profiles it is when they have been written. In a managed group they
//! must also have reached the commit point, so that enough replicas have them on disk.

use std::sync::Arc;

use super::error::{WriteError, misconf};
use super::history::History;
use super::jobs::{Job, JobResult};
use super::last_writes::LastWriteIndex;
use super::rescue::{DeferredRecords, RescueInput};
use super::storage::Storage;
use crate::clock::{Clock, JumpDetector};
use crate::commands::CommandError;
use crate::log::{self, DataDir, LogPoint, ReserveError, StorageError};
use crate::record::{Record, RecordKind};
use crate::shard::reply_state::ReplyState;
use crate::snapshot::RescueJob;

const NO_LOG: CommandError =
    CommandError::fixed("ERR nothing is stored under durability memory: see --durability");

/// A shard's sequence of records. Only the commit path can append to it.
#[derive(Default)]
pub struct ShardLog {
    last_sequence: u64,
    /// The last record that has changed anything that clients can see. Expiries and internal records
    /// do not, since a key is hidden from its deadline on.
    last_visible_write: u64,
    /// The last record that a managed group lets this shard show. It is `None` outside such a group.
    commit_point: Option<u64>,
    /// The size of all ops since the log was opened.
    op_bytes: u64,
    /// Each record says whether the wall clock has run steadily since the previous one.
    clock_jumps: JumpDetector,
    /// This is `None` under `memory`, where records are applied and then dropped.
    storage: Option<Storage>,
    /// The records that were applied while the log had no room. They are appended ahead of any
    /// other record.
    deferred: DeferredRecords,
    #[cfg(any(test, feature = "testing"))]
    refuses_writes: bool,
}

/// The figures of the log that `INFO` shows. They are all zero under `memory`.
#[derive(Default)]
pub struct LogStatus {
    pub recovered_records: u64,
    pub synced_sequence: u64,
    pub unsynced_bytes: u64,
    pub sync_count: u64,
    /// The reason why writes are refused, or soon will be.
    pub last_error: Option<String>,
    pub is_saving: bool,
    pub last_save_failed: bool,
    /// The Unix time of the last snapshot, in seconds.
    pub saved_at: Option<u64>,
    pub snapshot_sequence: u64,
    pub subscribers: usize,
}

/// These methods append records, for the commit path.
impl ShardLog {
    pub(super) fn new(storage: Option<Storage>) -> Self {
        let last_sequence = storage
            .as_ref()
            .map_or(0, |storage| storage.log.last_sequence());
        Self {
            last_sequence,
            last_visible_write: last_sequence,
            storage,
            ..Self::default()
        }
    }

    pub(super) fn storage_mut(&mut self) -> Option<&mut Storage> {
        self.storage.as_mut()
    }

    /// Fails while the disk is too far behind for a new write to begin. Asking before a handler
    /// runs saves running it again.
    #[inline]
    pub fn admit_writer(&self) -> Result<(), WriteError> {
        match &self.storage {
            Some(storage)
                if storage.checkpoints.is_out_of_replay_time()
                    && storage.log.failure().is_none() =>
            {
                Err(WriteError::Backpressure)
            }
            _ => self.admit_record(),
        }
    }

    /// Fails while the log is too far ahead of its syncs or its checkpoints.
    #[inline]
    fn admit_record(&self) -> Result<(), WriteError> {
        let Some(Storage {
            log, checkpoints, ..
        }) = &self.storage
        else {
            return Ok(());
        };
        let is_held = log.needs_backpressure() || checkpoints.holds_writers(log.appended_bytes());
        if is_held && log.failure().is_none() {
            Err(WriteError::Backpressure)
        } else {
            Ok(())
        }
    }

    /// Makes sure that records with `op_bytes` of ops in all can be appended. `kind` is called only
    /// on a full disk, which still takes deletions.
    #[inline]
    pub(super) fn reserve(
        &mut self,
        op_bytes: usize,
        kind: impl FnOnce() -> RecordKind,
    ) -> Result<(), WriteError> {
        if !self.deferred.is_empty() {
            self.append_deferred()?;
        }
        self.find_room(op_bytes, kind)
    }

    #[inline]
    fn find_room(
        &mut self,
        op_bytes: usize,
        kind: impl FnOnce() -> RecordKind,
    ) -> Result<(), WriteError> {
        #[cfg(any(test, feature = "testing"))]
        if self.refuses_writes {
            return Err(CommandError::fixed("MISCONF full").into());
        }
        self.admit_record()?;
        let Some(Storage { log, .. }) = &mut self.storage else {
            return Ok(());
        };
        // The surplus is for the headers of expiries that are split into several records.
        let op_bytes = op_bytes + op_bytes / 1024;
        log.reserve(op_bytes, kind)
            .map_err(|shortage| match shortage {
                ReserveError::Transient => WriteError::Backpressure,
                ReserveError::Persistent(cause) => misconf(cause).into(),
            })
    }

    /// Appends a record of this shard's own, for which there must be room.
    #[inline]
    pub(super) fn append(&mut self, ops: &[u8], now_micros: u64) {
        let is_steady = self.clock_jumps.check_steady();
        self.append_record(ops, now_micros, !is_steady && self.last_sequence > 0);
    }

    /// Appends a record of the primary. Its time is another machine's, so the next record of this
    /// shard's own follows a clock break.
    pub(super) fn append_replicated(&mut self, ops: &[u8], time_micros: u64, follows_break: bool) {
        self.clock_jumps.reset();
        self.append_record(ops, time_micros, follows_break);
    }

    /// Appends a record as soon as there is room. Returns the number that it has, or will have.
    pub(super) fn append_or_defer(&mut self, ops: &[u8], now_micros: u64) -> u64 {
        self.deferred.push_back((ops.into(), now_micros));
        self.try_append_deferred();
        self.last_sequence + self.deferred.len() as u64
    }

    fn try_append_deferred(&mut self) {
        // If there is no room, the next writer gets the same error.
        _ = self.append_deferred();
    }

    #[cold]
    fn append_deferred(&mut self) -> Result<(), WriteError> {
        while let Some(len) = self.deferred.front().map(|(ops, _)| ops.len()) {
            self.find_room(len, || RecordKind::Removal)?;
            let (ops, time_micros) = self.deferred.pop_front().expect("there is a first record");
            self.append(&ops, time_micros);
        }
        Ok(())
    }

    #[inline]
    fn append_record(&mut self, ops: &[u8], time_micros: u64, follows_clock_break: bool) {
        self.last_sequence += 1;
        self.op_bytes += ops.len() as u64;
        let Some(storage) = &mut self.storage else {
            return;
        };
        storage.log.append(&Record {
            sequence: self.last_sequence,
            time_micros,
            follows_clock_break,
            ops,
        });
        if let Some(last_writes) = &mut storage.last_writes {
            last_writes.insert(ops, self.last_sequence);
        }
    }

    /// Notes that the last record has changed something that clients can see.
    #[inline]
    pub(super) fn note_visible_write(&mut self) {
        self.last_visible_write = self.last_sequence;
    }

    /// Compares the two clocks, so that the next record can tell whether the wall clock jumped.
    #[inline]
    pub(in crate::shard) fn observe_clocks(&mut self, now_ms: u64, elapsed_ms: u64) {
        self.clock_jumps.observe(now_ms, elapsed_ms);
    }

    /// Makes every append fail as on a full disk, and returns the previous setting.
    #[cfg(any(test, feature = "testing"))]
    pub fn refuse_writes(&mut self, refuse: bool) -> bool {
        std::mem::replace(&mut self.refuses_writes, refuse)
    }
}

/// These methods make records durable, and tell which ones are.
impl ShardLog {
    /// Writes the buffered records, and starts the jobs that are due. `data_bytes` is the size of
    /// the data in memory. Returns whether this released or lost any record.
    pub(super) fn flush(
        &mut self,
        now_ms: u64,
        data_bytes: u64,
        start: &mut impl FnMut(Job),
    ) -> bool {
        if !self.deferred.is_empty() {
            self.try_append_deferred();
        }
        let Some(Storage {
            log,
            checkpoints,
            rescue,
            ..
        }) = &mut self.storage
        else {
            return false;
        };
        let before = (log.released(), log.failure().is_some());
        let checkpoint = if rescue.excludes_checkpoints() {
            None
        } else {
            checkpoints.poll(log, data_bytes, now_ms)
        };
        let snapshot_bytes = checkpoints.snapshot_bytes_max(log.appended_bytes(), data_bytes);
        let jobs = [
            log.flush(now_ms).map(Job::Sync),
            log.segment_job(now_ms, snapshot_bytes).map(Job::Segment),
            checkpoint.map(Job::Checkpoint),
        ];
        for job in jobs.into_iter().flatten() {
            start(job);
        }
        before != (log.released(), log.failure().is_some())
    }

    /// Returns the next job that deals with damaged or missing files, if one is due.
    #[inline]
    pub(super) fn poll_rescue(&mut self, elapsed_ms: u64, input: RescueInput) -> Option<RescueJob> {
        let storage = self.storage.as_mut()?;
        if !storage.rescue.is_due(&storage.log, elapsed_ms) {
            return None;
        }
        let last_change = storage.last_change();
        let Storage {
            log,
            checkpoints,
            rescue,
            ..
        } = storage;
        rescue.poll(log, checkpoints, &self.deferred, last_change, input)
    }

    /// Saves the data in memory on the caller's thread, if the files do not hold all of it. No sync,
    /// segment or rescue job may be running.
    pub(super) fn finish_rescue(&mut self, input: RescueInput) {
        let Some(storage) = &mut self.storage else {
            return;
        };
        // This sync lets the log be suspended at once, and shows whether its segment is still there.
        storage.log.request_sync(self.last_sequence);
        if let Some(job) = storage.log.flush(input.clock.elapsed_ms()) {
            storage.log.finish_sync(job.run());
        }
        storage.rescue.check_now();
        while let Some(job) = self.poll_rescue(input.clock.elapsed_ms(), input) {
            self.complete(JobResult::Rescue(job.run()), input.clock);
        }
    }

    /// Repeats a failed attempt to save the data in memory, in a new data directory if need be.
    pub fn retry_rescue(&mut self) {
        if let Some(storage) = &mut self.storage {
            storage.rescue.retry_anywhere();
        }
    }

    /// Takes the result of a job. The result of a sync is what makes records durable.
    pub(in crate::shard) fn complete(&mut self, result: JobResult, clock: &dyn Clock) {
        let Storage {
            log,
            checkpoints,
            rescue,
            ..
        } = self.storage.as_mut().expect("only a log starts jobs");
        match result {
            JobResult::Sync(done) => log.finish_sync(done),
            JobResult::Segment(done) => log.finish_segment(done, clock.elapsed_ms()),
            JobResult::Checkpoint(done) => {
                let failure = checkpoints.finish(done, clock);
                if let Some(damage) = failure.filter(StorageError::is_stored_damage) {
                    rescue.note_checkpoint_damage(damage);
                }
            }
            JobResult::Rescue(done) => {
                let saved_records =
                    rescue.finish(done, log, checkpoints, &mut self.deferred, clock);
                self.last_sequence += saved_records as u64;
            }
        }
    }

    /// Sets the commit point of a managed group, and returns whether it has changed.
    pub(in crate::shard) fn set_commit_point(&mut self, sequence: u64) -> bool {
        if let Some(storage) = &mut self.storage {
            let index = || LastWriteIndex::new(self.last_sequence);
            storage.last_writes.get_or_insert_with(index);
        }
        self.commit_point.replace(sequence) != Some(sequence)
    }

    /// Returns whether the group has committed record `sequence`, or the shard is in no managed group.
    #[inline]
    pub fn is_committed(&self, sequence: u64) -> bool {
        self.commit_point.is_none_or(|point| sequence <= point)
    }

    /// Returns the last record that replies may reflect.
    #[inline]
    pub fn released(&self) -> u64 {
        self.locally_released()
            .min(self.commit_point.unwrap_or(u64::MAX))
    }

    /// Returns what `released` would if it did not wait for replicas.
    #[inline]
    pub fn locally_released(&self) -> u64 {
        let storage = self.storage.as_ref();
        storage.map_or(self.last_sequence, |storage| storage.log.released())
    }

    /// Whether a reply or a message that depends on record `depends_on` may be sent.
    #[inline]
    pub fn reply_state(&self, depends_on: u64) -> ReplyState {
        match self.local_state(depends_on) {
            ReplyState::Released if !self.is_committed(depends_on) => ReplyState::Held,
            state => state,
        }
    }

    /// Returns what `reply_state` would if it did not wait for replicas.
    #[inline]
    pub fn local_state(&self, depends_on: u64) -> ReplyState {
        // A higher number is from before the log was replaced, and that log was synced when it closed.
        let depends_on = depends_on.min(self.last_sequence);
        match &self.storage {
            Some(Storage { log, .. }) if depends_on > log.released() => match log.failure() {
                Some(_) => ReplyState::Lost,
                None => ReplyState::Held,
            },
            _ => ReplyState::Released,
        }
    }

    /// Returns the record that must be released before a reply that reflects `sequence` is sent.
    /// Fails if the log has failed, so that the record will never be released.
    #[inline]
    pub fn needed_to_show(&self, sequence: u64) -> Result<u64, CommandError> {
        let Some(Storage {
            log, last_writes, ..
        }) = &self.storage
        else {
            return Ok(0);
        };
        match log.failure().filter(|_| sequence > log.released()) {
            None => Ok(sequence),
            Some(cause) if last_writes.is_some() => Err(misconf(cause)),
            // The weaker profiles never promised that what a read shows is on disk.
            Some(_) => Ok(0),
        }
    }

    /// Returns the record that a message must wait for. After a failure no record will be
    /// released, and a message must not wait for ever.
    #[inline]
    pub fn needed_for_messages(&self) -> u64 {
        self.needed_to_show(self.last_sequence).unwrap_or(0)
    }

    /// Returns a record that is no earlier than the last one to write any of `keys`.
    #[inline]
    pub fn last_write_to<'a>(&self, keys: impl Iterator<Item = &'a [u8]>) -> u64 {
        match &self.storage {
            Some(Storage {
                last_writes: Some(last_writes),
                ..
            }) if self.released() < self.last_sequence => last_writes.last_write_to(keys),
            _ => self.last_sequence,
        }
    }

    /// Returns the last record that is on disk, which is the last that may be read from the files.
    pub fn synced_sequence(&self) -> u64 {
        let storage = self.storage.as_ref();
        storage.map_or(0, |storage| storage.log.synced().sequence())
    }

    /// Returns whether record `sequence` is on disk, and if it is not, requests its sync.
    pub fn poll_sync(&mut self, sequence: u64) -> Result<bool, CommandError> {
        let Storage { log, .. } = self.storage.as_mut().ok_or(NO_LOG)?;
        if log.synced().sequence() >= sequence {
            return Ok(true);
        }
        log.request_sync(sequence);
        log.failure().map_or(Ok(false), |cause| Err(misconf(cause)))
    }

    /// Has the next `flush` sync all records so far. Returns false if it was going to anyway.
    pub fn request_sync(&mut self) -> bool {
        let storage = self.storage.as_mut();
        storage.is_some_and(|storage| storage.log.request_sync(self.last_sequence))
    }

    /// Returns the last record whose sync has been requested.
    pub fn requested_sync(&self) -> u64 {
        self.storage
            .as_ref()
            .map_or(0, |storage| storage.log.requested_sync())
    }

    /// Has all records so far synced as urgently as under `always`, because a reply waits for
    /// them, here or on the primary.
    pub fn sync_now(&mut self) {
        if let Some(storage) = &mut self.storage {
            storage.log.sync_now();
        }
    }

    /// Returns where the log ends once all of it is on disk, and until then requests a sync.
    /// Nothing may be adding records.
    pub fn poll_synced_end(&mut self) -> Result<Option<LogPoint>, CommandError> {
        let is_synced = match self.append_deferred() {
            Ok(()) => self.poll_sync(self.last_sequence)?,
            Err(WriteError::Backpressure) => false,
            Err(WriteError::Refused(error)) => return Err(error),
        };
        let storage = self.storage.as_ref().filter(|_| is_synced);
        Ok(storage.map(|storage| storage.log.synced().position.point))
    }

    /// Has the next record begin a new segment, whose header names the current generation.
    pub fn end_segment(&mut self) {
        if let Some(storage) = &mut self.storage {
            storage.log.end_segment();
        }
    }

    /// Asks for a snapshot that holds all records so far, and returns the last one's number.
    pub fn request_snapshot(&mut self, clock: &dyn Clock) -> Result<u64, CommandError> {
        let storage = self.storage.as_mut().ok_or(NO_LOG)?;
        if let Some(cause) = storage.log.unwritable_cause()
            && (storage.log.is_failure_final() || !storage.rescue.is_saving())
        {
            return Err(misconf(cause));
        }
        storage.checkpoints.request(self.last_sequence, clock);
        Ok(self.last_sequence)
    }

    /// Returns whether the snapshot that was requested for record `sequence` has been published.
    pub fn has_snapshot(&self, sequence: u64) -> Result<bool, CommandError> {
        let Storage {
            log,
            checkpoints,
            rescue,
            ..
        } = self.storage.as_ref().ok_or(NO_LOG)?;
        // The newest snapshot does not count while it may be damaged or gone.
        if rescue.is_saving() {
            return Ok(false);
        }
        if let Some(cause) = log.failure().filter(|_| rescue.has_failed()) {
            return Err(misconf(cause));
        }
        let is_published = checkpoints.snapshot_sequence() >= sequence;
        match checkpoints.failure() {
            Some(cause) if !is_published && !checkpoints.is_saving() => Err(CommandError::new(
                format!("ERR the snapshot failed: {cause}"),
            )),
            _ => Ok(is_published),
        }
    }

    /// Makes all records durable. No sync or segment job may be running, and no write may follow.
    pub(in crate::shard) fn close(&mut self) -> log::Result {
        self.storage
            .take()
            .map_or(Ok(()), |storage| storage.log.close())
    }
}

/// These methods describe the log.
impl ShardLog {
    #[inline]
    pub fn last_sequence(&self) -> u64 {
        self.last_sequence
    }

    pub fn last_visible_write(&self) -> u64 {
        self.last_visible_write
    }

    /// Returns the size of all ops since the log was opened.
    #[inline]
    pub fn op_bytes(&self) -> u64 {
        self.op_bytes
    }

    /// Returns `None` under `memory`.
    pub fn data_dir(&self) -> Option<&Arc<DataDir>> {
        Some(self.storage.as_ref()?.log.dir())
    }

    /// Returns `None` under `memory`.
    pub fn history(&self) -> Option<History<'_>> {
        self.storage.as_ref().map(History)
    }

    /// Returns the encoded records after `sent` up to `last`, if they are still in memory.
    pub fn recent_records(&mut self, sent: u64, last: u64) -> Option<&[u8]> {
        self.storage.as_mut()?.log.recent_records(sent, last)
    }

    pub fn has_failed(&self) -> bool {
        let storage = self.storage.as_ref();
        storage.is_some_and(|storage| storage.log.failure().is_some())
    }

    /// Whether the log could not be reopened for writing, so that its last records may not be synced.
    pub fn is_stopped(&self) -> bool {
        let storage = self.storage.as_ref();
        storage.is_some_and(|storage| storage.log.unwritable_cause().is_some())
    }

    pub fn is_syncing(&self) -> bool {
        self.storage
            .as_ref()
            .is_some_and(|storage| storage.log.is_syncing())
    }

    pub fn has_running_jobs(&self) -> bool {
        let storage = self.storage.as_ref();
        storage.is_some_and(|storage| {
            storage.log.has_running_jobs()
                || storage.checkpoints.is_running()
                || storage.rescue.is_job_running()
        })
    }

    /// Returns how many followers read the logs of all shards.
    pub fn follower_count(&self) -> usize {
        self.data_dir().map_or(0, |dir| dir.follower_count())
    }

    pub fn status(&self) -> LogStatus {
        let Some(Storage {
            log,
            checkpoints,
            rescue,
            recovered_records,
            ..
        }) = &self.storage
        else {
            return LogStatus::default();
        };
        LogStatus {
            recovered_records: *recovered_records,
            synced_sequence: log.synced().sequence(),
            unsynced_bytes: log.appended_bytes() - log.synced().bytes,
            sync_count: log.sync_count,
            last_error: log.last_error().map(ToString::to_string),
            is_saving: checkpoints.is_saving() || rescue.is_saving(),
            last_save_failed: checkpoints.failure().is_some() || rescue.has_failed(),
            saved_at: checkpoints.saved_at(),
            snapshot_sequence: checkpoints.snapshot_sequence(),
            subscribers: log.pins().subscriber_count(),
        }
    }
}
