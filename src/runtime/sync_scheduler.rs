//! The sync scheduler chooses the thread for each fsync of the log.
//!
//! Handing a sync to another thread lets reads go on meanwhile, but costs two wake-ups and makes
//! the batches small. While the disk is quick and every client is waiting for it anyway, the
//! shard's thread syncs inline, and the next batch builds up in the sockets.

use std::cell::Cell;
use std::time::{Duration, Instant};

use crate::log::{SyncDone, SyncJob};

/// A consumer or a replica that keeps up requests a sync at most this often.
pub const SYNC_PAUSE: Duration = Duration::from_millis(2);
/// After a sync that took longer than this, the next sync goes to the worker thread.
const QUICK_SYNC: Duration = Duration::from_millis(2);
/// A larger batch took so long to run that overlapping its sync with the next batch is faster.
const INLINE_BYTES_MAX: usize = 16 << 10;
/// For this long after a reply that needed no sync, more such requests are expected.
const READERS_EXPECTED: Duration = Duration::from_millis(100);

/// The result of one fsync, which has served one sync job or several.
pub struct SyncResult {
    done: SyncDone,
    jobs: usize,
}

impl SyncResult {
    /// Runs `job` and the jobs queued behind it as a single fsync.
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

/// The recent history of one shard's syncs and reads, from which the next sync's thread is chosen.
#[derive(Default)]
pub struct SyncScheduler {
    /// How many jobs have started and have not returned their result.
    unfinished: Cell<usize>,
    was_slow: Cell<bool>,
    has_new_reader: Cell<bool>,
    last_reader: Cell<Option<Instant>>,
}

impl SyncScheduler {
    /// Notes that a reply has been sent without waiting for the log.
    #[inline]
    pub fn note_reader(&self) {
        self.has_new_reader.set(true);
    }

    /// Counts a job as started, and returns whether the shard's thread should run it. An urgent job
    /// ends the pause of migrating slots, which the two wake-ups would make twice as long.
    pub fn starts_inline(&self, job: &SyncJob, is_urgent: bool, expects_acks: bool) -> bool {
        if self.has_new_reader.take() {
            self.last_reader.set(Some(Instant::now()));
        }
        let earlier = self.unfinished.replace(self.unfinished.get() + 1);
        let is_small = (1..=INLINE_BYTES_MAX).contains(&job.awaited_bytes());
        let has_other_work = || expects_acks || self.expects_readers();
        earlier == 0 && !self.was_slow.get() && (is_urgent || is_small && !has_other_work())
    }

    fn expects_readers(&self) -> bool {
        self.last_reader
            .get()
            .is_some_and(|last| last.elapsed() <= READERS_EXPECTED)
    }

    pub fn finish(&self, result: SyncResult) -> SyncDone {
        self.unfinished.update(|count| count - result.jobs);
        self.was_slow.set(result.done.took > QUICK_SYNC);
        result.done
    }
}
