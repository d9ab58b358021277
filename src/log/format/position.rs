//! These types name places in a shard's log.

use serde::{Deserialize, Serialize};

/// `LogPoint` is a point between two records, with a checksum that identifies the log up to there.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct LogPoint {
    /// The record before the point, or 0 at the beginning of the log.
    pub sequence: u64,
    /// The CRC-32 of all records up to the point, however they were framed.
    pub checksum: u32,
}

/// `Position` is a point in the log, together with its time.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Position {
    pub point: LogPoint,
    /// The time of the record before the point.
    pub time_micros: u64,
}

/// `FrameBoundary` is a place in a segment between two frames, where no record is cut.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct FrameBoundary {
    /// The offset at which the frame before the boundary ends.
    pub end: u64,
    /// The point that the log has reached at the boundary.
    pub last: LogPoint,
}
