//! `ProgressReporter` logs the progress of long work every few seconds. Short work logs nothing.

use std::sync::Mutex;
use std::time::{Duration, Instant};

const INTERVAL: Duration = Duration::from_secs(2);

/// `ProgressReporter` is a rate limiter for progress messages. Threads that do the same work share
/// one, since any of them can be the last to finish.
pub struct ProgressReporter {
    last: Mutex<Instant>,
}

impl ProgressReporter {
    pub fn start() -> Self {
        Self {
            last: Mutex::new(Instant::now()),
        }
    }

    /// Logs that `done` out of `total` parts of `work` on a shard are finished, unless a message
    /// was logged recently.
    pub fn report(&self, shard: usize, work: &str, done: u64, total: u64) {
        let mut last = self.last.lock().expect("no holder panics");
        if last.elapsed() >= INTERVAL {
            *last = Instant::now();
            tracing::info!(
                "shard {shard}: {work}, {:.0}%",
                100.0 * done as f64 / total as f64
            );
        }
    }
}
