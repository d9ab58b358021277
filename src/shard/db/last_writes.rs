//! A small table tells roughly which record last wrote a key, so that a read of a key that is
//! already durable need not wait for a sync.

use xxhash_rust::xxh3::xxh3_64;

use crate::record;

/// This is many times the number of writes in flight, so that few reads wait for another key's write.
const CELLS: usize = 1 << 14;

/// The last record to write each key. Keys with the same hash, in any database, share a cell, so
/// the answer may be too high but is never too low.
pub struct LastWriteIndex {
    by_key: Box<[u64]>,
    shard_wide: u64,
}

impl LastWriteIndex {
    /// Makes an index in which any key may have been written by record `last`.
    pub fn new(last: u64) -> Self {
        Self {
            by_key: vec![0; CELLS].into(),
            shard_wide: last,
        }
    }

    #[inline]
    pub fn insert(&mut self, ops: &[u8], sequence: u64) {
        for op in record::ops(ops) {
            let envelope = op.and_then(|op| op.envelope());
            let envelope = envelope.expect("the op has been applied");
            if envelope.is_shard_wide() {
                self.shard_wide = sequence;
            } else {
                self.by_key[cell(envelope.key)] = sequence;
            }
        }
    }

    #[inline]
    pub fn last_write_to<'a>(&self, keys: impl Iterator<Item = &'a [u8]>) -> u64 {
        keys.map(|key| self.by_key[cell(key)])
            .fold(self.shard_wide, u64::max)
    }
}

#[inline]
fn cell(key: &[u8]) -> usize {
    xxh3_64(key) as usize % CELLS
}
