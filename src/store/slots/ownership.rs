//! `SlotOwnership` records which shard of a server owns a slot, where migrations have changed that.

use crate::record::LocalMigration;
use crate::routing::SlotTable;

/// Slot ownership is the latest local migration of each slot that has had one. No two of the
/// migrations have a slot in common.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct SlotOwnership(Vec<LocalMigration>);

impl SlotOwnership {
    /// Combines what all shards of a server know. A crash can leave a migration in only one log.
    pub fn merge<'l>(shards: impl IntoIterator<Item = &'l Self>) -> Self {
        let mut all = Vec::from_iter(shards.into_iter().flat_map(Self::migrations));
        all.sort_by_key(|migration| migration.epoch);
        let mut merged = Self::default();
        for migration in all {
            merged.record(migration);
        }
        merged
    }

    /// Records a migration, which replaces whatever was known about its slots.
    pub fn record(&mut self, new: LocalMigration) {
        let rest = self.0.iter().flat_map(|old| {
            let parts = old.slots.without(new.slots).into_iter().flatten();
            parts.map(|slots| LocalMigration { slots, ..*old })
        });
        self.0 = rest.chain([new]).collect();
    }

    pub fn migrations(&self) -> impl Iterator<Item = LocalMigration> {
        self.0.iter().copied()
    }

    /// Returns the epoch of the last migration, or 0 if there has been none.
    pub fn epoch(&self) -> u64 {
        let epochs = self.migrations().map(|migration| migration.epoch);
        epochs.max().unwrap_or(0)
    }

    /// Checks that every migration names shards that exist. The error is a sentence without its
    /// subject, which the caller supplies.
    pub fn check(&self, shards: usize) -> Result<(), String> {
        match self
            .migrations()
            .find(|migration| migration.source.max(migration.target) >= shards)
        {
            Some(LocalMigration { slots, .. }) => Err(format!(
                "has a migration of slots {slots} that names a shard which is not there"
            )),
            None => Ok(()),
        }
    }

    /// Returns the owner of every slot: the initial assignment, changed by the migrations.
    pub fn table(&self, shards: usize) -> SlotTable {
        let mut table = SlotTable::new(shards);
        for migration in &self.0 {
            table.assign(migration.slots, migration.target);
        }
        table
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ownership(migrations: &[(&str, u64, usize)]) -> SlotOwnership {
        let mut ownership = SlotOwnership::default();
        for &(slots, epoch, to) in migrations {
            ownership.record(LocalMigration {
                slots: slots.parse().unwrap(),
                epoch,
                source: 0,
                target: to,
                source_sequence: 0,
                target_sequence: 0,
            });
        }
        ownership
    }

    #[test]
    fn the_highest_epoch_owns_each_slot_in_whichever_log_it_stands() {
        let first = ownership(&[("0-99", 1, 1), ("90-99", 3, 0)]);
        let second = ownership(&[("0-99", 1, 1), ("10-94", 2, 2)]);
        for merged in [[&first, &second], [&second, &first]].map(SlotOwnership::merge) {
            let table = merged.table(3);
            let runs = table
                .runs()
                .map(|(slots, shard)| format!("{slots}:{shard}"));
            assert_eq!(
                Vec::from_iter(runs.take(3)),
                ["0-9:1", "10-89:2", "90-5461:0"]
            );
            assert_eq!((merged.epoch(), merged.migrations().count()), (3, 3));
        }
    }
}
