//! The checkpoint policy decides when to compact the log into a snapshot, and when to throttle
//! writers so that the compaction can keep up.
//!
//! The log since the last snapshot is bounded in three ways: by its size, by the time that a
//! restart needs to replay it, and by the space on the volume. Nearing any bound starts a
//! checkpoint, and while that runs, writers are slowed so that they do not pass the bound.

use crate::clock::Clock;
use crate::config::{Config, Durability};
use crate::log::{Log, SnapshotFile, StorageError};
use crate::snapshot::{CheckpointDone, CheckpointJob, Recovered, Retention, snapshot_bytes_max};

/// However small the data, the log may grow by this many segments between checkpoints.
const SEGMENTS_MIN: u64 = 4;
/// While a checkpoint runs, writers are throttled once the log after the newest snapshot is this
/// many times the size that makes a checkpoint due.
const THROTTLED_FROM: u64 = 4;
/// Writers are stopped once that log is this many times the size that makes a checkpoint due.
const STOPPED_FROM: u64 = 8;
/// A throttled writer's allowance is the size that makes a checkpoint due, divided by this.
const THROTTLED_ALLOWANCE_DIVISOR: u64 = 1024;
/// How often throttled writers get a new allowance.
const THROTTLE_MS: u64 = 25;
/// The throttle assumes that a compaction takes at least this long.
const COMPACTION_MS_MIN: u64 = 1000;
/// How long after a failed checkpoint the next may start.
const RETRY_MS: u64 = 5000;

/// The bound on the time that a restart spends on replaying the log.
const REPLAY_MICROS_MAX: u64 = 5_000_000;
/// A snapshot loads at about this rate. If loading takes longer than the bound on replay, the bound
/// rises to the loading time. Otherwise a large snapshot would be rewritten constantly, to save a
/// small part of the restart time.
const LOADED_BYTES_PER_MICRO: u64 = 512;
/// A checkpoint starts when the replay time reaches its bound divided by this. The compaction
/// applies the same ops again, and as many new ops can arrive meanwhile.
const REPLAY_DUE_DIVISOR: u64 = 3;
/// A checkpoint that is taken for space must free at least the snapshot's size divided by this.
const GAIN_DIVISOR: u64 = 64;

/// An amount of log, measured both by its size and by its replay time.
#[derive(Clone, Copy, Default)]
struct LogAmount {
    bytes: u64,
    /// The time that applying its ops has taken.
    apply_micros: u64,
}

impl LogAmount {
    const UNLIMITED: Self = Self {
        bytes: u64::MAX,
        apply_micros: u64::MAX,
    };
}

/// A checkpoint that has been started.
struct RunningCheckpoint {
    /// The log from start-up to the last record that the snapshot will hold.
    target: LogAmount,
    /// The size of the data in memory when the checkpoint started.
    data_bytes: u64,
    /// When writers get their next allowance.
    allowance_due_ms: u64,
}

/// The state from which one shard decides on checkpoints and on throttling its writers.
pub struct Checkpoints {
    segment_bytes: u64,
    retention: Retention,
    interval_ms: Option<u64>,
    newest: Option<SnapshotFile>,
    /// The size of the data in memory at the newest snapshot, or `None` if that is not known.
    data_bytes_at_newest: Option<u64>,
    /// When the last snapshot was taken, in Unix seconds.
    saved_at: Option<u64>,
    /// The log that was replayed at start-up, until a snapshot holds it.
    replayed: LogAmount,
    /// The log since start-up that the newest snapshot holds.
    compacted: LogAmount,
    /// The time spent on applying ops since start-up.
    apply_micros: u64,
    /// The record that the next snapshot must hold, if a snapshot has been requested or is due.
    wanted: Option<u64>,
    running: Option<RunningCheckpoint>,
    last_attempt_ms: u64,
    /// How long the last successful compaction took.
    last_compaction_ms: u64,
    /// Why the last checkpoint failed, until one succeeds.
    failure: Option<String>,
    /// Writers wait once the log has reached either figure.
    limit: LogAmount,
}

