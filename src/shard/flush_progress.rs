//! The shards tell each other how far they have come with the latest server-wide flush.

use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::atomic::{AtomicBool, AtomicU64};

/// Each shard's progress with flushes. Only the shard itself writes its entry, and only when it
/// changes, so that the other shards can read the entries cheaply.
pub struct FlushProgress(Box<[ShardProgress]>);

struct ShardProgress {
    logged_id: AtomicU64,
    synced_id: AtomicU64,
    has_failed: AtomicBool,
}

/// The state of the latest flush on all shards together.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum FlushState {
    /// All shards have it on disk, or there has been no flush.
    Complete,
    Running,
    /// This shard cannot write or sync its record.
    FailedOn(usize),
}

impl FlushProgress {
    /// Starts from the ids that the shards have recovered.
    pub(super) fn new(ids: impl Iterator<Item = u64>) -> Self {
        let progress = |id| ShardProgress {
            logged_id: AtomicU64::new(id),
            synced_id: AtomicU64::new(id),
            has_failed: AtomicBool::new(false),
        };
        Self(ids.map(progress).collect())
    }

    /// Returns the highest id that any shard has logged.
    pub(super) fn latest_id(&self) -> u64 {
        let ids = self.0.iter().map(|shard| shard.logged_id.load(Acquire));
        ids.max().unwrap_or(0)
    }

    /// Returns the id of the last flush that a shard has on disk.
    pub fn synced_id(&self, shard: usize) -> u64 {
        self.0[shard].synced_id.load(Acquire)
    }

    pub fn state(&self) -> FlushState {
        let latest_id = self.latest_id();
        let mut state = FlushState::Complete;
        for (index, shard) in self.0.iter().enumerate() {
            if shard.synced_id.load(Acquire) >= latest_id {
                continue;
            }
            if shard.has_failed.load(Acquire) {
                return FlushState::FailedOn(index);
            }
            state = FlushState::Running;
        }
        state
    }

    /// Publishes the id of a shard's last flush. Returns whether it has changed.
    pub(super) fn set_logged(&self, shard: usize, id: u64) -> bool {
        let logged_id = &self.0[shard].logged_id;
        logged_id.load(Acquire) != id && logged_id.swap(id, Release) != id
    }

    pub(super) fn set_synced(&self, shard: usize, id: u64) {
        self.0[shard].synced_id.store(id, Release);
    }

    pub(super) fn set_failed(&self, shard: usize, has_failed: bool) {
        let flag = &self.0[shard].has_failed;
        if flag.load(Acquire) != has_failed {
            flag.store(has_failed, Release);
        }
    }
}
