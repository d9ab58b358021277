//! A `MemoryScan` describes a live keyspace in bounded steps, in the order that a snapshot needs.

use crate::record::{Cause, Op, OpBuffer, PARTITIONS};
use crate::store::{Entry, Keyspace};

/// A step ends with the key that takes its ops to this size.
const STEP_BYTES: usize = 512 << 10;
/// A step looks at about this many keys at a time.
const KEYS_PER_SCAN: usize = 256;
const SCANS_PER_STEP: usize = 32;

/// `MemoryScan` is a position in a keyspace, whose data must stay the same until the scan ends.
#[derive(Default)]
pub struct MemoryScan {
    partition: usize,
    /// The index of the current database, among those that held keys when the scan began.
    database: usize,
    cursor: u64,
    databases: Vec<u8>,
}

impl MemoryScan {
    pub fn new(keyspace: &Keyspace) -> Self {
        Self {
            databases: keyspace.databases().map(|(db, _)| db).collect(),
            ..Self::default()
        }
    }

    pub fn is_done(&self) -> bool {
        self.partition == PARTITIONS || self.databases.is_empty()
    }

    /// Returns the ops that rebuild the next keys, each run with its partition.
    pub fn step(&mut self, keyspace: &Keyspace) -> Vec<(usize, OpBuffer)> {
        let mut runs = Vec::new();
        let mut bytes = 0;
        while !self.is_done() && bytes < STEP_BYTES && runs.len() < SCANS_PER_STEP {
            let db = self.databases[self.database];
            let mut ops = OpBuffer::default();
            let visit = |entry: &Entry| {
                if db > 0 || !has_departed(keyspace, entry) {
                    let (cause, key) = (Cause::Command, entry.key());
                    entry.describe(entry.value(), |change| {
                        ops.push(&Op {
                            cause,
                            db,
                            key,
                            change,
                        })
                    });
                }
                bytes + ops.len() < STEP_BYTES
            };
            let database = keyspace.database(db);
            let next = database.scan_partition(self.partition, self.cursor, KEYS_PER_SCAN, visit);
            bytes += ops.len();
            runs.push((self.partition, ops));
            self.cursor = next.unwrap_or(0);
            if next.is_none() {
                self.database = (self.database + 1) % self.databases.len();
                self.partition += usize::from(self.database == 0);
            }
        }
        runs
    }
}

/// Returns whether a record has removed the key with its slot, and the key is yet to be freed.
fn has_departed(keyspace: &Keyspace, entry: &Entry) -> bool {
    let importing = keyspace.importing_slots();
    keyspace.hides(entry) && !importing.is_some_and(|slots| slots.has_key(entry.key()))
}
