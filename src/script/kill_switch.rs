//! A kill switch lets another thread stop a shard's script, for `SCRIPT KILL`.

use std::sync::atomic::{AtomicU8, Ordering::Relaxed};

const IDLE: u8 = 0;
const RUNNING: u8 = 1;
const KILLED: u8 = 2;

/// A flag that says whether a shard is idle, is running a script, or has been told to stop its
/// script. The flag has a cache line to itself.
#[derive(Default)]
#[repr(align(128))]
pub struct KillSwitch(AtomicU8);

impl KillSwitch {
    /// Makes the running script fail. Returns whether a script was running.
    pub fn kill(&self) -> bool {
        self.0.compare_exchange(RUNNING, KILLED, Relaxed, Relaxed) != Err(IDLE)
    }

    pub fn is_running(&self) -> bool {
        self.0.load(Relaxed) != IDLE
    }

    pub(super) fn start(&self) {
        self.0.store(RUNNING, Relaxed);
    }

    pub(super) fn is_killed(&self) -> bool {
        self.0.load(Relaxed) == KILLED
    }

    /// Marks the shard as idle, and returns whether the script was killed.
    pub(super) fn finish(&self) -> bool {
        self.0.swap(IDLE, Relaxed) == KILLED
    }
}
