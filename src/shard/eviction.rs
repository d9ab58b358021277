//! Keeps the data within the memory budget.

use super::Shard;
use super::journal::NoRoom;
use crate::record::{Cause, KeyEdit, Op};

/// How many keys may go between two requests. A write that needs more room waits for it.
const KEYS_PER_STEP: usize = 1024;
/// How many keys the search for them may look at between two requests.
const PASSED_KEYS_PER_STEP: u64 = 32 << 10;

impl Shard {
    /// Evicts what the policy allows, and says whether the data is then within the budget.
    #[inline]
    pub(super) fn make_room(&mut self) -> Result<bool, NoRoom> {
        match self.enforced_budget() {
            Some(budget) => self.evict_down_to(budget),
            None => Ok(true),
        }
    }

    /// A shard that may make no record of its own, such as a replica, keeps to no budget.
    #[inline]
    pub(super) fn enforced_budget(&self) -> Option<usize> {
        let budget = self.config().memory_budget();
        budget.filter(|_| self.host.journal.ban.is_none())
    }

    /// Takes one step of eviction, and says whether another should follow without waiting.
    pub fn evict_excess(&mut self) -> bool {
        let progress =
            |shard: &Self| shard.host.stats.evicted_keys + shard.victims.fruitless_steps();
        let before = progress(self);
        let has_more = self.host.pause.is_none()
            && matches!(self.make_room(), Err(NoRoom::Yet))
            && progress(self) > before;
        has_more | std::mem::take(&mut self.is_evicting_for_request)
    }

    pub(super) fn charged_bytes(&self) -> usize {
        self.keyspace.memory_bytes(self.config().databases)
    }

    pub(super) fn evict_down_to(&mut self, budget: usize) -> Result<bool, NoRoom> {
        let (policy, mut evicted) = (self.config().maxmemory_policy, 0);
        let passed_max = self.victims.passed_keys() + PASSED_KEYS_PER_STEP;
        while let excess @ 1.. = self.charged_bytes().saturating_sub(budget) {
            if evicted >= KEYS_PER_STEP
                || self.victims.passed_keys() >= passed_max
                || self.routes.paused.is_some()
            {
                return Err(NoRoom::Yet);
            }
            let Some(victims) = self.victims.search(&mut self.keyspace, policy, excess) else {
                return Ok(false);
            };
            let count = victims.len();
            if count == 0 {
                continue;
            }
            for victim in victims {
                self.removals.push(&Op {
                    cause: Cause::Eviction,
                    db: victim.db,
                    key: &victim.key,
                    change: KeyEdit::Delete.into(),
                });
            }
            self.reserve().inspect_err(|_| self.removals.clear())?;
            self.watches.note_writes(&self.removals);
            self.commit_removals();
            self.host.stats.evicted_keys += count as u64;
            evicted += count;
        }
        Ok(true)
    }
}
