//! A log chain is a part of a history that can be replayed without a gap.

use ruvio::log::{Manifest, Position};
use ruvio::record::Cursor;
use serde::{Deserialize, Serialize};

use super::point::{RecoveryPoint, RestorableRange, Time};

/// A log chain is a base and an unbroken log after it, for every shard. A gap in the log, or a new
/// generation, starts the next chain.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct LogChain {
    pub manifest: Manifest,
    /// Where each shard's log ends. This is empty for a data directory, whose manifest does not
    /// say.
    pub ends: Vec<Position>,
    /// The chain holds every record that was written before this time.
    pub seen_until_micros: u64,
}

impl LogChain {
    pub fn cursor(&self, shard: usize, sequence: u64) -> Cursor {
        Cursor {
            generation: Some(self.manifest.generation_of(shard, sequence)),
            shard,
            sequence,
        }
    }

    /// Returns the cursor and the time of a position. Position 0 has no record, and gets the time
    /// at which the history began.
    pub fn recovery_point(&self, shard: usize, position: Position) -> RecoveryPoint {
        let time = match position.point.sequence {
            0 => self.beginning(),
            _ => Time(position.time_micros),
        };
        RecoveryPoint {
            cursor: self.cursor(shard, position.point.sequence),
            time,
        }
    }

    /// Returns the time at which the history began.
    pub fn beginning(&self) -> Time {
        Time(self.manifest.generations[0].number.saturating_mul(1000))
    }

    pub fn restorable_range(&self, shard: usize, end: Position) -> RestorableRange {
        let mut to = self.recovery_point(shard, end);
        let mut from = self.start(shard);
        // The start may be timed by a clock that was ahead. The later positions are covered anyway.
        let snapshots = self.manifest.shards[shard].snapshots.iter();
        let later = snapshots.map(|base| base.position).chain([end]);
        let times = later
            .filter(|later| later.point.sequence > from.cursor.sequence)
            .map(|later| Time(later.time_micros));
        if from.time.0 > self.seen_until_micros {
            from.time = times.fold(from.time, Time::min);
        }
        to.time = to.time.max(Time(self.seen_until_micros));
        to.time = to.time.max(from.time);
        RestorableRange { from, to }
    }

    fn start(&self, shard: usize) -> RecoveryPoint {
        let mut start = self.recovery_point(shard, self.manifest.shards[shard].oldest());
        let resumed = self.resumed_after(shard, start.cursor.sequence);
        start.time = resumed.map_or(start.time, |resumed| resumed.max(start.time));
        start
    }

    /// Returns the start time of the last generation that forks at record `sequence`. Between that
    /// record and that time, the parent generation may have had writes that this chain does not
    /// hold.
    pub fn resumed_after(&self, shard: usize, sequence: u64) -> Option<Time> {
        let mut children = self.manifest.generations[1..].iter();
        let child = children.rfind(|child| child.forks[shard] == sequence)?;
        Some(Time(child.number.saturating_mul(1000)))
    }
}
