//! Keys are divided into partitions, which snapshots store, compact and load one by one.

/// The number of partitions into which [`partition_of`] divides keys.
pub const PARTITIONS: usize = 256;

/// Returns the key's partition: the group of keys that it is stored and compacted with. This
/// ignores the database, so that `SWAPDB` moves no key to another partition.
#[inline]
pub fn partition_of(key: &[u8]) -> usize {
    (xxhash_rust::xxh3::xxh3_64(key) >> 56) as usize
}
