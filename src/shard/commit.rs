//! From emitted ops to a logged and applied record.

use super::growth::Growth;
use super::journal::NoRoom;
use super::{Session, Shard};
use crate::record::{Cause, Change, Op, OpBuffer, RecordKind};
use crate::store::{DueKey, Keyspace, UndoLog, apply};

/// How many expired fields of a hash a mere read removes.
const FIELDS_PER_READ: usize = 64;
/// Any amount can expire at once, so expiries are split into records of about this size.
const EXPIRY_RECORD_BYTES: usize = 4 << 20;

impl Shard {
    /// Logs and applies the draft of a single command, and says whether the command wrote.
    #[inline]
    pub(super) fn commit(&mut self) -> Result<bool, NoRoom> {
        if self.draft.ops.is_empty() && self.draft.due.is_empty() && self.draft.messages.is_empty()
        {
            return Ok(false);
        }
        let mut expired_keys = 0;
        if self.may_have_due() {
            for (fields_max, due) in self.take_due(0) {
                expired_keys += self.draft_expiry(&due, due.db, fields_max);
            }
        }
        if let Err(no_room) = self.reserve_for_draft() {
            return self.abandon(no_room);
        }
        self.applying(|shard| {
            if !shard.removals.is_empty() {
                apply_since(&mut shard.keyspace, &shard.removals, 0, None);
            }
            apply_since(&mut shard.keyspace, &shard.draft.ops, 0, None);
        });
        self.host.stats.expired_on_access += expired_keys;
        Ok(self.append())
    }

    /// Logs and applies the expiries that the sweep found, and says how many keys went.
    pub(super) fn commit_expiries(&mut self, due: &[DueKey], fields_max: usize) -> Option<u64> {
        let expired_keys = due
            .iter()
            .map(|due| self.draft_expiry(due, due.db, fields_max))
            .sum();
        if self.reserve().is_err() {
            self.removals.clear();
            return None;
        }
        self.commit_removals();
        Some(expired_keys)
    }

    /// There must be room for them, and no draft.
    pub(super) fn commit_removals(&mut self) {
        self.applying(|shard| apply_since(&mut shard.keyspace, &shard.removals, 0, None));
        self.append();
    }

    /// Runs `apply_ops`, and counts its time towards what a restart would need to replay the log.
    #[inline]
    pub(super) fn applying<T>(&mut self, apply_ops: impl FnOnce(&mut Self) -> T) -> T {
        let start_micros = self.host.clock.coarse_micros();
        let result = apply_ops(self);
        let micros = self.host.clock.coarse_micros() - start_micros;
        if micros > 0 {
            self.host.journal.note_apply_time(micros);
        }
        result
    }

    /// False if `take_due` would certainly find nothing.
    #[inline]
    fn may_have_due(&self) -> bool {
        let has_due = |db| self.keyspace.database(db).may_have_due(self.now_ms());
        let mut envelopes = self.draft.ops.since(0).filter_map(|op| op.envelope().ok());
        !self.draft.due.is_empty() || envelopes.any(|envelope| has_due(envelope.db))
    }

    /// The keys to expire before the ops from `ops_start` on, each with how many of its expired
    /// fields to remove. An op needs them all gone, since its handler did not see them.
    pub(super) fn take_due(&mut self, ops_start: usize) -> Vec<(usize, DueKey)> {
        let now = self.now_ms();
        let mut due: Vec<_> = self
            .draft
            .due
            .drain(..)
            .map(|due| (FIELDS_PER_READ, due))
            .collect();
        for op in self.draft.ops.since(ops_start) {
            let envelope = op.envelope().expect("it was just encoded");
            let (db, key) = (envelope.db, envelope.key);
            let database = self.keyspace.database(db);
            if database.may_have_due(now)
                && !envelope.is_shard_wide()
                && database
                    .get(key)
                    .is_some_and(|entry| entry.next_deadline() <= now)
            {
                due.push((
                    usize::MAX,
                    DueKey {
                        db,
                        key: key.into(),
                    },
                ));
            }
        }
        if due.len() > 1 {
            due.sort_unstable_by(|a, b| a.1.cmp(&b.1).then(b.0.cmp(&a.0)));
            due.dedup_by(|a, b| a.1 == b.1);
        }
        due
    }

    /// Adds the expiry of a key or its fields to `self.removals`. Returns 1 if the key goes.
    pub(super) fn draft_expiry(&mut self, due: &DueKey, logged_db: u8, fields_max: usize) -> u64 {
        let now = self.now_ms();
        let entry = self
            .keyspace
            .database(due.db)
            .get(&due.key)
            .expect("it was just found");
        entry.describe_expiry(now, fields_max, |change: Change| {
            self.removals.push(&Op {
                cause: Cause::Expiry,
                db: logged_db,
                key: &due.key,
                change,
            });
        });
        let is_gone = entry.is_expired(now);
        if is_gone && entry.deadline().is_none_or(|own| own > now) {
            self.emptied_hashes.insert((logged_db, due.key.clone()));
        } else if !self.emptied_hashes.is_empty() {
            // An earlier draft of this expiry may have been given up.
            self.emptied_hashes.remove(&(logged_db, due.key.clone()));
        }
        is_gone.into()
    }

