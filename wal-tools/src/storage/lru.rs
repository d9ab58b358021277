//! `Lru` is a small cache that drops its least recently used entries.

use std::collections::VecDeque;

/// An `Lru` keeps entries up to a total weight. A lookup is a scan, so it suits about a thousand
/// entries at most.
pub struct Lru<K, V> {
    /// The most recently used entry comes first.
    entries: VecDeque<(K, V, u64)>,
    weight_max: u64,
}

impl<K: PartialEq, V: Clone> Lru<K, V> {
    pub fn new(weight_max: u64) -> Self {
        Self {
            entries: VecDeque::new(),
            weight_max,
        }
    }

    pub fn contains(&self, key: &K) -> bool {
        self.entries.iter().any(|entry| entry.0 == *key)
    }

    pub fn get(&mut self, key: &K) -> Option<V> {
        let index = self.entries.iter().position(|entry| entry.0 == *key)?;
        let entry = self.entries.remove(index)?;
        let value = entry.1.clone();
        self.entries.push_front(entry);
        Some(value)
    }

    pub fn remove(&mut self, key: &K) -> Option<V> {
        let index = self.entries.iter().position(|entry| entry.0 == *key)?;
        self.entries.remove(index).map(|entry| entry.1)
    }

    pub fn insert(&mut self, key: K, value: V, weight: u64) {
        self.remove(&key);
        self.entries.push_front((key, value, weight));
        let mut total: u64 = self.entries.iter().map(|entry| entry.2).sum();
        while total > self.weight_max {
            total -= self.entries.pop_back().expect("some entry has weight").2;
        }
    }
}
