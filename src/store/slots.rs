//! The keys of slots that are on their way in or out.
//!
//! They lie in database 0 among the others, so that a hand-over takes no time however many there
//! are. No request that names one reaches this shard, and all else passes them over.

use super::database::{Database, KeyCounts};
use super::entry::Entry;
use super::keyspace::Keyspace;
use super::ledger::SlotOwnership;
use super::transfers::GroupMigrations;
use crate::record::SlotEdit;
use crate::routing::SlotRange;

#[derive(Default)]
pub struct Slots {
    pub(super) ledger: SlotOwnership,
    transfers: GroupMigrations,
    pub(super) arriving: Option<SlotRange>,
    /// Slots whose keys an op has removed, and how far their memory has been freed.
    pub(super) removed: Option<(SlotRange, u64)>,
    /// The keys of both. Only a serving shard keeps it, by `set_hidden_key_counts`.
    pub(super) hidden: KeyCounts,
}

impl Slots {
    pub(super) fn forget_keys(&mut self) {
        *self = Self {
            ledger: std::mem::take(&mut self.ledger),
            transfers: std::mem::take(&mut self.transfers),
            ..Self::default()
        };
    }

    #[inline]
    pub(super) fn hides(&self, key: &[u8]) -> bool {
        self.arriving.is_some_and(|slots| slots.has_key(key))
            || self.removed.is_some_and(|(slots, _)| slots.has_key(key))
    }

    /// Whether `spares` holds for the keys of any slot.
    pub(super) fn spares_some(&self) -> bool {
        self.arriving.is_some() || self.removed.is_some() || self.transfers.frozen_slots().is_some()
    }

    /// Whether expiry and eviction must leave the key alone.
    #[inline]
    pub(super) fn spares(&self, key: &[u8]) -> bool {
        self.hides(key) || (self.transfers.frozen_slots()).is_some_and(|slots| slots.has_key(key))
    }
}

impl Keyspace {
    #[inline]
    pub fn group_migrations(&self) -> &GroupMigrations {
        &self.slots.transfers
    }

    pub fn has_migrated_slots(&self) -> bool {
        self.slot_ownership().epoch() > 0 || self.group_migrations().latest.is_some()
    }

    #[inline]
    pub fn has_deferred_deletes(&self) -> bool {
        self.slots.removed.is_some()
    }

    pub fn slot_ownership(&self) -> &SlotOwnership {
        &self.slots.ledger
    }

    /// The slots that are being imported.
    pub fn importing_slots(&self) -> Option<SlotRange> {
        self.slots.arriving
    }

    #[inline]
    pub fn hides(&self, entry: &Entry) -> bool {
        self.slots.hides(entry.key())
    }

    pub fn hidden_key_counts(&self) -> KeyCounts {
        self.slots.hidden
    }

    /// Says how many keys are hidden, which only a walk could tell otherwise.
    pub fn set_hidden_key_counts(&mut self, hidden: KeyCounts) {
        self.slots.hidden = hidden;
    }

    /// Leaves out the hidden keys.
    pub fn key_counts(&self, db: u8) -> KeyCounts {
        let all = self.database(db).key_counts();
        if db == 0 {
            all - self.slots.hidden
        } else {
            all
        }
    }

    pub(super) fn edit_slots(&mut self, edit: SlotEdit, key: &[u8]) {
        let slots = &mut self.slots;
        slots.transfers.edit(edit, key);
        match edit {
            SlotEdit::BeginImport(range) => slots.arriving = Some(range),
            SlotEdit::AbortImport(range) => {
                (slots.arriving, slots.removed) = (None, Some((range, 0)))
            }
            SlotEdit::Acquire(handover) => {
                slots.forget_keys();
                slots.ledger.record(handover);
            }
            SlotEdit::Drop(handover) => {
                slots.removed = Some((handover.slots, 0));
                slots.ledger.record(handover);
            }
            SlotEdit::PastMigration(handover) => slots.ledger.record(handover),
            SlotEdit::Admit(_) => slots.forget_keys(),
            SlotEdit::Release(transfer) => slots.removed = Some((transfer.slots, 0)),
            SlotEdit::Freeze(_)
            | SlotEdit::Thaw(_)
            | SlotEdit::CompleteImport(_)
            | SlotEdit::PastRelease(_) => {}
        }
    }
}

/// Goes through the keys of some slots while they are being written, and visits none twice.
#[derive(Default)]
pub struct SlotScan {
    cursor: u64,
    is_done: bool,
}

impl SlotScan {
    pub fn is_done(&self) -> bool {
        self.is_done
    }

    /// Whether it has visited the key, or would have if the key had been there.
    pub fn has_passed(&self, database: &Database, key: &[u8]) -> bool {
        self.is_done || database.place_of(key) < self.cursor
    }

    /// Looks at about `count` keys, or at fewer if `visit` says that it has had enough.
    pub fn step(
        &mut self,
        database: &Database,
        slots: SlotRange,
        count: usize,
        mut visit: impl FnMut(&Entry) -> bool,
    ) {
        let mut found = Vec::new();
        let next = database.scan(self.cursor, count, |entry| {
            if slots.has_key(entry.key()) && !self.has_passed(database, entry.key()) {
                found.push((database.place_of(entry.key()), entry));
            }
        });
        found.sort_unstable_by_key(|(place, _)| *place);
        let mut wants_more = true;
        for neighbours in found.chunk_by(|a, b| a.0 == b.0) {
            if !wants_more {
                self.cursor = neighbours[0].0;
                return;
            }
            for (_, entry) in neighbours {
                wants_more &= visit(entry);
            }
        }
        (self.cursor, self.is_done) = (next, next == 0);
    }
}
