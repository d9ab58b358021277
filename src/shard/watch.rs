//! `WATCH`, driven by committed ops.

use std::collections::HashMap;

use super::spare_memory::shrink_table;
use crate::record::{Change, OpBuffer, ShardEdit, StreamEdit};
use crate::routing::SlotRange;
use crate::store::{Entry, Keyspace};

#[derive(Default)]
pub struct Watches {
    /// Only the databases and keys that someone watches.
    databases: HashMap<u8, WatchedDatabase>,
}

#[derive(Default)]
struct WatchedDatabase {
    keys: HashMap<Box<[u8]>, WatchedKey>,
    flushes: u64,
    swaps: u64,
}

#[derive(Default)]
struct WatchedKey {
    watchers: usize,
    writes: u64,
}

/// A key as one connection saw it at `WATCH`.
pub struct Watched {
    /// The one that counts its writes.
    pub shard: usize,
    /// The memory for this one and for those that its connection has watched before it.
    pub total_bytes: usize,
    db: u8,
    key: Box<[u8]>,
    /// The counts of writes, flushes and swaps.
    counts: (u64, u64, u64),
    /// If the key existed, when it or one of its fields would next expire.
    next_expiry: Option<u64>,
}

impl Watched {
    pub fn key(&self) -> &[u8] {
        &self.key
    }
}

impl Watches {
    pub fn watch(
        &mut self,
        shard: usize,
        keyspace: &Keyspace,
        db: u8,
        key: &[u8],
        now: u64,
    ) -> Watched {
        let database = self.databases.entry(db).or_default();
        let watched = database.keys.entry(key.into()).or_default();
        watched.watchers += 1;
        let counts = (watched.writes, database.flushes, database.swaps);
        let next_expiry =
            live_entry(keyspace, db, key, now).map(|entry| entry.next_deadline_after(now));
        Watched {
            shard,
            total_bytes: 0,
            db,
            key: key.into(),
            counts,
            next_expiry,
        }
    }

    pub fn unwatch(&mut self, Watched { db, key, .. }: Watched) {
        let keys = &mut self.databases.get_mut(&db).expect("it is watched").keys;
        let watched = keys.get_mut(&key).expect("it is watched");
        watched.watchers -= 1;
        if watched.watchers == 0 {
            keys.remove(&key);
        }
        if keys.is_empty() {
            self.databases.remove(&db);
        }
    }

    /// Slots can come back, and their keys may have been written meanwhile.
    pub fn note_departure(&mut self, slots: SlotRange) {
        let keys = self.databases.values_mut().flat_map(|db| &mut db.keys);
        for (_, watched) in keys.filter(|(key, _)| slots.has_key(key)) {
            watched.writes += 1;
        }
    }

    pub fn shrink(&mut self) {
        for database in self.databases.values_mut() {
            shrink_table(&mut database.keys);
        }
    }

    pub fn is_empty(&self) -> bool {
        self.databases.is_empty()
    }

    pub fn has_changed(&self, keyspace: &Keyspace, watched: &Watched, now: u64) -> bool {
        let database = &self.databases[&watched.db];
        let (writes, flushes, swaps) = watched.counts;
        let existed = watched.next_expiry.is_some();
        let exists = live_entry(keyspace, watched.db, &watched.key, now).is_some();
        // After one swap it is plain whether the key was touched. After several it is not.
        let is_swapped = database.swaps - swaps > u64::from(!existed && !exists);
        database.keys[&watched.key].writes != writes
            || watched.next_expiry.is_some_and(|expiry| expiry <= now)
            || (existed && database.flushes != flushes)
            || is_swapped
    }

    /// Expiries are not passed here: a key changes at its deadline, whenever that is logged.
    #[inline]
    pub fn note_writes(&mut self, ops: &OpBuffer) {
        if !self.databases.is_empty() {
            self.note_each(ops);
        }
    }

    #[inline(never)]
    fn note_each(&mut self, ops: &OpBuffer) {
        for op in ops.since(0) {
            let op = op.decode().expect("it was just encoded");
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
                // As in Redis, what its groups do does not change a stream.
                Change::Consumer(_)
                | Change::Tokens(_)
                | Change::Stream(StreamEdit::Group { .. }) => {}
                _ => {
                    if let Some(watched) = database.keys.get_mut(op.key) {
                        watched.writes += 1;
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
