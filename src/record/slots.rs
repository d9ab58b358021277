//! The ops by which slots change hands.

use serde::{Deserialize, Serialize};

use crate::routing::SlotRange;

/// The commit of a move. Both shards log the same one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LocalMigration {
    pub slots: SlotRange,
    /// Counts a server's moves. Where two hand-overs name one slot, the higher one holds.
    pub epoch: u64,
    pub source: usize,
    pub target: usize,
    /// The source's last record that can touch the slots.
    pub source_sequence: u64,
    /// The target's record of `Acquire`.
    pub target_sequence: u64,
}

/// A move that coordinators commit. Each shard logs its own part in it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ClusterMigration {
    pub id: u64,
    pub slots: SlotRange,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum SlotEdit {
    /// The keys of these slots are about to be imported. They stay hidden until `Acquire`, and a
    /// flush ends the import.
    BeginImport(SlotRange),
    /// Removes what was imported.
    AbortImport(SlotRange),
    Acquire(LocalMigration),
    /// Removes the keys of the slots.
    Drop(LocalMigration),
    /// How a snapshot holds an earlier `Acquire` or `Drop`.
    PastMigration(LocalMigration),
    /// Nothing touches the slots' keys until `Thaw` or `Release`. The op's key is where consumers
    /// go on if they leave: `<host>:<port>/<cursor>`, or within the server only the cursor.
    Freeze(ClusterMigration),
    /// The slots stay. It is also how a snapshot holds the latest transfer.
    Thaw(ClusterMigration),
    /// Removes the keys of the slots. The op's key is that of the `Freeze`.
    Release(ClusterMigration),
    /// The import is whole, and stays until `Admit` or `AbortImport`. The op's key is empty, or names
    /// the source's `Freeze` as `<group>/<cursor>`.
    CompleteImport(ClusterMigration),
    /// Shows what was imported.
    Admit(ClusterMigration),
    /// How a snapshot holds slots that were released, and have not been admitted since.
    PastRelease(SlotRange),
}

impl SlotEdit {
    pub fn slots(self) -> SlotRange {
        match self {
            Self::BeginImport(slots) | Self::AbortImport(slots) | Self::PastRelease(slots) => slots,
            Self::Freeze(it)
            | Self::Thaw(it)
            | Self::Release(it)
            | Self::CompleteImport(it)
            | Self::Admit(it) => it.slots,
            Self::Acquire(handover) | Self::Drop(handover) | Self::PastMigration(handover) => {
                handover.slots
            }
        }
    }
}
