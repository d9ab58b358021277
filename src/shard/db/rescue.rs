//! `Rescue` decides what a running shard does about damaged or missing files, and takes the steps.
//!
//! If only memory has all the data, the log is suspended, so that writers wait and memory stays the
//! state at the log's last record. The shard then describes its keys a step at a time, a worker
//! thread writes them into a snapshot, and the log restarts after that snapshot in a new segment.

use std::collections::VecDeque;

use super::checkpoints::Checkpoints;
use crate::clock::Clock;
use crate::log::{Log, Position, StorageError};
use crate::snapshot::{MemorySnapshot, Remedy, RescueDone, RescueJob, RescueOutcome};
use crate::store::Keyspace;

/// How often the shard looks for damage that another thread has found.
const CHECK_INTERVAL_MS: u64 = 100;
/// How long after a failed attempt the next one starts.
const RETRY_MS: u64 = 5000;
/// After a file has been removed, the shard waits this long. Whoever has removed it may be removing
/// the whole directory, and would fail over new files.
const REMOVAL_WAIT_MS: u64 = 250;
/// A member of a group leaves this much time for getting the data from a peer, which makes no
/// writer wait.
const PEER_WAIT_MS: u64 = 10_000;

/// The ops and times of records that were applied while the log could not take them.
pub type DeferredRecords = VecDeque<(Box<[u8]>, u64)>;

/// What a rescue needs to know about the shard, beyond its log.
#[derive(Clone, Copy)]
pub struct RescueInput<'s> {
    pub keyspace: &'s Keyspace,
    pub clock: &'s dyn Clock,
    /// Whether the shard's group can replace its damaged files.
    pub has_peers: bool,
    /// Whether the shard is waiting for a copy of its primary's data.
    pub is_loading: bool,
    /// Whether the server is stopping, so that the result of a running checkpoint never arrives.
    pub is_stopping: bool,
}

/// The state of one shard's rescue.
#[derive(Default)]
pub struct Rescue {
    /// The damage or the removal for which memory is being saved.
    cause: Option<StorageError>,
    /// Damage that has made a checkpoint fail. It need not lie in any one listed file.
    checkpoint_damage: Option<StorageError>,
    /// The snapshot that is being written, between two of its jobs.
    snapshot: Option<Box<MemorySnapshot>>,
    /// How many deferred records that snapshot holds.
    deferred_count: usize,
    is_job_running: bool,
    /// No check or attempt starts before this time.
    next_attempt_ms: u64,
    /// Since when the shard has been waiting for its group to replace its files.
    awaits_peers_since_ms: Option<u64>,
    /// Whether the last attempt to save memory has failed, and no other has begun.
    has_failed: bool,
    /// Whether the next attempt may create the data directory again.
    may_create_root: bool,
    /// Whether memory has a change that no record describes, so that it must not be saved.
    has_unlogged_change: bool,
}

impl Rescue {
    /// Returns whether memory is being saved just now.
    pub fn is_saving(&self) -> bool {
        self.cause.is_some() && !self.has_failed
    }

    pub fn has_failed(&self) -> bool {
        self.has_failed
    }

    pub fn is_job_running(&self) -> bool {
        self.is_job_running
    }

    /// Returns whether no checkpoint may start, because a rescue may remove the files that it reads.
    #[inline]
    pub fn excludes_checkpoints(&self) -> bool {
        self.cause.is_some() || self.is_job_running
    }

    pub fn note_checkpoint_damage(&mut self, damage: StorageError) {
        self.checkpoint_damage = Some(damage);
        self.check_now();
    }

    pub fn note_unlogged_change(&mut self) {
        self.has_unlogged_change = true;
    }

    /// Makes the next `poll` look for damage, or repeat a failed attempt.
    pub fn check_now(&mut self) {
        self.next_attempt_ms = 0;
        self.has_failed = false;
    }

    /// Repeats a failed attempt at once, and lets it create the data directory again.
    pub fn retry_anywhere(&mut self) {
        self.may_create_root = self.cause.is_some();
        self.check_now();
    }

    /// Returns whether `poll` may have anything to do.
    #[inline]
    pub fn is_due(&self, log: &Log, elapsed_ms: u64) -> bool {
        elapsed_ms >= self.next_attempt_ms || (self.cause.is_none() && log.removal().is_some())
    }

    /// Returns the next job, if one is due. The log holds nothing for change feeds after record
    /// `last_change`.
    #[cold]
    pub fn poll(
        &mut self,
        log: &mut Log,
        checkpoints: &mut Checkpoints,
        deferred: &DeferredRecords,
        last_change: u64,
        input: RescueInput,
    ) -> Option<RescueJob> {
        if self.is_job_running {
            return None;
        }
        // The files of a retired directory are about to be replaced.
        if log.is_failure_final() || log.dir().is_retired() {
            *self = Self {
                next_attempt_ms: u64::MAX,
                ..Self::default()
            };
            return None;
        }
        let mut job = None;
        if self.cause.is_none() {
            job = self.look_for_damage(log, checkpoints, input);
        }
        if self.cause.is_some() && input.clock.elapsed_ms() >= self.next_attempt_ms {
            job = self.save_memory(log, checkpoints, deferred, last_change, input);
        }
        self.is_job_running = job.is_some();
        job
    }

