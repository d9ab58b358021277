//! The two steps that make mimalloc return free memory. Each thread hands the empty pages of its own
//! heap to the arenas that all threads share, and then any thread can purge those arenas.

use std::time::Duration;

/// A helper thread gives up its pages after this long without a job, in time for the next purge.
pub const HELPER_IDLE_TIME: Duration = Duration::from_secs(1);

/// Hands the empty pages of the calling thread's heap to the arenas.
pub fn release_thread_heap() {
    mimalloc::collect(false);
}

/// Returns all free pages of the arenas to the operating system, which can take a while.
pub fn purge_arenas() {
    mimalloc::collect(true);
}
