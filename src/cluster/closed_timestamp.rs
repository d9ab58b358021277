//! Closed timestamps tell up to what time a copy of a shard's log is complete. The times of the records
//! cannot tell that, because a log without new records may be idle, or cut off from its primary.

use serde::{Deserialize, Serialize};

/// No record that the primary wrote before `time_micros` has a number above `sequence`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ClosedTimestamp {
    pub sequence: u64,
    pub time_micros: u64,
}

/// The tracker knows a shard's newest closed timestamp, and the newest one that its log has reached.
#[derive(Default)]
pub struct ClosedTimestampTracker {
    newest: Option<ClosedTimestamp>,
    /// An earlier closed timestamp that the log has yet to reach. A busy log never reaches the newest.
    awaited: Option<ClosedTimestamp>,
    reached_micros: u64,
}

impl ClosedTimestampTracker {
    pub fn newest(&self) -> Option<ClosedTimestamp> {
        self.newest
    }

    pub fn note(&mut self, closed_timestamp: ClosedTimestamp) {
        self.newest = Some(closed_timestamp);
    }

    /// Returns the time before which no record after `sequence` was written, or 0 if none is known.
    pub fn complete_until_micros(&mut self, sequence: u64) -> u64 {
        let is_reached = |closed_timestamp: &ClosedTimestamp| closed_timestamp.sequence <= sequence;
        if let Some(reached) = self.newest.into_iter().chain(self.awaited).find(is_reached) {
            self.reached_micros = reached.time_micros;
            self.awaited = None;
        }
        self.awaited = self.awaited.or(self.newest.filter(|it| !is_reached(it)));
        self.reached_micros
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_log_that_stays_behind_is_complete_until_the_last_closed_timestamp_that_it_has_reached() {
        let mut tracker = ClosedTimestampTracker::default();
        assert_eq!(tracker.complete_until_micros(5), 0);
        for (newest, held, expected) in [
            (10, 5, 0),
            (20, 15, 10),
            (30, 19, 10),
            (30, 20, 20),
            (30, 30, 30),
        ] {
            tracker.note(ClosedTimestamp {
                sequence: newest,
                time_micros: newest,
            });
            assert_eq!(tracker.complete_until_micros(held), expected);
        }
    }
}
