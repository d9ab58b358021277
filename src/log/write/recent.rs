//! `RecentRecords` keeps the last records in memory, for a replica that keeps up. Reading them from
//! the file would take two thread switches, while clients wait for that replica.

use crate::record::{Record, codec};

const BYTES_MAX: usize = 256 << 10;
/// A full buffer keeps this much of its end, which a replica that keeps up may still lack.
const KEPT_BYTES: usize = BYTES_MAX / 4;

/// `RecentRecords` is a bounded buffer of the most recently appended records, encoded.
#[derive(Default)]
pub struct RecentRecords {
    /// The record before the first one in the buffer.
    after: u64,
    bytes: Vec<u8>,
    /// The offset in `bytes` at which each record ends.
    ends: Vec<usize>,
}

impl RecentRecords {
    /// Adds a record. A replica reads from the file what has had to make room for it.
    pub fn push(&mut self, record: &Record) {
        if self.bytes.len() + record.ops.len() > BYTES_MAX {
            let room = BYTES_MAX.saturating_sub(record.ops.len());
            self.keep_last(KEPT_BYTES.min(room));
        }
        if self.ends.is_empty() {
            self.after = record.sequence - 1;
        }
        if record.ops.len() <= BYTES_MAX {
            codec::encode(record, &mut self.bytes);
            self.ends.push(self.bytes.len());
        }
    }

    /// Drops the oldest records, until at most `kept_bytes` are left.
    fn keep_last(&mut self, kept_bytes: usize) {
        let Some(excess @ 1..) = self.bytes.len().checked_sub(kept_bytes) else {
            return;
        };
        let count = self.ends.partition_point(|end| *end < excess) + 1;
        let dropped_bytes = self.ends[count - 1];
        self.bytes.drain(..dropped_bytes);
        self.ends.drain(..count);
        for end in &mut self.ends {
            *end -= dropped_bytes;
        }
        self.after += count as u64;
    }

    /// Returns the records after `sent` up to `last`, if the buffer has them all.
    pub fn between(&self, sent: u64, last: u64) -> Option<&[u8]> {
        let end = |sequence: u64| match sequence.checked_sub(self.after)? as usize {
            0 => Some(0),
            count => self.ends.get(count - 1).copied(),
        };
        self.bytes.get(end(sent)?..end(last)?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn between_returns_exactly_the_records_asked_for_or_none() {
        let mut recent = RecentRecords::default();
        let mut rng = fastrand::Rng::with_seed(1);
        let mut hits = 0;
        for sequence in 10..2000 {
            let len = [rng.usize(..20_000), 2 * BYTES_MAX][usize::from(sequence % 97 == 0)];

            recent.push(&Record {
                sequence,
                time_micros: 0,
                follows_clock_break: false,
                ops: &vec![0; len],
            });
            let sent = sequence - rng.u64(2..6);
            let last = sequence + 1 - rng.u64(..3);
            if let Some(bytes) = recent.between(sent, last) {
                let found = crate::record::records(bytes).map(|record| record.unwrap().sequence);
                assert!(found.eq(sent + 1..=last));
                hits += 1;
            }
        }
        assert!(hits > 500 && recent.bytes.capacity() <= 4 * BYTES_MAX);
    }
}
