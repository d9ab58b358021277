//! Hash tables keep the capacity of their peak, so a quiet shard shrinks them.

use std::collections::HashMap;
use std::hash::{BuildHasher, Hash};

/// A table of this many entries is too small to be worth shrinking.
const KEPT_ENTRIES: usize = 64;

/// Shrinks a table that is mostly unused.
pub fn shrink_table<K: Eq + Hash, V>(table: &mut HashMap<K, V, impl BuildHasher>) {
    if table.capacity() > KEPT_ENTRIES.max(4 * table.len()) {
        table.shrink_to_fit();
    }
}
