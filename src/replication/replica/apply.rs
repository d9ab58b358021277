//! A replica applies its primary's records here: under the same numbers, and by the same commit path.

use std::sync::atomic::Ordering::Acquire;

use crate::commands::CommandError;
use crate::log::LogPoint;
use crate::record::{Record, SlotEdit};
use crate::shard::{Origin, Shard, WriteError};

/// Applies and logs one record of the primary.
///
/// After an error nothing has been logged. If the record did not fit the data, a part of it may
/// have been applied, so the shard stops serving until it has been loaded again.
pub fn apply_replicated(shard: &mut Shard, record: &Record) -> Result<(), WriteError> {
    let last = shard.log().last_sequence();
    if record.sequence != last + 1 {
        let text = format!("record {} follows record {last}", record.sequence);
        return Err(CommandError::new(text).into());
    }
    let slot_edit = record.slot_edit();
    if let Some(edit) = slot_edit {
        wait_for_other_shard(shard, edit)?;
    }
    let origin = Origin::Replication {
        time_micros: record.time_micros,
        follows_clock_break: record.follows_clock_break,
    };
    if let Err(error) = shard.commit(origin, record.ops) {
        if shard.needs_reload() {
            shard.set_role_state(shard.role.state().clone());
        }
        return Err(error);
    }
    if let Some(edit) = slot_edit {
        shard.note_slot_edit(edit, record.sequence);
        match edit {
            SlotEdit::Acquire(migration) | SlotEdit::Drop(migration) => {
                shard.server().ownership.publish(migration);
            }
            SlotEdit::Release(migration) => shard.observers.on_slots_leaving(migration.slots),
            _ => {}
        }
    }
    // In a cluster, departed keys are deleted in steps, since clients wait for this replica.
    if shard.config().cluster_group.is_none() {
        shard.db.delete_departed_keys();
    }
    Ok(())
}

/// Holds back one half of a migration between two shards until the other shard has what that half
/// depends on. The two logs arrive at their own pace, and a promotion in between must find the keys
/// on one of the shards.
fn wait_for_other_shard(shard: &Shard, edit: SlotEdit) -> Result<(), WriteError> {
    let (other, sequence) = match edit {
        SlotEdit::Acquire(migration) => (migration.source, migration.source_sequence),
        SlotEdit::Drop(migration) => (migration.target, migration.target_sequence),
        _ => return Ok(()),
    };
    match shard.server().shards.get(other) {
        Some(status) if status.synced_sequence.load(Acquire) >= sequence => Ok(()),
        Some(_) => Err(WriteError::Backpressure),
        None => Err(CommandError::fixed("a migration names a shard that is not there").into()),
    }
}

/// Returns where the shard's log ends once all of it is on disk, and `None` until then. Nothing may
/// be adding records.
pub fn poll_log_end(shard: &mut Shard) -> Result<Option<LogPoint>, CommandError> {
    if shard.needs_reload() {
        return Err(CommandError::fixed("its data has to be loaded again first"));
    }
    shard.db.log_mut().poll_synced_end()
}
