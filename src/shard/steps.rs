//! Several commands that become one record. Each is applied at once, so that the next one sees it.

use super::commit::apply_since;
use super::growth::Growth;
use super::journal::NoRoom;
use super::{Session, Shard};
use crate::commands::{Args, Command, Handler};
use crate::record::Op;
use crate::store::{Keyspace, UndoLog, apply, roll_back};

#[derive(Default)]
pub struct Steps {
    undo: UndoLog,
    expired_keys: u64,
    /// Whether the memory budget was used up before the first step.
    pub is_over_budget: bool,
    /// Set where the steps may write, and there is a memory budget.
    pub growth: Option<Growth>,
}

/// How far the open record had come.
pub struct Savepoint {
    ops: usize,
    removals: usize,
    messages: usize,
    restored: usize,
    fills: usize,
    last_token: u64,
}

impl Steps {
    /// For steps that follow these, and can be taken back by themselves.
    pub fn nested(&self) -> Self {
        Self {
            undo: self.undo.nested(),
            expired_keys: 0,
            is_over_budget: self.is_over_budget,
            growth: self.growth,
        }
    }

    pub fn absorb(&mut self, nested: Self, keyspace: &mut Keyspace) {
        self.undo.absorb(nested.undo, keyspace);
        self.expired_keys += nested.expired_keys;
        self.growth = nested.growth;
    }

    /// Whether they have run out of memory. No more may run then, and all must be taken back.
    pub fn is_refused(&self) -> bool {
        self.growth.is_some_and(|it| it.refused_bytes.is_some())
    }
}

impl Shard {
    pub(super) fn run_step(
        &mut self,
        session: &mut Session,
        command: &Command,
        args: Args,
        steps: &mut Steps,
    ) {
        if let Handler::Script(verb) = command.handler {
            return self.run_script(session, verb, args, steps);
        }
        let ops_start = self.draft.ops.len();
        let start = steps
            .growth
            .map(|growth| self.limit_step(&growth, command.flags, &steps.undo));
        self.run_handler(session, command, args, false);
        self.draft.block = None;
        for (fields_max, due) in self.take_due(ops_start) {
            // The expiry is logged ahead of all steps, and so ahead of their swaps.
            let expiries_start = self.removals.len();
            steps.expired_keys +=
                self.draft_expiry(&due, steps.undo.original_db(due.db), fields_max);
            for op in self.removals.since(expiries_start) {
                let op = Op {
                    db: due.db,
                    ..op.decode().expect("it was just encoded")
                };
                apply(&mut self.keyspace, &op, Some(&mut steps.undo))
                    .expect("an expiry fits its key");
            }
        }
        if self.draft.ops.len() > ops_start {
            let undo = Some(&mut steps.undo);
            self.applying(|shard| {
                apply_since(&mut shard.keyspace, &shard.draft.ops, ops_start, undo)
            });
        }
        if let Some((growth, start)) = steps.growth.as_mut().zip(start) {
            self.measure_step(growth, start, &steps.undo);
        }
    }

    pub(super) fn savepoint(&self) -> Savepoint {
        Savepoint {
            ops: self.draft.ops.len(),
            removals: self.removals.len(),
            messages: self.draft.messages.len(),
            restored: self.draft.restored.len(),
            fills: self.fills.savepoint(),
            last_token: self.fencing.tokens.drawn,
        }
    }

    /// `steps` are all that have run since `start`.
    pub(super) fn roll_back(&mut self, start: Savepoint, steps: Steps) {
        roll_back(&mut self.keyspace, steps.undo);
        self.draft.ops.truncate(start.ops);
        self.removals.truncate(start.removals);
        self.draft.messages.truncate(start.messages);
        self.draft.restored.truncate(start.restored);
        self.fills.roll_back(start.fills);
        self.fencing.tokens.drawn = start.last_token;
    }

    /// Logs the steps, or else takes them back. Says whether they wrote.
    pub(super) fn commit_steps(
        &mut self,
        session: &mut Session,
        steps: Steps,
    ) -> Result<bool, NoRoom> {
        if steps.is_refused() || session.reply.lacks_memory() {
            roll_back(&mut self.keyspace, steps.undo);
            return Err(self.give_up(session, steps.growth, true));
        }
        // The caller is about to be refused what a script may have put in its messages.
        if self
            .host
            .journal
            .needed_to_show(self.last_sequence())
            .is_err()
        {
            self.draft.messages.clear();
        }
        let wrote = if let Err(no_room) = self.reserve_for_draft() {
            roll_back(&mut self.keyspace, steps.undo);
            self.abandon(no_room)?
        } else {
            steps.undo.forget(&mut self.keyspace);
            self.host.stats.expired_on_access += steps.expired_keys;
            self.append()
        };
        self.settle_fills();
        Ok(wrote)
    }
}
