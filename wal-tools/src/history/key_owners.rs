//! Slot migrations change which shard owns a key, so the owners are worked out for given positions.

use ruvio::log::{self, Position, StorageError};
use ruvio::record::LocalMigration;
use ruvio::routing::{SlotTable, hash_slot};
use ruvio::store::SlotOwnership;

use super::chain::LogChain;
use super::migrations::ownership_at;
use super::open::StoredHistory;

/// `KeyOwners` assigns each key to one shard. During a migration two logs hold the same keys, and a
/// starting server would also give them to only one shard.
#[derive(Default)]
pub struct KeyOwners {
    /// The table is `None` if no slot has migrated. In a cluster, the logs do not say which shard
    /// owns which slot.
    table: Option<SlotTable>,
    /// A migration that the source shard has logged, and the target shard has not.
    pub unmatched: Option<LocalMigration>,
}

impl KeyOwners {
    pub fn at(
        history: &StoredHistory,
        chain: &LogChain,
        positions: &[Position],
    ) -> log::Result<Self> {
        if positions.len() == 1 {
            return Ok(Self::default());
        }
        let ownership =
            |(shard, end): (usize, &Position)| ownership_at(history.log(chain, shard), *end);
        let ownerships: Vec<_> = positions
            .iter()
            .enumerate()
            .map(ownership)
            .collect::<log::Result<_>>()?;
        let merged = SlotOwnership::merge(&ownerships);
        merged
            .check(positions.len())
            .map_err(|reason| StorageError::unusable(history.root(), reason))?;
        let is_unmatched =
            |migration: &LocalMigration| ownerships[migration.target].epoch() < migration.epoch;
        Ok(Self {
            table: (merged.epoch() > 0).then(|| merged.table(positions.len())),
            unmatched: merged.migrations().find(is_unmatched),
        })
    }

    /// Returns whether `shard` owns `key`.
    pub fn has(&self, shard: usize, key: &[u8]) -> bool {
        self.table
            .as_ref()
            .is_none_or(|table| table.owner(hash_slot(key)) == shard)
    }
}
