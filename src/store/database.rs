//! One numbered database: a fixed number of tables, so that several threads can each load some.

use arrayvec::ArrayVec;
use serde::{Deserialize, Serialize};

use super::coordination::is_protected;
use super::entry::Entry;
use super::table::{CURSOR_BITS, PREFETCH_MAX, Table};
use crate::record::{PARTITIONS, partition_of};

/// How many tables a database has. Each holds a run of whole partitions.
pub const PARTS: usize = 64;

#[inline]
pub fn part_of_partition(partition: usize) -> usize {
    partition / (PARTITIONS / PARTS)
}

#[inline]
fn part_of(key: &[u8]) -> usize {
    part_of_partition(partition_of(key))
}

/// A count of keys and of their deadlines.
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

/// It stops at zero.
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

/// How many of a table's keys may be evicted, so that eviction never searches it in vain.
#[derive(Clone, Copy, Default)]
pub(super) struct Evictable {
    pub keys: usize,
    pub with_deadline: usize,
}

/// Holds expired keys too, until their expiry is logged.
pub struct Database {
    /// Empty until the first write.
    pub(super) tables: Vec<Table>,
    /// One for each table.
    pub(super) evictable: Vec<Evictable>,
    len: usize,
    /// What its tables take beyond what they took when they were empty.
    memory_bytes: usize,
    deadline_count: usize,
    deadline_sum: u128,
    /// No key or field expires before this. It may be too early, never too late.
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

    /// False if it is certain that no key or field has expired.
    #[inline]
    pub fn may_have_due(&self, now: u64) -> bool {
        self.earliest_deadline <= now
    }

    #[inline]
    pub fn get(&self, key: &[u8]) -> Option<&Entry> {
        self.tables.get(part_of(key))?.get(key)
    }

    /// As [`Table::prefetch`], and then the same for an element in each key's collection.
    #[inline]
    pub fn prefetch<'k>(&self, keys: impl Iterator<Item = (&'k [u8], Option<&'k [u8]>)>) {
        let keys =
            keys.filter_map(|(key, element)| Some((self.tables.get(part_of(key))?, key, element)));
        let mut elements = ArrayVec::<_, PREFETCH_MAX>::new();
        Table::prefetch(keys, |entry, element| {
            if let Some(element) = element {
                elements.push((entry, element));
            }
        });
        let elements = elements.iter();
        let elements = elements.filter_map(|(entry, it)| Some((entry.large()?.table()?, *it, ())));
        Table::prefetch(elements, |_, ()| {});
    }

    pub fn iter(&self) -> impl Iterator<Item = &Entry> {
        self.tables.iter().flat_map(Table::iter)
    }

    /// As [`Table::place_of`], in a database that has been written.
    pub(super) fn place_of(&self, key: &[u8]) -> u64 {
        let part = part_of(key);
        (part as u64) << CURSOR_BITS | self.tables[part].place_of(key)
    }

    /// Where the table begins that a scan is in. Only that means the same on another shard.
    pub fn start_of_table(cursor: u64) -> u64 {
        cursor >> CURSOR_BITS << CURSOR_BITS
    }

    /// As [`Table::scan`]. Cursors stay below 2^48.
    pub fn scan<'d>(&'d self, cursor: u64, count: usize, mut visit: impl FnMut(&'d Entry)) -> u64 {
        let mut position = cursor & ((1 << CURSOR_BITS) - 1);
        let mut wanted = count.max(1);
        for (part, table) in self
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
                return (part as u64) << CURSOR_BITS | position;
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

    /// As [`Table::edit`].
    #[inline]
    pub(super) fn edit<R>(&mut self, key: &[u8], edit: impl FnOnce(&mut Option<Entry>) -> R) -> R {
        if self.tables.is_empty() {
            self.tables.resize_with(PARTS, Table::default);
            self.evictable.resize(PARTS, Evictable::default());
        }
        let part = part_of(key);
        let (table, evictable) = (&mut self.tables[part], &mut self.evictable[part]);
        let bytes_before = table.memory_bytes();
        let result = table.edit(key, |slot| {
            if let Some(entry) = slot {
                let weight = usize::from(!is_protected(entry));
                self.len -= 1;
                evictable.keys -= weight;
                if let Some(deadline) = entry.deadline() {
                    evictable.with_deadline -= weight;
                    self.deadline_count -= 1;
                    self.deadline_sum -= u128::from(deadline);
                }
            }
            let result = edit(slot);
            if let Some(entry) = slot {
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

    /// Takes over a database that has keys only in parts where this one has none.
    pub(super) fn absorb(&mut self, other: Self) {
        if self.tables.is_empty() {
            *self = other;
            return;
        }
        for (part, theirs) in other.tables.into_iter().enumerate() {
            if theirs.len() > 0 {
                let ours = &mut self.tables[part];
                assert_eq!(ours.len(), 0, "each part is loaded by one thread");
                *ours = theirs;
                self.evictable[part] = other.evictable[part];
            }
        }
        self.len += other.len;
        self.memory_bytes += other.memory_bytes;
        self.deadline_count += other.deadline_count;
        self.deadline_sum += other.deadline_sum;
        self.earliest_deadline = self.earliest_deadline.min(other.earliest_deadline);
    }
}
