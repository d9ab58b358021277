//! Collects the ops on some slots as they are committed: the last stretch of a move, and under
//! `memory` all of it.

use crate::record::{Cause, OpBuffer};
use crate::routing::SlotRange;
use crate::store::{Keyspace, SlotScan};

/// With this much in it, writers wait.
const BYTES_MAX: usize = 64 << 20;
const KEYS_PER_STEP: usize = 1024;
const BYTES_PER_STEP: usize = 256 << 10;

pub struct Tap {
    slots: SlotRange,
    /// Where there is no snapshot to start from, it adds each key, and only then that key's ops.
    walk: Option<SlotScan>,
    pub(super) ops: OpBuffer,
    /// What it has collected is then void.
    pub has_met_a_flush: bool,
}

impl Tap {
    pub(super) fn new(slots: SlotRange, walks: bool) -> Self {
        Self {
            slots,
            walk: walks.then(SlotScan::default),
            ops: OpBuffer::default(),
            has_met_a_flush: false,
        }
    }

    pub fn len(&self) -> usize {
        self.ops.len()
    }

    pub fn is_full(&self) -> bool {
        self.len() >= BYTES_MAX
    }

    /// The ops must have been applied.
    #[cold]
    pub(super) fn note(&mut self, ops: &OpBuffer, keyspace: &Keyspace) {
        for op in ops.since(0) {
            let envelope = op.envelope().expect("it was just encoded");
            self.has_met_a_flush |= envelope.is_shard_wide();
            let is_passed = |walk: &SlotScan| walk.has_passed(keyspace.database(0), envelope.key);
            if !self.has_met_a_flush
                && !envelope.is_bookkeeping()
                && self.slots.has_key(envelope.key)
                && self.walk.as_ref().is_none_or(is_passed)
            {
                self.ops.push_with_cause(op, Cause::Import);
            }
        }
    }

    /// Says whether there are more keys.
    pub(super) fn walk_on(&mut self, keyspace: &Keyspace) -> bool {
        let walk = self.walk.as_mut().expect("it was made to walk");
        let ops = &mut self.ops;
        let enough = ops.len() + BYTES_PER_STEP;
        walk.step(keyspace.database(0), self.slots, KEYS_PER_STEP, |entry| {
            entry.push_ops(Cause::Import, ops);
            ops.len() < enough
        });
        !walk.is_done()
    }
}
