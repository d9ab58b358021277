//! Spaces out the messages that tell of long work. Short work gives none.

use std::sync::Mutex;
use std::time::{Duration, Instant};

const INTERVAL: Duration = Duration::from_secs(2);

/// Threads at the same work share one, since any of them can be the last to finish.
pub struct ProgressReporter {
    last: Mutex<Instant>,
}

impl ProgressReporter {
    pub fn start() -> Self {
        Self {
            last: Mutex::new(Instant::now()),
        }
    }

    /// `work` is what is being done to the shard, of which `done` out of `total` parts are.
    pub fn tell(&self, shard: usize, work: &str, done: u64, total: u64) {
        let mut last = self.last.lock().expect("nothing panics under it");
        if last.elapsed() >= INTERVAL {
            *last = Instant::now();
            tracing::info!(
                "shard {shard}: {work}, {:.0}%",
                100.0 * done as f64 / total as f64
            );
        }
    }
}
