//! A shard's routes tell which shard runs a request, or to which server its client must turn.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use super::context::ShardContext;
use crate::cluster::{ClusterMap, MissingSlots};
use crate::commands::{CommandError, Result};
use crate::config::Endpoint;
use crate::routing::{SlotRange, SlotTable};
use crate::store::Keyspace;

pub const NO_MAP: CommandError =
    CommandError::fixed("CLUSTERDOWN This server has no map yet. It waits for the coordinators");
const UNCONFIRMED_MAP: CommandError = CommandError::fixed(
    "CLUSTERDOWN This server has only the map of its backup. It waits for the coordinators",
);
/// The owner of a slot that no shard of this server can serve just now.
const NOBODY: usize = u8::MAX as usize;
/// A request for a frozen slot waits this long before it gets `TRYAGAIN`. A migration between
/// groups has usually committed by then, and not every client tries again.
const FROZEN_WAIT_MS: u64 = 250;

/// A shard's own copy of the slot table, and the cluster's map.
///
/// The table can lag, but never for the slots that the shard serves: those are paused before they
/// leave, and the shard itself publishes those that arrive.
pub struct Routes {
    table: SlotTable,
    epoch: u64,
    /// The slots whose migration to another shard of this server is committing.
    paused: Option<SlotRange>,
    /// This is `None` outside a cluster, and until the server has been given a map.
    map: Option<Arc<ClusterMap>>,
    /// Whether the map has come from a backup, and so may give the shard slots that have left since.
    is_map_unconfirmed: bool,
    /// The slots that the map gives to this shard, and whose keys its log does not hold.
    missing: Vec<MissingSlots>,
    /// When the table was last rebuilt from the map and the log, on the monotonic clock.
    rebuilt_ms: u64,
    /// Whether the table has been rebuilt since the log was last brought in line with the map.
    is_rebuilt: bool,
}

/// The place where a request for some slot can run.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum SlotRoute {
    Here,
    /// The slot is changing hands, so the request must wait.
    Paused,
    OtherShard,
}

impl Routes {
    pub(super) fn new(context: &ShardContext) -> Self {
        let (table, epoch) = context.server().ownership.table();
        Self {
            table,
            epoch,
            paused: None,
            map: None,
            is_map_unconfirmed: false,
            missing: Vec::new(),
            rebuilt_ms: 0,
            is_rebuilt: false,
        }
    }

    /// Starts again from the server's table, after the shard's data has been replaced.
    pub(super) fn reset(&mut self, context: &mut ShardContext, keyspace: &Keyspace) {
        *self = Self {
            map: self.map.take(),
            is_map_unconfirmed: self.is_map_unconfirmed,
            ..Self::new(context)
        };
        self.rebuild(context, keyspace);
    }

    /// Returns the shard that answers for a slot. Any shard can redirect to another group.
    #[inline]
    pub fn owner(&self, context: &ShardContext, slot: u16) -> usize {
        match self.table.owner(slot) {
            NOBODY => context.index(),
            owner => owner,
        }
    }

    /// Takes the server's table if other shards have committed a migration.
    #[inline]
    pub(super) fn update(&mut self, context: &mut ShardContext, keyspace: &Keyspace) {
        if context.server().ownership.epoch() != self.epoch {
            (self.table, self.epoch) = context.server().ownership.table();
            self.rebuild(context, keyspace);
        }
    }

