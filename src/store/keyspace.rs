//! A `Keyspace` is all that one shard stores.

use std::collections::BTreeMap;

use super::database::{Database, KeyCounts};
use super::definitions::Definitions;
use super::garbage::{Garbage, GarbageQueue};
use super::large::Entry;
use super::slots::{ClusterMigrations, SlotOwnership, SlotState};
use super::usage::UsageTracker;
use crate::record::{ConsumerEdit, ConsumerPosition, Op, ServerFlushEdit, SlotEdit, TokenEdit};
use crate::routing::SlotRange;

/// A keyspace holds a shard's databases, and the state that belongs to no key: the consumers of
/// changes, the floor of fencing tokens, the ownership of slots, and on shard 0 the server's definitions.
pub struct Keyspace {
    /// There is a database for every number that an op can name. An unused one owns no memory.
    pub(super) databases: Box<[Database; 256]>,
    pub(super) consumers: BTreeMap<Box<[u8]>, ConsumerPosition>,
    pub(super) token_floor: u64,
    pub(super) flush_id: u64,
    pub(super) definitions: Definitions,
    pub(super) slots: SlotState,
    pub usage: UsageTracker,
    garbage: GarbageQueue,
}

impl Default for Keyspace {
    fn default() -> Self {
        Self {
            databases: Box::new([const { Database::new() }; 256]),
            consumers: BTreeMap::new(),
            token_floor: 0,
            flush_id: 0,
            definitions: Definitions::default(),
            slots: SlotState::default(),
            usage: UsageTracker::default(),
            garbage: GarbageQueue::default(),
        }
    }
}

impl Keyspace {
    #[inline]
    pub fn database(&self, db: u8) -> &Database {
        &self.databases[usize::from(db)]
    }

    /// Returns the databases that hold keys, with their numbers.
    pub fn databases(&self) -> impl Iterator<Item = (u8, &Database)> {
        (0..=u8::MAX)
            .zip(self.databases.iter())
            .filter(|(_, database)| database.len() > 0)
    }

    /// Returns what the first `count` databases are charged against the memory budget.
    #[inline]
    pub fn memory_bytes(&self, count: usize) -> usize {
        self.databases[..count]
            .iter()
            .map(Database::memory_bytes)
            .sum()
    }

    /// Returns the named consumers of changes, with their positions.
    pub fn consumers(&self) -> &BTreeMap<Box<[u8]>, ConsumerPosition> {
        &self.consumers
    }

    /// Returns a number that no fencing token given out so far exceeds, or 0 if there has been
    /// none.
    pub fn token_floor(&self) -> u64 {
        self.token_floor
    }

    /// Returns the id of the last flush of several shards that this shard has taken part in, or 0.
    #[inline]
    pub fn flush_id(&self) -> u64 {
        self.flush_id
    }

    /// Returns the function libraries, the users and the like. Only shard 0 has any.
    #[inline]
    pub fn definitions(&self) -> &Definitions {
        &self.definitions
    }

