//! Fill claims record which caller is filling which cache key, and stale marks record when a filled
//! value turns stale.
//!
//! Neither is written to the log. Both change together with the open record, and are rolled back
//! with it.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use xxhash_rust::xxh3::xxh3_128;

use crate::routing::{SlotRange, hash_slot};

/// The most claims, and separately the most stale marks, so that many stale values cannot stop all
/// filling.
const ENTRIES_MAX: usize = 1 << 16;

/// The identity of a key: its database, its slot and a hash of its name. Hashing keeps long keys
/// from taking more room.
type KeyId = (u8, u16, u128);

#[derive(Clone, Copy)]
enum EntryKind {
    Claim,
    StaleMark,
}

/// A claim or a stale mark on one key.
#[derive(Clone, Copy)]
pub struct FillEntry {
    /// A claim's token, or the Unix millisecond at which a marked value turns stale.
    pub value: u64,
    /// The Unix millisecond at which the entry expires.
    pub until: u64,
}

/// The entries of one kind, indexed by key and by expiry time.
#[derive(Default)]
struct EntryTable {
    by_key: BTreeMap<KeyId, FillEntry>,
    by_expiry: BTreeSet<(u64, KeyId)>,
}

/// A shard's claims to fill cache keys, and its stale marks.
#[derive(Default)]
pub struct FillClaims {
    /// The claims and the stale marks, indexed by `EntryKind`.
    tables: [EntryTable; 2],
    last_token: u64,
    /// The entries that the open record has replaced, oldest first.
    undo: Vec<(EntryKind, KeyId, Option<FillEntry>)>,
    /// Where claims have ended since the last `commit`: at a key, or in a whole database (`None`).
    ended: Vec<(u8, Option<Box<[u8]>>)>,
}

/// The claims and stale marks that migrate with their slots to another shard.
pub struct MigratedFillClaims {
    entries: Vec<(EntryKind, KeyId, FillEntry)>,
    last_token: u64,
}

fn key_id(db: u8, key: &[u8]) -> KeyId {
    (db, hash_slot(key), xxh3_128(key))
}

impl EntryTable {
    fn replace(&mut self, id: KeyId, new: Option<FillEntry>) -> Option<FillEntry> {
        let old = match new {
            Some(entry) => self.by_key.insert(id, entry),
            None => self.by_key.remove(&id),
        };
        if let Some(old) = old {
            self.by_expiry.remove(&(old.until, id));
        }
        self.by_expiry.extend(new.map(|entry| (entry.until, id)));
        old
    }
}

impl FillClaims {
    /// Frees the spare capacity that a large transaction has left.
    pub fn shrink(&mut self) {
        self.undo.shrink_to_fit();
        self.ended.shrink_to_fit();
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.tables.iter().all(|table| table.by_key.is_empty())
    }

    fn live(&self, kind: EntryKind, db: u8, key: &[u8], now: u64) -> Option<FillEntry> {
        let entry = self.tables[kind as usize].by_key.get(&key_id(db, key));
        entry.copied().filter(|entry| entry.until > now)
    }

    /// Returns the claim on `key`, unless there is none or it has expired.
    pub fn live_claim(&self, db: u8, key: &[u8], now: u64) -> Option<FillEntry> {
        self.live(EntryKind::Claim, db, key, now)
    }

    pub(super) fn is_stale(&self, db: u8, key: &[u8], now: u64) -> bool {
        self.live(EntryKind::StaleMark, db, key, now)
            .is_some_and(|mark| mark.value <= now)
    }

    /// Claims `key` and returns the claim's token, or `None` if the key has a live claim already.
    /// If the table is full, the token is returned but no claim is recorded.
    pub(super) fn claim(&mut self, db: u8, key: &[u8], until: u64, now: u64) -> Option<u64> {
        if self.live_claim(db, key, now).is_some() {
            return None;
        }
        // Tokens follow the clock, so that a token from before a restart cannot match a new claim.
        self.last_token = (self.last_token + 1).max(now * 1000);
        let token = self.last_token;
        let claim = FillEntry {
            value: token,
            until,
        };
        self.add(EntryKind::Claim, key_id(db, key), claim, now);
        Some(token)
    }

