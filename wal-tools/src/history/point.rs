//! These types name points and ranges in a history, by cursor and by time.

use std::fmt;

use ruvio::record::Cursor;
use serde::{Serialize, Serializer};

/// A time is a count of Unix microseconds, and is shown in RFC 3339, as UTC.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Time(pub u64);

impl fmt::Display for Time {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let micros = i64::try_from(self.0).unwrap_or(i64::MAX);
        let time = jiff::Timestamp::from_microsecond(micros).unwrap_or(jiff::Timestamp::MAX);
        write!(out, "{time:.6}")
    }
}

impl Serialize for Time {
    fn serialize<S: Serializer>(&self, to: S) -> std::result::Result<S::Ok, S::Error> {
        to.collect_str(self)
    }
}

/// A recovery point is a record's cursor, together with its time.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct RecoveryPoint {
    pub cursor: Cursor,
    pub time: Time,
}

impl fmt::Display for RecoveryPoint {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{} ({})", self.cursor, self.time)
    }
}

/// Every point of this range, both ends included, can be restored.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct RestorableRange {
    pub from: RecoveryPoint,
    /// The time of this point is the last at which the data is known to have been unchanged.
    pub to: RecoveryPoint,
}

impl fmt::Display for RestorableRange {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{} to {}", self.from, self.to)
    }
}

/// A recovery target says where a restore, a digest or a dump stops.
#[derive(Clone, Copy, Debug)]
pub enum RecoveryTarget {
    /// The target is the end of the log.
    Latest,
    /// The target is just after the last record whose time is this or earlier.
    Until(Time),
    /// The target is just after this record.
    To(Cursor),
    /// The target is just before this record.
    Before(Cursor),
}
