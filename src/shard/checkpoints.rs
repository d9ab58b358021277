//! When to take a checkpoint, and when writers must make way for one.

use crate::clock::Clock;
use crate::config::{Config, Durability};
use crate::log::{Log, SnapshotFile, StorageError};
use crate::snapshot::{CheckpointDone, CheckpointJob, Recovered, Retention};

/// However small the data, the log may grow by this many segments between checkpoints.
const SEGMENTS_MIN: u64 = 4;
/// While a fold runs and the log is this many checkpoints' worth ahead, writers are rationed.
const RATIONED_FROM: u64 = 4;
const STOPPED_FROM: u64 = 8;
const RATION_MS: u64 = 25;
const RETRY_MS: u64 = 5000;

pub struct Checkpoints {
    segment_bytes: u64,
    retention: Retention,
    interval_ms: Option<u64>,

    newest: Option<SnapshotFile>,
    /// Unix seconds.
    saved_at: Option<u64>,
    /// The log's byte count at the newest snapshot. Negative if that was before start-up.
    folded_bytes: i64,
    /// A snapshot is wanted that holds this record.
    wanted: Option<u64>,
    /// The log's byte count at the running job's target.
    running: Option<u64>,
    last_attempt_ms: u64,
    failure: Option<String>,
    /// Writers wait once the log has this byte count; renewed at that time.
    ration: (u64, u64),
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
            saved_at: recovered
                .snapshot
                .map(|snapshot| snapshot.position.time_micros / 1_000_000),
            folded_bytes: -(recovered.replayed_bytes as i64),
            wanted: recovered
                .has_damaged_snapshot
                .then_some(recovered.last.mark.sequence),
            running: None,
            last_attempt_ms: now_ms,
            failure: None,
            ration: (u64::MAX, 0),
        }
    }

    pub fn snapshot_sequence(&self) -> u64 {
        self.newest
            .map_or(0, |snapshot| snapshot.position.mark.sequence)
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

    #[inline]
    pub fn holds_writers(&self, appended_bytes: u64) -> bool {
        appended_bytes >= self.ration.0
    }

    /// Starts a checkpoint if one is due, once the log is synced far enough.
    pub fn poll(
        &mut self,
        log: &mut Log,
        last_sequence: u64,
        now_ms: u64,
    ) -> Option<CheckpointJob> {
        let appended = log.appended_bytes();
        let unfolded = appended.saturating_add_signed(-self.folded_bytes);
        let worth_folding = self
            .newest
            .map_or(0, |snapshot| snapshot.op_bytes)
            .max(SEGMENTS_MIN * self.segment_bytes);
        if self.running.is_some() {
            self.ration = match unfolded / worth_folding {
                ..RATIONED_FROM => (u64::MAX, 0),
                STOPPED_FROM.. => (0, 0),
                _ if now_ms >= self.ration.1 => {
                    (appended + worth_folding / 1024, now_ms + RATION_MS)
                }
                _ => self.ration,
            };
            return None;
        }

        let rested_ms = now_ms - self.last_attempt_ms;
        let is_due = unfolded >= worth_folding
            || self
                .interval_ms
                .is_some_and(|interval| rested_ms >= interval);
        if is_due
            && last_sequence > self.snapshot_sequence()
            && (self.failure.is_none() || rested_ms >= RETRY_MS)
        {
            self.wanted.get_or_insert(last_sequence);
        }
        let (wanted, synced) = (self.wanted?, log.synced());
        if let Some(cause) = log.stoppage() {
            (self.wanted, self.failure, self.last_attempt_ms) =
                (None, Some(cause.to_string()), now_ms);
            return None;
        }
        if synced.sequence() < wanted {
            log.await_sync(wanted);
            return None;
        }
        (self.wanted, self.running, self.last_attempt_ms) = (None, Some(synced.bytes), now_ms);
        Some(CheckpointJob {
            dir: log.dir().clone(),
            shard: log.shard(),
            target: synced.position,
            progress: log.progress(),
            retention: self.retention,
        })
    }

    /// Gives back the job's error.
    pub fn finish(
        &mut self,
        CheckpointDone(result): CheckpointDone,
        clock: &dyn Clock,
    ) -> Option<StorageError> {
        let bytes = self.running.take().expect("it started the job");
        self.ration = (u64::MAX, 0);
        match &result {
            &Ok(snapshot) => {
                let sequence = snapshot.position.mark.sequence;
                tracing::info!(
                    "took a snapshot of {} bytes at record {sequence}",
                    snapshot.len
                );
                (self.newest, self.folded_bytes, self.failure) =
                    (Some(snapshot), bytes as i64, None);
                self.saved_at = Some(clock.now_ms() / 1000);
                self.wanted.take_if(|wanted| *wanted <= sequence);
            }
            Err(error) => {
                tracing::error!("the snapshot failed, and the log is kept: {error}");
                (self.failure, self.last_attempt_ms) =
                    (Some(error.to_string()), clock.elapsed_ms());
            }
        }
        result.err()
    }
}
