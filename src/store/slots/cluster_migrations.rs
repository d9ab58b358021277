//! `ClusterMigrations` is what a shard's log says about slot migrations between groups. It is true
//! whichever slot map the server has.

use crate::record::{ClusterMigration, Op, SlotEdit};
use crate::routing::SlotRange;

/// This is one shard's part in the migrations that coordinators commit, as source or as target.
#[derive(Default)]
pub struct ClusterMigrations {
    /// The last migration that the shard has frozen, thawed or completed an import for.
    pub latest: Option<ClusterMigration>,
    /// The migration whose slots the shard has frozen as the source, with the place where consumers
    /// of changes are to continue.
    pub frozen: Option<(ClusterMigration, Box<[u8]>)>,
    /// The migration whose import the shard has completed as the target.
    pub imported: Option<ClusterMigration>,
    /// The slots that the shard has released and has not admitted again. No two ranges overlap.
    pub released: Vec<SlotRange>,
}

impl ClusterMigrations {
    /// Returns the id of the latest migration, or 0 if there has been none.
    pub fn last_id(&self) -> u64 {
        self.latest.map_or(0, |migration| migration.id)
    }

    #[inline]
    pub fn frozen_slots(&self) -> Option<SlotRange> {
        self.frozen.as_ref().map(|(migration, _)| migration.slots)
    }

    /// Returns the migration that waits for the coordinators' decision.
    #[inline]
    pub fn undecided(&self) -> Option<ClusterMigration> {
        let frozen = self.frozen.as_ref().map(|(migration, _)| *migration);
        frozen.or(self.imported)
    }

    pub(super) fn edit(&mut self, edit: SlotEdit, key: &[u8]) {
        match edit {
            SlotEdit::Freeze(migration) => {
                self.latest = Some(migration);
                self.frozen = Some((migration, key.into()));
            }
            SlotEdit::Thaw(migration) => {
                self.latest = Some(migration);
                self.frozen = None;
            }
            SlotEdit::Release(migration) => {
                self.frozen = None;
                self.edit(SlotEdit::PastRelease(migration.slots), key);
            }
            SlotEdit::PastRelease(slots) => {
                self.take_back(slots);
                self.released.push(slots);
            }
            SlotEdit::CompleteImport(migration) => {
                self.latest = Some(migration);
                self.imported = Some(migration);
            }
            SlotEdit::Admit(migration) => {
                self.imported = None;
                self.take_back(migration.slots);
            }
            SlotEdit::AbortImport(_) => self.imported = None,
            SlotEdit::BeginImport(_)
            | SlotEdit::Acquire(_)
            | SlotEdit::Drop(_)
            | SlotEdit::PastMigration(_) => {}
        }
    }

    /// Removes `slots` from the released slots.
    fn take_back(&mut self, slots: SlotRange) {
        let rest = self.released.iter().flat_map(|old| old.without(slots));
        self.released = rest.flatten().collect();
    }

    /// Returns the ops that rebuild this state.
    pub(in crate::store) fn describe(&self) -> impl Iterator<Item = Op<'_>> {
        let released = self.released.iter().copied().map(SlotEdit::PastRelease);
        let edits = released
            .chain(self.latest.map(SlotEdit::Thaw))
            .chain(self.imported.map(SlotEdit::CompleteImport));
        let frozen = self.frozen.iter();
        edits
            .map(|edit| Op::of_shard(b"", edit))
            .chain(frozen.map(|(migration, key)| Op::of_shard(key, SlotEdit::Freeze(*migration))))
    }
}
