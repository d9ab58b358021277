//! The source of a migration captures the last writes to its slots, stops serving them, and finally
//! drops them.

use super::ownership::edit_slots_with;
use crate::commands::MigratedFillClaims;
use crate::record::{ClusterMigration, OpBuffer, SlotEdit};
use crate::routing::SlotRange;
use crate::shard::{ChangeCapture, IssuedTokens, Shard, WriteError};

/// What the source of a local migration passes on about its paused slots, besides their keys.
pub struct PausedSlots {
    pub slots: SlotRange,
    pub source: usize,
    /// The source's last record, after which nothing has touched the slots.
    pub sequence: u64,
    pub tokens: IssuedTokens,
    /// The target takes these claims when it commits the migration.
    pub fill_claims: Option<MigratedFillClaims>,
}

/// Begins to capture the writes to `slots`. Without a log, the capture also scans the existing keys.
pub fn start_capture(shard: &mut Shard, slots: SlotRange) {
    let scans_keys = shard.log().data_dir().is_none();
    shard.observers.capture = Some(Box::new(ChangeCapture::new(slots, scans_keys)));
}

/// Adds the next few existing keys to the capture. Returns whether more keys remain.
pub fn scan_into_capture(shard: &mut Shard) -> bool {
    let capture = shard.observers.capture.as_mut();
    let capture = capture.expect("the capture has been started");
    capture.scan_more(shard.db.keyspace())
}

/// Takes the captured ops, and wakes the writers that were waiting because the capture was full.
pub fn drain_capture(shard: &mut Shard) -> OpBuffer {
    let capture = shard.observers.capture.as_mut();
    let capture = capture.expect("the capture has been started");
    if capture.is_full() {
        shard.context.retry_stalled_requests();
    }
    capture.take_ops()
}

/// Pauses the slots of a local migration. From now on nothing touches their keys on this shard, and
/// their requests wait.
pub fn pause_slots(shard: &mut Shard, slots: SlotRange) -> PausedSlots {
    shard.routes.set_paused_slots(Some(slots));
    shard.observers.on_slots_leaving(slots);
    PausedSlots {
        slots,
        source: shard.index(),
        sequence: shard.log().last_sequence(),
        tokens: shard.db.issued_tokens(),
        fill_claims: Some(shard.db.fills_mut().take_slots(slots)),
    }
}

/// Freezes the slots of a coordinated migration. Returns the record from which on nothing touches
/// their keys, on any server that has it. `resume_at` tells change feeds where the slots go on.
pub fn freeze_slots(
    shard: &mut Shard,
    migration: ClusterMigration,
    resume_at: &str,
) -> Result<(u64, IssuedTokens), WriteError> {
    shard.db.check_writable()?;
    let sequence = edit_slots_with(shard, resume_at.as_bytes(), SlotEdit::Freeze(migration));
    shard.observers.on_slots_leaving(migration.slots);
    // A claim on a cache fill is not stored data, and ends here as it would in a failover.
    drop(shard.db.fills_mut().take_slots(migration.slots));
    Ok((sequence, shard.db.issued_tokens()))
}

/// Stops the capture, and ends the pause.
pub fn end_export(shard: &mut Shard) {
    shard.update_routes();
    shard.observers.capture = None;
    shard.routes.set_paused_slots(None);
    shard.context.retry_stalled_requests();
}

/// Returns the name of a record for the whole cluster, as `<group>/<cursor>`. The name is empty
/// without a log.
pub fn cluster_cursor(shard: &Shard, sequence: u64) -> String {
    let group = shard.config().cluster_group.as_ref();
    match group.zip(shard.log().history()) {
        Some((group, history)) => format!("{group}/{}", history.cursor(sequence)),
        None => String::new(),
    }
}