    /// Returns whether `fill` could record when the key's value turns stale.
    pub(super) fn has_room_for_mark(&self, db: u8, key: &[u8], now: u64) -> bool {
        let marks = &self.tables[EntryKind::StaleMark as usize];
        marks.by_key.len() < ENTRIES_MAX
            || marks.by_key.contains_key(&key_id(db, key))
            || marks
                .by_expiry
                .first()
                .is_some_and(|(until, _)| *until <= now)
    }

    /// Ends the claim on `key` because its value has been stored. The value is stale during
    /// `stale`.
    pub(super) fn fill(&mut self, db: u8, key: &[u8], stale: Range<u64>, now: u64) {
        self.cancel(db, key);
        if !stale.is_empty() {
            let mark = FillEntry {
                value: stale.start,
                until: stale.end,
            };
            self.add(EntryKind::StaleMark, key_id(db, key), mark, now);
        }
    }

    /// Adds an entry if there is room, after dropping the oldest entry if that has expired.
    fn add(&mut self, kind: EntryKind, id: KeyId, entry: FillEntry, now: u64) {
        if let Some(&(until, expired)) = self.tables[kind as usize].by_expiry.first()
            && until <= now
        {
            self.set(kind, expired, None);
        }
        if self.tables[kind as usize].by_key.len() < ENTRIES_MAX {
            self.set(kind, id, Some(entry));
        }
    }

    /// Replaces or removes an entry so that the change can be rolled back. Returns whether there
    /// was an entry before.
    fn set(&mut self, kind: EntryKind, id: KeyId, new: Option<FillEntry>) -> bool {
        let old = self.tables[kind as usize].replace(id, new);
        if old.is_some() || new.is_some() {
            self.undo.push((kind, id, old));
        }
        old.is_some()
    }

    /// Removes the claim and the stale mark of `key`.
    pub fn cancel(&mut self, db: u8, key: &[u8]) {
        let id = key_id(db, key);
        self.set(EntryKind::StaleMark, id, None);
        if self.set(EntryKind::Claim, id, None) {
            self.ended.push((db, Some(key.into())));
        }
    }

    pub fn cancel_database(&mut self, db: u8) {
        for kind in [EntryKind::Claim, EntryKind::StaleMark] {
            let ids = self.tables[kind as usize]
                .by_key
                .range((db, 0, 0)..=(db, u16::MAX, u128::MAX));
            for id in Vec::from_iter(ids.map(|(id, _)| *id)) {
                self.set(kind, id, None);
            }
        }
        self.ended.push((db, None));
    }

    /// Removes and returns the entries of `slots`, for their migration. No record may be open.
    pub fn take_slots(&mut self, slots: SlotRange) -> MigratedFillClaims {
        let mut taken = Vec::new();
        for kind in [EntryKind::Claim, EntryKind::StaleMark] {
            let ids = (0, slots.first, 0)..=(0, slots.last, u128::MAX);
            let entries = self.tables[kind as usize].by_key.range(ids);
            taken.extend(entries.map(|(id, entry)| (kind, *id, *entry)));
        }
        for (kind, id, _) in &taken {
            self.tables[*kind as usize].replace(*id, None);
        }
        MigratedFillClaims {
            entries: taken,
            last_token: self.last_token,
        }
    }

    /// Adds the entries that have migrated from another shard. No record may be open.
    pub fn adopt(&mut self, migrated: MigratedFillClaims, now: u64) {
        self.last_token = self.last_token.max(migrated.last_token);
        for (kind, id, entry) in migrated.entries {
            self.add(kind, id, entry, now);
        }
        self.undo.clear();
    }

    /// Returns a position in the undo log, for `roll_back`.
    #[inline]
    pub fn savepoint(&self) -> usize {
        self.undo.len()
    }

    /// Undoes the changes that were made since `savepoint`.
    pub fn roll_back(&mut self, savepoint: usize) {
        for (kind, id, old) in self.undo.drain(savepoint..).rev() {
            self.tables[kind as usize].replace(id, old);
        }
    }

    /// Makes the changes final, and returns where claims may have ended: at a key, or in a whole
    /// database (`None`).
    pub fn commit(&mut self) -> Vec<(u8, Option<Box<[u8]>>)> {
        self.undo = Vec::new();
        std::mem::take(&mut self.ended)
    }

    /// Returns whether `commit` would have nothing to do.
    #[inline]
    pub fn is_committed(&self) -> bool {
        self.undo.is_empty() && self.ended.is_empty()
    }
}
