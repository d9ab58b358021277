//! When to take a checkpoint, and when writers must make way for one.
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
/// While a fold runs and the log is this many checkpoints' worth ahead, writers are throttled.
const THROTTLED_FROM: u64 = 4;
const STOPPED_FROM: u64 = 8;
/// How often throttled writers get a new allowance.
const THROTTLE_MS: u64 = 25;
/// What is left below a bound is spread over at least this long.
const FOLD_MS_MIN: u64 = 1000;
const RETRY_MS: u64 = 5000;

const REPLAY_MICROS_MAX: u64 = 5_000_000;
/// A snapshot loads at about this rate. One that takes longer to load than the bound on replay
/// raises that bound to its own time, or it would be rewritten without pause to save a fraction.
const LOADED_BYTES_PER_MICRO: u64 = 512;
/// A checkpoint starts at this part of the bound. Its fold applies the same ops again, and as many
/// can come in meanwhile.
const REPLAY_DUE_ONE_IN: u64 = 3;
/// A checkpoint that is taken for space must free at least this part of what it writes.
const GAIN_ONE_IN: u64 = 64;

/// How much log there has been since start-up.
#[derive(Clone, Copy, Default)]
struct Amount {
    bytes: u64,
    /// The time that applying its ops has taken.
    apply_micros: u64,
}

impl Amount {
    const UNLIMITED: Self = Self {
        bytes: u64::MAX,
        apply_micros: u64::MAX,
    };
}

/// A checkpoint that has been started.
struct Running {
    /// The log up to its target.
    target: Amount,
    /// The size of the data in memory at about its target.
    data_bytes: u64,
    /// When writers get their next allowance.
    allowance_due_ms: u64,
}

/// The checkpoints of one shard.
pub struct Checkpoints {
    segment_bytes: u64,
    retention: Retention,
    interval_ms: Option<u64>,
    newest: Option<SnapshotFile>,
    /// The size of the data in memory at the newest snapshot, or `None` if that is not known.
    data_bytes_at_newest: Option<u64>,
    /// Unix seconds.
    saved_at: Option<u64>,
    /// The log that was replayed at start-up, until a snapshot holds it.
    replayed: Amount,
    /// The log since start-up that the newest snapshot holds.
    folded: Amount,
    apply_micros: u64,
    /// A snapshot is wanted that holds this record.
    wanted: Option<u64>,
    running: Option<Running>,
    last_attempt_ms: u64,
    last_fold_ms: u64,
    failure: Option<String>,
    /// Writers wait once the log has reached either figure.
    limit: Amount,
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
            replayed: Amount {
                bytes: recovered.replayed_bytes,
                apply_micros: recovered.replay_time.as_micros() as u64,
            },
            folded: Amount::default(),
            apply_micros: 0,
            wanted: recovered
                .has_damaged_snapshot
                .then_some(recovered.last.point.sequence),
            running: None,
            last_attempt_ms: now_ms,
            last_fold_ms: 0,
            failure: None,
            limit: Amount::UNLIMITED,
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

    pub fn request(&mut self, sequence: u64, clock: &dyn Clock) {
        if sequence > self.snapshot_sequence() {
            self.wanted = Some(sequence);
        } else {
            self.saved_at = Some(clock.now_ms() / 1000);
        }
    }

    /// Counts time that was spent on applying ops, which a replay will have to spend again.
    #[inline]
    pub fn note_apply_time(&mut self, micros: u64) {
        self.apply_micros += micros;
    }

    #[inline]
    pub fn holds_writers(&self, appended_bytes: u64) -> bool {
        appended_bytes >= self.limit.bytes
    }

    /// Whether no further write may begin. One that has been applied is logged all the same, since
    /// undoing it and running it again would only cost that time once more.
    #[inline]
    pub fn is_out_of_replay_time(&self) -> bool {
        self.apply_micros >= self.limit.apply_micros
    }

    /// The most that the next snapshot takes, if the data takes `data_bytes` in memory.
    pub fn snapshot_bytes_max(&self, appended_bytes: u64, data_bytes: u64) -> u64 {
        let stored_bytes = self.snapshot_len() + self.unfolded(appended_bytes).bytes;
        // A running checkpoint writes the data as it was, although it may have been deleted since.
        let at_target = self.running.as_ref().map_or(0, |it| it.data_bytes);
        snapshot_bytes_max(data_bytes.max(at_target), stored_bytes)
    }

    fn snapshot_len(&self) -> u64 {
        self.newest.map_or(0, |snapshot| snapshot.len)
    }

    fn snapshot_op_bytes(&self) -> u64 {
        self.newest.map_or(0, |snapshot| snapshot.op_bytes)
    }

