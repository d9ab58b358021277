//! `WATCH` counts the committed writes to each watched key.

use std::collections::HashMap;

use crate::record::{Change, Op, ShardEdit, StreamEdit};
use crate::routing::SlotRange;
use crate::shard::sessions::{WatchCounts, WatchedKey};
use crate::shard::spare_capacity::shrink_table;
use crate::store::{Entry, Keyspace};

/// The write counters of the keys that any connection watches on this shard.
#[derive(Default)]
pub struct Watches {
    databases: HashMap<u8, DatabaseCounters>,
}

#[derive(Default)]
struct DatabaseCounters {
    keys: HashMap<Box<[u8]>, KeyCounters>,
    flushes: u64,
    swaps: u64,
}

#[derive(Default)]
struct KeyCounters {
    watchers: usize,
    writes: u64,
}

impl Watches {
    pub fn watch(
        &mut self,
        shard: usize,
        keyspace: &Keyspace,
        db: u8,
        key: &[u8],
        now: u64,
    ) -> WatchedKey {
        let database = self.databases.entry(db).or_default();
        let counters = database.keys.entry(key.into()).or_default();
        counters.watchers += 1;
        let entry = live_entry(keyspace, db, key, now);
        WatchedKey {
            shard,
            total_bytes: 0,
            db,
            key: key.into(),
            counts: WatchCounts {
                writes: counters.writes,
                flushes: database.flushes,
                swaps: database.swaps,
            },
            next_expiry: entry.map(|entry| entry.next_deadline_after(now)),
        }
    }

    pub fn unwatch(&mut self, WatchedKey { db, key, .. }: WatchedKey) {
        let database = self.databases.get_mut(&db).expect("the key is watched");
        let counters = database.keys.get_mut(&key).expect("the key is watched");
        counters.watchers -= 1;
        if counters.watchers == 0 {
            database.keys.remove(&key);
        }
        if database.keys.is_empty() {
            self.databases.remove(&db);
        }
    }

    /// Counts a write to every watched key of `slots`. Slots that leave can come back, and their
    /// keys may have been written meanwhile.
    pub fn invalidate(&mut self, slots: SlotRange) {
        let keys = self.databases.values_mut().flat_map(|db| &mut db.keys);
        for (_, counters) in keys.filter(|(key, _)| slots.has_key(key)) {
            counters.writes += 1;
        }
    }

    pub fn shrink(&mut self) {
        for database in self.databases.values_mut() {
            shrink_table(&mut database.keys);
        }
    }

    pub fn has_changed(&self, keyspace: &Keyspace, watched: &WatchedKey, now: u64) -> bool {
        let database = &self.databases[&watched.db];
        let before = watched.counts;
        let existed = watched.next_expiry.is_some();
        let exists = live_entry(keyspace, watched.db, &watched.key, now).is_some();
        // One swap leaves a key untouched if it is missing on both sides. After several swaps that
        // can no longer be told.
        let is_swapped = database.swaps - before.swaps > u64::from(!existed && !exists);
        database.keys[&watched.key].writes != before.writes
            || watched.next_expiry.is_some_and(|expiry| expiry <= now)
            || (existed && database.flushes != before.flushes)
            || is_swapped
    }

    #[inline]
    pub(super) fn on_write<'a>(&mut self, ops: impl Iterator<Item = Op<'a>>) {
        if !self.databases.is_empty() {
            self.count_writes(ops);
        }
    }

    #[inline(never)]
    fn count_writes<'a>(&mut self, ops: impl Iterator<Item = Op<'a>>) {
        for op in ops {
            if let Change::Shard(ShardEdit::Swap { with }) = op.change
                && let Some(other) = self.databases.get_mut(&with)
            {
                other.swaps += 1;
            }
            let Some(database) = self.databases.get_mut(&op.db) else {
                continue;
            };
            match op.change {
                Change::Shard(ShardEdit::Flush) => database.flushes += 1,
                Change::Shard(ShardEdit::Swap { .. }) => database.swaps += 1,
                // As in Redis, the activity of a stream's groups does not change the stream.
                Change::Consumer(_)
                | Change::ServerFlush(_)
                | Change::Tokens(_)
                | Change::Definition(_)
                | Change::Stream(StreamEdit::Group { .. }) => {}
                _ => {
                    if let Some(counters) = database.keys.get_mut(op.key) {
                        counters.writes += 1;
                    }
                }
            }
        }
    }
}

fn live_entry<'k>(keyspace: &'k Keyspace, db: u8, key: &[u8], now: u64) -> Option<&'k Entry> {
    keyspace
        .database(db)
        .get(key)
        .filter(|entry| !entry.is_expired(now))
}
