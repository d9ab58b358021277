//! `FieldDeadlines` is an index of a hash's field deadlines.

use std::collections::BTreeSet;

use crate::store::memory::{allocation, b_tree};

/// The index keeps the fields that have a deadline in order of time. It takes no heap memory while
/// it is empty.
pub struct FieldDeadlines {
    by_time: BTreeSet<(u64, Box<[u8]>)>,
    /// The first deadline in the tree. It is cached because every lookup of the key asks for it.
    earliest: u64,
    name_bytes: usize,
}

impl Default for FieldDeadlines {
    fn default() -> Self {
        Self {
            by_time: BTreeSet::new(),
            earliest: u64::MAX,
            name_bytes: 0,
        }
    }
}

impl FieldDeadlines {
    pub fn len(&self) -> usize {
        self.by_time.len()
    }

    pub fn memory_bytes(&self) -> usize {
        b_tree::<(u64, Box<[u8]>)>(self.len()) + self.name_bytes
    }

    /// Returns the earliest deadline, or `u64::MAX` if there is none.
    #[inline]
    pub fn earliest(&self) -> u64 {
        self.earliest
    }

    pub fn earliest_after(&self, now: u64) -> u64 {
        let start = (now.saturating_add(1), Box::default());
        let first = self.by_time.range(start..).next();
        first.map_or(u64::MAX, |(deadline, _)| *deadline)
    }

    pub fn latest(&self) -> Option<u64> {
        self.by_time.last().map(|(deadline, _)| *deadline)
    }

    /// Returns each deadline with its field's name, earliest first.
    pub fn iter(&self) -> impl Iterator<Item = (u64, &[u8])> {
        let all = self.by_time.iter();
        all.map(|(deadline, name)| (*deadline, &**name))
    }

    /// Notes that a field's deadline has gone from `old` to `new`.
    #[inline]
    pub fn change(&mut self, name: &[u8], old: Option<u64>, new: Option<u64>) {
        if old == new {
            return;
        }
        let mut item = (0, Box::from(name));
        if let Some(old) = old {
            item.0 = old;
            self.by_time.remove(&item);
            self.name_bytes -= allocation(name.len());
        }
        if let Some(new) = new {
            item.0 = new;
            self.by_time.insert(item);
            self.name_bytes += allocation(name.len());
        }
        match self.by_time.first() {
            Some((deadline, _)) => self.earliest = *deadline,
            // An emptied tree would keep the memory of its root.
            None => *self = Self::default(),
        }
    }
}
