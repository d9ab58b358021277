//! Finds what has expired. Removing it is an op like any other.
//!
//! There is no index of deadlines, which would cost every key with one. Each bucket of the key
//! table knows its earliest deadline, and the sweep reads only the buckets where that has passed.

use super::entry::Entry;
use super::keyspace::Keyspace;
use super::value::{Large, in_batches};
use crate::record::{Change, HashEdit, KeyEdit};

/// A key that has expired, or that has expired fields.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct DueKey {
    pub db: u8,
    pub key: Box<[u8]>,
}

impl Entry {
    /// When the key or one of its fields next expires, or `u64::MAX`.
    #[inline]
    pub fn next_deadline(&self) -> u64 {
        let own = self.deadline().unwrap_or(u64::MAX);
        match self.large() {
            Some(Large::Hash(hash)) => own.min(hash.next_deadline()),
            _ => own,
        }
    }

    /// The same, leaving out fields that have expired by `now`.
    pub fn next_deadline_after(&self, now: u64) -> u64 {
        let own = self.deadline().unwrap_or(u64::MAX);
        match self.large() {
            Some(Large::Hash(hash)) => own.min(hash.next_deadline_after(now)),
            _ => own,
        }
    }

    /// Whether the key is gone by `now`: by its own deadline, or with the last of its fields.
    #[inline]
    pub fn is_expired(&self, now: u64) -> bool {
        self.deadline().is_some_and(|deadline| deadline <= now)
            || matches!(self.large(), Some(Large::Hash(hash)) if hash.is_expired(now))
    }

    /// Gives the changes that remove what has expired: the key, or up to `fields_max` fields.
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

/// A place in an endless round of all buckets.
#[derive(Default)]
pub struct ExpirySweep {
    db: u8,
    part: usize,
    bucket: usize,
}

impl ExpirySweep {
    /// Moves on until about `budget` keys have been looked at, about `due_max` are found, or the
    /// round has ended.
    pub fn step(
        &mut self,
        keyspace: &mut Keyspace,
        now: u64,
        budget: usize,
        due_max: usize,
        due: &mut Vec<DueKey>,
    ) {
        // In sixteenths of a key, which is about what it costs to pass over a bucket.
        let mut budget = budget * 16;
        while budget > 0 && due.len() < due_max {
            let db = self.db;
            let (database, slots) = (&mut keyspace.databases[usize::from(db)], &keyspace.slots);
            let may_have_due = database.may_have_due(now);
            match database.tables.get_mut(self.part).filter(|_| may_have_due) {
                Some(table) if self.bucket < table.bucket_count() => {
                    let found = |entry: &Entry| {
                        if !slots.spares(entry.key()) {
                            let key = entry.key().into();
                            due.push(DueKey { db, key });
                        }
                    };
                    budget =
                        budget.saturating_sub(1 + 16 * table.find_due(self.bucket, now, found));
                    self.bucket += 1;
                }
                Some(_) => (self.part, self.bucket) = (self.part + 1, 0),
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
