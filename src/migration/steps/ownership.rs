//! Both ends of a migration record its stages as edits of slot ownership.

use crate::cluster::{MigrationRoute, MigrationSide};
use crate::record::{ClusterMigration, LocalMigration, Op, OpBuffer, SlotEdit};
use crate::shard::{Logging, Origin, Shard};

/// Commits an edit that follows from another record, and so cannot be refused. If the log has no
/// room, the edit is logged ahead of the next record.
pub fn edit_slots(shard: &mut Shard, edit: SlotEdit) {
    edit_slots_with(shard, b"", edit);
}

/// Commits an edit that cannot be refused, with a `note` for change feeds in place of the op's key.
/// Returns the sequence number that the record has, or will have once the log has room.
pub fn edit_slots_with(shard: &mut Shard, note: &[u8], edit: SlotEdit) -> u64 {
    let sequence = shard.commit_deferrable(&[Op::of_shard(note, edit)]);
    shard.note_slot_edit(edit, sequence);
    sequence
}

/// Drops the slots that have migrated to another shard of this server.
///
/// Unless the target's record `is_durable`, the keys go from memory only. The target then takes no
/// writes, so both logs hold the same keys, and the next start decides which shard owns them.
pub fn drop_slots(shard: &mut Shard, migration: LocalMigration, is_durable: bool) {
    let edit = SlotEdit::Drop(migration);
    if is_durable {
        return edit_slots(shard, edit);
    }
    shard.server().migrations.note_doubt();
    let mut ops = OpBuffer::default();
    ops.push(&Op::of_shard(b"", edit));
    let applied = shard.commit(Origin::Internal(Logging::Skipped), ops.bytes());
    assert!(applied.is_ok(), "an unlogged write needs no room");
}

/// Removes the keys of an import that will not be completed, if there is one.
pub fn abort_import(shard: &mut Shard) {
    if let Some(slots) = shard.keyspace().importing_slots() {
        edit_slots(shard, SlotEdit::AbortImport(slots));
    }
}

/// Serves frozen slots again. No coordinator may have been told that the migration can commit.
pub fn thaw(shard: &mut Shard, migration: ClusterMigration) {
    let undecided = shard.keyspace().cluster_migrations().undecided();
    if shard.role.takes_writes() && undecided == Some(migration) {
        edit_slots(shard, SlotEdit::Thaw(migration));
    }
}

/// Returns the route of a migration that is running according to this shard's map, and that has
/// this shard on the given `side`.
pub fn running_route(
    shard: &Shard,
    id: u64,
    side: fn(&MigrationRoute) -> &MigrationSide,
) -> Result<MigrationRoute, String> {
    if !shard.role.takes_writes() {
        return Err("this server is not a primary".into());
    }
    if shard.routes.is_log_behind(&shard.context, shard.keyspace()) {
        return Err("this shard's data is from before an earlier migration".into());
    }
    let is_own = |side: &MigrationSide| {
        Some(&side.group) == shard.config().cluster_group.as_ref() && side.shard == shard.index()
    };
    match shard.routes.map().and_then(|map| map.route_of(id)) {
        Some(route) if is_own(side(route)) => Ok(route.clone()),
        _ => Err(format!(
            "this shard's map gives it no such part in migration {id}"
        )),
    }
}
