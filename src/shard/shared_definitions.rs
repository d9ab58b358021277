//! The other shards read the server's definitions from a copy, which shard 0 keeps up to date.

use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Mutex, MutexGuard};

use crate::store::Definitions;

/// The definitions in the released part of shard 0's log.
#[derive(Default)]
pub struct SharedDefinitions {
    definitions: Mutex<Definitions>,
    /// This repeats the table's version, so that it can be read without the lock.
    version: AtomicU64,
    /// Whether shard 0 has received changes as a replica that it has not published yet. The primary
    /// may have acknowledged them.
    pub(super) lacks_replicated: AtomicBool,
}

impl SharedDefinitions {
    #[inline]
    pub fn version(&self) -> u64 {
        self.version.load(Acquire)
    }

    pub fn lock(&self) -> MutexGuard<'_, Definitions> {
        self.definitions.lock().expect("no holder panics")
    }

    pub fn edit(&self, edit: impl FnOnce(&mut Definitions)) {
        let mut definitions = self.lock();
        edit(&mut definitions);
        self.version.store(definitions.version(), Release);
    }
}
