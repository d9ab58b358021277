//! Slot migrations change which shard owns a key, so the owners are worked out for given positions.

use ruvio::log::{self, Position, StorageError};
use ruvio::record::LocalMigration;
use ruvio::routing::{SlotTable, hash_slot};
use ruvio::store::SlotOwnership;

use super::chain::LogChain;
use super::open::StoredHistory;
use super::shard_state::shard_state_at;

/// `KeyOwners` assigns each key to one shard. During a migration two logs hold the same keys, and a
/// starting server would also give them to only one shard. A shard that lacks a flush which another
/// shard has owns no keys, since a starting server would complete the flush.
#[derive(Default)]
pub struct KeyOwners {
    /// The table is `None` if no slot has migrated. In a cluster, the logs do not say which shard
    /// owns which slot.
    table: Option<SlotTable>,
    /// The shards whose logs lack the latest flush.
    unflushed: Vec<usize>,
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
        let mut ownerships = Vec::new();
        let mut flush_ids = Vec::new();
        for (shard, end) in positions.iter().enumerate() {
            let state = shard_state_at(history.log(chain, shard), *end)?;
            ownerships.push(state.ownership);
            flush_ids.push(state.flush_id);
        }
        let lacks_flush = |shard: &usize| flush_ids.iter().any(|id| *id > flush_ids[*shard]);
        let merged = SlotOwnership::merge(&ownerships);
        merged
            .check(positions.len())
            .map_err(|reason| StorageError::unusable(history.root(), reason))?;
        let is_unmatched =
            |migration: &LocalMigration| ownerships[migration.target].epoch() < migration.epoch;
        Ok(Self {
            table: (merged.epoch() > 0).then(|| merged.table(positions.len())),
            unflushed: (0..positions.len()).filter(lacks_flush).collect(),
            unmatched: merged.migrations().find(is_unmatched),
        })
    }

    /// Returns the migration whose keys have left one shard of a backup, and whose arrival at the
    /// other is lost. A later generation comes from a repair, which has accepted that.
    pub fn lost_migration(
        &self,
        history: &StoredHistory,
        chain: &LogChain,
    ) -> Option<&LocalMigration> {
        let generation_of = |shard, sequence| chain.manifest.generation_of(shard, sequence);
        self.unmatched.as_ref().filter(|it| {
            history.is_backup
                && generation_of(it.target, it.target_sequence)
                    <= generation_of(it.source, it.source_sequence + 1)
        })
    }

    /// Returns whether `shard` owns `key`.
    pub fn has(&self, shard: usize, key: &[u8]) -> bool {
        !self.unflushed.contains(&shard)
            && self
                .table
                .as_ref()
                .is_none_or(|table| table.owner(hash_slot(key)) == shard)
    }
}
