//! A restart or a promotion can find a migration half done. It is then completed or taken back.

use super::ownership::{abort_import, drop_slots, edit_slots, thaw};
use crate::cluster::Role;
use crate::record::{LocalMigration, SlotEdit};
use crate::shard::Shard;

/// Prepares a shard that has just been started. `is_all_synced` tells whether every shard's log has
/// all its records on disk.
pub fn recover_at_start(shard: &mut Shard, is_all_synced: bool) {
    if shard.role.state().role != Role::Off {
        // This fails only if another shard has left a migration in doubt, which forbids them too.
        _ = shard.server().migrations.forbid_local();
    }
    if shard.role.takes_writes() {
        settle_interrupted(shard, is_all_synced);
    }
    shard.publish_progress();
}

/// Takes back a migration that had not committed, and logs what only another shard's log says of
/// this shard's slots.
pub fn settle_interrupted(shard: &mut Shard, is_all_synced: bool) {
    let committed = shard.server().ownership.get();
    let index = shard.index();
    // The copy is whole if a repair has cut only the record that would have acquired it.
    let has_whole_copy = committed.migrations().any(|migration| {
        migration.target == index
            && migration.target_sequence == shard.log().last_sequence() + 1
            && Some(migration.slots) == shard.keyspace().importing_slots()
    });
    let undecided = shard.keyspace().cluster_migrations().undecided();
    // A coordinated migration waits for a map, unless the server has left its cluster.
    let waits_for_map = undecided.is_some() && shard.config().cluster_group.is_some();
    if !has_whole_copy && !waits_for_map {
        abort_import(shard);
        if let Some(migration) = undecided {
            thaw(shard, migration);
        }
    }
    let logged = shard
        .keyspace()
        .slot_ownership()
        .table(shard.config().shards);
    for migration in committed.migrations() {
        let is_own = migration.target == index;
        let differing = logged
            .runs()
            .filter(|(_, owner)| (*owner == index) != is_own);
        for slots in differing.filter_map(|(run, _)| run.overlap(migration.slots)) {
            let migration = LocalMigration { slots, ..migration };
            if is_own {
                tracing::warn!(
                    "shard {index} has lost the records in which slots {slots} came to it"
                );
                edit_slots(shard, SlotEdit::Acquire(migration));
            } else {
                drop_slots(shard, migration, is_all_synced);
            }
        }
    }
    shard.db.delete_departed_keys();
}
