//! Spaces out the messages that tell of long work. Short work gives none.

use std::time::{Duration, Instant};

const INTERVAL: Duration = Duration::from_secs(2);

pub struct Pace {
    last: Instant,
}

impl Pace {
    pub fn start() -> Self {
        Self {
            last: Instant::now(),
        }
    }

    /// `work` is what is being done to the shard, of which `done` out of `total` parts are.
    pub fn tell(&mut self, shard: usize, work: &str, done: u64, total: u64) {
        if self.last.elapsed() >= INTERVAL {
            self.last = Instant::now();
            tracing::info!(
                "shard {shard}: {work}, {:.0}%",
                100.0 * done as f64 / total as f64
            );
        }
    }
}