    /// In a cluster, rebuilds the table. The shard serves the slots that the map gives it and that
    /// its own log does not withhold, since either can be the newer.
    pub(super) fn rebuild(&mut self, context: &mut ShardContext, keyspace: &Keyspace) {
        let migrations = keyspace.cluster_migrations();
        let status = context.status();
        status
            .last_migration_id
            .store(migrations.last_id(), Relaxed);
        let is_undecided = migrations.undecided().is_some();
        status.has_undecided_migration.store(is_undecided, SeqCst);
        let Some(name) = &context.config().cluster_group else {
            return;
        };
        let mut table = SlotTable::new(1);
        table.assign(SlotRange::ALL, NOBODY);
        if let Some(group) = self.confirmed_map().and_then(|map| map.group(name)) {
            for (shard, runs) in group.shards.iter().enumerate() {
                for slots in runs {
                    table.assign(*slots, shard);
                }
            }
        }
        self.missing = self.find_missing(context, keyspace, name);
        let reason = self.missing.first().map(|missing| missing.describe(name));
        *status.missing_slots.lock().expect("no holder panics") = reason;
        let released = migrations.released.iter().copied();
        let withheld = released
            .chain(self.missing.iter().map(|missing| missing.slots))
            .chain(migrations.frozen_slots())
            .chain(keyspace.importing_slots());
        for slots in withheld.flat_map(|slots| self.mapped_part_of(context, slots)) {
            table.assign(slots, NOBODY);
        }
        if let Some(slots) = self.undecided_slots(keyspace) {
            table.assign(slots, NOBODY);
        }
        self.table = table;
        self.is_rebuilt = true;
        self.rebuilt_ms = context.elapsed_ms();
        context.retry_stalled_requests();
    }

    fn find_missing(
        &self,
        context: &ShardContext,
        keyspace: &Keyspace,
        group: &str,
    ) -> Vec<MissingSlots> {
        let Some(map) = self.confirmed_map() else {
            return Vec::new();
        };
        let migrations = keyspace.cluster_migrations();
        let id = migrations.last_id();
        let mut missing = map.history.arrivals_after(group, context.index(), id);
        // Until both the map and the log have the last decision, either can be the newer.
        if migrations.undecided().is_none() && map.has_decided(id) {
            let released = migrations.released.iter();
            let returned = released.flat_map(|slots| self.mapped_part_of(context, *slots));
            missing.extend(returned.map(|slots| MissingSlots {
                slots,
                id,
                time: None,
            }));
        }
        missing
    }

    /// Returns the slots that the map gives to this shard, and whose keys its log does not hold.
    pub fn missing_slots(&self) -> &[MissingSlots] {
        &self.missing
    }

    /// Returns whether the map shows a migration to or from this shard that its log does not hold.
    pub fn is_log_behind(&self, context: &ShardContext, keyspace: &Keyspace) -> bool {
        let group = context.config().cluster_group.as_ref();
        let last_id =
            |(map, group): (&Arc<ClusterMap>, &String)| map.history.last_id(group, context.index());
        let mapped_id = self.confirmed_map().zip(group).map_or(0, last_id);
        !self.missing.is_empty() || mapped_id > keyspace.cluster_migrations().last_id()
    }

    /// Returns whether the table has been rebuilt since the last call.
    #[inline]
    pub fn take_rebuilt(&mut self) -> bool {
        std::mem::take(&mut self.is_rebuilt)
    }

    pub fn map(&self) -> Option<&Arc<ClusterMap>> {
        self.map.as_ref()
    }

    /// Returns the map, unless the shard waits for coordinators to confirm or replace it.
    pub fn confirmed_map(&self) -> Option<&Arc<ClusterMap>> {
        self.map().filter(|_| !self.is_map_unconfirmed)
    }

    /// Takes a map that has passed all checks. The table must be rebuilt afterwards. No slot is
    /// served by a map that `is_unconfirmed`.
    pub(super) fn set_map(
        &mut self,
        context: &ShardContext,
        map: Arc<ClusterMap>,
        is_unconfirmed: bool,
    ) {
        self.is_map_unconfirmed = is_unconfirmed;
        let is_agreed = map.identity.is_some() && !is_unconfirmed;
        let version = if is_agreed { map.version } else { 0 };
        context.status().agreed_version.store(version, SeqCst);
        *context
            .status()
            .map_version
            .lock()
            .expect("no holder panics") = Some((map.identity, map.version));
        // A stored map is trusted at the next start, so every shard must have accepted it.
        if !is_unconfirmed && context.server().agreed_version() >= version {
            context.process().store_map(map.clone());
        }
        self.map = Some(map);
    }

