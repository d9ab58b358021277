//! The keys of slots that are on their way in or out.
//!
//! They lie in database 0 among the others, so that a hand-over takes no time however many there
//! are. No request that names one reaches this shard, and all else passes them over.

use super::database::{Database, Tally};
use super::entry::Entry;
use super::keyspace::Keyspace;
use super::ledger::Ledger;
use super::transfers::Transfers;
use crate::record::SlotEdit;
use crate::routing::SlotRange;

#[derive(Default)]
pub struct Slots {
    pub(super) ledger: Ledger,
    transfers: Transfers,
    pub(super) arriving: Option<SlotRange>,
    /// Slots whose keys an op has removed, and how far their memory has been freed.
    removed: Option<(SlotRange, u64)>,
    /// The keys of both. Only a serving shard keeps it, by `count_hidden`.
    hidden: Tally,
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
    pub fn transfers(&self) -> &Transfers {
        &self.slots.transfers
    }

    pub fn has_moved_slots(&self) -> bool {
        self.ledger().epoch() > 0 || self.transfers().latest.is_some()
    }

    #[inline]
    pub fn has_removed_keys(&self) -> bool {
        self.slots.removed.is_some()
    }

    pub fn ledger(&self) -> &Ledger {
        &self.slots.ledger
    }

    /// The slots that are being imported.
    pub fn arriving(&self) -> Option<SlotRange> {
        self.slots.arriving
    }

    #[inline]
    pub fn hides(&self, entry: &Entry) -> bool {
        self.slots.hides(entry.key())
    }

    pub fn hidden(&self) -> Tally {
        self.slots.hidden
    }

    /// Says how many keys are hidden, which only a walk could tell otherwise.
    pub fn count_hidden(&mut self, hidden: Tally) {
        self.slots.hidden = hidden;
    }

    /// Leaves out the hidden keys.
    pub fn tally(&self, db: u8) -> Tally {
        let all = self.database(db).tally();
        if db == 0 {
            all - self.slots.hidden
        } else {
            all
        }
    }

    pub(super) fn edit_slots(&mut self, edit: SlotEdit, key: &[u8]) {
        self.free_removed_keys();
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

    #[inline]
    pub fn free_removed_keys(&mut self) {
        while self.slots.removed.is_some() {
            self.free_some_removed_keys(1 << 16);
        }
    }

    /// Looks at about `count` keys, and says whether there are more.
    pub fn free_some_removed_keys(&mut self, count: usize) -> bool {
        let Some((range, cursor)) = self.slots.removed else {
            return false;
        };
        let (before, mut keys) = (self.database(0).tally(), Vec::<Box<[u8]>>::new());
        let next = self.database(0).scan(cursor, count, |entry| {
            keys.extend(range.has_key(entry.key()).then(|| entry.key().into()));
        });
        for key in keys {
            if let Some(entry) = self.database_mut(0).edit(&key, Option::take) {
                self.discard(entry);
            }
        }
        self.slots.hidden = self.slots.hidden - (before - self.database(0).tally());
        self.slots.removed = (next != 0).then_some((range, next));
        next != 0
    }
}

/// Goes through the keys of some slots while they are being written, and visits none twice.
#[derive(Default)]
pub struct Walk {
    cursor: u64,
    is_done: bool,
}

impl Walk {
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
