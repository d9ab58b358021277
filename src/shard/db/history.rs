//! A shard answers questions about its retained log from memory, without reading a file.

use super::storage::Storage;
use crate::record::Cursor;

/// A read-only view of a shard's retained log.
#[derive(Clone, Copy)]
pub struct History<'s>(pub(super) &'s Storage);

/// How far a consumer is behind the end of the log.
#[derive(Clone, Copy)]
pub struct ConsumerLag {
    /// The records after the consumer's position, without those that change no key.
    pub records: u64,
    /// An estimate of their size, which can be off by a segment.
    pub bytes: u64,
    pub bytes_min: u64,
    /// Whether a change after the consumer's position is no longer in the log.
    pub is_dropped: bool,
}

impl History<'_> {
    /// Returns the cursor of a record in the current generation.
    pub fn cursor(self, sequence: u64) -> Cursor {
        let log = &self.0.log;
        Cursor {
            generation: Some(log.dir().generation()),
            shard: log.shard(),
            sequence,
        }
    }

    pub fn last_sequence(self) -> u64 {
        self.0.log.last_sequence()
    }

    /// Returns the last record of `generation` that is part of this history, or `None` if that
    /// generation is not an ancestor of the current one.
    pub fn last_kept_of(self, generation: u64) -> Option<u64> {
        let log = &self.0.log;
        log.dir().manifest().kept_of(generation, log.shard())
    }

    /// Returns the lag of a consumer that has everything up to record `sequence`.
    pub fn lag(self, sequence: u64) -> ConsumerLag {
        let log = &self.0.log;
        let behind = self.last_sequence().saturating_sub(sequence);
        let records = behind - self.0.bookkeeping_records_after(sequence);
        let (bytes, bytes_min) = log.bytes_after(sequence);
        ConsumerLag {
            records,
            bytes: if records == 0 { 0 } else { bytes },
            bytes_min,
            is_dropped: self.0.skip_bookkeeping(sequence)
                < log.dir().manifest().shards[log.shard()].retained_after,
        }
    }

    /// Keeps the log after a record for a consumer that is about to be created. Returns false if
    /// that log is gone already.
    pub fn pin(self, sequence: u64) -> bool {
        !self.lag(sequence).is_dropped && self.0.log.pins().add_offline(sequence)
    }
}
