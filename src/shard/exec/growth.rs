//! One command, transaction or script can pass the memory budget only by a bounded amount.
//!
//! A command's ops are estimated as they are emitted, before they are encoded or applied. A
//! transaction or script is also measured after each of its commands, with its undo log and its
//! pending record. A request that does not fit is undone. It then gets `OOM`, or runs again once
//! the eviction policy has made room.

use super::eviction::{enforced_budget, evict_down_to};
use crate::commands::{Flags, OpAllowance, PendingRecord};
use crate::config::Eviction;
use crate::pubsub::Message;
use crate::resp::Request;
use crate::shard::db::WriteError;
use crate::shard::sessions::Session;
use crate::shard::state::Shard;
use crate::store::UndoLog;

/// This covers the steps in which tables grow, where `max-value-bytes` is small.
const MARGIN_BYTES_MIN: usize = 1 << 20;
/// What one word of a request can take in the data, the undo log and the record, besides its bytes.
const BYTES_PER_WORD: usize = 128;

/// Returns the most memory that storing a request's own words takes: in the data, in the record,
/// and in the undo log for what they overwrite.
#[inline]
pub fn stored_bytes(request: Request) -> usize {
    3 * request.extent() + BYTES_PER_WORD * request.len()
}

/// The memory that the running request may take, and what it has taken.
#[derive(Clone, Copy)]
pub struct Growth {
    budget: usize,
    /// How far the request may pass the budget.
    margin: usize,
    /// The size of the data when the request began.
    start_bytes: usize,
    /// The size of the request's undo log, pending record and notifications.
    held_bytes: usize,
    /// The most that one of the request's commands holds, among those that `maxmemory` never
    /// refuses by themselves, such as `RENAME`. One such command is allowed for, and the others count.
    exempt_bytes: usize,
    /// Whether evicting more keys could make room for the request.
    may_evict: bool,
    /// How much the request wanted in all, once that has proved too much.
    refused_bytes: Option<usize>,
}

/// The sizes before one command of a transaction or script.
pub struct StepStart {
    data_bytes: usize,
    undo_bytes: usize,
    ops: usize,
    messages: usize,
}

impl Growth {
    /// Begins to count for a request that may write, after evicting what an earlier attempt at it
    /// has called for. `request_bytes` is its [`stored_bytes`]. Returns `None` without a budget.
    #[inline]
    pub fn begin(
        shard: &mut Shard,
        session: &mut Session,
        request_bytes: usize,
    ) -> Result<Option<Self>, WriteError> {
        let Some(budget) = enforced_budget(shard) else {
            return Ok(None);
        };
        let may_evict = match session.eviction_target {
            None => shard.config().maxmemory_policy != Eviction::Never,
            Some(target) => evict_for_request(shard, session, target)?,
        };
        Ok(Some(Self {
            budget,
            // A value of the largest size is both in the data and in the record.
            margin: request_bytes + 2 * shard.config().max_value_bytes + MARGIN_BYTES_MIN,
            start_bytes: shard.charged_bytes(),
            held_bytes: 0,
            exempt_bytes: 0,
            may_evict,
            refused_bytes: None,
        }))
    }

    #[inline]
    pub fn is_refused(&self) -> bool {
        self.refused_bytes.is_some()
    }

    #[inline]
    fn ceiling(&self) -> usize {
        self.budget.max(self.start_bytes) + self.margin + self.exempt_bytes
    }

    /// Returns the allowance for the ops of a command that begins when the data takes `data_bytes`.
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

    /// Limits the ops of a command that runs by itself.
    #[inline]
    pub fn limit_command(&self, pending: &mut PendingRecord) {
        pending.allowance = Some(self.allowance(self.start_bytes));
    }

    /// Ends what `limit_command` began, once the handler has run.
    #[inline]
    pub fn measure_command(&mut self, pending: &mut PendingRecord) {
        let allowance = pending.allowance.take().expect("the command was limited");
        self.check(self.start_bytes + allowance.wanted_bytes());
    }

    /// Limits the ops of the next command of a transaction or script.
    pub fn limit_step(&self, shard: &mut Shard, flags: Flags, undo: &UndoLog) -> StepStart {
        let data_bytes = shard.charged_bytes();
        let pending = &mut shard.exec.pending;
        pending.allowance = flags
            .contains(Flags::DENYOOM)
            .then(|| self.allowance(data_bytes));
        StepStart {
            data_bytes,
            undo_bytes: undo.held_bytes(),
            ops: pending.ops.len(),
            messages: pending.messages.len(),
        }
    }

    /// Ends what `limit_step` began, once the command's ops have been applied.
    pub fn measure_step(&mut self, shard: &mut Shard, start: StepStart, undo: &UndoLog) {
        let data_bytes = shard.charged_bytes();
        let pending = &mut shard.exec.pending;
        let allowance = pending.allowance.take();
        if let Some(allowance) = allowance.filter(OpAllowance::is_exceeded) {
            return self.check(start.data_bytes + self.held_bytes + allowance.wanted_bytes());
        }
        let messages = pending.messages[start.messages..].iter();
        let record_bytes = pending.ops.len() - start.ops;
        let held_bytes = (undo.held_bytes() - start.undo_bytes)
            + record_bytes
            + messages.map(Message::queued_bytes).sum::<usize>();
        let freed_bytes = start.data_bytes.saturating_sub(data_bytes);
        if freed_bytes >= record_bytes {
            // A command that frees more than it logs is never refused, nor held against the commands
            // that follow. It makes no room for them either, while the undo log holds what it removed.
            self.held_bytes += held_bytes.min(freed_bytes);
            return;
        }
        self.held_bytes += held_bytes;
        if allowance.is_none() {
            let added_bytes = (data_bytes + held_bytes).saturating_sub(start.data_bytes);
            self.exempt_bytes = self.exempt_bytes.max(added_bytes);
        }
        self.check(data_bytes + self.held_bytes);
    }

    /// Decides whether a request that has been undone is refused, or runs again. With `is_partial`
    /// the request was stopped early, and may need more than it has asked for so far.
    #[cold]
    pub fn refusal(&self, session: &mut Session, is_partial: bool) -> WriteError {
        let Some(wanted_bytes) = self.refused_bytes else {
            return WriteError::Backpressure;
        };
        let most_bytes = self.budget + self.margin;
        if !self.may_evict || wanted_bytes > most_bytes {
            return OpAllowance::EXCEEDED.into();
        }
        // Making room for half as much again keeps the total work of all attempts linear.
        let spare_bytes = if is_partial { wanted_bytes / 2 } else { 0 };
        session.eviction_target = Some(most_bytes.saturating_sub(wanted_bytes + spare_bytes));
        WriteError::Backpressure
    }
}

/// Evicts down to the target of a request's last attempt. Returns whether more keys could be evicted.
#[cold]
fn evict_for_request(
    shard: &mut Shard,
    session: &mut Session,
    target: usize,
) -> Result<bool, WriteError> {
    let evicted_before = shard.context.stats.evicted_keys;
    let reached = evict_down_to(shard, target);
    if matches!(reached, Err(WriteError::Backpressure)) {
        shard.exec.is_evicting_for_request |= shard.context.stats.evicted_keys > evicted_before;
    } else {
        session.eviction_target = None;
    }
    Ok(reached? && target > 0)
}
