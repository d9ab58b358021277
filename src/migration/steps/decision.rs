//! Coordinators commit or cancel a migration by a new map. Each end then logs what the map says.

use super::ownership::{abort_import, edit_slots, edit_slots_with};
use crate::record::{ClusterMigration, SlotEdit};
use crate::shard::Shard;
use crate::store::KeyCounts;

/// Logs what the map has decided, if the map or the log has changed. `leaving` counts the frozen
/// keys, if that is known.
#[inline]
pub fn follow_decision(shard: &mut Shard, leaving: KeyCounts) {
    if shard.role.takes_writes()
        && shard.routes.take_rebuilt()
        && let Some(latest) = shard.keyspace().cluster_migrations().latest
        && shard.routes.has_decided(latest.id)
    {
        log_decision(shard, latest, leaving);
    }
}

/// The map may be many migrations ahead. But no later one can have taken slots to or from this shard
/// without a later record in its log, so the map gives it either all of these slots or none. After a
/// restore that record can be missing, and `catch_up` then puts the slots right.
#[cold]
fn log_decision(shard: &mut Shard, latest: ClusterMigration, leaving: KeyCounts) {
    let migrations = shard.keyspace().cluster_migrations();
    let mapped_part_of = |shard: &Shard, slots| shard.routes.mapped_part_of(&shard.context, slots);
    let is_own = !mapped_part_of(shard, latest.slots).is_empty();
    match (migrations.frozen.clone(), migrations.imported) {
        (Some((frozen, _)), _) if is_own => edit_slots(shard, SlotEdit::Thaw(frozen)),
        (Some((frozen, resume_at)), _) => {
            edit_slots_with(shard, &resume_at, SlotEdit::Release(frozen));
            shard.db.set_hidden_keys(leaving);
        }
        (None, Some(imported)) if is_own => edit_slots(shard, SlotEdit::Admit(imported)),
        (None, Some(_)) => abort_import(shard),
        (None, None) => {}
    }
}