    /// Returns the runs within `slots` that the map gives to this shard.
    pub fn mapped_part_of(&self, context: &ShardContext, slots: SlotRange) -> Vec<SlotRange> {
        let name = context.config().cluster_group.as_ref();
        let group = self.map().zip(name).and_then(|(map, name)| map.group(name));
        let runs = group
            .iter()
            .flat_map(|group| &group.shards[context.index()]);
        runs.filter_map(|run| run.overlap(slots)).collect()
    }

    /// Returns the address under which the map would list this server.
    pub fn mapped_address(&self, context: &ShardContext) -> Endpoint {
        let holder = self.map().and_then(|map| map.holder.clone());
        holder.unwrap_or_else(|| context.own_address())
    }

    /// Whether the map has committed or cancelled the migration with this id.
    pub fn has_decided(&self, migration_id: u64) -> bool {
        let map = self.confirmed_map();
        map.is_some_and(|map| map.has_decided(migration_id))
    }

    /// Returns the slots that are frozen or sealed while the map does not say where they belong.
    fn undecided_slots(&self, keyspace: &Keyspace) -> Option<SlotRange> {
        let open = keyspace.cluster_migrations().undecided()?;
        (!self.has_decided(open.id)).then_some(open.slots)
    }

    /// Fails with a redirection if the slot belongs to another group.
    pub fn check_group_has(&self, context: &ShardContext, slot: u16) -> Result {
        let Some(own) = &context.config().cluster_group else {
            return Ok(());
        };
        if self.is_map_unconfirmed {
            return Err(UNCONFIRMED_MAP);
        }
        match self.map().ok_or(NO_MAP)?.owner(slot) {
            (group, _) if group.name == *own => Ok(()),
            (group, shard) => Err(CommandError::moved(
                slot,
                &group.address.for_shard(shard, group.shards.len()),
            )),
        }
    }

    #[inline]
    pub fn paused_slots(&self) -> Option<SlotRange> {
        self.paused
    }

    /// Makes the requests for `slots` wait, or with `None` ends that.
    pub fn set_paused_slots(&mut self, slots: Option<SlotRange>) {
        self.paused = slots;
    }

    /// Returns where a request for `slot` can run. The error is the client's redirection.
    #[inline]
    pub(super) fn route(
        &self,
        context: &ShardContext,
        keyspace: &Keyspace,
        slot: u16,
    ) -> Result<SlotRoute> {
        match self.table.owner(slot) {
            NOBODY => self.route_unserved(context, keyspace, slot),
            owner if owner != context.index() => Ok(SlotRoute::OtherShard),
            _ if self.paused.is_some_and(|paused| paused.contains(slot)) => Ok(SlotRoute::Paused),
            _ => Ok(SlotRoute::Here),
        }
    }

    #[cold]
    fn route_unserved(
        &self,
        context: &ShardContext,
        keyspace: &Keyspace,
        slot: u16,
    ) -> Result<SlotRoute> {
        let undecided = self.undecided_slots(keyspace);
        if !undecided.is_some_and(|slots| slots.contains(slot)) {
            self.check_group_has(context, slot)?;
        }
        // A replica's log can be behind the map for a moment, without any fault.
        if let Some(missing) = self.missing.iter().find(|it| it.slots.contains(slot))
            && let Some((map, group)) = self.map().zip(context.config().cluster_group.as_ref())
            && !map.history.is_loss_accepted(group, context.index())
            && context.status().takes_writes.load(Relaxed)
        {
            let reason = missing.describe(group);
            return Err(CommandError::new(format!("CLUSTERDOWN The {reason}")));
        }
        if context.elapsed_ms() - self.rebuilt_ms < FROZEN_WAIT_MS {
            return Ok(SlotRoute::Paused);
        }
        Err(CommandError::fixed(
            "TRYAGAIN The slot is being handed over. Nothing ran",
        ))
    }
}
