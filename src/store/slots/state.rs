//! `SlotState` applies slot ops, and knows which keys belong to slots that are migrating.
//!
//! The keys of slots that are being imported, or have been removed, are hidden. They lie in
//! database 0 among the other keys, so that committing a migration takes no time however many there
//! are. No request that names a hidden key reaches this shard, and scans, counts, expiry and
//! eviction skip such keys.

use super::cluster_migrations::ClusterMigrations;
use super::ownership::SlotOwnership;
use crate::record::SlotEdit;
use crate::routing::SlotRange;
use crate::store::database::KeyCounts;

/// The slot state is the result of all slot ops in one shard's log.
#[derive(Default)]
pub struct SlotState {
    pub ownership: SlotOwnership,
    pub cluster_migrations: ClusterMigrations,
    /// The slots whose keys are being imported.
    pub importing: Option<SlotRange>,
    /// The slots whose keys an op has removed, with the scan cursor up to which `apply_deferred`
    /// has deleted those keys.
    pub removed: Option<(SlotRange, u64)>,
    /// The counts of the importing and the removed keys together. Only a serving shard maintains
    /// them, through `Keyspace::set_hidden_key_counts`.
    pub hidden: KeyCounts,
}

impl SlotState {
    /// Applies a slot op, whose key is `key`. No deletes of an earlier op may remain.
    pub fn edit(&mut self, edit: SlotEdit, key: &[u8]) {
        self.cluster_migrations.edit(edit, key);
        match edit {
            SlotEdit::BeginImport(range) => self.importing = Some(range),
            SlotEdit::AbortImport(range) => {
                self.importing = None;
                self.removed = Some((range, 0));
            }
            SlotEdit::Acquire(migration) => {
                self.forget_keys();
                self.ownership.record(migration);
            }
            SlotEdit::Drop(migration) => {
                self.removed = Some((migration.slots, 0));
                self.ownership.record(migration);
            }
            SlotEdit::PastMigration(migration) => self.ownership.record(migration),
            SlotEdit::Admit(_) => self.forget_keys(),
            SlotEdit::Release(migration) => self.removed = Some((migration.slots, 0)),
            SlotEdit::Freeze(_)
            | SlotEdit::Thaw(_)
            | SlotEdit::CompleteImport(_)
            | SlotEdit::PastRelease(_) => {}
        }
    }

    /// Stops hiding any keys, because they have become the shard's own or have been flushed.
    pub fn forget_keys(&mut self) {
        *self = Self {
            ownership: std::mem::take(&mut self.ownership),
            cluster_migrations: std::mem::take(&mut self.cluster_migrations),
            ..Self::default()
        };
    }

    #[inline]
    pub fn hides(&self, key: &[u8]) -> bool {
        self.importing.is_some_and(|slots| slots.has_key(key))
            || self.removed.is_some_and(|(slots, _)| slots.has_key(key))
    }

    /// Returns whether `is_migrating` holds for the keys of any slot.
    pub fn has_migrating_slots(&self) -> bool {
        self.importing.is_some()
            || self.removed.is_some()
            || self.cluster_migrations.frozen_slots().is_some()
    }

    /// Returns whether expiry and eviction must leave the key alone, because its slot is migrating.
    #[inline]
    pub fn is_migrating(&self, key: &[u8]) -> bool {
        self.hides(key)
            || self
                .cluster_migrations
                .frozen_slots()
                .is_some_and(|slots| slots.has_key(key))
    }
}