    /// Returns the ops that rebuild all the state that belongs to no key.
    pub fn describe_bookkeeping(&self) -> impl Iterator<Item = Op<'_>> {
        let consumers = self.consumers.iter();
        let consumers =
            consumers.map(|(name, position)| Op::of_shard(name, ConsumerEdit::Set(*position)));
        let floor = Op::of_shard(b"", TokenEdit::RaiseFloor(self.token_floor));
        let flush = Op::of_shard(b"", ServerFlushEdit::SetId(self.flush_id));
        let slot_edits = self
            .slot_ownership()
            .migrations()
            .map(SlotEdit::PastMigration);
        let slot_edits = slot_edits.chain(self.importing_slots().map(SlotEdit::BeginImport));
        consumers
            .chain((self.token_floor > 0).then_some(floor))
            .chain((self.flush_id > 0).then_some(flush))
            .chain(slot_edits.map(|edit| Op::of_shard(b"", edit)))
            .chain(self.cluster_migrations().describe())
            .chain(self.definitions.describe())
    }

    /// Joins keyspaces that several threads have loaded from disjoint parts of the same data.
    pub fn join(pieces: impl IntoIterator<Item = Self>) -> Self {
        let mut whole = Self::default();
        for piece in pieces {
            whole.consumers.extend(piece.consumers);
            whole.definitions.absorb(&piece.definitions);
            // The ops on slots have been applied to every piece.
            whole.slots = piece.slots;
            whole.token_floor = whole.token_floor.max(piece.token_floor);
            whole.flush_id = whole.flush_id.max(piece.flush_id);
            for (ours, theirs) in whole.databases.iter_mut().zip(*piece.databases) {
                ours.absorb(theirs);
            }
        }
        whole
    }

    /// Returns what was removed since the last call and is too large to free between two requests.
    #[inline]
    pub fn take_garbage(&mut self) -> Vec<Garbage> {
        self.garbage.take()
    }

    /// Returns the size of the removed values that have not been freed yet.
    pub fn garbage_bytes(&self) -> usize {
        self.garbage.backlog_bytes()
    }

    #[inline]
    pub(super) fn database_mut(&mut self, db: u8) -> &mut Database {
        &mut self.databases[usize::from(db)]
    }

    /// Lets `edit` insert, change or remove the entry of `key`. The key keeps its usage stamp, and
    /// `is_use` says whether this edit counts as a use of the key.
    #[inline]
    pub(super) fn edit<R>(
        &mut self,
        db: u8,
        key: &[u8],
        is_use: bool,
        edit: impl FnOnce(&mut Option<Entry>) -> R,
    ) -> R {
        self.databases[usize::from(db)].edit(key, |cell| {
            let stamp = cell.as_ref().map(Entry::usage_stamp);
            let result = edit(cell);
            if let Some(entry) = cell {
                entry.set_usage_stamp(match stamp {
                    Some(stamp) if is_use => self.usage.after_use(stamp),
                    Some(stamp) => stamp,
                    None => self.usage.fresh(),
                });
            }
            result
        })
    }

    /// Frees an entry that has left the keyspace, or queues it as garbage.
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

    /// Frees something that has left the keyspace and holds about `bytes`, or queues it as garbage.
    pub(super) fn discard_sized(&mut self, removed: impl Send + 'static, bytes: usize) {
        let data_bytes = || self.databases.iter().map(Database::memory_bytes).sum();
        self.garbage.discard(removed, bytes, data_bytes);
    }
}

/// These methods concern hash slots and their migrations.
impl Keyspace {
    #[inline]
    pub fn cluster_migrations(&self) -> &ClusterMigrations {
        &self.slots.cluster_migrations
    }

    /// Returns whether the shard has ever taken part in a migration of either kind.
    pub fn has_migrated_slots(&self) -> bool {
        self.slot_ownership().epoch() > 0 || self.cluster_migrations().latest.is_some()
    }

    /// Returns whether `apply_deferred` still has to delete keys that a slot op has removed.
    #[inline]
    pub fn has_deferred_deletes(&self) -> bool {
        self.slots.removed.is_some()
    }

    pub fn slot_ownership(&self) -> &SlotOwnership {
        &self.slots.ownership
    }

    /// Returns the slots that are being imported.
    pub fn importing_slots(&self) -> Option<SlotRange> {
        self.slots.importing
    }

    /// Returns whether the entry belongs to a slot that is being imported or has been removed.
    #[inline]
    pub fn hides(&self, entry: &Entry) -> bool {
        self.slots.hides(entry.key())
    }

    pub fn hidden_key_counts(&self) -> KeyCounts {
        self.slots.hidden
    }

    /// Records how many keys are hidden, which the store could find out only by a scan. The counts
    /// are statistics, and not stored data.
    pub fn set_hidden_key_counts(&mut self, hidden: KeyCounts) {
        self.slots.hidden = hidden;
    }

    /// Returns the counts of one database, without the hidden keys.
    pub fn key_counts(&self, db: u8) -> KeyCounts {
        let all = self.database(db).key_counts();
        if db == 0 {
            all - self.slots.hidden
        } else {
            all
        }
    }
}
