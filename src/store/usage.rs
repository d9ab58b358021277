//! The mark that each key has of how it is used. Marks are not stored, and start afresh with the
//! server.
//!
//! A mark is the second of the last use, which comes round again after 48 days. Under `allkeys-lfu`
//! it is the minute of the last use, above 8 bits that count uses logarithmically.

use std::cell::RefCell;

use super::entry::{Entry, MARK_BITS};
use crate::config::Eviction;

const SECOND_MASK: u32 = (1 << MARK_BITS) - 1;
const MINUTE_MASK: u32 = SECOND_MASK >> 8;
/// A new key starts above zero, or it would be evicted before it could be used again.
const FRESH_FREQUENCY: u8 = 5;

pub struct Usage {
    /// Since start-up.
    seconds: u32,
    counts_uses: bool,
    rng: RefCell<fastrand::Rng>,
}

impl Default for Usage {
    fn default() -> Self {
        Self {
            seconds: 0,
            counts_uses: false,
            rng: fastrand::Rng::with_seed(1).into(),
        }
    }
}

impl Usage {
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
        let mark = self.after_use(entry.mark());
        // Writing only what changes leaves the cache line of a key that is merely read clean.
        if mark != entry.mark() {
            entry.set_mark(mark);
        }
    }

    pub fn idle_seconds(&self, entry: &Entry) -> u32 {
        self.seconds.wrapping_sub(entry.mark()) & SECOND_MASK
    }

    pub fn frequency(&self, entry: &Entry) -> u8 {
        self.frequency_in(entry.mark())
    }

    /// Gives a key the use that it had elsewhere, as far as the policy keeps track of it.
    pub fn restore(&self, entry: &Entry, idle_seconds: Option<u64>, frequency: Option<u8>) {
        match (self.counts_uses, idle_seconds, frequency) {
            (false, Some(idle), _) => {
                let idle = idle.min(u64::from(SECOND_MASK / 2)) as u32;
                entry.set_mark(self.seconds.wrapping_sub(idle) & SECOND_MASK);
            }
            (true, _, Some(frequency)) => entry.set_mark(self.with_frequency(frequency)),
            _ => {}
        }
    }

    #[inline]
    pub(super) fn fresh(&self) -> u32 {
        match self.counts_uses {
            true => self.with_frequency(FRESH_FREQUENCY),
            false => self.seconds & SECOND_MASK,
        }
    }

    #[inline]
    pub(super) fn after_use(&self, mark: u32) -> u32 {
        if !self.counts_uses {
            return self.fresh();
        }
        // These odds are Redis's by default: 255 stands for about a million uses.
        let frequency = self.frequency_in(mark);
        let odds = 10 * u32::from(frequency.saturating_sub(FRESH_FREQUENCY));
        let rises = self.rng.borrow_mut().u32(..=odds) == 0;
        self.with_frequency(frequency.saturating_add(rises.into()))
    }

    /// The count falls by one for each idle minute.
    fn frequency_in(&self, mark: u32) -> u8 {
        let idle_minutes = (self.seconds / 60).wrapping_sub(mark >> 8) & MINUTE_MASK;
        (mark as u8 ^ FRESH_FREQUENCY).saturating_sub(idle_minutes.min(255) as u8)
    }

    /// The mark 0, which recovery leaves, reads as a key that was new at start-up.
    fn with_frequency(&self, frequency: u8) -> u32 {
        ((self.seconds / 60) & MINUTE_MASK) << 8 | u32::from(frequency ^ FRESH_FREQUENCY)
    }
}
