//! The idle timer implements the `timeout` setting, by measuring how long a connection has been
//! waiting for its client.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

const NOT_WAITING: u64 = u64::MAX;

/// The idle timer runs only while the server waits for the client to send or to read, and not while
/// the client waits for a key, the disk or another shard. It counts ticks of one second, so a
/// request reads no clock, and neither a jump of the clock nor a long script makes clients look
/// idle.
///
/// Only the connection's own thread uses the timer.
pub struct IdleTimer(AtomicU64);

impl Default for IdleTimer {
    fn default() -> Self {
        Self(NOT_WAITING.into())
    }
}

impl IdleTimer {
    #[inline]
    pub fn start(&self) {
        self.0.store(0, Relaxed);
    }

    #[inline]
    pub fn stop(&self) {
        self.0.store(NOT_WAITING, Relaxed);
    }

    /// Restarts the timer if it is running, because the client has sent or taken some bytes.
    #[inline]
    pub fn note_traffic(&self) {
        if self.0.load(Relaxed) != NOT_WAITING {
            self.start();
        }
    }

    /// Counts a second, and returns whether the client has been idle for the whole timeout.
    pub fn tick(&self, timeout_seconds: u64) -> bool {
        // The first tick can come at any moment after the start, so it completes no second.
        let whole_seconds = self.0.load(Relaxed);
        if whole_seconds == NOT_WAITING {
            return false;
        }
        self.0.store(whole_seconds + 1, Relaxed);
        timeout_seconds > 0 && whole_seconds >= timeout_seconds
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_timer_expires_after_whole_seconds_without_traffic() {
        let timer = IdleTimer::default();
        let ticks = |timeout| [(); 3].map(|()| timer.tick(timeout));
        timer.note_traffic();
        assert_eq!(ticks(1), [false; 3]);
        timer.start();
        assert_eq!(ticks(2), [false, false, true]);
        timer.note_traffic();
        assert_eq!(ticks(0), [false; 3]);
        assert_eq!(ticks(3), [true; 3]);
        timer.stop();
        assert_eq!(ticks(1), [false; 3]);
    }
}
