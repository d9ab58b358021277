//! A `SlotScan` visits the keys of some slots, for the source of a migration.

use crate::routing::SlotRange;
use crate::store::database::Database;
use crate::store::large::Entry;

/// A slot scan visits the keys of some slots while they are being written, and visits none twice.
#[derive(Default)]
pub struct SlotScan {
    cursor: u64,
    is_done: bool,
}

impl SlotScan {
    pub fn is_done(&self) -> bool {
        self.is_done
    }

    /// Returns whether the scan has visited the key, or would have if the key had been there.
    pub fn has_passed(&self, key: &[u8]) -> bool {
        self.is_done || Database::scan_position(key) < self.cursor
    }

    /// Looks at about `count` keys, and visits those in `slots`. It stops earlier if `visit`
    /// returns false.
    pub fn step(
        &mut self,
        database: &Database,
        slots: SlotRange,
        count: usize,
        mut visit: impl FnMut(&Entry) -> bool,
    ) {
        let mut found = Vec::new();
        let next = database.scan(self.cursor, count, |entry| {
            if slots.has_key(entry.key()) && !self.has_passed(entry.key()) {
                found.push((Database::scan_position(entry.key()), entry));
            }
        });
        found.sort_unstable_by_key(|(position, _)| *position);
        let mut wants_more = true;
        for neighbours in found.chunk_by(|a, b| a.0 == b.0) {
            if !wants_more {
                self.cursor = neighbours[0].0;
                return;
            }
            for (_, entry) in neighbours {
                wants_more &= visit(entry);
            }
        }
        self.cursor = next;
        self.is_done = next == 0;
    }
}