    #[inline]
    pub(super) fn reserve(&mut self) -> Result<(), NoRoom> {
        match self.removals.len() + self.draft.ops.len() {
            0 => Ok(()),
            _ if self.tap.as_ref().is_some_and(|tap| tap.is_full()) => Err(NoRoom::Yet),
            bytes => {
                let kind = || RecordKind::of(self.draft.ops.bytes());
                self.host.journal.reserve(bytes, kind)
            }
        }
    }

    #[inline]
    pub(super) fn reserve_for_draft(&mut self) -> Result<(), NoRoom> {
        self.reserve()?;
        match self.fencing.has_drawn() {
            true => self.cover_tokens(),
            false => Ok(()),
        }
    }

    /// To be called once a command, a transaction or a script stands.
    #[inline]
    pub(super) fn settle_fills(&mut self) {
        if !self.fills.is_committed() {
            for (db, key) in self.fills.commit() {
                self.host.waiters.look_again(db, key);
            }
        }
    }

    /// A read does not fail for want of room: what has expired merely stays hidden.
    pub(super) fn abandon(&mut self, no_room: NoRoom) -> Result<bool, NoRoom> {
        if self.draft.ops.is_empty() {
            self.discard_ops();
            return Ok(false);
        }
        self.discard_draft();
        Err(no_room)
    }

    /// Drops the draft of a request that has found no memory for its data or its reply, and says
    /// what becomes of it. `is_partial` tells that it was stopped before its end.
    #[cold]
    pub(super) fn give_up(
        &mut self,
        session: &mut Session,
        growth: Option<Growth>,
        is_partial: bool,
    ) -> NoRoom {
        self.discard_draft();
        match growth.and_then(|it| Some((it, it.refused_bytes?))) {
            Some((growth, bytes)) => self.refuse_growth(session, &growth, bytes, is_partial),
            None => NoRoom::Yet,
        }
    }

    fn discard_ops(&mut self) {
        self.removals.clear();
        self.draft.ops.clear();
        if self.fencing.has_drawn() {
            self.settle_tokens(false);
        }
    }

    fn discard_draft(&mut self) {
        self.discard_ops();
        self.draft.due.clear();
        self.draft.messages.clear();
        self.draft.restored.clear();
        self.fills.roll_back(0);
    }

    #[inline]
    pub(super) fn append(&mut self) -> bool {
        let wrote = !self.draft.ops.is_empty();
        self.watches.note_writes(&self.draft.ops);
        self.host.notes.note_writes(&self.draft.ops);
        self.host.waiters.note_writes(&self.draft.ops);
        if let Some(tap) = &mut self.tap {
            tap.note(&self.removals, &self.keyspace);
            tap.note(&self.draft.ops, &self.keyspace);
        }
        if !self.removals.is_empty() {
            for run in self.removals.runs(EXPIRY_RECORD_BYTES) {
                self.host.journal.append(run, self.now_micros);
            }
            self.host.waiters.note_writes(&self.removals);
            self.notify_of_removals();
            self.emptied_hashes.clear();
            self.removals.clear();
        }
        if wrote {
            self.host
                .journal
                .append(self.draft.ops.bytes(), self.now_micros);
            if self.draft.has_bookkeeping {
                self.note_bookkeeping();
            }
            self.draft.ops.clear();
        }
        if self.fencing.has_drawn() {
            self.settle_tokens(wrote);
        }
        if !self.draft.restored.is_empty() {
            self.restore_usage();
        }
        if !self.draft.messages.is_empty() {
            self.post_messages();
        }
        wrote
    }

    #[cold]
    fn restore_usage(&mut self) {
        for restored in self.draft.restored.drain(..) {
            if let Some(entry) = self.keyspace.database(restored.db).get(&restored.key) {
                (self.keyspace.usage).restore(entry, restored.idle_seconds, restored.frequency);
            }
        }
    }

    #[cold]
    fn note_bookkeeping(&mut self) {
        self.draft.has_bookkeeping = false;
        let (sequence, mut ops) = (self.last_sequence(), self.draft.ops.since(0));
        if let Some(storage) = &mut self.host.journal.storage {
            storage.pin_consumers(&self.keyspace);
            if ops.all(|op| {
                op.envelope()
                    .is_ok_and(|envelope| envelope.is_bookkeeping())
            }) {
                storage.bookkeeping.note(sequence);
            }
        }
    }
}

/// Serving goes through the encoded ops, so it cannot differ from a replay of them.
#[inline]
pub(super) fn apply_since(
    keyspace: &mut Keyspace,
    ops: &OpBuffer,
    start: usize,
    mut undo: Option<&mut UndoLog>,
) {
    for op in ops.since(start) {
        let op = op.decode().expect("it was just encoded");
        apply(keyspace, &op, undo.as_deref_mut()).expect("an emitted op fits the data");
    }
}
