//! What a shard's log says of its moves between groups. It holds whatever map the server has.

use crate::record::{Op, SlotEdit, Transfer};
use crate::routing::SlotRange;

#[derive(Default)]
pub struct Transfers {
    pub latest: Option<Transfer>,
    /// With where consumers are to go on.
    pub frozen: Option<(Transfer, Box<[u8]>)>,
    pub sealed: Option<Transfer>,
    /// Given away, and not taken back. No two overlap.
    pub released: Vec<SlotRange>,
}

impl Transfers {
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
    pub fn open(&self) -> Option<Transfer> {
        (self.frozen.as_ref().map(|(transfer, _)| *transfer)).or(self.sealed)
    }

    pub(super) fn edit(&mut self, edit: SlotEdit, key: &[u8]) {
        match edit {
            SlotEdit::Freeze(it) => (self.latest, self.frozen) = (Some(it), Some((it, key.into()))),
            SlotEdit::Thaw(it) => (self.latest, self.frozen) = (Some(it), None),
            SlotEdit::Release(it) => {
                self.frozen = None;
                self.edit(SlotEdit::RecallRelease(it.slots), key);
            }
            SlotEdit::RecallRelease(slots) => {
                self.take_back(slots);
                self.released.push(slots);
            }
            SlotEdit::Seal(it) => (self.latest, self.sealed) = (Some(it), Some(it)),
            SlotEdit::Admit(it) => {
                self.sealed = None;
                self.take_back(it.slots);
            }
            SlotEdit::Abandon(_) => self.sealed = None,
            SlotEdit::Expect(_)
            | SlotEdit::Acquire(_)
            | SlotEdit::Drop(_)
            | SlotEdit::Recall(_) => {}
        }
    }

    fn take_back(&mut self, slots: SlotRange) {
        let rest = self.released.iter().flat_map(|old| old.without(slots));
        self.released = rest.flatten().collect();
    }

    /// The ops that rebuild it.
    pub(super) fn describe(&self) -> impl Iterator<Item = Op<'_>> {
        let released = self.released.iter().copied().map(SlotEdit::RecallRelease);
        let edits = (released.chain(self.latest.map(SlotEdit::Thaw)))
            .chain(self.sealed.map(SlotEdit::Seal));
        let frozen = self.frozen.iter();
        (edits.map(|edit| Op::of_shard(b"", edit)))
            .chain(frozen.map(|(it, key)| Op::of_shard(key, SlotEdit::Freeze(*it))))
    }
}
