//! The expiry sweep finds the keys and hash fields that have expired. Removing them is an op like
//! any other.
//!
//! There is no index of deadlines, since it would cost memory for every key that has a deadline.
//! Instead, each bucket of a key table knows its earliest deadline, and the sweep reads only the
//! buckets where that deadline has passed.

use super::batches::in_batches;
use super::keyspace::Keyspace;
use super::large::{Entry, Large};
use crate::record::{Change, HashEdit, KeyEdit};

/// Passing over this many buckets costs about as much as looking at one key.
const BUCKETS_PER_KEY: usize = 16;

/// A due key has expired, or has fields that have expired.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct DueKey {
    pub db: u8,
    pub key: Box<[u8]>,
}

impl Entry {
    /// Returns when the key or one of its fields next expires, leaving out the fields that have
    /// expired by `now`. The result is `u64::MAX` if there is no such deadline.
    pub fn next_deadline_after(&self, now: u64) -> u64 {
        let own = self.deadline().unwrap_or(u64::MAX);
        match self.large() {
            Some(Large::Hash(hash)) => own.min(hash.next_deadline_after(now)),
            _ => own,
        }
    }

    /// Returns whether the key is gone by `now`, through its own deadline or with its last field.
    #[inline]
    pub fn is_expired(&self, now: u64) -> bool {
        self.deadline().is_some_and(|deadline| deadline <= now)
            || matches!(self.large(), Some(Large::Hash(hash)) if hash.is_expired(now))
    }

    /// Emits the changes that remove what has expired: the key, or up to `fields_max` fields.
    pub fn describe_expiry(&self, now: u64, fields_max: usize, mut emit: impl FnMut(Change)) {
        if self.is_expired(now) {
            emit(KeyEdit::Delete.into());
        } else if let Some(Large::Hash(hash)) = self.large() {
            let fields = hash.due_fields(now).take(fields_max);
            in_batches(
                fields,
                |field| field.len(),
                |fields| emit(HashEdit::Remove(fields).into()),
            );
        }
    }
}

/// The sweep goes round all buckets of all databases endlessly, and this is its position.
#[derive(Default)]
pub struct ExpirySweep {
    db: u8,
    table_index: usize,
    bucket: usize,
}

impl ExpirySweep {
    /// Adds due keys to `due`, until about `budget` keys have been looked at, about `due_max` have
    /// been found, or the round has ended.
    pub fn step(
        &mut self,
        keyspace: &mut Keyspace,
        now: u64,
        budget: usize,
        due_max: usize,
        due: &mut Vec<DueKey>,
    ) {
        // The budget is counted in buckets from here on.
        let mut budget = budget * BUCKETS_PER_KEY;
        while budget > 0 && due.len() < due_max {
            let db = self.db;
            let database = &mut keyspace.databases[usize::from(db)];
            let slots = &keyspace.slots;
            let may_have_due = database.may_have_due(now);
            match database
                .tables
                .get_mut(self.table_index)
                .filter(|_| may_have_due)
            {
                Some(table) if self.bucket < table.bucket_count() => {
                    let found = |entry: &Entry| {
                        if !slots.is_migrating(entry.key()) {
                            let key = entry.key().into();
                            due.push(DueKey { db, key });
                        }
                    };
                    budget = budget.saturating_sub(
                        1 + BUCKETS_PER_KEY * table.find_due(self.bucket, now, found),
                    );
                    self.bucket += 1;
                }
                Some(_) => {
                    self.table_index += 1;
                    self.bucket = 0;
                }
                None => {
                    if may_have_due {
                        let deadlines = database
                            .tables
                            .iter()
                            .map(|table| table.earliest_deadline());
                        database.earliest_deadline = deadlines.min().unwrap_or(u64::MAX);
                    }
                    *self = Self {
                        db: db.wrapping_add(1),
                        ..Self::default()
                    };
                    if self.db == 0 {
                        return;
                    }
                }
            }
        }
    }
}
