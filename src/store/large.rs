//! A key whose value is too big to pack, or is of a type that is never packed, points to a
//! [`Large`] value.

use super::bloom::BloomFilter;
use super::coordination::SemaphoreHolders;
use super::entry::{LargeValue, RawEntry};
use super::hash::LargeHash;
use super::json::Document;
use super::list::LargeList;
use super::memory::allocation;
use super::stream::Stream;
use super::table::ElementTable;
use super::zset::LargeZset;

/// An entry holds one key of a database, with its deadline and its value.
pub type Entry = RawEntry<Large>;

/// A large value is a collection that has outgrown its packed layout, or a value of a type that has
/// no packed layout.
pub enum Large {
    List(LargeList),
    Hash(LargeHash),
    Set(ElementTable),
    Zset(LargeZset),
    Stream(Stream),
    Json(Document),
    Bloom(BloomFilter),
    Semaphore(SemaphoreHolders),
}

impl Large {
    /// Returns the table in which the collection finds its elements by name, if it has one.
    #[inline]
    pub(super) fn table(&self) -> Option<&ElementTable> {
        match self {
            Self::Hash(hash) => Some(hash.table()),
            Self::Set(table) => Some(table),
            Self::Zset(zset) => Some(zset.table()),
            _ => None,
        }
    }
}

impl LargeValue for Large {
    #[inline]
    fn next_deadline(&self) -> u64 {
        match self {
            Self::Hash(hash) => hash.next_deadline(),
            _ => u64::MAX,
        }
    }

    fn memory_bytes(&self) -> usize {
        let contents = match self {
            Self::List(list) => list.memory_bytes(),
            Self::Hash(hash) => hash.memory_bytes(),
            Self::Set(table) => table.memory_bytes(),
            Self::Zset(zset) => zset.memory_bytes(),
            Self::Stream(stream) => stream.memory_bytes(),
            Self::Json(document) => document.memory_bytes(),
            Self::Bloom(filter) => filter.memory_bytes(),
            Self::Semaphore(holders) => holders.memory_bytes(),
        };
        allocation(size_of::<Self>()) + contents
    }
}
