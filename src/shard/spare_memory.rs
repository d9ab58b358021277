//! Gives back the capacity that a shard's tables and buffers have kept from their peak.

use std::collections::HashMap;
use std::hash::{BuildHasher, Hash};

use super::Shard;

/// A table of this many entries is too small to be worth shrinking.
const KEPT_ENTRIES: usize = 64;

/// Counters that stand still while a shard takes and frees no memory.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Activity {
    pub commands: u64,
    pub op_bytes: u64,
    sessions_opened: u64,
    sessions: usize,
    buffer_bytes: usize,
    garbage_bytes: usize,
    has_jobs_out: bool,
}

impl Activity {
    /// Whether other threads are still at work that frees memory.
    pub fn has_background_work(&self) -> bool {
        self.garbage_bytes > 0 || self.has_jobs_out
    }
}

impl Shard {
    pub fn activity(&self) -> Activity {
        Activity {
            commands: self.host.stats.commands,
            op_bytes: self.committed_bytes(),
            sessions_opened: self.host.sessions_opened,
            sessions: self.host.session_count,
            buffer_bytes: self.buffer_budget().used_bytes(),
            garbage_bytes: self.keyspace.garbage_bytes(),
            has_jobs_out: self.host.journal.has_jobs_out(),
        }
    }

    /// To be called between requests, when the shard has little to do.
    pub fn release_spare_memory(&mut self) {
        self.draft.shrink();
        self.removals.shrink_to_fit();
        self.fills.shrink();
        self.watches.shrink();
        self.host.waiters.shrink();
        self.relay.shrink();
        self.roster().shrink();
        self.shrink_mailboxes();
        if let Some(Err(error)) = self.engine.as_ref().map(|it| it.release_spare_memory()) {
            tracing::warn!("cannot collect Lua's garbage: {error}");
        }
    }
}

/// Shrinks a table that is mostly unused.
pub(super) fn shrink_table<K: Eq + Hash, V>(table: &mut HashMap<K, V, impl BuildHasher>) {
    if table.capacity() > KEPT_ENTRIES.max(4 * table.len()) {
        table.shrink_to_fit();
    }
}