impl Checkpoints {
    pub fn new(config: &Config, recovered: &Recovered, now_ms: u64) -> Self {
        let has_interval =
            config.durability == Durability::Snapshot && config.snapshot_interval_ms > 0;
        Self {
            segment_bytes: config.wal_segment_bytes,
            retention: Retention {
                retain_bytes: config.cdc_retain_bytes,
                pinned_bytes_max: config.cdc_max_pinned_bytes,
            },
            interval_ms: has_interval.then_some(config.snapshot_interval_ms),
            newest: recovered.snapshot,
            data_bytes_at_newest: None,
            saved_at: recovered
                .snapshot
                .map(|snapshot| snapshot.position.time_micros / 1_000_000),
            replayed: LogAmount {
                bytes: recovered.replayed_bytes,
                apply_micros: recovered.replay_time.as_micros() as u64,
            },
            compacted: LogAmount::default(),
            apply_micros: 0,
            wanted: recovered
                .has_damaged_snapshot
                .then_some(recovered.last.point.sequence),
            running: None,
            last_attempt_ms: now_ms,
            last_compaction_ms: 0,
            failure: None,
            limit: LogAmount::UNLIMITED,
        }
    }

    pub fn snapshot_sequence(&self) -> u64 {
        self.newest
            .map_or(0, |snapshot| snapshot.position.point.sequence)
    }

    pub fn saved_at(&self) -> Option<u64> {
        self.saved_at
    }

    pub fn is_saving(&self) -> bool {
        self.wanted.is_some() || self.running.is_some()
    }

    pub fn is_running(&self) -> bool {
        self.running.is_some()
    }

    pub fn failure(&self) -> Option<&str> {
        self.failure.as_deref()
    }

    /// Requests a snapshot that holds record `sequence`. If the newest snapshot already holds it,
    /// only the time of the last save changes.
    pub fn request(&mut self, sequence: u64, clock: &dyn Clock) {
        if sequence > self.snapshot_sequence() {
            self.wanted = Some(sequence);
        } else {
            self.saved_at = Some(clock.now_ms() / 1000);
        }
    }

    /// Requests a snapshot of all records so far, in place of a damaged one that may hold them too.
    pub fn request_replacement(&mut self, log: &Log) {
        self.wanted = Some(log.last_sequence());
    }

    /// Takes a snapshot that was written from memory, and that holds the whole log.
    pub fn adopt(&mut self, snapshot: SnapshotFile, log: &Log, clock: &dyn Clock) {
        self.newest = Some(snapshot);
        self.data_bytes_at_newest = None;
        self.replayed = LogAmount::default();
        self.compacted = LogAmount {
            bytes: log.appended_bytes(),
            apply_micros: self.apply_micros,
        };
        self.limit = LogAmount::UNLIMITED;
        self.wanted = None;
        self.failure = None;
        self.saved_at = Some(clock.now_ms() / 1000);
    }

    /// Counts time that was spent on applying ops, which a replay will have to spend again.
    #[inline]
    pub fn note_apply_time(&mut self, micros: u64) {
        self.apply_micros += micros;
    }

    /// Returns whether writers must wait, because the log has used up their allowance of bytes.
    #[inline]
    pub fn holds_writers(&self, appended_bytes: u64) -> bool {
        appended_bytes >= self.limit.bytes
    }

    /// Returns whether the allowance of replay time is used up, so that no further write may begin.
    /// A write that has already been applied is still logged, since undoing it and running it again
    /// would only cost that time once more.
    #[inline]
    pub fn is_out_of_replay_time(&self) -> bool {
        self.apply_micros >= self.limit.apply_micros
    }

    /// Returns a bound on the next snapshot's size, if the data takes `data_bytes` in memory.
    pub fn snapshot_bytes_max(&self, appended_bytes: u64, data_bytes: u64) -> u64 {
        let stored_bytes = self.snapshot_len() + self.uncompacted(appended_bytes).bytes;
        // A running checkpoint writes the data as it was, although it may have been deleted since.
        let at_target = self
            .running
            .as_ref()
            .map_or(0, |running| running.data_bytes);
        snapshot_bytes_max(data_bytes.max(at_target), stored_bytes)
    }

