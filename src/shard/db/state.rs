//! This file defines `Db`, and the methods that read it or prepare a write.

use super::fencing::{Fencing, IssuedTokens};
use super::jobs::Job;
use super::removals::Removals;
use super::rescue::RescueInput;
use super::shard_log::ShardLog;
use super::storage::Storage;
use crate::clock::Clock;
use crate::commands::{CommandError, FencingTokens, FillClaims, PendingRecord};
use crate::config::Eviction;
use crate::record::SlotEdit;
use crate::snapshot::RescueJob;
use crate::store::{DueKey, EvictionSampler, ExpirySweep, KeyCounts, Keyspace};

/// How many expired fields of a hash a mere read removes.
const FIELDS_PER_READ: usize = 64;

/// A shard's keyspace and log, with the state that is valid only together with them. A rewind or a
/// full resync replaces it whole.
pub struct Db {
    pub(super) keyspace: Keyspace,
    pub(super) log: ShardLog,
    pub(super) removals: Removals,
    pub(super) fencing: Fencing,
    /// The error for writes while the shard may make no record of its own, as on a replica.
    pub(super) write_block: Option<CommandError>,
    /// Whether the named consumers, their pins on the log or the definitions may have changed since
    /// the last commit.
    pub(super) has_bookkeeping: bool,
    pub(super) fills: FillClaims,
    sweep: ExpirySweep,
    victims: EvictionSampler,
    last_ownership_change: u64,
}

/// A key whose expiry must be logged, with how many of its expired fields to remove.
pub struct DueExpiry {
    pub key: DueKey,
    pub fields_max: usize,
}

impl Db {
    /// `storage` is `None` under `memory`.
    pub(in crate::shard) fn new(
        keyspace: Keyspace,
        storage: Option<Storage>,
        now_micros: u64,
    ) -> Self {
        let log = ShardLog::new(storage);
        Self {
            last_ownership_change: u64::from(keyspace.has_migrated_slots()) * log.last_sequence(),
            fencing: Fencing::new(keyspace.token_floor(), now_micros),
            keyspace,
            log,
            removals: Removals::default(),
            write_block: None,
            has_bookkeeping: false,
            fills: FillClaims::default(),
            sweep: ExpirySweep::default(),
            victims: EvictionSampler::default(),
        }
    }

    #[inline]
    pub fn keyspace(&self) -> &Keyspace {
        &self.keyspace
    }

    #[inline]
    pub fn log(&self) -> &ShardLog {
        &self.log
    }

    /// Returns the log, to request syncs and snapshots. It takes records only from `commit`.
    #[inline]
    pub fn log_mut(&mut self) -> &mut ShardLog {
        &mut self.log
    }

    /// Returns the claims on cache fills, which are not stored data.
    #[inline]
    pub fn fills(&self) -> &FillClaims {
        &self.fills
    }

    #[inline]
    pub fn fills_mut(&mut self) -> &mut FillClaims {
        &mut self.fills
    }

    /// Returns what a data command's handler works with. The keyspace is read-only.
    #[inline]
    pub(in crate::shard) fn handler_view(
        &mut self,
    ) -> (&Keyspace, &mut FencingTokens, &mut FillClaims) {
        (&self.keyspace, &mut self.fencing.tokens, &mut self.fills)
    }

    #[inline]
    pub fn write_block(&self) -> Option<&CommandError> {
        self.write_block.as_ref()
    }

    #[inline]
    pub(in crate::shard) fn set_write_block(&mut self, error: Option<CommandError>) {
        self.write_block = error;
    }

    /// Sets the time and the policy by which lookups mark the use of a key.
    #[inline]
    pub(in crate::shard) fn set_usage_clock(&mut self, elapsed_ms: u64, policy: Eviction) {
        self.keyspace.usage.set(elapsed_ms, policy);
    }

    /// Returns a record after which no slot has come to this shard or left it.
    pub fn last_ownership_change(&self) -> u64 {
        self.last_ownership_change
    }

    /// Returns whether the edit changes which slots the shard owns.
    pub(in crate::shard) fn note_slot_edit(&mut self, edit: SlotEdit, sequence: u64) -> bool {
        let changes_ownership = matches!(
            edit,
            SlotEdit::Acquire(_) | SlotEdit::Drop(_) | SlotEdit::Admit(_) | SlotEdit::Release(_)
        );
        if changes_ownership {
            self.last_ownership_change = sequence;
        }
        changes_ownership
    }

    /// Sets the count of the keys that a migration hides, which only a scan could tell otherwise.
    pub fn set_hidden_keys(&mut self, hidden: KeyCounts) {
        self.keyspace.set_hidden_key_counts(hidden);
    }

    /// Has the next commit set the pins on the log to those of the named consumers that exist.
    pub(in crate::shard) fn renew_pins_at_next_commit(&mut self) {
        self.has_bookkeeping = true;
    }

    pub fn issued_tokens(&self) -> IssuedTokens {
        IssuedTokens {
            last: self.fencing.tokens.committed,
            floor: self.keyspace.token_floor(),
        }
    }

    /// Goes on above the tokens of slots that have come from another shard. `floor_record` is the
    /// record that has raised the floor for them, if the floor had to be raised.
    pub fn continue_tokens_above(&mut self, last: u64, floor_record: Option<u64>) {
        self.fencing.continue_above(last);
        if let Some(sequence) = floor_record {
            self.fencing.note_floor_record(sequence);
        }
    }

