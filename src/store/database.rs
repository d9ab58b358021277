//! A `Database` is one of the numbered databases that `SELECT` chooses from. It consists of a fixed
//! number of hash tables, so that several threads can each load some of them.

use arrayvec::ArrayVec;
use serde::{Deserialize, Serialize};

use super::coordination::is_protected;
use super::large::{Entry, Large};
use super::table::{CURSOR_BITS, PREFETCH_MAX, Table, scan_position};
use crate::record::{PARTITIONS, partition_of};

/// The number of tables in a database. Each holds the keys of consecutive whole partitions.
pub const TABLES_PER_DATABASE: usize = 64;

/// All databases of a process hash keys with this salt, so that one cursor can scan all shards.
const KEY_SALT: u64 = 0x2545_f491_4f6c_dd1d;

/// Returns the index of the table that holds the keys of `partition`.
#[inline]
pub fn table_of_partition(partition: usize) -> usize {
    partition / (PARTITIONS / TABLES_PER_DATABASE)
}

#[inline]
fn table_of_key(key: &[u8]) -> usize {
    table_of_partition(partition_of(key))
}

/// The number of keys in a database or in a part of one, and the number of those with a deadline.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct KeyCounts {
    pub keys: usize,
    pub deadlines: usize,
    deadline_sum: u128,
}

impl KeyCounts {
    pub fn mean_deadline(self) -> Option<u64> {
        let mean = self.deadline_sum.checked_div(self.deadlines as u128)?;
        Some(mean as u64)
    }
}

/// The subtraction saturates at zero.
impl std::ops::Sub for KeyCounts {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self {
            keys: self.keys.saturating_sub(other.keys),
            deadlines: self.deadlines.saturating_sub(other.deadlines),
            deadline_sum: self.deadline_sum.saturating_sub(other.deadline_sum),
        }
    }
}

/// The number of a table's keys that may be evicted, so that eviction never searches it in vain.
#[derive(Clone, Copy, Default)]
pub(super) struct EvictableCounts {
    pub keys: usize,
    pub with_deadline: usize,
}

/// A database maps keys to entries. It holds an expired key too, until the expiry is logged.
pub struct Database {
    /// The tables. There are none until the first write.
    pub(super) tables: Vec<Table<Large>>,
    /// The counts for each table.
    pub(super) evictable: Vec<EvictableCounts>,
    len: usize,
    /// The memory that the tables take beyond what they took when they were empty.
    memory_bytes: usize,
    deadline_count: usize,
    deadline_sum: u128,
    /// No key or field expires before this time. The bound may be too early, but never too late.
    pub(super) earliest_deadline: u64,
}

impl Database {
    pub(super) const fn new() -> Self {
        Self {
            tables: Vec::new(),
            evictable: Vec::new(),
            len: 0,
            memory_bytes: 0,
            deadline_count: 0,
            deadline_sum: 0,
            earliest_deadline: u64::MAX,
        }
    }

    pub fn len(&self) -> usize {
        self.len
    }

    #[inline]
    pub fn memory_bytes(&self) -> usize {
        self.memory_bytes
    }

    pub fn key_counts(&self) -> KeyCounts {
        KeyCounts {
            keys: self.len,
            deadlines: self.deadline_count,
            deadline_sum: self.deadline_sum,
        }
    }

    /// Returns false if it is certain that no key or field has expired by `now`.
    #[inline]
    pub fn may_have_due(&self, now: u64) -> bool {
        self.earliest_deadline <= now
    }

    #[inline]
    pub fn get(&self, key: &[u8]) -> Option<&Entry> {
        self.tables.get(table_of_key(key))?.get(key)
    }