    fn snapshot_len(&self) -> u64 {
        self.newest.map_or(0, |snapshot| snapshot.len)
    }

    fn snapshot_op_bytes(&self) -> u64 {
        self.newest.map_or(0, |snapshot| snapshot.op_bytes)
    }

    /// Returns the amount of log after the newest snapshot.
    fn uncompacted(&self, appended_bytes: u64) -> LogAmount {
        LogAmount {
            bytes: self.replayed.bytes + appended_bytes - self.compacted.bytes,
            apply_micros: self.replayed.apply_micros + self.apply_micros
                - self.compacted.apply_micros,
        }
    }

    /// Returns the size of log that makes a checkpoint due, whatever the space and replay time.
    fn due_bytes(&self) -> u64 {
        self.snapshot_op_bytes()
            .max(SEGMENTS_MIN * self.segment_bytes)
    }

    fn replay_micros_max(&self) -> u64 {
        REPLAY_MICROS_MAX.max(self.snapshot_op_bytes() / LOADED_BYTES_PER_MICRO)
    }

    fn replay_micros_left(&self, uncompacted: LogAmount) -> u64 {
        self.replay_micros_max()
            .saturating_sub(uncompacted.apply_micros)
    }

    /// Returns how much space a checkpoint may free, or 0 if that is too little to justify it.
    fn gain_bytes(&self, log: &Log, data_bytes: u64) -> u64 {
        let snapshot_len = self.snapshot_len();
        let deleted_bytes = match self.data_bytes_at_newest {
            Some(before) => {
                let deleted_share = before.saturating_sub(data_bytes) as f64 / before.max(1) as f64;
                (snapshot_len as f64 * deleted_share) as u64
            }
            // The log that was replayed at start-up may have deleted everything.
            None => snapshot_len,
        };
        let gain_bytes = log.space_report().compactable_bytes + deleted_bytes;
        if gain_bytes >= snapshot_len / GAIN_DIVISOR {
            gain_bytes
        } else {
            0
        }
    }

    /// Starts a checkpoint if one is due, once the log is synced far enough. The data takes
    /// `data_bytes` in memory.
    pub fn poll(&mut self, log: &mut Log, data_bytes: u64, now_ms: u64) -> Option<CheckpointJob> {
        if self.running.is_some() {
            self.throttle(log, now_ms);
            return None;
        }
        let last_sequence = log.last_sequence();
        let has_new_records = last_sequence > self.snapshot_sequence();
        let gain_bytes = self.gain_bytes(log, data_bytes);
        let can_free = has_new_records && gain_bytes > 0 && log.unwritable_cause().is_none();
        let space = log.dir().disk_budget();
        let needs_space = space.is_any_shard_short() || gain_bytes > log.space_report().free_bytes;
        space.set_can_free(log.shard(), can_free && self.failure.is_none());

        if !has_new_records {
            // With nothing to replay, any time that was counted went into undone transactions.
            self.replayed.apply_micros = 0;
            self.compacted.apply_micros = self.apply_micros;
        }
        let uncompacted = self.uncompacted(log.appended_bytes());
        // One pipeline of costly writes must not pass the bound before the next poll either.
        self.limit.apply_micros = match self.failure {
            None => self.apply_micros + self.replay_micros_left(uncompacted),
            Some(_) => u64::MAX,
        };
        let since_attempt_ms = now_ms - self.last_attempt_ms;
        let is_due = uncompacted.bytes >= self.due_bytes()
            || uncompacted.apply_micros >= self.replay_micros_max() / REPLAY_DUE_DIVISOR
            || (can_free && needs_space && log.is_space_report_fresh())
            || self
                .interval_ms
                .is_some_and(|interval| since_attempt_ms >= interval);
        if is_due && has_new_records && (self.failure.is_none() || since_attempt_ms >= RETRY_MS) {
            self.wanted.get_or_insert(last_sequence);
        }

        let wanted = self.wanted?;
        let synced = log.synced();
        if let Some(cause) = log.unwritable_cause() {
            self.wanted = None;
            self.failure = Some(cause.to_string());
            self.last_attempt_ms = now_ms;
            return None;
        }
        if synced.sequence() < wanted {
            log.request_sync(wanted);
            return None;
        }
        if !log.is_space_report_fresh() {
            // The previous checkpoint has used the snapshot reserve up.
            return None;
        }
        log.dir().disk_budget().set_can_free(log.shard(), true);
        self.wanted = None;
        self.last_attempt_ms = now_ms;
        self.running = Some(RunningCheckpoint {
            target: LogAmount {
                bytes: synced.bytes,
                apply_micros: self.apply_micros,
            },
            data_bytes,
            allowance_due_ms: now_ms,
        });
        Some(CheckpointJob {
            dir: log.dir().clone(),
            shard: log.shard(),
            target: synced.position,
            progress: log.progress(),
            retention: self.retention,
        })
    }

