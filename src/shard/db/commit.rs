//! The commit path is the only code that pairs `apply` with the log.
//!
//! Commands, transactions, expiry, eviction, replicas, migrations and the shard's internal records
//! all call [`Db::commit`], which takes the same four steps for each [`Origin`]:
//!
//! 1. `reserve` finds room in the log. If there is none, nothing has changed.
//! 2. `apply_write` changes the keyspace.
//! 3. `append` adds the record to the log. It becomes durable later, in `ShardLog`.
//! 4. `Observers::on_commit` tells `WATCH`, blocked clients and the other observers.
//!
//! Serving applies the encoded ops, so it cannot differ from a replay of them.

use std::sync::atomic::Ordering::Release;

use super::error::WriteError;
use super::state::Db;
use crate::clock::Clock;
use crate::commands::CommandError;
use crate::record::{self, Change, RecordKind};
use crate::shard::context::ShardContext;
use crate::shard::observers::{CommittedWrite, Observers};
use crate::shard::origin::{Logging, Origin};
use crate::store::{Keyspace, UndoLog, apply, apply_deferred, finish_deferred};

/// Any amount can expire at once, so removals are split into records of about this size.
const REMOVAL_RECORD_BYTES: usize = 4 << 20;
/// The largest internal record is smaller than this.
const INTERNAL_RECORD_BYTES: usize = 256;

impl Db {
    /// Commits the staged removals and then `ops`, and returns the number of the record of `ops`.
    ///
    /// After an error nothing has been logged, and the caller must `discard` what it has staged.
    /// Only ops from another shard or server can fail in part, if they do not fit the data.
    #[inline]
    pub fn commit(
        &mut self,
        origin: Origin,
        ops: &[u8],
        observers: &mut Observers,
        context: &mut ShardContext,
    ) -> Result<u64, WriteError> {
        self.reserve(origin, ops, observers)?;
        self.apply_write(origin, ops, context)?;
        let has_bookkeeping = self.has_bookkeeping;
        let sequence = self.append(origin, ops, context.now_micros());
        let write = CommittedWrite {
            origin,
            removals: self.removals.ops.bytes(),
            emptied_hashes: &self.removals.emptied_hashes,
            ops,
            has_bookkeeping,
            keyspace: &self.keyspace,
            depends_on: self.log.needed_for_messages(),
        };
        observers.on_commit(&write, context);
        // Without a log, a record is released at once, and its reply may leave before the iteration ends.
        if has_bookkeeping {
            observers
                .definitions
                .publish(context, |sequence| self.log.reply_state(sequence));
        }
        if !self.removals.ops.is_empty() {
            self.removals.clear();
        }
        if origin.is_local() && self.fencing.has_drawn() {
            self.settle_tokens(!ops.is_empty(), observers, context);
        }
        Ok(sequence)
    }

    #[inline]
    fn reserve(
        &mut self,
        origin: Origin,
        ops: &[u8],
        observers: &Observers,
    ) -> Result<(), WriteError> {
        let bytes = self.removals.ops.len() + ops.len();
        match origin {
            Origin::Command | Origin::Transaction | Origin::Expiry | Origin::Eviction => {
                if bytes > 0 {
                    let capture = observers.capture.as_ref();
                    if capture.is_some_and(|capture| capture.is_full()) {
                        return Err(WriteError::Backpressure);
                    }
                    self.reserve_own(bytes, || RecordKind::of(ops))?;
                }
                if self.fencing.has_drawn()
                    && matches!(origin, Origin::Command | Origin::Transaction)
                {
                    self.check_token_floor()?;
                }
                Ok(())
            }
            // The flush has been decided, so only the lack of room can put it off.
            Origin::ServerFlush => self.log.reserve(bytes, || RecordKind::Flush),
            // A replica's write block is for its clients, and not for its primary.
            Origin::Replication { .. } => {
                self.log.admit_writer()?;
                self.log.reserve(bytes, || RecordKind::of(ops))
            }
            Origin::Migration => {
                self.log.admit_writer()?;
                self.reserve_own(bytes, || RecordKind::Addition)
            }
            Origin::Internal(Logging::Required) => self.reserve_own(bytes, || RecordKind::Removal),
            Origin::Internal(Logging::Deferrable | Logging::Skipped) => Ok(()),
        }
    }

    /// Reserves room for a record that this shard numbers itself.
    #[inline]
    fn reserve_own(
        &mut self,
        bytes: usize,
        kind: impl FnOnce() -> RecordKind,
    ) -> Result<(), WriteError> {
        match &self.write_block {
            Some(error) => Err(error.clone().into()),
            None => self.log.reserve(bytes, kind),
        }
    }

    /// Fails unless an internal record could be logged at once.
    pub fn check_writable(&mut self) -> Result<(), WriteError> {
        self.reserve_own(INTERNAL_RECORD_BYTES, || RecordKind::Addition)
    }

