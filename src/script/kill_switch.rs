//! Lets another thread stop a script.

use std::sync::atomic::{AtomicU8, Ordering::Relaxed};

const IDLE: u8 = 0;
const RUNNING: u8 = 1;
const KILLED: u8 = 2;

/// Whether a shard is running a script. It has a cache line to itself.
#[derive(Default)]
#[repr(align(128))]
pub struct KillSwitch(AtomicU8);

impl KillSwitch {
    /// Says whether a script was running. If so, it will fail.
    pub fn kill(&self) -> bool {
        self.0.compare_exchange(RUNNING, KILLED, Relaxed, Relaxed) != Err(IDLE)
    }

    pub(super) fn start(&self) {
        self.0.store(RUNNING, Relaxed);
    }

    pub(super) fn is_killed(&self) -> bool {
        self.0.load(Relaxed) == KILLED
    }

    /// Says whether the script was killed.
    pub(super) fn finish(&self) -> bool {
        self.0.swap(IDLE, Relaxed) == KILLED
    }
}
