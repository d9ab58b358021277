//! The ops by which slots change hands.

use serde::{Deserialize, Serialize};

use crate::routing::SlotRange;

/// The commit of a move. Both shards log the same one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Handover {
    pub slots: SlotRange,
    /// Counts a server's moves. Where two hand-overs name one slot, the higher one holds.
    pub epoch: u64,
    pub from: usize,
    pub to: usize,
    /// The source's last record that can touch the slots.
    pub source_sequence: u64,
    /// The target's record of `Acquire`.
    pub target_sequence: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum SlotEdit {
    /// The keys of these slots are about to be imported. They stay hidden until `Acquire`, and a
    /// flush ends the import.
    Expect(SlotRange),
    /// Removes what was imported.
    Abandon(SlotRange),
    Acquire(Handover),
    /// Removes the keys of the slots.
    Drop(Handover),
    /// How a snapshot holds an earlier `Acquire` or `Drop`.
    Recall(Handover),
}

impl SlotEdit {
    pub fn slots(self) -> SlotRange {
        match self {
            Self::Expect(slots) | Self::Abandon(slots) => slots,
            Self::Acquire(handover) | Self::Drop(handover) | Self::Recall(handover) => {
                handover.slots
            }
        }
    }
}
