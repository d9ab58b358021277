//! Numbers and stamps records, passes them to the log if there is one, and knows what may be shown.

use std::collections::VecDeque;

use super::checkpoints::Checkpoints;
use super::history::Bookkeeping;
use super::marks::Marks;
use super::{Done, Job};
use crate::clock::{Clock, JumpDetector};
use crate::commands::{CommandError, LogStatus};
use crate::log::{self, Log, ReserveError, StorageError};
use crate::record::{OpBuffer, Record, RecordKind};
use crate::store::Keyspace;

pub enum NoRoom {
    /// The disk is behind, and will catch up.
    Yet,
    Refused(CommandError),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ReplyState {
    Released,
    Held,
    /// The log failed under it. Its writes may or may not last, so the connection must be closed.
    Lost,
}

#[derive(Default)]
pub struct Journal {
    pub(super) last_sequence: u64,
    /// Marked at each record, so that the next can say whether the clock ran steadily in between.
    pub(super) clock_jumps: JumpDetector,
    /// Counts from start-up.
    pub(super) op_bytes: u64,
    /// `None` under `memory`, where records are applied and dropped.
    pub(super) storage: Option<Storage>,
    /// Records that have been applied, and had no room, with their times. They go ahead of any other.
    pub(super) owed: VecDeque<(OpBuffer, u64)>,
    /// Why the shard may make no record of its own just now.
    pub(super) ban: Option<CommandError>,
    #[cfg(any(test, feature = "testing"))]
    pub(super) refuses_writes: bool,
}

pub struct Storage {
    pub log: Log,
    pub checkpoints: Checkpoints,
    /// Only where replies wait for a sync. A write alone is too quick to be worth avoiding.
    pub marks: Option<Marks>,
    pub recovered_records: u64,
    pub bookkeeping: Bookkeeping,
}

impl Storage {
    /// Holds the log back for the named consumers.
    pub fn pin_consumers(&self, keyspace: &Keyspace) {
        let positions = keyspace.consumers().values();
        let sequences = positions.map(|position| position.sequence).collect();
        self.log.pins().set_offline(sequences);
    }
}

pub fn misconf(cause: &StorageError) -> CommandError {
    CommandError::new(format!("MISCONF The log cannot be written: {cause}"))
}

impl Journal {
    #[inline]
    pub fn last_sequence(&self) -> u64 {
        self.last_sequence
    }

    /// Fails while the disk is too far behind. Asking before a handler runs saves running it again.
    #[inline]
    pub fn admit_writer(&self) -> Result<(), NoRoom> {
        match &self.storage {
            Some(storage)
                if storage.checkpoints.is_out_of_replay_time()
                    && storage.log.failure().is_none() =>
            {
                Err(NoRoom::Yet)
            }
            _ => self.admit_record(),
        }
    }

    /// Fails while the log is too far ahead of its syncs or its checkpoints.
    #[inline]
    fn admit_record(&self) -> Result<(), NoRoom> {
        let Some(Storage {
            log, checkpoints, ..
        }) = &self.storage
        else {
            return Ok(());
        };
        let is_held = log.needs_backpressure() || checkpoints.holds_writers(log.appended_bytes());
        if is_held && log.failure().is_none() {
            Err(NoRoom::Yet)
        } else {
            Ok(())
        }
    }

    /// Makes sure that a record with `op_bytes` of ops, its expiries included, can be appended.
    /// `kind` is asked only on a full disk, which still takes deletions.
    #[inline]
    pub fn reserve(
        &mut self,
        op_bytes: usize,
        kind: impl FnOnce() -> RecordKind,
    ) -> Result<(), NoRoom> {
        match &self.ban {
            Some(ban) => Err(NoRoom::Refused(ban.clone())),
            None => self.reserve_despite_ban(op_bytes, kind),
        }
    }

    #[inline]
    pub fn reserve_despite_ban(
        &mut self,
        op_bytes: usize,
        kind: impl FnOnce() -> RecordKind,
    ) -> Result<(), NoRoom> {
        if !self.owed.is_empty() {
            self.pay()?;
        }
        self.find_room(op_bytes, kind)
    }

    /// Gives the number that the record has, or will have.
    pub fn owe(&mut self, ops: OpBuffer, time_micros: u64) -> u64 {
        self.owed.push_back((ops, time_micros));
        self.pay_if_possible();
        self.last_sequence + self.owed.len() as u64
    }

    fn pay_if_possible(&mut self) {
        // Why it is not, the next writer is told.
        _ = self.pay();
    }

    #[cold]
    pub fn pay(&mut self) -> Result<(), NoRoom> {
        while let Some(len) = self.owed.front().map(|(ops, _)| ops.len()) {
            self.find_room(len, || RecordKind::Removal)?;
            let (ops, time_micros) = self.owed.pop_front().expect("there is a first");
            self.append(ops.bytes(), time_micros);
        }
        Ok(())
    }

    #[inline]
    fn find_room(
        &mut self,
        op_bytes: usize,
        kind: impl FnOnce() -> RecordKind,
    ) -> Result<(), NoRoom> {
        #[cfg(any(test, feature = "testing"))]
        if self.refuses_writes {
            return Err(NoRoom::Refused(CommandError::fixed("MISCONF full")));
        }
        self.admit_record()?;
        let Some(Storage { log, .. }) = &mut self.storage else {
            return Ok(());
        };
        // The surplus is for the headers of expiries that take several records.
        let op_bytes = op_bytes + op_bytes / 1024;
        log.reserve(op_bytes, kind)
            .map_err(|shortage| match shortage {
                ReserveError::Transient => NoRoom::Yet,
                ReserveError::Persistent(cause) => NoRoom::Refused(misconf(cause)),
            })
    }

