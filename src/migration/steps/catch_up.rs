//! A primary whose log is older than the cluster's map, as after a restore, catches up here.
//!
//! It removes its stale copies of the slots that have left. If slots have come to it meanwhile, it
//! changes nothing until an operator accepts the loss of their keys, and then takes them as empty.

use std::collections::VecDeque;

use super::ownership::edit_slots;
use crate::record::{ClusterMigration, SlotEdit};
use crate::routing::SlotRange;
use crate::shard::Shard;

/// `CatchUp` logs the edits one at a time, so that the keys of each are freed in steps. Only the last
/// edit ends the lag, so a restart or a failover in between starts again.
#[derive(Default)]
pub struct CatchUp {
    /// The shard's counts of reloads and demotions, and the map's version, when `edits` was planned.
    planned_for: Option<(u32, u32, u64)>,
    edits: VecDeque<SlotEdit>,
}

impl CatchUp {
    /// Logs the next edit if one is due, and returns whether it has.
    #[inline]
    pub fn step(&mut self, shard: &mut Shard) -> bool {
        let Some(map) = shard.routes.confirmed_map() else {
            return false;
        };
        let keyspace = shard.keyspace();
        if !shard.role.takes_writes()
            || keyspace.has_deferred_deletes()
            || keyspace.cluster_migrations().undecided().is_some()
        {
            return false;
        }
        let state = (shard.reloads(), shard.role.demotions(), map.version);
        if self.planned_for.replace(state) != Some(state) {
            self.edits = plan(shard).unwrap_or_default();
        }
        let edit = self.edits.pop_front();
        edit.map(|edit| edit_slots(shard, edit)).is_some()
    }
}

/// Returns `None` if the log is up to date, or if it must wait for an operator.
#[cold]
fn plan(shard: &Shard) -> Option<VecDeque<SlotEdit>> {
    let (routes, index) = (&shard.routes, shard.index());
    if !routes.is_log_behind(&shard.context, shard.keyspace()) {
        return None;
    }
    let history = &routes.map()?.history;
    let group = shard.config().cluster_group.as_ref()?;
    let missing = routes.missing_slots();
    if let Some(refused) = missing.first()
        && !history.is_loss_accepted(group, index)
    {
        tracing::error!("shard {index}: {}", refused.describe(group));
        return None;
    }
    tracing::warn!(
        "the data of shard {index} is from before a migration, so the shard removes its keys of the \
         slots that have migrated"
    );
    let logged_id = shard.keyspace().cluster_migrations().last_id();
    let id = history.last_id(group, index).max(logged_id);
    let mut foreign = vec![SlotRange::ALL];
    for own in routes.mapped_part_of(&shard.context, SlotRange::ALL) {
        let rest = foreign.iter().flat_map(|slots| slots.without(own));
        foreign = rest.flatten().collect();
    }
    let lost = missing.iter().map(|missing| missing.slots);
    let removals = foreign.into_iter().chain(lost.clone());
    let admissions = lost.map(|slots| SlotEdit::Admit(ClusterMigration { id, slots }));
    // Without a freeze, this edit only records the id.
    let slots = SlotRange::ALL;
    let last = SlotEdit::Thaw(ClusterMigration { id, slots });
    let edits = removals.map(SlotEdit::AbortImport).chain(admissions);
    Some(edits.chain([last]).collect())
}
