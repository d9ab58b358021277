//! Each key has a usage stamp, from which eviction tells how recently or how often the key is used.
//! Stamps are not stored, and start afresh with the server.
//!
//! A stamp is the second of the last use, and wraps around after 48 days. Under `allkeys-lfu`, it
//! is the minute of the last use, followed by 8 bits that count uses logarithmically.

use std::cell::RefCell;

use super::entry::USAGE_STAMP_BITS;
use super::large::Entry;
use crate::config::Eviction;

const SECOND_MASK: u32 = (1 << USAGE_STAMP_BITS) - 1;
const FREQUENCY_BITS: u32 = 8;
const MINUTE_MASK: u32 = SECOND_MASK >> FREQUENCY_BITS;
/// A new key starts above zero, or it would be evicted before it could be used again.
const FRESH_FREQUENCY: u8 = 5;
/// This is the default of Redis's `lfu-log-factor`. With it, 255 stands for about a million uses.
const LOG_FACTOR: u32 = 10;

/// The tracker writes and interprets usage stamps, according to the time and the eviction policy.
pub struct UsageTracker {
    /// The seconds since start-up.
    seconds: u32,
    counts_uses: bool,
    rng: RefCell<fastrand::Rng>,
}

impl Default for UsageTracker {
    fn default() -> Self {
        Self {
            seconds: 0,
            counts_uses: false,
            rng: fastrand::Rng::with_seed(1).into(),
        }
    }
}

impl UsageTracker {
    /// Tells the tracker the time since start-up, and the eviction policy.
    #[inline]
    pub fn set(&mut self, elapsed_ms: u64, policy: Eviction) {
        self.seconds = (elapsed_ms / 1000) as u32;
        self.counts_uses = policy == Eviction::AllKeysLfu;
    }

    pub fn counts_uses(&self) -> bool {
        self.counts_uses
    }

    #[inline]
    pub fn note_use(&self, entry: &Entry) {
        let stamp = self.after_use(entry.usage_stamp());
        // The stamp is written only if it changes, so that reading a key leaves its cache line
        // clean.
        if stamp != entry.usage_stamp() {
            entry.set_usage_stamp(stamp);
        }
    }

    pub fn idle_seconds(&self, entry: &Entry) -> u32 {
        self.seconds.wrapping_sub(entry.usage_stamp()) & SECOND_MASK
    }

    pub fn frequency(&self, entry: &Entry) -> u8 {
        self.frequency_in(entry.usage_stamp())
    }

    /// Sets the stamp of a key from the use that it had on another server, as far as the policy
    /// tracks that use.
    pub fn restore(&self, entry: &Entry, idle_seconds: Option<u64>, frequency: Option<u8>) {
        match (self.counts_uses, idle_seconds, frequency) {
            (false, Some(idle), _) => {
                let idle = idle.min(u64::from(SECOND_MASK / 2)) as u32;
                entry.set_usage_stamp(self.seconds.wrapping_sub(idle) & SECOND_MASK);
            }
            (true, _, Some(frequency)) => entry.set_usage_stamp(self.with_frequency(frequency)),
            _ => {}
        }
    }

    /// Returns the stamp of a new key.
    #[inline]
    pub(super) fn fresh(&self) -> u32 {
        if self.counts_uses {
            self.with_frequency(FRESH_FREQUENCY)
        } else {
            self.seconds & SECOND_MASK
        }
    }

    /// Returns what `stamp` becomes when its key is used.
    #[inline]
    pub(super) fn after_use(&self, stamp: u32) -> u32 {
        if !self.counts_uses {
            return self.fresh();
        }

        let frequency = self.frequency_in(stamp);
        let odds = LOG_FACTOR * u32::from(frequency.saturating_sub(FRESH_FREQUENCY));
        let rises = self.rng.borrow_mut().u32(..=odds) == 0;
        self.with_frequency(frequency.saturating_add(rises.into()))
    }

    /// Returns the count of uses in `stamp`, less one for each idle minute.
    fn frequency_in(&self, stamp: u32) -> u8 {
        let idle_minutes = (self.seconds / 60).wrapping_sub(stamp >> FREQUENCY_BITS) & MINUTE_MASK;
        (stamp as u8 ^ FRESH_FREQUENCY).saturating_sub(idle_minutes.min(255) as u8)
    }

    /// Returns a stamp with the current minute and `frequency`. The count is stored such that the
    /// stamp 0, which recovery leaves, reads as a key that was new at start-up.
    fn with_frequency(&self, frequency: u8) -> u32 {
        ((self.seconds / 60) & MINUTE_MASK) << FREQUENCY_BITS
            | u32::from(frequency ^ FRESH_FREQUENCY)
    }
}
