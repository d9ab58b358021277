//! Bounds how far one command, transaction or script can pass the memory budget.
//!
//! A command's ops are estimated as they are emitted, before they are encoded or applied. A
//! transaction or script is also measured after each of its commands, with its undo log and its
//! pending record. A request that does not fit is undone. It then gets `OOM`, or runs again once
//! the eviction policy has made room.

use super::journal::NoRoom;
use super::{Session, Shard};
use crate::commands::{Flags, OpAllowance};
use crate::config::Eviction;
use crate::resp::Request;
use crate::store::UndoLog;

/// Covers the steps in which tables grow, where `max-value-bytes` is small.
const MARGIN_BYTES_MIN: usize = 1 << 20;
/// What one word of a request can take in the data, the undo log and the record, besides its bytes.
const BYTES_PER_WORD: usize = 128;

/// The most memory that storing a request's own words takes: in the data, in the record, and in
/// the undo log for what they overwrite.
#[inline]
pub fn stored_bytes(request: Request) -> usize {
    3 * request.extent() + BYTES_PER_WORD * request.len()
}

/// The memory that the running request may take, and what it has taken.
#[derive(Clone, Copy)]
pub struct Growth {
    budget: usize,
    /// How far it may pass the budget.
    margin: usize,
    /// The size of the data when it began.
    start_bytes: usize,
    /// The size of its undo log, its pending record and its notifications.
    held_bytes: usize,
    /// The most that one of its commands holds that `maxmemory` never refuses by itself, such as
    /// `RENAME`. One such command is allowed for, and only the others count.
    exempt_bytes: usize,
    /// Whether evicting more keys could make room for it.
    may_evict: bool,
    /// How much it wanted in all, once that has proved too much.
    pub refused_bytes: Option<usize>,
}

/// The sizes before one command of a transaction or script.
pub struct StepStart {
    data_bytes: usize,
    undo_bytes: usize,
    ops: usize,
    messages: usize,
}

impl Growth {
    #[inline]
    fn ceiling(&self) -> usize {
        self.budget.max(self.start_bytes) + self.margin + self.exempt_bytes
    }

    /// For the ops of a command that begins when the data takes `data_bytes`.
    #[inline]
    fn allowance(&self, data_bytes: usize) -> OpAllowance {
        OpAllowance::new(self.ceiling().saturating_sub(data_bytes + self.held_bytes))
    }

    /// Refuses the request if it needs more than it may take.
    #[inline]
    fn check(&mut self, needed_bytes: usize) {
        if needed_bytes > self.ceiling() {
            self.refused_bytes = Some(needed_bytes - self.start_bytes - self.exempt_bytes);
        }
    }
}

impl Shard {
    /// Begins to count for a request that may write, after evicting what an earlier attempt at it
    /// has called for. `request_bytes` is its [`stored_bytes`]. Gives `None` without a budget.
    #[inline]
    pub(super) fn begin_growth(
        &mut self,
        session: &mut Session,
        request_bytes: usize,
    ) -> Result<Option<Growth>, NoRoom> {
        let Some(budget) = self.enforced_budget() else {
            return Ok(None);
        };
        let may_evict = match session.eviction_target {
            None => self.config().maxmemory_policy != Eviction::Never,
            Some(target) => self.evict_for_request(session, target)?,
        };
        Ok(Some(Growth {
            budget,
            // A value of the largest size is both in the data and in the record.
            margin: request_bytes + 2 * self.config().max_value_bytes + MARGIN_BYTES_MIN,
            start_bytes: self.charged_bytes(),
            held_bytes: 0,
            exempt_bytes: 0,
            may_evict,
            refused_bytes: None,
        }))
    }

    /// Says whether there are more keys to evict.
    #[cold]
    fn evict_for_request(&mut self, session: &mut Session, target: usize) -> Result<bool, NoRoom> {
        let evicted_before = self.host.stats.evicted_keys;
        let reached = self.evict_down_to(target);
        if matches!(reached, Err(NoRoom::Yet)) {
            self.is_evicting_for_request |= self.host.stats.evicted_keys > evicted_before;
        } else {
            session.eviction_target = None;
        }
        Ok(reached? && target > 0)
    }

    /// Limits the ops of a command that runs by itself.
    #[inline]
    pub(super) fn limit_command(&mut self, growth: &Growth) {
        self.draft.allowance = Some(growth.allowance(growth.start_bytes));
    }

    /// Ends what `limit_command` began, once the handler has run.
    #[inline]
    pub(super) fn measure_command(&mut self, growth: &mut Growth) {
        let allowance = self.draft.allowance.take().expect("it was limited");
        growth.check(growth.start_bytes + allowance.wanted_bytes());
    }

    /// Limits the ops of the next command of a transaction or script.
    pub(super) fn limit_step(
        &mut self,
        growth: &Growth,
        flags: Flags,
        undo: &UndoLog,
    ) -> StepStart {
        let data_bytes = self.charged_bytes();
        self.draft.allowance = flags
            .contains(Flags::DENYOOM)
            .then(|| growth.allowance(data_bytes));
        StepStart {
            data_bytes,
            undo_bytes: undo.held_bytes(),
            ops: self.draft.ops.len(),
            messages: self.draft.messages.len(),
        }
    }

    /// Ends what `limit_step` began, once the command's ops have been applied.
    pub(super) fn measure_step(&mut self, growth: &mut Growth, start: StepStart, undo: &UndoLog) {
        let (allowance, data_bytes) = (self.draft.allowance.take(), self.charged_bytes());
        if let Some(allowance) = allowance.filter(OpAllowance::is_exceeded) {
            return growth.check(start.data_bytes + growth.held_bytes + allowance.wanted_bytes());
        }
        let messages = self.draft.messages[start.messages..].iter();
        let record_bytes = self.draft.ops.len() - start.ops;
        let held_bytes = (undo.held_bytes() - start.undo_bytes)
            + record_bytes
            + messages.map(super::relay::charged_bytes).sum::<usize>();
        let freed_bytes = start.data_bytes.saturating_sub(data_bytes);
        if freed_bytes >= record_bytes {
            // What frees more than it logs is never refused, nor held against the commands that follow.
            // It makes no room for them either, as long as the undo log holds what it has removed.
            growth.held_bytes += held_bytes.min(freed_bytes);
            return;
        }
        growth.held_bytes += held_bytes;
        if allowance.is_none() {
            let added_bytes = (data_bytes + held_bytes).saturating_sub(start.data_bytes);
            growth.exempt_bytes = growth.exempt_bytes.max(added_bytes);
        }
        growth.check(data_bytes + growth.held_bytes);
    }

    /// Decides what becomes of a request that has been undone because it needs `wanted_bytes`.
    /// With `is_partial` it was stopped early, and may need more.
    #[cold]
    pub(super) fn refuse_growth(
        &mut self,
        session: &mut Session,
        growth: &Growth,
        wanted_bytes: usize,
        is_partial: bool,
    ) -> NoRoom {
        let most_bytes = growth.budget + growth.margin;
        if !growth.may_evict || wanted_bytes > most_bytes {
            return NoRoom::Refused(OpAllowance::EXCEEDED);
        }
        // Making room for half as much again keeps the total work of all attempts linear.
        let spare_bytes = if is_partial { wanted_bytes / 2 } else { 0 };
        session.eviction_target = Some(most_bytes.saturating_sub(wanted_bytes + spare_bytes));
        NoRoom::Yet
    }
}