    #[inline]
    pub fn append(&mut self, ops: &[u8], now_micros: u64) {
        let is_steady = self.clock_jumps.check_steady();
        self.append_record(&Record {
            sequence: self.last_sequence + 1,
            time_micros: now_micros,
            follows_clock_break: !is_steady && self.last_sequence > 0,
            ops,
        });
    }

    /// It keeps its time, since the checksum covers that too. That time is another machine's, so the
    /// next record of our own follows a break.
    pub fn append_copy(&mut self, record: &Record) {
        self.clock_jumps.reset();
        self.append_record(&Record {
            sequence: self.last_sequence + 1,
            ..*record
        });
    }

    #[inline]
    fn append_record(&mut self, record: &Record) {
        self.last_sequence = record.sequence;
        self.op_bytes += record.ops.len() as u64;
        let Some(Storage { log, marks, .. }) = &mut self.storage else {
            return;
        };
        log.append(record);
        if let Some(marks) = marks {
            marks.note(record.ops, record.sequence);
        }
    }

    pub fn has_failed(&self) -> bool {
        (self.storage.as_ref()).is_some_and(|storage| storage.log.failure().is_some())
    }

    pub fn has_jobs_out(&self) -> bool {
        let has_any = |it: &Storage| it.log.has_running_jobs() || it.checkpoints.is_running();
        self.storage.as_ref().is_some_and(has_any)
    }

    /// A record that is no earlier than the last one to write any of `keys`.
    #[inline]
    pub fn last_write_to<'a>(&self, keys: impl Iterator<Item = &'a [u8]>) -> u64 {
        match &self.storage {
            Some(Storage {
                marks: Some(marks),
                log,
                ..
            }) if log.released() < self.last_sequence => marks.last_write_to(keys),
            _ => self.last_sequence,
        }
    }

    /// The record that must be released before a reply that reflects `sequence` may be sent.
    #[inline]
    pub fn needed_to_show(&self, sequence: u64) -> Result<u64, CommandError> {
        let Some(Storage { log, marks, .. }) = &self.storage else {
            return Ok(0);
        };
        match log.failure().filter(|_| sequence > log.released()) {
            None => Ok(sequence),
            Some(cause) if marks.is_some() => Err(misconf(cause)),
            // The weaker profiles never promised that what a read shows is on disk.
            Some(_) => Ok(0),
        }
    }

    #[inline]
    pub fn reply_state(&self, depends_on: u64) -> ReplyState {
        // A higher one is from before the log was replaced, and was synced then.
        let depends_on = depends_on.min(self.last_sequence);
        match self
            .storage
            .as_ref()
            .filter(|storage| depends_on > storage.log.released())
        {
            None => ReplyState::Released,
            Some(storage) if storage.log.failure().is_some() => ReplyState::Lost,
            Some(_) => ReplyState::Held,
        }
    }

    /// Counts the time that applying some ops has taken, since a restart would take it again.
    #[inline]
    pub fn note_apply_time(&mut self, micros: u64) {
        if let Some(storage) = &mut self.storage {
            storage.checkpoints.note_apply_time(micros);
        }
    }

    /// Says whether this released or lost any record. The data takes `data_bytes` in memory.
    pub fn flush(&mut self, now_ms: u64, data_bytes: u64, start: &mut impl FnMut(Job)) -> bool {
        if !self.owed.is_empty() {
            self.pay_if_possible();
        }
        let Some(Storage {
            log, checkpoints, ..
        }) = &mut self.storage
        else {
            return false;
        };
        let before = (log.released(), log.failure().is_some());
        let checkpoint = checkpoints.poll(log, data_bytes, now_ms);
        let snapshot_bytes = checkpoints.snapshot_bytes_max(log.appended_bytes(), data_bytes);
        let jobs = [
            log.flush(now_ms).map(Job::Sync),
            log.segment_job(now_ms, snapshot_bytes).map(Job::Segment),
            checkpoint.map(Job::Checkpoint),
        ];
        jobs.into_iter().flatten().for_each(start);
        before != (log.released(), log.failure().is_some())
    }

    pub fn complete(&mut self, done: Done, clock: &dyn Clock) {
        let Storage {
            log, checkpoints, ..
        } = self.storage.as_mut().expect("it started the job");
        match done {
            Done::Sync(done) => log.finish_sync(done),
            Done::Segment(done) => log.finish_segment(done, clock.elapsed_ms()),
            Done::Checkpoint(done) => {
                // Writes on top of damage would be acknowledged, and could not be recovered.
                if let Some(damage) = checkpoints
                    .finish(done, clock)
                    .filter(StorageError::is_stored_damage)
                {
                    tracing::error!(
                        "memory may hold the only good copy: read the data out before a restart"
                    );
                    log.fail(damage);
                }
            }
        }
    }

    pub fn close(&mut self) -> log::Result {
        self.storage
            .take()
            .map_or(Ok(()), |storage| storage.log.close())
    }

    /// Of all shards.
    pub fn all_follower_count(&self) -> usize {
        let count = |storage: &Storage| storage.log.dir().follower_count();
        self.storage.as_ref().map_or(0, count)
    }

    fn subscriber_count(&self) -> usize {
        let count = |storage: &Storage| storage.log.pins().subscriber_count();
        self.storage.as_ref().map_or(0, count)
    }

    pub fn status(&self) -> LogStatus {
        let Some(Storage {
            log,
            checkpoints,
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
            trouble: log.last_error().map(ToString::to_string),
            is_saving: checkpoints.is_saving(),
            last_save_failed: checkpoints.failure().is_some(),
            snapshot_sequence: checkpoints.snapshot_sequence(),
            followers: self.subscriber_count(),
        }
    }
}
