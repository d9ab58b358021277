//! Chooses the thread for each sync.
//!
//! Handing a sync to another thread lets reads go on meanwhile, but costs two wake-ups and makes
//! the batches small. While the disk is quick and every client is waiting for it anyway, the
//! serving thread syncs by itself, and the next batch fills in the sockets.

use std::cell::Cell;
use std::time::{Duration, Instant};

use crate::log::{SyncDone, SyncJob};

/// A consumer or a replica that keeps up asks for a sync no more often than this.
pub const SYNC_PAUSE: Duration = Duration::from_millis(2);
const QUICK_SYNC: Duration = Duration::from_millis(2);
/// A larger batch took long enough to run that overlapping its sync with the next one pays.
const IN_PLACE_BYTES_MAX: usize = 16 << 10;
/// For this long after a reply that needed no sync, more such requests are expected.
const READERS_EXPECTED: Duration = Duration::from_millis(100);

/// The result of one sync, which has served one job or several.
pub struct Synced {
    done: SyncDone,
    jobs: usize,
}

impl Synced {
    pub fn run(mut job: SyncJob, queued: impl IntoIterator<Item = SyncJob>) -> Self {
        let mut jobs = 1;
        for next in queued {
            job.absorb(next);
            jobs += 1;
        }
        Self {
            done: job.run(),
            jobs,
        }
    }
}

#[derive(Default)]
pub struct Syncer {
    /// Jobs whose result has not come back.
    unfinished: Cell<usize>,
    was_slow: Cell<bool>,
    has_new_reader: Cell<bool>,
    last_reader: Cell<Option<Instant>>,
}

impl Syncer {
    /// A reply has gone out without waiting for the log.
    #[inline]
    pub fn note_reader(&self) {
        self.has_new_reader.set(true);
    }

    /// Counts a job as started, and says whether the serving thread should run it. An urgent one
    /// ends the pause of some slots, which the two wake-ups would make twice as long.
    pub fn starts_in_place(&self, job: &SyncJob, is_urgent: bool) -> bool {
        if self.has_new_reader.take() {
            self.last_reader.set(Some(Instant::now()));
        }
        let earlier = self.unfinished.replace(self.unfinished.get() + 1);
        let is_small = (1..=IN_PLACE_BYTES_MAX).contains(&job.awaited_bytes());
        earlier == 0 && !self.was_slow.get() && (is_urgent || is_small && !self.expects_readers())
    }

    fn expects_readers(&self) -> bool {
        (self.last_reader.get()).is_some_and(|last| last.elapsed() <= READERS_EXPECTED)
    }

    pub fn finish(&self, synced: Synced) -> SyncDone {
        self.unfinished.update(|count| count - synced.jobs);
        self.was_slow.set(synced.done.took > QUICK_SYNC);
        synced.done
    }
}