    /// The log after the newest snapshot.
    fn unfolded(&self, appended_bytes: u64) -> Amount {
        Amount {
            bytes: self.replayed.bytes + appended_bytes - self.folded.bytes,
            apply_micros: self.replayed.apply_micros + self.apply_micros - self.folded.apply_micros,
        }
    }

    /// The size of log that is worth a checkpoint where space and replay time are no concern.
    fn worth_folding_bytes(&self) -> u64 {
        self.snapshot_op_bytes()
            .max(SEGMENTS_MIN * self.segment_bytes)
    }

    fn replay_micros_max(&self) -> u64 {
        REPLAY_MICROS_MAX.max(self.snapshot_op_bytes() / LOADED_BYTES_PER_MICRO)
    }

    fn replay_micros_left(&self, unfolded: Amount) -> u64 {
        self.replay_micros_max()
            .saturating_sub(unfolded.apply_micros)
    }

    /// How much space a checkpoint may free, or 0 if that is too little to be worth one.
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
        if gain_bytes >= snapshot_len / GAIN_ONE_IN {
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
        let has_news = last_sequence > self.snapshot_sequence();
        let gain_bytes = self.gain_bytes(log, data_bytes);
        let can_free = has_news && gain_bytes > 0 && log.unwritable_cause().is_none();
        let space = log.dir().disk_budget();
        let needs_space = space.is_any_shard_short() || gain_bytes > log.space_report().free_bytes;
        space.set_can_free(log.shard(), can_free && self.failure.is_none());

        if !has_news {
            // With nothing to replay, any time that was counted went into undone transactions.
            self.replayed.apply_micros = 0;
            self.folded.apply_micros = self.apply_micros;
        }
        let unfolded = self.unfolded(log.appended_bytes());
        // One pipeline of costly writes must not pass the bound before the next poll either.
        self.limit.apply_micros = match self.failure {
            None => self.apply_micros + self.replay_micros_left(unfolded),
            Some(_) => u64::MAX,
        };
        let rested_ms = now_ms - self.last_attempt_ms;
        let is_due = unfolded.bytes >= self.worth_folding_bytes()
            || unfolded.apply_micros >= self.replay_micros_max() / REPLAY_DUE_ONE_IN
            || (can_free && needs_space && log.is_space_report_fresh())
            || self
                .interval_ms
                .is_some_and(|interval| rested_ms >= interval);
        if is_due && has_news && (self.failure.is_none() || rested_ms >= RETRY_MS) {
            self.wanted.get_or_insert(last_sequence);
        }

        let (wanted, synced) = (self.wanted?, log.synced());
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
        self.running = Some(Running {
            target: Amount {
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

    /// Gives writers their next allowance while a fold runs. What is left below a bound is spread
    /// over the time that a fold takes, so they slow down gradually and rarely have to stop.
    fn throttle(&mut self, log: &Log, now_ms: u64) {
        let running = self.running.as_mut().expect("the caller has checked");
        if now_ms < running.allowance_due_ms {
            return;
        }
        running.allowance_due_ms = now_ms + THROTTLE_MS;
        let appended_bytes = log.appended_bytes();
        let unfolded = self.unfolded(appended_bytes);
        let fold_ms = (now_ms - self.last_attempt_ms).max(self.last_fold_ms);
        let allowances = fold_ms.max(FOLD_MS_MIN) / THROTTLE_MS;
        let worth_bytes = self.worth_folding_bytes();
        let for_size = match unfolded.bytes / worth_bytes {
            ..THROTTLED_FROM => THROTTLED_FROM * worth_bytes - unfolded.bytes,
            THROTTLED_FROM..STOPPED_FROM => worth_bytes / 1024,
            STOPPED_FROM.. => 0,
        };
        let for_space = (log.space_report().free_bytes + log.allocated_bytes()) / allowances;
        let left_micros = self.replay_micros_left(unfolded);
        self.limit = Amount {
            // Running out of space stops writers by itself, and lets deletions through.
            bytes: appended_bytes + for_size.min(for_space.max(1)),
            apply_micros: self.apply_micros + left_micros.div_ceil(allowances),
        };
    }

    /// Gives back the job's error.
    pub fn finish(
        &mut self,
        CheckpointDone(result): CheckpointDone,
        clock: &dyn Clock,
    ) -> Option<StorageError> {
        let running = self.running.take().expect("it started the job");
        self.limit = Amount::UNLIMITED;
        match &result {
            &Ok(snapshot) => {
                let sequence = snapshot.position.point.sequence;
                tracing::info!(
                    "took a snapshot of {} bytes at record {sequence}",
                    snapshot.len
                );
                self.newest = Some(snapshot);
                self.data_bytes_at_newest = Some(running.data_bytes);
                self.replayed = Amount::default();
                self.folded = running.target;
                self.failure = None;
                self.last_fold_ms = clock.elapsed_ms() - self.last_attempt_ms;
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
