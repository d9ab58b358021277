//! Leases, limiters and semaphores, as they are stored. As in `op.rs`, the order is the format.

use serde::{Deserialize, Serialize};

/// A value of a few numbers, which every write replaces whole. Times are Unix milliseconds.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum CoordinationValue {
    Lease { token: u64 },
    Once,
    Limiter(Limiter),
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Limiter {
    Fixed {
        end: u64,
        count: u64,
    },
    /// The counts of the window that began at `start`, and of the one before.
    Sliding {
        start: u64,
        current: u64,
        previous: u64,
    },
    /// It held `level / refill_ms` tokens at `time`.
    Bucket {
        time: u64,
        level: u64,
        refill_ms: u64,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum CoordinationEdit {
    /// Replaces whatever the key holds.
    Set {
        value: CoordinationValue,
        deadline: Option<u64>,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct SemaphoreHolder {
    pub token: u64,
    pub deadline: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum SemaphoreEdit {
    /// Adds holders, or moves their deadlines. Creates the key.
    Hold(Vec<SemaphoreHolder>),
    /// By token.
    Remove(Vec<u64>),
}

/// It belongs to the shard, and no flush touches it.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum TokenEdit {
    /// The fencing tokens up to this one may be given out, so a restart must begin above it.
    RaiseFloor(u64),
}
