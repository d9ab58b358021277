//! mimalloc returns free memory in two steps. Each thread hands the empty pages of its own heap to
//! the arenas that all threads share, and then any thread can purge those arenas.

use std::time::Duration;

/// A worker thread releases its pages after this long without a job, in time for the next purge.
pub const WORKER_IDLE_TIME: Duration = Duration::from_secs(1);

/// Hands the empty pages of the calling thread's heap to the arenas.
pub fn release_thread_heap() {
    mimalloc::collect(false);
}

/// Returns all free pages of the arenas to the operating system, which can take a while.
pub fn purge_arenas() {
    mimalloc::collect(true);
}
