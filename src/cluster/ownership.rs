//! The shards of a server share one record of which shard owns each slot.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::{Mutex, MutexGuard};

use crate::record::LocalMigration;
use crate::routing::SlotTable;
use crate::store::SlotOwnership;

/// The slot ownership that all shards' logs give together. Each shard copies the table from here
/// when the epoch changes.
pub struct SharedOwnership {
    shards: usize,
    ownership: Mutex<SlotOwnership>,
    /// This repeats the ownership's epoch, so that it can be read without the lock.
    epoch: AtomicU64,
}

impl SharedOwnership {
    pub fn new(shards: usize, ownership: SlotOwnership) -> Self {
        Self {
            shards,
            epoch: ownership.epoch().into(),
            ownership: Mutex::new(ownership),
        }
    }

    fn lock(&self) -> MutexGuard<'_, SlotOwnership> {
        self.ownership.lock().expect("no holder panics")
    }

    /// Returns the epoch of the last migration between the server's shards.
    #[inline]
    pub fn epoch(&self) -> u64 {
        self.epoch.load(Acquire)
    }

    pub fn get(&self) -> SlotOwnership {
        self.lock().clone()
    }

    /// Returns the owner of each slot, and the epoch of that table.
    pub fn table(&self) -> (SlotTable, u64) {
        let ownership = self.lock();
        (ownership.table(self.shards), ownership.epoch())
    }

    /// Adds a committed migration. A replica's shards may reach their migrations in any order.
    pub fn publish(&self, migration: LocalMigration) {
        let mut single = SlotOwnership::default();
        single.record(migration);
        let mut ownership = self.lock();
        *ownership = SlotOwnership::merge([&*ownership, &single]);
        self.epoch.store(ownership.epoch(), Release);
    }

    /// Replaces the ownership, after the shards' data has been replaced.
    pub fn replace(&self, new: SlotOwnership) {
        let mut ownership = self.lock();
        *ownership = new;
        self.epoch.store(ownership.epoch(), Release);
    }
}
