//! A few records tie a shard's log to the other shards' logs. This file finds out what they say at a
//! given position.

use ruvio::log::{self, Position, StoredShard, Tail, VisitResult};
use ruvio::record::SlotEdit;
use ruvio::snapshot::{SnapshotReader, position_of, with_newest_intact};
use ruvio::store::SlotOwnership;

/// The migrations and the last server-wide flush that one shard has recorded.
#[derive(Default)]
pub struct ShardState {
    pub ownership: SlotOwnership,
    pub flush_id: u64,
}

pub fn shard_state_at(log: StoredShard, end: Position) -> log::Result<ShardState> {
    let (state, _) = with_newest_intact(log.files, end.point.sequence, |base| {
        let mut state = ShardState::default();
        if let Some(base) = base {
            let stored = SnapshotReader::open(log, base)?.bookkeeping()?;
            state.ownership.clone_from(stored.slot_ownership());
            state.flush_id = stored.flush_id();
        }
        Tail::after(position_of(base)).read_to(log, end.point, |record| -> VisitResult {
            if let Some(SlotEdit::Acquire(migration) | SlotEdit::Drop(migration)) =
                record.slot_edit()
                && migration.slots.is_valid()
            {
                state.ownership.record(migration);
            }
            state.flush_id = record.flush_id().unwrap_or(state.flush_id);
            Ok(Ok(()))
        })?;
        Ok(state)
    })?;
    Ok(state)
}