    /// Gives writers their next allowance while a checkpoint runs. What is left below each bound is
    /// spread over the time that a compaction takes, so writers slow down gradually and rarely have
    /// to stop.
    fn throttle(&mut self, log: &Log, now_ms: u64) {
        let running = self.running.as_mut().expect("the caller has checked");
        if now_ms < running.allowance_due_ms {
            return;
        }
        running.allowance_due_ms = now_ms + THROTTLE_MS;
        let appended_bytes = log.appended_bytes();
        let uncompacted = self.uncompacted(appended_bytes);
        let compaction_ms = (now_ms - self.last_attempt_ms).max(self.last_compaction_ms);
        let allowances = compaction_ms.max(COMPACTION_MS_MIN) / THROTTLE_MS;
        let due_bytes = self.due_bytes();
        let for_size = match uncompacted.bytes / due_bytes {
            ..THROTTLED_FROM => THROTTLED_FROM * due_bytes - uncompacted.bytes,
            THROTTLED_FROM..STOPPED_FROM => due_bytes / THROTTLED_ALLOWANCE_DIVISOR,
            STOPPED_FROM.. => 0,
        };
        let for_space = (log.space_report().free_bytes + log.allocated_bytes()) / allowances;
        let left_micros = self.replay_micros_left(uncompacted);
        self.limit = LogAmount {
            // Space alone never brings the allowance to 0. A full disk stops writers by another
            // check, which lets deletions through.
            bytes: appended_bytes + for_size.min(for_space.max(1)),
            apply_micros: self.apply_micros + left_micros.div_ceil(allowances),
        };
    }

    /// Records the result of the running checkpoint, and returns its error if it has failed.
    pub fn finish(
        &mut self,
        CheckpointDone(result): CheckpointDone,
        clock: &dyn Clock,
    ) -> Option<StorageError> {
        let running = self.running.take().expect("`poll` started the job");
        self.limit = LogAmount::UNLIMITED;
        match &result {
            &Ok(snapshot) => {
                let sequence = snapshot.position.point.sequence;
                tracing::info!(
                    "took a snapshot of {} bytes at record {sequence}",
                    snapshot.len
                );
                self.newest = Some(snapshot);
                self.data_bytes_at_newest = Some(running.data_bytes);
                self.replayed = LogAmount::default();
                self.compacted = running.target;
                self.failure = None;
                self.last_compaction_ms = clock.elapsed_ms() - self.last_attempt_ms;
                self.saved_at = Some(clock.now_ms() / 1000);
                self.wanted.take_if(|wanted| *wanted <= sequence);
            }
            Err(error) => {
                tracing::error!("the snapshot failed, and the log is kept: {error}");
                self.failure = Some(error.to_string());
                self.last_attempt_ms = clock.elapsed_ms();
            }
        }
        result.err()
    }
}