    /// Brings keys into the CPU cache, as [`Table::prefetch`] does. Where a key comes with the name
    /// of an element, that element of the key's collection is prefetched too.
    #[inline]
    pub fn prefetch<'k>(&self, keys: impl Iterator<Item = (&'k [u8], Option<&'k [u8]>)>) {
        let keys = keys
            .filter_map(|(key, element)| Some((self.tables.get(table_of_key(key))?, key, element)));
        let mut elements = ArrayVec::<_, PREFETCH_MAX>::new();
        Table::prefetch(keys, |entry, element| {
            if let Some(element) = element {
                elements.push((entry, element));
            }
        });
        let elements = elements
            .iter()
            .filter_map(|(entry, element)| Some((entry.large()?.table()?, *element, ())));
        Table::prefetch(elements, |_, ()| {});
    }

    pub fn iter(&self) -> impl Iterator<Item = &Entry> {
        self.tables.iter().flat_map(Table::iter)
    }

    /// Returns a position such that a scan has passed `key` once its cursor is above it.
    pub fn scan_position(key: &[u8]) -> u64 {
        (table_of_key(key) as u64) << CURSOR_BITS | scan_position(KEY_SALT, key)
    }

    /// Returns the cursor at the start of the table that `cursor` lies in. Only such a cursor means
    /// the same on another server, which has another hash seed.
    pub fn start_of_table(cursor: u64) -> u64 {
        cursor >> CURSOR_BITS << CURSOR_BITS
    }

    /// Looks at about `count` entries from `cursor` on, and visits those of `partition` in the order
    /// of their cursors, until `visit` returns false. The first cursor is 0. Returns the next
    /// cursor, or `None` at the end. No entry is visited twice, even if the tables are resized.
    pub fn scan_partition(
        &self,
        partition: usize,
        cursor: u64,
        count: usize,
        mut visit: impl FnMut(&Entry) -> bool,
    ) -> Option<u64> {
        let table = self.tables.get(table_of_partition(partition))?;
        let mut found = Vec::new();
        let next = table.scan(cursor, count, |entry| {
            if partition_of(entry.key()) == partition {
                found.push((scan_position(KEY_SALT, entry.key()), entry));
            }
        });
        found.retain(|(position, _)| *position >= cursor && (next == 0 || *position < next));
        found.sort_unstable_by_key(|(position, _)| *position);
        let mut wants_more = true;
        for neighbours in found.chunk_by(|a, b| a.0 == b.0) {
            if !wants_more {
                return Some(neighbours[0].0);
            }
            for (_, entry) in neighbours {
                wants_more &= visit(entry);
            }
        }
        (next != 0).then_some(next)
    }

    /// Visits about `count` entries from `cursor` on, and returns the next cursor, or 0 at the end.
    /// An entry that is there from the first call to the last is visited at least once. Cursors
    /// stay below 2^48.
    pub fn scan<'d>(&'d self, cursor: u64, count: usize, mut visit: impl FnMut(&'d Entry)) -> u64 {
        let mut position = cursor & ((1 << CURSOR_BITS) - 1);
        let mut wanted = count.max(1);
        for (table_index, table) in self
            .tables
            .iter()
            .enumerate()
            .skip((cursor >> CURSOR_BITS) as usize)
        {
            if table.len() > 0 && wanted > 0 {
                position = table.scan(position, wanted, |entry| {
                    wanted = wanted.saturating_sub(1);
                    visit(entry);
                });
                if position == 0 {
                    continue;
                }
            }
            if table.len() > 0 {
                return (table_index as u64) << CURSOR_BITS | position;
            }
            position = 0;
        }
        0
    }

    /// Picks an entry, each with the same chance.
    pub fn random(&self, rng: &mut fastrand::Rng) -> Option<&Entry> {
        let mut rank = rng.usize(..self.len.max(1));
        for table in &self.tables {
            match rank.checked_sub(table.len()) {
                Some(rest) => rank = rest,
                None => return table.random(rng),
            }
        }
        None
    }

    /// Lets `edit` insert, change or remove the entry of `key`, and keeps the counts up to date.
    #[inline]
    pub(super) fn edit<R>(&mut self, key: &[u8], edit: impl FnOnce(&mut Option<Entry>) -> R) -> R {
        if self.tables.is_empty() {
            self.tables
                .resize_with(TABLES_PER_DATABASE, || Table::with_salt(KEY_SALT));
            self.evictable
                .resize(TABLES_PER_DATABASE, EvictableCounts::default());
        }
        let table_index = table_of_key(key);
        let table = &mut self.tables[table_index];
        let evictable = &mut self.evictable[table_index];
        let bytes_before = table.memory_bytes();
        let result = table.edit(key, |cell| {
            if let Some(entry) = cell {
                let weight = usize::from(!is_protected(entry));
                self.len -= 1;
                evictable.keys -= weight;
                if let Some(deadline) = entry.deadline() {
                    evictable.with_deadline -= weight;
                    self.deadline_count -= 1;
                    self.deadline_sum -= u128::from(deadline);
                }
            }
            let result = edit(cell);
            if let Some(entry) = cell {
                let weight = usize::from(!is_protected(entry));
                self.len += 1;
                evictable.keys += weight;
                self.earliest_deadline = self.earliest_deadline.min(entry.next_deadline());
                if let Some(deadline) = entry.deadline() {
                    evictable.with_deadline += weight;
                    self.deadline_count += 1;
                    self.deadline_sum += u128::from(deadline);
                }
            }
            result
        });
        self.memory_bytes = self.memory_bytes + table.memory_bytes() - bytes_before;
        result
    }

    /// Takes over the keys of `other`, which must lie only in tables that are empty here.
    pub(super) fn absorb(&mut self, other: Self) {
        if self.tables.is_empty() {
            *self = other;
            return;
        }
        for (table_index, theirs) in other.tables.into_iter().enumerate() {
            if theirs.len() > 0 {
                let ours = &mut self.tables[table_index];
                assert_eq!(ours.len(), 0, "each table is loaded by one thread");
                *ours = theirs;
                self.evictable[table_index] = other.evictable[table_index];
            }
        }
        self.len += other.len;
        self.memory_bytes += other.memory_bytes;
        self.deadline_count += other.deadline_count;
        self.deadline_sum += other.deadline_sum;
        self.earliest_deadline = self.earliest_deadline.min(other.earliest_deadline);
    }
}
