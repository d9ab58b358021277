//! The expiry sweep removes expired keys that nobody asks for, a bounded step at a time.

use crate::shard::origin::Origin;
use crate::shard::state::Shard;
use crate::store::DueKey;

/// How many keys one step looks at.
const KEYS_PER_STEP: usize = 2048;
/// How many keys a step between requests removes. A request can wait for several such steps.
const REMOVALS_PER_IDLE_STEP: usize = 256;
/// How many expired fields one step removes over all hashes, unless there are even more hashes.
const FIELDS_PER_STEP: usize = 2048;
/// A step that finds this many keys, about one in fifty, is worth repeating at once.
const REPEAT_FROM_KEYS: usize = 40;

/// Takes a small step of the sweep. Returns whether another step should follow at once.
pub fn sweep_when_idle(shard: &mut Shard) -> bool {
    sweep(shard, REMOVALS_PER_IDLE_STEP)
}

/// Takes the larger step that follows a run of commands, so that the sweep keeps up with them.
pub fn sweep_after_commands(shard: &mut Shard) {
    shard.exec.commands_since_sweep = 0;
    sweep(shard, usize::MAX);
}

fn sweep(shard: &mut Shard, removals_max: usize) -> bool {
    shard.read_clock();
    let elapsed_ms = shard.context.elapsed_ms();
    shard.role.replicas_mut().forget_long_absent(elapsed_ms);
    if shard.routes.paused_slots().is_some()
        || shard.db.write_block().is_some()
        || shard.sessions.pause().is_some()
    {
        return false;
    }
    let now = shard.context.now_ms();
    let due = shard.db.find_expired(now, KEYS_PER_STEP, removals_max);
    if due.is_empty() {
        return false;
    }
    let fields_max = FIELDS_PER_STEP.div_ceil(due.len());
    let mut expired_keys = 0;
    for key in &due {
        expired_keys += u64::from(shard.db.stage_expiry(key, fields_max, now));
    }
    if shard.commit(Origin::Expiry, &[]).is_err() {
        shard.db.discard(&mut shard.observers, &mut shard.context);
        return false;
    }
    shard.context.stats.expired_by_sweep += expired_keys;
    let has_more_fields = |due: &DueKey| {
        let entry = shard.keyspace().database(due.db).get(&due.key);
        entry.is_some_and(|entry| entry.next_deadline() <= now)
    };
    due.len() >= REPEAT_FROM_KEYS || due.iter().any(has_more_fields)
}
