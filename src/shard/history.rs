//! Answers what commands ask about the log, from memory.

use std::collections::VecDeque;

use super::journal::Storage;
use crate::commands::{History, Lag};
use crate::record::Cursor;

/// Older ones are forgotten, and then count as lag.
const BOOKKEEPING_MAX: usize = 1 << 16;

/// The recent records that only moved consumers, oldest first.
#[derive(Default)]
pub struct Bookkeeping(VecDeque<u64>);

impl Bookkeeping {
    pub fn note(&mut self, sequence: u64) {
        if self.0.len() == BOOKKEEPING_MAX {
            self.0.pop_front();
        }
        self.0.push_back(sequence);
    }

    fn count_after(&self, sequence: u64) -> u64 {
        (self.0.len() - self.0.partition_point(|noted| *noted <= sequence)) as u64
    }
}

impl History for Storage {
    fn cursor(&self, sequence: u64) -> Cursor {
        Cursor {
            generation: Some(self.log.dir().generation()),
            shard: self.log.shard(),
            sequence,
        }
    }

    fn last_sequence(&self) -> u64 {
        self.log.last_sequence()
    }

    fn kept_of(&self, generation: u64) -> Option<u64> {
        self.log
            .dir()
            .manifest()
            .kept_of(generation, self.log.shard())
    }

    fn lag(&self, sequence: u64) -> Lag {
        let behind = self.last_sequence().saturating_sub(sequence);
        let records = behind - self.bookkeeping.count_after(sequence);
        let (bytes, bytes_min) = self.log.bytes_after(sequence);
        Lag {
            records,
            bytes: if records == 0 { 0 } else { bytes },
            bytes_min,
            is_dropped: sequence
                < self.log.dir().manifest().shards[self.log.shard()].retained_after,
        }
    }

    fn hold(&self, sequence: u64) -> bool {
        !self.lag(sequence).is_dropped && self.log.pins().add_offline(sequence)
    }
}
