//! All of a shard's databases.

use std::collections::BTreeMap;

use super::database::Database;
use super::entry::Entry;
use crate::record::{Cause, ConsumerEdit, ConsumerPosition, Op};

/// Freeing more elements than this is left to another thread.
const FREED_IN_PLACE_MAX: usize = 128;

/// Something that takes long to drop.
pub type Garbage = Box<dyn Send>;

pub struct Keyspace {
    /// One for every number that an op can name. An unused one owns no memory.
    pub(super) databases: Box<[Database; 256]>,
    pub(super) consumers: BTreeMap<Box<[u8]>, ConsumerPosition>,
    garbage: Vec<Garbage>,
}

impl Default for Keyspace {
    fn default() -> Self {
        Self {
            databases: Box::new([const { Database::new() }; 256]),
            consumers: BTreeMap::new(),
            garbage: Vec::new(),
        }
    }
}

impl Keyspace {
    #[inline]
    pub fn database(&self, db: u8) -> &Database {
        &self.databases[usize::from(db)]
    }

    /// The databases that hold keys, with their numbers.
    pub fn databases(&self) -> impl Iterator<Item = (u8, &Database)> {
        (0..=u8::MAX)
            .zip(self.databases.iter())
            .filter(|(_, database)| database.len() > 0)
    }

    /// The named consumers of changes.
    pub fn consumers(&self) -> &BTreeMap<Box<[u8]>, ConsumerPosition> {
        &self.consumers
    }

    /// The ops that rebuild all that belongs to no key.
    pub fn describe_bookkeeping(&self) -> impl Iterator<Item = Op<'_>> {
        self.consumers.iter().map(|(name, position)| Op {
            cause: Cause::Command,
            db: 0,
            key: name,
            change: ConsumerEdit::Set(*position).into(),
        })
    }

    /// Joins keyspaces that were built from disjoint parts of the same data.
    pub fn join(pieces: impl IntoIterator<Item = Self>) -> Self {
        let mut whole = Self::default();
        for piece in pieces {
            whole.consumers.extend(piece.consumers);
            for (ours, theirs) in whole.databases.iter_mut().zip(*piece.databases) {
                ours.absorb(theirs);
            }
        }
        whole
    }

    /// What was removed since the last call and is too large to free between two requests.
    #[inline]
    pub fn take_garbage(&mut self) -> Vec<Garbage> {
        std::mem::take(&mut self.garbage)
    }

    #[inline]
    pub(super) fn database_mut(&mut self, db: u8) -> &mut Database {
        &mut self.databases[usize::from(db)]
    }

    #[inline]
    pub(super) fn discard(&mut self, entry: Entry) {
        if is_slow_to_free(&entry) {
            self.garbage.push(Box::new(entry));
        }
    }

    pub(super) fn discard_database(&mut self, database: Database) {
        if database.len() > FREED_IN_PLACE_MAX || database.iter().any(is_slow_to_free) {
            self.garbage.push(Box::new(database));
        }
    }
}

#[inline]
fn is_slow_to_free(entry: &Entry) -> bool {
    entry.large().is_some() && entry.value().len() > FREED_IN_PLACE_MAX
}