    #[inline]
    fn apply_write(
        &mut self,
        origin: Origin,
        ops: &[u8],
        context: &ShardContext,
    ) -> Result<(), WriteError> {
        // A transaction has applied its ops in `Db::apply_step`.
        if origin == Origin::Transaction {
            return Ok(());
        }
        let applied = self.timed(context.clock(), |db| {
            let has_bookkeeping = &mut db.has_bookkeeping;
            if !db.removals.ops.is_empty() {
                apply_ops(
                    &mut db.keyspace,
                    db.removals.ops.bytes(),
                    None,
                    has_bookkeeping,
                )?;
            }
            apply_ops(&mut db.keyspace, ops, None, has_bookkeeping)
        });
        applied.map_err(|fault| self.reject_ops(origin, &fault, context))
    }

    /// Returns the error for ops that do not fit the data. Some of them may have been applied.
    #[cold]
    fn reject_ops(&self, origin: Origin, fault: &str, context: &ShardContext) -> WriteError {
        let text = match origin {
            Origin::Replication { .. } => {
                context.status().needs_reload.store(true, Release);
                format!("record {} has {fault}", self.log.last_sequence() + 1)
            }
            // The migration is cancelled, which removes the keys that have arrived.
            Origin::Migration => format!("ERR the source's log has {fault}"),
            _ => panic!("the shard has emitted {fault}"),
        };
        CommandError::new(text).into()
    }

    /// Runs `apply_ops`, and counts its time towards what a restart would need to replay the log.
    #[inline]
    pub(super) fn timed<T>(
        &mut self,
        clock: &dyn Clock,
        apply_ops: impl FnOnce(&mut Self) -> T,
    ) -> T {
        let start_micros = clock.coarse_micros();
        let result = apply_ops(self);
        let micros = clock.coarse_micros() - start_micros;
        if micros > 0
            && let Some(storage) = self.log.storage_mut()
        {
            storage.checkpoints.note_apply_time(micros);
        }
        result
    }

    #[inline]
    fn append(&mut self, origin: Origin, ops: &[u8], now_micros: u64) -> u64 {
        if !self.removals.ops.is_empty() {
            for run in self.removals.ops.runs(REMOVAL_RECORD_BYTES) {
                self.log.append(run, now_micros);
            }
        }
        match origin {
            Origin::Replication {
                time_micros,
                follows_clock_break,
            } => self
                .log
                .append_replicated(ops, time_micros, follows_clock_break),
            Origin::Internal(Logging::Deferrable) => {
                return self.log.append_or_defer(ops, now_micros);
            }
            Origin::Internal(Logging::Skipped) => {
                if let Some(storage) = self.log.storage_mut() {
                    storage.rescue.note_unlogged_change();
                }
            }
            _ if origin.is_local() && ops.is_empty() => {}
            _ => self.log.append(ops, now_micros),
        }
        if origin == Origin::Eviction || !ops.is_empty() && !matches!(origin, Origin::Internal(_)) {
            self.log.note_visible_write();
        }
        if self.has_bookkeeping {
            self.note_bookkeeping(origin, ops);
        }
        self.log.last_sequence()
    }

    /// Moves the consumers' pins on the log. A record that changes no key is not counted as lag.
    #[cold]
    fn note_bookkeeping(&mut self, origin: Origin, ops: &[u8]) {
        self.has_bookkeeping = false;
        let sequence = self.log.last_sequence();
        let Some(storage) = self.log.storage_mut() else {
            return;
        };
        let mut envelopes = record::ops(ops).flatten().flat_map(|op| op.envelope());
        if origin.is_local() && !ops.is_empty() && envelopes.all(|op| op.is_bookkeeping()) {
            storage.note_bookkeeping_record(sequence);
        }
        storage.pin_consumers(&self.keyspace);
    }

    /// Drops the staged removals and the drawn tokens of a write that will not be committed.
    pub(in crate::shard) fn discard(
        &mut self,
        observers: &mut Observers,
        context: &mut ShardContext,
    ) {
        self.removals.clear();
        if self.fencing.has_drawn() {
            self.settle_tokens(false, observers, context);
        }
    }

    /// Takes a step of removing the keys that a committed slot edit has hidden. The edit's record
    /// implies their removal, so this logs nothing. Returns whether more keys remain.
    pub fn delete_some_departed_keys(&mut self, keys_max: usize) -> bool {
        apply_deferred(&mut self.keyspace, keys_max)
    }

    /// Takes all remaining steps of `delete_some_departed_keys` at once.
    pub fn delete_departed_keys(&mut self) {
        finish_deferred(&mut self.keyspace);
    }
}

/// Applies encoded ops in order. The error completes the sentence "record 7 has ...".
#[inline]
pub(super) fn apply_ops(
    keyspace: &mut Keyspace,
    ops: &[u8],
    mut undo: Option<&mut UndoLog>,
    has_bookkeeping: &mut bool,
) -> Result<(), String> {
    for op in record::ops(ops) {
        let op = op.and_then(|op| op.decode());
        let op = op.map_err(|error| error.to_string())?;
        *has_bookkeeping |= matches!(op.change, Change::Consumer(_) | Change::Definition(_));
        apply(keyspace, &op, undo.as_deref_mut())
            .map_err(|error| format!("an op that does not fit the data: {error}"))?;
    }
    Ok(())
}
