//! What a shard's log says of its moves between groups. It holds whatever map the server has.

use crate::record::{ClusterMigration, Op, SlotEdit};
use crate::routing::SlotRange;

#[derive(Default)]
pub struct GroupMigrations {
    pub latest: Option<ClusterMigration>,
    /// With where consumers are to go on.
    pub frozen: Option<(ClusterMigration, Box<[u8]>)>,
    pub sealed: Option<ClusterMigration>,
    /// Given away, and not taken back. No two overlap.
    pub released: Vec<SlotRange>,
}

impl GroupMigrations {
    /// 0 before the first.
    pub fn last_id(&self) -> u64 {
        self.latest.map_or(0, |transfer| transfer.id)
    }

    #[inline]
    pub fn frozen_slots(&self) -> Option<SlotRange> {
        self.frozen.as_ref().map(|(transfer, _)| transfer.slots)
    }

    /// The one that waits for the coordinators' decision.
    #[inline]
    pub fn undecided(&self) -> Option<ClusterMigration> {
        (self.frozen.as_ref().map(|(transfer, _)| *transfer)).or(self.sealed)
    }

    pub(super) fn edit(&mut self, edit: SlotEdit, key: &[u8]) {
        match edit {
            SlotEdit::Freeze(it) => (self.latest, self.frozen) = (Some(it), Some((it, key.into()))),
            SlotEdit::Thaw(it) => (self.latest, self.frozen) = (Some(it), None),
            SlotEdit::Release(it) => {
                self.frozen = None;
                self.edit(SlotEdit::PastRelease(it.slots), key);
            }
            SlotEdit::PastRelease(slots) => {
                self.take_back(slots);
                self.released.push(slots);
            }
            SlotEdit::CompleteImport(it) => (self.latest, self.sealed) = (Some(it), Some(it)),
            SlotEdit::Admit(it) => {
                self.sealed = None;
                self.take_back(it.slots);
            }
            SlotEdit::AbortImport(_) => self.sealed = None,
            SlotEdit::BeginImport(_)
            | SlotEdit::Acquire(_)
            | SlotEdit::Drop(_)
            | SlotEdit::PastMigration(_) => {}
        }
    }

    fn take_back(&mut self, slots: SlotRange) {
        let rest = self.released.iter().flat_map(|old| old.without(slots));
        self.released = rest.flatten().collect();
    }

    /// The ops that rebuild it.
    pub(super) fn describe(&self) -> impl Iterator<Item = Op<'_>> {
        let released = self.released.iter().copied().map(SlotEdit::PastRelease);
        let edits = (released.chain(self.latest.map(SlotEdit::Thaw)))
            .chain(self.sealed.map(SlotEdit::CompleteImport));
        let frozen = self.frozen.iter();
        (edits.map(|edit| Op::of_shard(b"", edit)))
            .chain(frozen.map(|(it, key)| Op::of_shard(key, SlotEdit::Freeze(*it))))
    }
}
