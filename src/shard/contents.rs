//! Replaces a running shard's data and log.

use std::sync::atomic::Ordering::{Acquire, Release};

use super::journal::Journal;
use super::routes::Routes;
use super::{Replicas, Shard};
use crate::log;
use crate::routing::SlotRange;
use crate::store::Keyspace;

/// A shard's data and log, as they have been recovered.
pub struct Contents {
    pub(super) keyspace: Keyspace,
    pub(super) journal: Journal,
}

impl Shard {
    pub fn is_memory_in_doubt(&self) -> bool {
        self.commons().seats[self.index()]
            .is_memory_in_doubt
            .load(Acquire)
    }

    /// How often its data has been replaced, which gives the numbers of records other meanings.
    #[inline]
    pub fn reloads(&self) -> u32 {
        self.reloads
    }

    /// Closes the log and gives up the data, unless a job is still out. It must be loading.
    pub fn unload(&mut self) -> Option<(Keyspace, log::Result)> {
        if self.host.journal.has_jobs_out() {
            return None;
        }
        self.reloads += 1;
        self.unblock_all();
        self.watches.note_departure(SlotRange::ALL);
        self.host.replicas = Replicas::default();
        (self.sweep, self.victims, self.fills) = Default::default();
        Some((
            std::mem::take(&mut self.keyspace),
            self.host.journal.close(),
        ))
    }

    /// The commons must have the hand-overs of all shards' contents.
    pub fn load(&mut self, Contents { keyspace, journal }: Contents) {
        let has_moved_slots = keyspace.has_migrated_slots();
        self.host.last_handover = u64::from(has_moved_slots) * journal.last_sequence;
        (self.keyspace, self.host.journal) = (keyspace, journal);
        self.commons().seats[self.index()]
            .is_memory_in_doubt
            .store(false, Release);
        self.routes = Routes::new(self.host.commons.table());
        self.chart_routes();
        self.update_write_ban();
        self.show_progress();
    }
}
