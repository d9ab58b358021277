//! Pins keep checkpoints from dropping the part of a shard's log that a reader still needs.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, Weak};

/// `Pins` holds the pins on one shard's log. A pin is a sequence number after which some reader
/// still needs the log.
#[derive(Default)]
pub struct Pins(Mutex<PinSet>);

/// `FollowerKind` says what a follower reads the log for.
#[derive(Clone, Copy, PartialEq)]
pub enum FollowerKind {
    Subscription,
    Migration,
    Replica,
    Backup,
}

#[derive(Default)]
struct PinSet {
    /// The pins of readers that need not be connected, such as named consumers.
    offline: Vec<u64>,
    /// The pins of live followers. Each lapses when its follower is dropped.
    following: Vec<(Weak<AtomicU64>, FollowerKind)>,
    /// A checkpoint has decided to drop the log up to this record, and the manifest may not show it yet.
    dropped_through: u64,
}

impl PinSet {
    fn sequences(&self) -> Vec<u64> {
        let following = self.following.iter().filter_map(|(pin, _)| pin.upgrade());
        let following = following.map(|pin| pin.load(Ordering::Relaxed));
        following.chain(self.offline.iter().copied()).collect()
    }
}

impl Pins {
    fn pin_set(&self) -> MutexGuard<'_, PinSet> {
        let mut pin_set = self.0.lock().expect("no holder panics");
        pin_set.following.retain(|(pin, _)| pin.strong_count() > 0);
        pin_set
    }

    /// Replaces the pins of the readers that need not be connected.
    pub fn set_offline(&self, sequences: Vec<u64>) {
        self.pin_set().offline = sequences;
    }

    /// Adds a follower's pin, which lasts until the result is dropped.
    pub fn add_follower(&self, sequence: u64, kind: FollowerKind) -> Arc<AtomicU64> {
        let pin = Arc::new(AtomicU64::new(sequence));
        self.pin_set().following.push((Arc::downgrade(&pin), kind));
        pin
    }

    pub fn follower_count(&self) -> usize {
        self.pin_set().following.len()
    }

    pub fn subscriber_count(&self) -> usize {
        let pin_set = self.pin_set();
        let kinds = pin_set.following.iter().map(|(_, kind)| *kind);
        kinds
            .filter(|kind| *kind == FollowerKind::Subscription)
            .count()
    }

    /// Adds a pin that lasts until the next `set_offline`. Returns false, and adds nothing, if a
    /// checkpoint has already decided to drop that part of the log.
    pub fn add_offline(&self, sequence: u64) -> bool {
        let mut pin_set = self.pin_set();
        let is_in_time = sequence >= pin_set.dropped_through;
        if is_in_time {
            pin_set.offline.push(sequence);
        }
        is_in_time
    }

    /// Calls `decide` with the pins, while no new pin can be added. `decide` returns the last
    /// record to drop, and from then on `add_offline` refuses pins before that record.
    pub fn trim(&self, decide: impl FnOnce(Vec<u64>) -> u64) {
        let mut pin_set = self.pin_set();
        pin_set.dropped_through = decide(pin_set.sequences());
    }

    /// Returns the current pins. Unlike `trim`, this does not keep new pins out while the caller
    /// uses them.
    pub fn sequences(&self) -> Vec<u64> {
        self.pin_set().sequences()
    }
}
