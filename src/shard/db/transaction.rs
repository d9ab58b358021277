//! A transaction or a script applies each command at once, so that the next command sees it.
//!
//! It then commits all its commands together as `Origin::Transaction`, or else takes them back.

use super::commit::apply_ops;
use super::state::{Db, DueExpiry};
use crate::clock::Clock;
use crate::record::Op;
use crate::store::{UndoLog, apply, roll_back};

/// The state of a `Db` within an open transaction, apart from what the undo log restores.
pub struct Savepoint {
    removals: usize,
    fills: usize,
    last_token: u64,
}

impl Db {
    /// Applies the ops of one command of a transaction.
    pub(in crate::shard) fn apply_step(
        &mut self,
        ops: &[u8],
        undo: &mut UndoLog,
        clock: &dyn Clock,
    ) {
        let applied = self.timed(clock, |db| {
            apply_ops(&mut db.keyspace, ops, Some(undo), &mut db.has_bookkeeping)
        });
        applied.expect("an emitted op fits the data");
    }

    /// Stages and applies an expiry that a command of a transaction has met. Returns whether the
    /// whole key goes.
    pub(in crate::shard) fn apply_expiry_step(
        &mut self,
        due: &DueExpiry,
        undo: &mut UndoLog,
        now: u64,
    ) -> bool {
        // The expiry is logged ahead of the whole transaction, and so ahead of any `SWAPDB` in it.
        let logged_db = undo.original_db(due.key.db);
        let start = self.removals.ops.len();
        let is_gone = self.stage_expiry_in(logged_db, &due.key, due.fields_max, now);
        for op in self.removals.ops.since(start) {
            let op = Op {
                db: due.key.db,
                ..op.decode().expect("the op was just encoded")
            };
            apply(&mut self.keyspace, &op, Some(undo)).expect("an expiry fits its key");
        }
        is_gone
    }

    pub(in crate::shard) fn savepoint(&self) -> Savepoint {
        Savepoint {
            removals: self.removals.ops.len(),
            fills: self.fills.savepoint(),
            last_token: self.fencing.tokens.drawn,
        }
    }

    /// Takes back everything since `savepoint`, whose ops `undo` covers.
    pub(in crate::shard) fn roll_back_to(&mut self, savepoint: Savepoint, undo: UndoLog) {
        self.undo_steps(undo);
        self.removals.ops.truncate(savepoint.removals);
        self.fills.roll_back(savepoint.fills);
        self.fencing.tokens.drawn = savepoint.last_token;
    }

    pub(in crate::shard) fn undo_steps(&mut self, undo: UndoLog) {
        roll_back(&mut self.keyspace, undo);
    }

    /// Adds the steps of a script that has succeeded to those of the transaction around it.
    pub(in crate::shard) fn merge_steps(&mut self, outer: &mut UndoLog, nested: UndoLog) {
        outer.absorb(nested, &mut self.keyspace);
    }

    /// Frees the old values that a committed transaction has kept for its undo.
    pub(in crate::shard) fn forget_steps(&mut self, undo: UndoLog) {
        undo.forget(&mut self.keyspace);
    }
}
