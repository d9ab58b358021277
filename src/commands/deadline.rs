//! Commands state a deadline in one of four forms, and may make a change of deadline conditional.

use super::{CommandError, Result};

/// The latest deadline in Unix milliseconds, which is the largest integer that a reply can hold.
pub const DEADLINE_MAX: u64 = i64::MAX as u64;

/// The unit of a time in a command, and whether the time counts from now or from 1970.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TimeForm {
    Seconds,
    Millis,
    UnixSeconds,
    UnixMillis,
}

impl TimeForm {
    /// Converts `amount` to Unix milliseconds. The result may lie in the past, or before 1970.
    pub fn deadline(self, amount: i64, now: u64, command: &str) -> Result<i64> {
        let millis = match self {
            Self::Seconds | Self::UnixSeconds => amount.checked_mul(1000),
            Self::Millis | Self::UnixMillis => Some(amount),
        };
        let origin = if matches!(self, Self::Seconds | Self::Millis) {
            now
        } else {
            0
        };
        let deadline = millis.and_then(|millis| millis.checked_add_unsigned(origin));
        deadline.ok_or_else(|| invalid_expire_time(command))
    }
}

pub fn invalid_expire_time(command: &str) -> CommandError {
    CommandError::new(format!("ERR invalid expire time in '{command}' command"))
}

/// An option of the `EXPIRE` and `HEXPIRE` families that compares the new deadline with the current
/// deadline.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ExpireCondition {
    Nx,
    Xx,
    Gt,
    Lt,
}

impl ExpireCondition {
    pub const KEYWORDS: &[(&str, Self)] = &[
        ("NX", Self::Nx),
        ("XX", Self::Xx),
        ("GT", Self::Gt),
        ("LT", Self::Lt),
    ];

    /// Returns whether the deadline may change from `current` to `new`. Having no deadline counts
    /// as having the latest possible deadline.
    pub fn allows(self, current: Option<u64>, new: i64) -> bool {
        let order = current.map(|current| i128::from(new).cmp(&current.into()));
        match self {
            Self::Nx => order.is_none(),
            Self::Xx => order.is_some(),
            Self::Gt => order.is_some_and(|order| order.is_gt()),
            Self::Lt => order.is_none_or(|order| order.is_lt()),
        }
    }
}
