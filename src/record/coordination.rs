//! These are the stored forms of leases, limiters, semaphores and fencing tokens. As in `op.rs`,
//! the order of variants and fields is the disk format.

use serde::{Deserialize, Serialize};

/// `CoordinationValue` is the value of a lease, a `ONCE` key or a rate limiter. It is a few
/// numbers, which every write replaces whole. Times are Unix milliseconds.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum CoordinationValue {
    Lease { token: u64 },
    Once,
    Limiter(Limiter),
}

/// `Limiter` is the state of a rate limiter.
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
    /// A token bucket, which held `level / refill_ms` tokens at `time`.
    Bucket {
        time: u64,
        level: u64,
        refill_ms: u64,
    },
}

/// `CoordinationEdit` is a change to a [`CoordinationValue`].
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum CoordinationEdit {
    /// Replaces whatever the key holds.
    Set {
        value: CoordinationValue,
        deadline: Option<u64>,
    },
}

/// `SemaphoreHolder` is one holder of a semaphore, with its fencing token and the time at which its
/// hold ends.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct SemaphoreHolder {
    pub token: u64,
    pub deadline: u64,
}

/// `SemaphoreEdit` is a change to a semaphore.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum SemaphoreEdit {
    /// Adds holders, or moves their deadlines. Creates the key.
    Hold(Vec<SemaphoreHolder>),
    /// Removes the holders with these tokens.
    Remove(Vec<u64>),
}

/// `TokenEdit` is a change to the shard's floor for fencing tokens. The floor belongs to no key,
/// and no flush touches it.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum TokenEdit {
    /// The fencing tokens up to this one may be given out, so a restart must begin above it.
    RaiseFloor(u64),
}
