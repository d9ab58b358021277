//! Which record last wrote a key, roughly, so that a read of a settled key need not wait for a sync.

use xxhash_rust::xxh3::xxh3_64;

use crate::record;

/// Many times the writes in flight, so that few reads wait for a neighbour's.
const SLOTS: usize = 1 << 14;

/// Keys that share a slot, in any database, share its mark: it is never too low.
pub struct Marks {
    by_key: Box<[u64]>,
    shard_wide: u64,
}

impl Marks {
    pub fn new() -> Self {
        Self {
            by_key: vec![0; SLOTS].into(),
            shard_wide: 0,
        }
    }

    #[inline]
    pub fn note(&mut self, ops: &[u8], sequence: u64) {
        for op in record::ops(ops) {
            match op
                .and_then(|op| op.envelope())
                .expect("it was just encoded")
            {
                envelope if envelope.is_shard_wide() => self.shard_wide = sequence,
                envelope => self.by_key[slot(envelope.key)] = sequence,
            }
        }
    }

    #[inline]
    pub fn last_write_to<'a>(&self, keys: impl Iterator<Item = &'a [u8]>) -> u64 {
        keys.map(|key| self.by_key[slot(key)])
            .fold(self.shard_wide, u64::max)
    }
}

#[inline]
fn slot(key: &[u8]) -> usize {
    xxh3_64(key) as usize % SLOTS
}
