//! A change capture collects the ops on some slots as they are committed.
//!
//! A migration takes its last rounds from here, since reading them from the log would add a sync
//! and two changes of thread to the pause. Under `memory` there is no log, so the capture also
//! scans the existing keys.

use crate::record::{self, Cause, OpBuffer};
use crate::routing::SlotRange;
use crate::store::{Keyspace, SlotScan};

/// Writers wait while the capture holds this much.
const BYTES_MAX: usize = 64 << 20;
const KEYS_PER_STEP: usize = 1024;
const BYTES_PER_STEP: usize = 256 << 10;

/// The ops on the migrating slots that have not been sent to the target yet.
pub struct ChangeCapture {
    slots: SlotRange,
    /// A scan adds each existing key, and a key's ops are captured only once the scan has passed it.
    scan: Option<SlotScan>,
    ops: OpBuffer,
    has_seen_flush: bool,
}

impl ChangeCapture {
    pub fn new(slots: SlotRange, scans_keys: bool) -> Self {
        Self {
            slots,
            scan: scans_keys.then(SlotScan::default),
            ops: OpBuffer::default(),
            has_seen_flush: false,
        }
    }

    pub fn len(&self) -> usize {
        self.ops.len()
    }

    pub fn is_full(&self) -> bool {
        self.len() >= BYTES_MAX
    }

    /// Whether a flush has made the captured ops worthless, so that the copy must start again.
    pub fn has_seen_flush(&self) -> bool {
        self.has_seen_flush
    }

    pub fn take_ops(&mut self) -> OpBuffer {
        std::mem::take(&mut self.ops)
    }

    #[cold]
    pub(super) fn on_write(&mut self, ops: &[u8]) {
        for op in record::ops(ops) {
            let op = op.expect("the op has been applied");
            let envelope = op.envelope().expect("the op has been applied");
            self.has_seen_flush |= envelope.is_shard_wide();
            let is_passed = |scan: &SlotScan| scan.has_passed(envelope.key);
            if !self.has_seen_flush
                && !envelope.is_bookkeeping()
                && self.slots.has_key(envelope.key)
                && self.scan.as_ref().is_none_or(is_passed)
            {
                self.ops.push_with_cause(op, Cause::Import);
            }
        }
    }

    /// Adds the next few existing keys. Returns whether more keys remain.
    pub fn scan_more(&mut self, keyspace: &Keyspace) -> bool {
        let scan = self.scan.as_mut().expect("the capture was made to scan");
        let ops = &mut self.ops;
        let enough = ops.len() + BYTES_PER_STEP;
        scan.step(keyspace.database(0), self.slots, KEYS_PER_STEP, |entry| {
            entry.push_ops(Cause::Import, ops);
            ops.len() < enough
        });
        !scan.is_done()
    }
}
