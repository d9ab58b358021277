//! These are the ops by which slots migrate from a source shard to a target shard. As in `op.rs`,
//! the order of variants and fields is the disk format.

use serde::{Deserialize, Serialize};

use crate::routing::SlotRange;

/// `LocalMigration` is the commit of a migration between two shards of one server, which the server
/// decides by itself. Both shards log the same value.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LocalMigration {
    pub slots: SlotRange,
    /// The epoch counts a server's migrations. If two migrations name one slot, the one with the
    /// higher epoch says who owns it.
    pub epoch: u64,
    pub source: usize,
    pub target: usize,
    /// The source's last record that can touch the slots.
    pub source_sequence: u64,
    /// The target's record that holds the `Acquire`.
    pub target_sequence: u64,
}

/// `ClusterMigration` is a migration that the coordinators commit, usually between two groups. The
/// source and the target each log their own steps.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ClusterMigration {
    pub id: u64,
    pub slots: SlotRange,
}

/// `SlotEdit` is a step of a slot migration.
///
/// In a [`LocalMigration`] the target logs `BeginImport` and `Acquire`, and the source `Drop`. In a
/// [`ClusterMigration`] the target logs `BeginImport`, `CompleteImport` and `Admit`, and the source
/// `Freeze` and `Release`.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum SlotEdit {
    /// The keys of these slots are about to be imported. They stay hidden until `Acquire` or
    /// `Admit`, and a flush ends the import.
    BeginImport(SlotRange),
    /// Ends the import, and removes the imported keys.
    AbortImport(SlotRange),
    /// The target takes over the slots, and the imported keys become visible.
    Acquire(LocalMigration),
    /// The source gives up the slots, and removes their keys.
    Drop(LocalMigration),
    /// A snapshot uses this to record an earlier `Acquire` or `Drop`.
    PastMigration(LocalMigration),
    /// Nothing touches the slots' keys until `Thaw` or `Release`. The op's key says where consumers
    /// continue if the slots leave: `<host>:<port>/<cursor>`, or within the server only the cursor.
    Freeze(ClusterMigration),
    /// Ends a freeze, and the slots stay on the source. A snapshot also uses this to record the
    /// latest cluster migration.
    Thaw(ClusterMigration),
    /// Ends a freeze, and removes the keys of the slots. The op has the same key as the `Freeze`.
    Release(ClusterMigration),
    /// The import is complete, and is kept until `Admit` or `AbortImport`. The op's key is empty,
    /// or names the source's `Freeze` as `<group>/<cursor>`.
    CompleteImport(ClusterMigration),
    /// The imported keys become visible.
    Admit(ClusterMigration),
    /// A snapshot uses this to record slots that were released, and have not been admitted since.
    PastRelease(SlotRange),
}

impl SlotEdit {
    pub fn slots(self) -> SlotRange {
        match self {
            Self::BeginImport(slots) | Self::AbortImport(slots) | Self::PastRelease(slots) => slots,
            Self::Freeze(migration)
            | Self::Thaw(migration)
            | Self::Release(migration)
            | Self::CompleteImport(migration)
            | Self::Admit(migration) => migration.slots,
            Self::Acquire(migration) | Self::Drop(migration) | Self::PastMigration(migration) => {
                migration.slots
            }
        }
    }
}
