//! `ApplyBatch` applies a log's ops a few at a time, so that the cache misses on their keys
//! overlap.

use arrayvec::ArrayVec;

use super::apply::apply_stored;
use crate::record::{OpBuffer, RawOp};
use crate::store::{Keyspace, PREFETCH_MAX};

/// An op larger than this is applied at once, because it is not worth copying.
const OP_BYTES_MAX: usize = 1 << 10;

/// `ApplyBatch` holds the ops that have been read from the log and not yet applied.
#[derive(Default)]
pub struct ApplyBatch {
    ops: OpBuffer,
    /// The sequence number of each op's record.
    sequences: ArrayVec<u64, PREFETCH_MAX>,
    /// The first record that could not be applied, and why. Nothing after it is applied.
    fault: Option<(u64, String)>,
}

impl ApplyBatch {
    #[inline]
    pub fn push(&mut self, sequence: u64, op: RawOp, keyspace: &mut Keyspace) {
        if op.bytes().len() > OP_BYTES_MAX {
            self.drain(keyspace);
            return apply(&mut self.fault, sequence, op, keyspace);
        }
        self.ops.push_raw(op);
        self.sequences.push(sequence);
        if self.sequences.is_full() {
            self.drain(keyspace);
        }
    }

    /// Applies the remaining ops. Returns the first record that could not be applied, and why.
    pub fn finish(mut self, keyspace: &mut Keyspace) -> Option<(u64, String)> {
        self.drain(keyspace);
        self.fault
    }

    fn drain(&mut self, keyspace: &mut Keyspace) {
        prefetch_keys(keyspace, self.ops.since(0));
        for (sequence, op) in self.sequences.drain(..).zip(self.ops.since(0)) {
            apply(&mut self.fault, sequence, op, keyspace);
        }
        self.ops.clear();
    }
}

/// Prefetches the keys of `ops`, assuming that all are in the database of the first op.
#[inline]
pub fn prefetch_keys<'a>(keyspace: &Keyspace, ops: impl Iterator<Item = RawOp<'a>>) {
    let mut envelopes = ops.filter_map(|op| op.envelope().ok()).peekable();
    if let Some(db) = envelopes.peek().map(|first| first.db) {
        keyspace
            .database(db)
            .prefetch(envelopes.map(|envelope| (envelope.key, None)));
    }
}

#[inline]
fn apply(fault: &mut Option<(u64, String)>, sequence: u64, op: RawOp, keyspace: &mut Keyspace) {
    if fault.is_none()
        && let Err(cause) = apply_stored(keyspace, op)
    {
        *fault = Some((sequence, cause));
    }
}
