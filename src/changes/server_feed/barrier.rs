//! A barrier is a record that the feed must not pass before it has read another shard's log further.

use crate::record::{self, Change, Cursor, LocalMigration, Op, Record, ShardEdit, SlotEdit};

/// The reason why a shard's next record cannot be sent yet.
#[derive(Clone, Copy, PartialEq)]
pub enum Barrier {
    /// The record is the shard's part of the flush with this id.
    Flush(u64),
    /// The record takes over slots, which another shard has written up to this record.
    Migration { source: usize, sequence: u64 },
    /// The feed cannot give the record's effect, for this reason.
    Resync(&'static str),
}

/// `group_prefix` tells the migrations within this server from those between groups.
pub fn barrier_of(record: &Record, group_prefix: Option<&str>) -> Option<Barrier> {
    if let Some(id) = record.flush_id() {
        return Some(Barrier::Flush(id));
    }
    let first = first_shard_op(record)?;
    match first.change {
        // In format version 1, a flush of several shards has no id.
        Change::Shard(ShardEdit::Flush) => {
            Some(Barrier::Resync("the log has a flush of only one shard"))
        }
        Change::Shard(ShardEdit::Slots(SlotEdit::Acquire(migration))) => Some(Barrier::Migration {
            source: migration.source,
            sequence: migration.source_sequence,
        }),
        Change::Shard(ShardEdit::Slots(SlotEdit::CompleteImport(_))) => {
            let frozen_at = str::from_utf8(first.key)
                .ok()?
                .strip_prefix(group_prefix?)?;
            let frozen_at: Cursor = frozen_at.parse().ok()?;
            Some(Barrier::Migration {
                source: frozen_at.shard,
                sequence: frozen_at.sequence,
            })
        }
        _ => None,
    }
}

/// Whether the record gives slots to another shard of this server, which is no news to the consumer.
pub fn is_migration_within_server(record: &Record) -> bool {
    first_shard_op(record).is_some_and(|op| match op.change {
        Change::Shard(ShardEdit::Slots(SlotEdit::Drop(_))) => true,
        // The key is the cursor at which the slots go on. It names a server only in another group.
        Change::Shard(ShardEdit::Slots(SlotEdit::Release(_))) => !op.key.contains(&b'/'),
        _ => false,
    })
}

/// Whether a record of a migration's source writes to the migration's slots, before they leave.
pub fn writes_before(record: &Record, migration: &LocalMigration) -> bool {
    let mut envelopes = record::ops(record.ops)
        .flatten()
        .flat_map(|op| op.envelope());
    record.sequence <= migration.source_sequence
        && envelopes.any(|op| {
            !op.is_bookkeeping() && !op.is_shard_wide() && migration.slots.has_key(op.key)
        })
}

fn first_shard_op<'r>(record: &Record<'r>) -> Option<Op<'r>> {
    let first = record::ops(record.ops).next()?.ok()?;
    first
        .envelope()
        .ok()
        .filter(|envelope| envelope.is_shard_wide())?;
    first.decode().ok()
}
