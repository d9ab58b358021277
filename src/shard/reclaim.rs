//! Removes expired keys that nobody asks for, a bounded step at a time.

use super::Shard;

/// How many keys one step looks at.
const KEYS_PER_STEP: usize = 2048;
/// How many keys a step between requests removes. A request can wait for several such steps.
const REMOVALS_PER_IDLE_STEP: usize = 256;
/// How many expired fields one step removes, over all hashes, unless there are more hashes.
const FIELDS_PER_STEP: usize = 2048;
/// A step that finds this much is worth repeating at once: about one key in fifty.
const RICH_STEP: usize = 40;

impl Shard {
    /// Takes one step of the sweep, and says whether another should follow without waiting.
    pub fn reclaim_expired(&mut self) -> bool {
        self.sweep_step(REMOVALS_PER_IDLE_STEP)
    }

    /// The step that commands pay for, so that the sweep keeps up with them.
    pub(super) fn reclaim_after_commands(&mut self) {
        self.commands_since_sweep = 0;
        self.sweep_step(usize::MAX);
    }

    fn sweep_step(&mut self, removals_max: usize) -> bool {
        self.read_clock();
        (self.host.replicas).forget_the_long_absent(self.host.clock.elapsed_ms());
        if self.routes.paused.is_some()
            || self.host.journal.ban.is_some()
            || self.host.pause.is_some()
        {
            return false;
        }
        let (now, mut due) = (self.now_ms(), Vec::new());
        (self.sweep).step(
            &mut self.keyspace,
            now,
            KEYS_PER_STEP,
            removals_max,
            &mut due,
        );
        if due.is_empty() {
            return false;
        }
        let Some(expired_keys) = self.commit_expiries(&due, FIELDS_PER_STEP.div_ceil(due.len()))
        else {
            return false;
        };
        self.host.stats.expired_by_sweep += expired_keys;
        let has_more = |db, key| {
            self.keyspace
                .database(db)
                .get(key)
                .is_some_and(|entry| entry.next_deadline() <= now)
        };
        due.len() >= RICH_STEP || due.iter().any(|due| has_more(due.db, &due.key))
    }
}
