//! Expiries and evictions are staged here, and are then logged ahead of the next write.

use std::collections::BTreeSet;

use crate::record::{Cause, Change, KeyEdit, Op, OpBuffer};
use crate::shard::observers::DbKey;
use crate::store::Entry;

/// The expiries and evictions that the next commit logs as records of their own.
#[derive(Default)]
pub struct Removals {
    pub ops: OpBuffer,
    /// The hashes in `ops` that go with their last field, and not by a deadline of their own.
    pub emptied_hashes: BTreeSet<DbKey>,
}

impl Removals {
    /// Stages the expiry of a key, or of up to `fields_max` of its fields. Returns whether the
    /// whole key goes.
    pub fn add_expiry(&mut self, db: u8, entry: &Entry, now: u64, fields_max: usize) -> bool {
        let key = entry.key();
        entry.describe_expiry(now, fields_max, |change: Change| {
            self.ops.push(&Op {
                cause: Cause::Expiry,
                db,
                key,
                change,
            });
        });
        let is_gone = entry.is_expired(now);
        if is_gone && entry.deadline().is_none_or(|own| own > now) {
            self.emptied_hashes.insert((db, key.into()));
        } else if !self.emptied_hashes.is_empty() {
            // An earlier attempt at this expiry may have been rolled back.
            self.emptied_hashes.remove(&(db, key.into()));
        }
        is_gone
    }

    pub fn add_eviction(&mut self, db: u8, key: &[u8]) {
        self.ops.push(&Op {
            cause: Cause::Eviction,
            db,
            key,
            change: KeyEdit::Delete.into(),
        });
    }

    pub fn clear(&mut self) {
        self.ops.clear();
        self.emptied_hashes.clear();
    }
}
