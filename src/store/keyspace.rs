//! All of a shard's databases.

use std::collections::BTreeMap;

use super::database::Database;
use super::entry::Entry;
use super::garbage::{Garbage, GarbageQueue};
use super::slots::Slots;
use super::usage::Usage;
use crate::record::{ConsumerEdit, ConsumerPosition, Op, SlotEdit, TokenEdit};

pub struct Keyspace {
    /// One for every number that an op can name. An unused one owns no memory.
    pub(super) databases: Box<[Database; 256]>,
    pub(super) consumers: BTreeMap<Box<[u8]>, ConsumerPosition>,
    pub(super) token_floor: u64,
    pub(super) slots: Slots,
    pub usage: Usage,
    garbage: GarbageQueue,
}

impl Default for Keyspace {
    fn default() -> Self {
        Self {
            databases: Box::new([const { Database::new() }; 256]),
            consumers: BTreeMap::new(),
            token_floor: 0,
            slots: Slots::default(),
            usage: Usage::default(),
            garbage: GarbageQueue::default(),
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

    /// What the first `count` databases are charged against the memory budget.
    #[inline]
    pub fn memory_bytes(&self, count: usize) -> usize {
        self.databases[..count]
            .iter()
            .map(Database::memory_bytes)
            .sum()
    }

    /// The named consumers of changes.
    pub fn consumers(&self) -> &BTreeMap<Box<[u8]>, ConsumerPosition> {
        &self.consumers
    }

    /// No fencing token above this has been given out. 0 if there has been none.
    pub fn token_floor(&self) -> u64 {
        self.token_floor
    }

    /// The ops that rebuild all that belongs to no key.
    pub fn describe_bookkeeping(&self) -> impl Iterator<Item = Op<'_>> {
        let consumers = self.consumers.iter();
        let consumers =
            consumers.map(|(name, position)| Op::of_shard(name, ConsumerEdit::Set(*position)));
        let floor = Op::of_shard(b"", TokenEdit::RaiseFloor(self.token_floor));
        let slot_edits = self
            .slot_ownership()
            .migrations()
            .map(SlotEdit::PastMigration);
        let slot_edits = slot_edits.chain(self.importing_slots().map(SlotEdit::BeginImport));
        consumers
            .chain((self.token_floor > 0).then_some(floor))
            .chain(slot_edits.map(|edit| Op::of_shard(b"", edit)))
            .chain(self.group_migrations().describe())
    }

    /// Joins keyspaces that were built from disjoint parts of the same data.
    pub fn join(pieces: impl IntoIterator<Item = Self>) -> Self {
        let mut whole = Self::default();
        for piece in pieces {
            whole.consumers.extend(piece.consumers);
            // Every piece has had the ops on slots.
            whole.slots = piece.slots;
            whole.token_floor = whole.token_floor.max(piece.token_floor);
            for (ours, theirs) in whole.databases.iter_mut().zip(*piece.databases) {
                ours.absorb(theirs);
            }
        }
        whole
    }

    /// What was removed since the last call and is too large to free between two requests.
    #[inline]
    pub fn take_garbage(&mut self) -> Vec<Garbage> {
        self.garbage.take()
    }

    /// The size of the removed values that have not been freed yet.
    pub fn garbage_bytes(&self) -> usize {
        self.garbage.backlog_bytes()
    }

    #[inline]
    pub(super) fn database_mut(&mut self, db: u8) -> &mut Database {
        &mut self.databases[usize::from(db)]
    }

    /// As [`Database::edit`], and the key keeps its mark. `is_use` counts this as a use of it.
    #[inline]
    pub(super) fn edit<R>(
        &mut self,
        db: u8,
        key: &[u8],
        is_use: bool,
        edit: impl FnOnce(&mut Option<Entry>) -> R,
    ) -> R {
        self.databases[usize::from(db)].edit(key, |slot| {
            let mark = slot.as_ref().map(Entry::mark);
            let result = edit(slot);
            if let Some(entry) = slot {
                entry.set_mark(match mark {
                    Some(mark) if is_use => self.usage.after_use(mark),
                    Some(mark) => mark,
                    None => self.usage.fresh(),
                });
            }
            result
        })
    }

    #[inline]
    pub(super) fn discard(&mut self, entry: Entry) {
        // A packed entry is one allocation, which is quick to free at any size.
        if !entry.is_packed() {
            let bytes = entry.memory_bytes();
            self.discard_sized(entry, bytes);
        }
    }

    pub(super) fn discard_database(&mut self, database: Database) {
        let bytes = database.memory_bytes();
        self.discard_sized(database, bytes);
    }

    /// Frees something that has left the keyspace and holds about `bytes`, or has it freed.
    pub(super) fn discard_sized(&mut self, removed: impl Send + 'static, bytes: usize) {
        let data_bytes = || self.databases.iter().map(Database::memory_bytes).sum();
        self.garbage.discard(removed, bytes, data_bytes);
    }
}