    /// Starts a remedy that leaves the writers alone, or else sets `cause`.
    fn look_for_damage(
        &mut self,
        log: &Log,
        checkpoints: &mut Checkpoints,
        input: RescueInput,
    ) -> Option<RescueJob> {
        let elapsed_ms = input.clock.elapsed_ms();
        if let Some(removal) = log.removal() {
            self.begin(removal.clone());
            if !input.is_stopping {
                self.next_attempt_ms = elapsed_ms + REMOVAL_WAIT_MS;
            }
            return None;
        }
        self.next_attempt_ms = elapsed_ms + CHECK_INTERVAL_MS;
        let (dir, shard, progress) = (log.dir(), log.shard(), log.progress());
        let remedy = match self.checkpoint_damage {
            Some(_) => Some(Remedy::SaveMemory),
            None => Remedy::choose(dir, shard, &progress),
        };
        if remedy.is_none() || input.is_loading {
            self.awaits_peers_since_ms = None;
        }
        let remedy = remedy?;
        let since_ms = *self.awaits_peers_since_ms.get_or_insert(elapsed_ms);
        if input.has_peers && elapsed_ms < since_ms + PEER_WAIT_MS {
            return None;
        }
        match remedy {
            Remedy::SaveMemory => {
                let cause = self.checkpoint_damage.take();
                self.begin(cause.or_else(|| dir.damage_of(shard).pop())?);
            }
            _ if checkpoints.is_running() => {}
            Remedy::Checkpoint => {
                checkpoints.request_replacement(log);
                self.next_attempt_ms = elapsed_ms + RETRY_MS;
            }
            Remedy::DropHistory => {
                let now_ms = input.clock.now_ms();
                let job = RescueJob::drop_history(dir.clone(), shard, progress, now_ms);
                return Some(job);
            }
        }
        None
    }

    fn begin(&mut self, cause: StorageError) {
        tracing::error!("{cause}; writers wait while the data in memory is saved");
        self.cause = Some(cause);
        self.check_now();
    }

    fn save_memory(
        &mut self,
        log: &mut Log,
        checkpoints: &Checkpoints,
        deferred: &DeferredRecords,
        last_change: u64,
        input: RescueInput,
    ) -> Option<RescueJob> {
        self.has_failed = false;
        let end = log.poll_suspended()?;
        if checkpoints.is_running() && !input.is_stopping {
            return None;
        }
        if self.has_unlogged_change {
            let reason = "does not hold all changes in memory. Restart the server";
            let error = StorageError::unusable(&log.dir().shard_dir(log.shard()), reason);
            self.fail_attempt(log, error, input.clock);
            return None;
        }
        // A record that cannot be refused has changed memory, so what has been written is stale.
        let unfinished = self.snapshot.take();
        let unfinished = unfinished.filter(|_| deferred.len() == self.deferred_count);
        let snapshot = unfinished.unwrap_or_else(|| {
            self.deferred_count = deferred.len();
            let position = position_after(end, deferred);
            let last_change = match deferred.len() {
                0 => last_change,
                _ => position.point.sequence,
            };
            MemorySnapshot::begin(input.keyspace, position, last_change, self.may_create_root)
        });
        let (dir, now_ms) = (log.dir().clone(), input.clock.now_ms());
        let job = RescueJob::write_next(dir, log.shard(), snapshot, input.keyspace, now_ms);
        Some(job)
    }

    /// Takes the result of a job. If the log has restarted, the snapshot's deferred records are
    /// taken out of `deferred`, and the result is their number.
    pub fn finish(
        &mut self,
        RescueDone(result): RescueDone,
        log: &mut Log,
        checkpoints: &mut Checkpoints,
        deferred: &mut DeferredRecords,
        clock: &dyn Clock,
    ) -> usize {
        self.is_job_running = false;
        match result {
            Ok(RescueOutcome::DroppedHistory) => self.check_now(),
            Ok(RescueOutcome::Unfinished(snapshot)) => self.snapshot = Some(snapshot),
            Ok(RescueOutcome::Restarted(restarted)) => {
                let snapshot = restarted.snapshot;
                log.restart(*restarted);
                checkpoints.adopt(snapshot, log, clock);
                tracing::warn!(
                    "saved the data in memory at record {}, and dropped the log before it; \
                     writes go on",
                    snapshot.position.point.sequence
                );
                let count = std::mem::take(self).deferred_count;
                return deferred.drain(..count).count();
            }
            Err(error) => self.fail_attempt(log, error, clock),
        }
        0
    }

    fn fail_attempt(&mut self, log: &mut Log, error: StorageError, clock: &dyn Clock) {
        self.next_attempt_ms = clock.elapsed_ms() + RETRY_MS;
        self.snapshot = None;
        self.may_create_root = false;
        let Some(cause) = &self.cause else {
            return tracing::warn!("cannot drop the damaged history yet: {error}");
        };
        self.has_failed = true;
        if log.dir().is_in_doubt() {
            return log.fail(error);
        }
        let refusal = match cause.clone() {
            StorageError::Damaged {
                path,
                offset,
                cause,
            } => {
                let cause = format!("{cause}, and the data in memory cannot be saved: {error}");
                StorageError::damaged(&path, offset, cause)
            }
            _ => error,
        };
        if log.failure().map(ToString::to_string) != Some(refusal.to_string()) {
            tracing::error!("{refusal}; do not restart, since memory may hold the only copy");
        }
        log.refuse_until_restart(refusal);
    }
}

/// Returns the position of a snapshot that also holds the `deferred` records. No log ever holds
/// them, so the checksum only has to differ from that of any other history.
fn position_after(mut position: Position, deferred: &DeferredRecords) -> Position {
    for (ops, time_micros) in deferred {
        let mut checksum = crc32fast::Hasher::new_with_initial(position.point.checksum);
        checksum.update(ops);
        position.point.checksum = checksum.finalize();
        position.point.sequence += 1;
        position.time_micros = *time_micros;
    }
    position
}