    /// Takes the keys that must expire before the pending ops from `ops_start` on are applied:
    /// those that a lookup found expired, and those that the ops write. An op needs all expired
    /// fields of its key gone, since its handler did not see them.
    #[inline]
    pub(in crate::shard) fn take_due(
        &self,
        pending: &mut PendingRecord,
        ops_start: usize,
        now: u64,
    ) -> Vec<DueExpiry> {
        let has_due = |db| self.keyspace.database(db).may_have_due(now);
        let mut envelopes = pending.ops.since(ops_start).flat_map(|op| op.envelope());
        let may_have_due = !pending.due.is_empty() || envelopes.any(|op| has_due(op.db));
        drop(envelopes);
        if may_have_due {
            self.collect_due(pending, ops_start, now)
        } else {
            Vec::new()
        }
    }

    fn collect_due(
        &self,
        pending: &mut PendingRecord,
        ops_start: usize,
        now: u64,
    ) -> Vec<DueExpiry> {
        let read = pending.due.drain(..).map(|key| DueExpiry {
            key,
            fields_max: FIELDS_PER_READ,
        });
        let mut due: Vec<_> = read.collect();
        for op in pending.ops.since(ops_start) {
            let envelope = op.envelope().expect("the op was just encoded");
            let database = self.keyspace.database(envelope.db);
            if database.may_have_due(now)
                && !envelope.is_shard_wide()
                && database
                    .get(envelope.key)
                    .is_some_and(|entry| entry.next_deadline() <= now)
            {
                let key = DueKey {
                    db: envelope.db,
                    key: envelope.key.into(),
                };
                let fields_max = usize::MAX;
                due.push(DueExpiry { key, fields_max });
            }
        }
        if due.len() > 1 {
            due.sort_unstable_by(|a, b| a.key.cmp(&b.key).then(b.fields_max.cmp(&a.fields_max)));
            due.dedup_by(|a, b| a.key == b.key);
        }
        due
    }

    /// Takes a step of the expiry sweep, and returns the keys in which something has expired.
    pub(in crate::shard) fn find_expired(
        &mut self,
        now: u64,
        keys_max: usize,
        found_max: usize,
    ) -> Vec<DueKey> {
        let mut due = Vec::new();
        self.sweep
            .step(&mut self.keyspace, now, keys_max, found_max, &mut due);
        due
    }

    /// Stages an expiry for the next commit. Returns whether the whole key goes.
    pub(in crate::shard) fn stage_expiry(
        &mut self,
        due: &DueKey,
        fields_max: usize,
        now: u64,
    ) -> bool {
        self.stage_expiry_in(due.db, due, fields_max, now)
    }

    /// Stages an expiry under the number `logged_db`, which a pending `SWAPDB` can make differ.
    pub(super) fn stage_expiry_in(
        &mut self,
        logged_db: u8,
        due: &DueKey,
        fields_max: usize,
        now: u64,
    ) -> bool {
        let entry = self.keyspace.database(due.db).get(&due.key);
        let entry = entry.expect("the key was just found");
        self.removals.add_expiry(logged_db, entry, now, fields_max)
    }

    /// Stages the eviction of keys that free about `excess_bytes`, and returns their number, which
    /// is 0 if this step found none. Returns `None` if the policy allows no more evictions.
    pub(in crate::shard) fn stage_evictions(
        &mut self,
        policy: Eviction,
        excess_bytes: usize,
    ) -> Option<usize> {
        let victims = self
            .victims
            .search(&mut self.keyspace, policy, excess_bytes)?;
        let count = victims.len();
        for victim in victims {
            self.removals.add_eviction(victim.db, &victim.key);
        }
        Some(count)
    }

    /// Returns the state of the search for keys to evict, whose counters bound its work.
    pub(in crate::shard) fn eviction_search(&self) -> &EvictionSampler {
        &self.victims
    }

    /// Writes the buffered records, and starts the jobs that are due. Returns whether this
    /// released or lost any record.
    pub(in crate::shard) fn flush(
        &mut self,
        elapsed_ms: u64,
        data_bytes: usize,
        mut start: impl FnMut(Job),
    ) -> bool {
        let has_progressed = self.log.flush(
            elapsed_ms,
            (data_bytes + self.keyspace.definitions().bytes()) as u64,
            &mut start,
        );
        let garbage = self.keyspace.take_garbage();
        if !garbage.is_empty() {
            start(Job::Free(garbage));
        }
        has_progressed
    }

    /// Returns the next job that deals with damaged or missing files, if one is due. `has_peers`
    /// tells whether the shard's group can replace them, and `is_loading` whether it is doing so.
    #[inline]
    pub(in crate::shard) fn poll_rescue(
        &mut self,
        clock: &dyn Clock,
        elapsed_ms: u64,
        has_peers: bool,
        is_loading: bool,
    ) -> Option<RescueJob> {
        let input = RescueInput {
            keyspace: &self.keyspace,
            clock,
            has_peers,
            is_loading,
            is_stopping: false,
        };
        self.log.poll_rescue(elapsed_ms, input)
    }

    /// Saves the data in memory before a stop, if the files are known not to hold all of it.
    pub(in crate::shard) fn finish_rescue(&mut self, clock: &dyn Clock) {
        self.log.finish_rescue(RescueInput {
            keyspace: &self.keyspace,
            clock,
            has_peers: false,
            is_loading: false,
            is_stopping: true,
        });
    }

    /// Closes the log and gives up the data. The `Db` keeps only its place in the log, so that it
    /// can answer `INFO` until it is replaced.
    pub(in crate::shard) fn unload(&mut self) -> (Keyspace, crate::log::Result) {
        self.fills = FillClaims::default();
        self.sweep = ExpirySweep::default();
        self.victims = EvictionSampler::default();
        (std::mem::take(&mut self.keyspace), self.log.close())
    }

    pub(in crate::shard) fn shrink(&mut self) {
        self.removals.ops.shrink_to_fit();
        self.fills.shrink();
    }
}
