//! The hand-overs that still say who owns a slot.

use crate::record::LocalMigration;
use crate::routing::SlotTable;

/// No two of its hand-overs have a slot in common.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct SlotOwnership(Vec<LocalMigration>);

impl SlotOwnership {
    /// What all shards of a server know together. A crash can leave a move in one log only.
    pub fn merge<'l>(ledgers: impl IntoIterator<Item = &'l Self>) -> Self {
        let mut all = Vec::from_iter(ledgers.into_iter().flat_map(Self::migrations));
        all.sort_by_key(|handover| handover.epoch);
        let mut merged = Self::default();
        all.into_iter().for_each(|handover| merged.record(handover));
        merged
    }

    /// It replaces whatever was known of its slots.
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

    /// That of the last move, or 0.
    pub fn epoch(&self) -> u64 {
        let epochs = self.migrations().map(|handover| handover.epoch);
        epochs.max().unwrap_or(0)
    }

    pub fn check(&self, shards: usize) -> Result<(), String> {
        match self
            .migrations()
            .find(|it| it.source.max(it.target) >= shards)
        {
            Some(LocalMigration { slots, .. }) => Err(format!(
                "has a move of slots {slots} that names a shard which is not there"
            )),
            None => Ok(()),
        }
    }

    pub fn table(&self, shards: usize) -> SlotTable {
        let mut table = SlotTable::new(shards);
        for handover in &self.0 {
            table.assign(handover.slots, handover.target);
        }
        table
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ledger(moves: &[(&str, u64, usize)]) -> SlotOwnership {
        let mut ledger = SlotOwnership::default();
        for &(slots, epoch, to) in moves {
            ledger.record(LocalMigration {
                slots: slots.parse().unwrap(),
                epoch,
                source: 0,
                target: to,
                source_sequence: 0,
                target_sequence: 0,
            });
        }
        ledger
    }

    #[test]
    fn the_highest_epoch_owns_each_slot_in_whichever_log_it_stands() {
        let first = ledger(&[("0-99", 1, 1), ("90-99", 3, 0)]);
        let second = ledger(&[("0-99", 1, 1), ("10-94", 2, 2)]);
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
