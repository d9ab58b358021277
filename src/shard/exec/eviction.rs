//! Eviction keeps the data within the memory budget.

use crate::shard::db::WriteError;
use crate::shard::origin::Origin;
use crate::shard::state::Shard;

/// How many keys may be evicted between two requests. A write that needs more room waits for it.
const KEYS_PER_STEP: usize = 1024;
/// How many keys the search for them may look at between two requests.
const PASSED_KEYS_PER_STEP: u64 = 32 << 10;

/// Evicts what the policy allows, and returns whether the data is then within the budget.
#[inline]
pub fn make_room(shard: &mut Shard) -> Result<bool, WriteError> {
    match enforced_budget(shard) {
        Some(budget) => evict_down_to(shard, budget),
        None => Ok(true),
    }
}

/// Returns the memory budget. A shard that may make no record of its own, such as a replica, has none.
#[inline]
pub fn enforced_budget(shard: &Shard) -> Option<usize> {
    let budget = shard.config().memory_budget();
    budget.filter(|_| shard.db.write_block().is_none())
}

/// Takes one step of eviction. Returns whether another step should follow at once.
pub fn evict_excess(shard: &mut Shard) -> bool {
    let progress = |shard: &Shard| {
        shard.context.stats.evicted_keys + shard.db.eviction_search().fruitless_steps()
    };
    let before = progress(shard);
    let has_more = shard.sessions.pause().is_none()
        && matches!(make_room(shard), Err(WriteError::Backpressure))
        && progress(shard) > before;
    let is_for_request = std::mem::take(&mut shard.exec.is_evicting_for_request);
    has_more || is_for_request
}

/// Evicts until the data takes at most `budget` bytes. Returns false if the policy allows no more.
pub fn evict_down_to(shard: &mut Shard, budget: usize) -> Result<bool, WriteError> {
    let policy = shard.config().maxmemory_policy;
    let passed_max = shard.db.eviction_search().passed_keys() + PASSED_KEYS_PER_STEP;
    let mut evicted = 0;
    while let excess @ 1.. = shard.charged_bytes().saturating_sub(budget) {
        if evicted >= KEYS_PER_STEP
            || shard.db.eviction_search().passed_keys() >= passed_max
            || shard.routes.paused_slots().is_some()
        {
            return Err(WriteError::Backpressure);
        }
        let count = match shard.db.stage_evictions(policy, excess) {
            None => return Ok(false),
            Some(0) => continue,
            Some(count) => count,
        };
        if let Err(error) = shard.commit(Origin::Eviction, &[]) {
            shard.db.discard(&mut shard.observers, &mut shard.context);
            return Err(error);
        }
        shard.context.stats.evicted_keys += count as u64;
        evicted += count;
    }
    Ok(true)
}
