//! `EXEC` and scripts run several commands as one record.
//!
//! Each command's ops are applied at once, so that the next command sees them. An undo log takes
//! them back if a script fails, or if the whole finds no room in the log or in memory.

use super::growth::Growth;
use super::handler::run_handler;
use super::pending::{commit_pending, fail, fail_for_memory, settle_fills};
use crate::commands::{Args, Command};
use crate::shard::db::{Savepoint, WriteError};
use crate::shard::origin::Origin;
use crate::shard::sessions::Session;
use crate::shard::state::Shard;
use crate::store::UndoLog;

/// The commands of a transaction or script that have been applied, but not committed.
#[derive(Default)]
pub struct OpenTransaction {
    undo: UndoLog,
    expired_keys: u64,
    /// Whether the memory budget was used up before the first command.
    pub is_over_budget: bool,
    /// This is set where the commands may write, and there is a memory budget.
    pub growth: Option<Growth>,
}

/// The place to which a failed script rolls back.
pub struct RollbackPoint {
    db: Savepoint,
    ops: usize,
    messages: usize,
    restored: usize,
}

impl OpenTransaction {
    /// Whether the commands have run out of memory. No more may run, and all must be taken back.
    pub fn is_refused(&self) -> bool {
        self.growth.is_some_and(|growth| growth.is_refused())
    }

    /// Runs and applies one command that is not a script.
    pub fn run(&mut self, shard: &mut Shard, session: &mut Session, command: &Command, args: Args) {
        let ops_start = shard.exec.pending.ops.len();
        let start = self
            .growth
            .map(|growth| growth.limit_step(shard, command.flags, &self.undo));
        run_handler(shard, session, command, args, false);
        let pending = &mut shard.exec.pending;
        pending.block = None;
        let now = shard.context.now_ms();
        for due in shard.db.take_due(pending, ops_start, now) {
            self.expired_keys += u64::from(shard.db.apply_expiry_step(&due, &mut self.undo, now));
        }
        let ops = &pending.ops.bytes()[ops_start..];
        if !ops.is_empty() {
            let clock = shard.context.clock();
            shard.db.apply_step(ops, &mut self.undo, clock);
        }
        if let Some((growth, start)) = self.growth.as_mut().zip(start) {
            growth.measure_step(shard, start, &self.undo);
        }
    }

    /// Applies the pending ops from `ops_start` on, which name no key.
    pub fn apply_bookkeeping(&mut self, shard: &mut Shard, ops_start: usize) {
        let ops = &shard.exec.pending.ops.bytes()[ops_start..];
        shard
            .db
            .apply_step(ops, &mut self.undo, shard.context.clock());
    }

    /// Begins a nested transaction for a script, which can be rolled back by itself.
    pub fn begin_nested(&self, shard: &Shard) -> (Self, RollbackPoint) {
        let nested = Self {
            undo: self.undo.nested(),
            expired_keys: 0,
            is_over_budget: self.is_over_budget,
            growth: self.growth,
        };
        let pending = &shard.exec.pending;
        let start = RollbackPoint {
            db: shard.db.savepoint(),
            ops: pending.ops.len(),
            messages: pending.messages.len(),
            restored: pending.restored.len(),
        };
        (nested, start)
    }

    /// Makes a nested transaction that has succeeded a part of this one.
    pub fn merge(&mut self, shard: &mut Shard, nested: Self) {
        shard.db.merge_steps(&mut self.undo, nested.undo);
        self.expired_keys += nested.expired_keys;
        self.growth = nested.growth;
    }

    /// Takes back a nested transaction that began at `start`.
    pub fn roll_back(self, shard: &mut Shard, start: RollbackPoint) {
        shard.db.roll_back_to(start.db, self.undo);
        let pending = &mut shard.exec.pending;
        pending.ops.truncate(start.ops);
        pending.messages.truncate(start.messages);
        pending.restored.truncate(start.restored);
    }

    /// Commits the commands as one record, or else takes them back. Returns whether they wrote.
    pub fn commit(self, shard: &mut Shard, session: &mut Session) -> Result<bool, WriteError> {
        if self.is_refused() || session.reply.lacks_memory() {
            shard.db.undo_steps(self.undo);
            return Err(fail_for_memory(shard, session, self.growth, true));
        }
        // After a failed sync the client is refused the data, and a script may have put that same
        // data into its messages.
        let log = shard.log();
        if log.needed_to_show(log.last_sequence()).is_err() {
            shard.exec.pending.messages.clear();
        }
        let wrote = match commit_pending(shard, Origin::Transaction, self.expired_keys) {
            Ok(wrote) => {
                shard.db.forget_steps(self.undo);
                wrote
            }
            Err(error) => {
                shard.db.undo_steps(self.undo);
                fail(shard, error)?
            }
        };
        settle_fills(shard);
        Ok(wrote)
    }
}
