//! The shard as control commands see it.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, SeqCst};

use super::journal::{Journal, Storage, misconf};
use super::waiters::Waiters;
use super::{Commons, Replicas};
use crate::clock::Clock;
use crate::cluster::{
    ClusterMap, ClusterMembership, LeaseGrant, MemberReport, MigrationRoute, MigrationStatus,
    ReplicationStatus, Role, RoleChange, RoleChangeOutcome, RoleState, Topology,
};
use crate::commands::{
    Card, CommandError, Denials, History, Host, Notes, Pause, ProcessStatus, SharedBroker,
    SharedUsers, SlowLog, Stats, Status, SyncHistograms, Users,
};
use crate::config::{Config, Endpoint};
use crate::routing::SlotRange;

/// What only the server around the shard can do.
pub trait Process {
    fn status(&self) -> ProcessStatus;

    /// More would take the file descriptors that the log needs.
    fn connections_max(&self) -> usize;

    fn rewrite_config(&self, config: &Config) -> Result<(), String>;

    fn read_file(&self, path: &Path) -> Result<String, String>;

    fn replace_file(&self, path: &Path, text: &str) -> Result<(), String>;

    /// `None` if too many orders wait already.
    fn order_role(&self, order: RoleChange) -> Option<RoleChangeOutcome>;

    /// Has it stored, some time soon.
    fn keep_map(&self, map: Arc<ClusterMap>);
}

pub struct Surroundings {
    pub index: usize,
    pub commons: Arc<Commons>,
    pub config: Config,
    pub users: Arc<Users>,
    pub clock: Box<dyn Clock>,
    pub process: Box<dyn Process>,
    pub journal: Journal,
    pub stats: Stats,
    pub syncs: SyncHistograms,
    pub notes: Notes,
    pub waiters: Waiters,
    pub run_id: String,
    /// Unix seconds.
    pub started_at: u64,
    pub session_count: usize,
    pub sessions_opened: u64,
    pub last_handover: u64,
    pub standing: RoleState,
    /// `None` outside a group, and until it has been given one.
    pub map: Option<Arc<ClusterMap>>,
    pub has_new_map: bool,
    pub replicas: Replicas,
    /// When its primary last sent something.
    pub upstream_heard_ms: Option<u64>,
    pub pause: Option<Pause>,
    pub is_stopping: bool,
}

const NO_LOG: CommandError =
    CommandError::fixed("ERR nothing is stored under durability memory: see --durability");

impl Surroundings {
    pub fn own_address(&self) -> Endpoint {
        let (host, port) = (self.config.advertised_host.clone(), self.commons.first_port);
        Endpoint { host, port }
    }

    fn users_file(&self) -> &Path {
        self.config.aclfile.as_ref().expect("the command checked")
    }

    /// Takes back the `CONFIG SET`s of a transaction.
    pub fn restore_settings(&mut self, (config, users): (Config, Arc<Users>)) {
        if config.requirepass != self.config.requirepass {
            self.edit_default_password(&config, |latest| latest.restore_default_passwords(&users));
        }
        self.config = config;
        self.share_buffer_limit();
    }

    /// Puts `maxmemory-clients` into force, for all shards.
    pub fn share_buffer_limit(&self) {
        let limit = Some(self.config.client_budget_bytes()).filter(|bytes| *bytes > 0);
        self.commons.buffer_budget.set_limit(limit);
    }

    fn edit_default_password(&self, config: &Config, edit: impl FnOnce(&mut Users)) {
        let edited = self.commons.users.edit(config, |users| {
            edit(users);
            Ok(())
        });
        // It takes another client's change to the default user, at the same moment.
        if let Err(cause) = edited {
            tracing::warn!("the default user keeps its password: {cause}");
        }
    }

    pub fn lease_remaining_ms(&self) -> u64 {
        self.commons.lease.remaining_ms(self.clock.elapsed_ms())
    }

    /// A follower may hold a file open besides its socket.
    pub fn has_descriptor_beside(&self, sessions: usize) -> bool {
        sessions + self.journal.all_follower_count() < self.process.connections_max()
    }
}

impl Host for Surroundings {
    fn now_micros(&self) -> u64 {
        self.clock.now_micros()
    }

    fn config(&self) -> &Config {
        &self.config
    }

    fn set_config(&mut self, config: Config) {
        if config.requirepass != self.config.requirepass {
            self.edit_default_password(&config, |users| {
                users.require_password(config.requirepass.as_deref())
            });
        }
        self.config = config;
        self.share_buffer_limit();
    }

    fn read_users_file(&self) -> Result<String, String> {
        self.process.read_file(self.users_file())
    }

    fn write_users_file(&self, text: &str) -> Result<(), String> {
        self.process.replace_file(self.users_file(), text)
    }

    fn users(&self) -> &Users {
        &self.users
    }

    fn shared_users(&self) -> &SharedUsers {
        &self.commons.users
    }

    fn slow_log(&self) -> &SlowLog {
        &self.commons.slow_log
    }

    fn sync_histograms(&self) -> &SyncHistograms {
        &self.syncs
    }

    fn denials(&self) -> &Denials {
        &self.commons.denials
    }

    fn rewrite_config(&mut self) -> Result<(), String> {
        self.process.rewrite_config(&self.config)
    }

    fn reset_stats(&mut self) {
        self.stats = Stats::default();
    }

    fn elapsed_ms(&self) -> u64 {
        self.clock.elapsed_ms()
    }

    fn status(&self) -> Status {
        let saved_at = self
            .journal
            .storage
            .as_ref()
            .and_then(|storage| storage.checkpoints.saved_at())
            // A time that a wrong clock gave would hide every later save from those who poll for one.
            .filter(|seconds| *seconds <= self.clock.now_ms() / 1000);
        Status {
            shard: self.index,
            run_id: self.run_id.clone(),
            uptime_ms: self.clock.elapsed_ms(),
            connected_clients: self.session_count,
            blocked_clients: self.waiters.len(),
            is_ready: !self.is_stopping && self.standing.loading_since_ms.is_none(),
            last_sequence: self.journal.last_sequence(),
            last_save: saved_at.unwrap_or(self.started_at),
            stats: self.stats,
            log: self.journal.status(),
        }
    }

    fn process_status(&self) -> ProcessStatus {
        self.process.status()
    }

    fn sync(&mut self, sequence: u64) -> Result<bool, CommandError> {
        let Storage { log, .. } = self.journal.storage.as_mut().ok_or(NO_LOG)?;
        if log.synced().sequence() >= sequence {
            return Ok(true);
        }
        log.request_sync(sequence);
        log.failure().map_or(Ok(false), |cause| Err(misconf(cause)))
    }

    fn request_snapshot(&mut self) -> Result<u64, CommandError> {
        let sequence = self.journal.last_sequence();
        let Storage {
            log, checkpoints, ..
        } = self.journal.storage.as_mut().ok_or(NO_LOG)?;
        if let Some(cause) = log.unwritable_cause() {
            return Err(misconf(cause));
        }
        checkpoints.request(sequence, &*self.clock);
        Ok(sequence)
    }

    fn has_snapshot(&self, sequence: u64) -> Result<bool, CommandError> {
        let Storage { checkpoints, .. } = self.journal.storage.as_ref().ok_or(NO_LOG)?;
        let is_there = checkpoints.snapshot_sequence() >= sequence;
        match checkpoints
            .failure()
            .filter(|_| !is_there && !checkpoints.is_saving())
        {
            Some(cause) => Err(CommandError::new(format!(
                "ERR the snapshot failed: {cause}"
            ))),
            None => Ok(is_there),
        }
    }

    fn history(&self) -> Option<&dyn History> {
        Some(self.journal.storage.as_ref()?)
    }

    fn has_room_for_a_follower(&self) -> bool {
        self.has_descriptor_beside(self.commons.session_count.load(Relaxed))
    }

    fn notes(&mut self) -> &mut Notes {
        &mut self.notes
    }

    fn broker(&self) -> &SharedBroker {
        &self.commons.broker
    }

    fn topology(&self) -> Topology {
        self.describe_nodes()
    }

    fn map(&self) -> Option<&ClusterMap> {
        self.map.as_deref()
    }

    fn take_map(&mut self, map: Arc<ClusterMap>) {
        let version = map.identity.map_or(0, |_| map.version);
        (self.commons.seats[self.index].agreed_version).store(version, SeqCst);
        // A stored map is trusted at the next start, so every shard must have accepted it.
        if self.commons.agreed_version() >= version {
            self.process.keep_map(map.clone());
        }
        (self.map, self.has_new_map) = (Some(map), true);
    }

    fn order_move(&mut self, slots: SlotRange, to: usize) -> Result<(), String> {
        self.commons.order_move(slots, to, self.elapsed_ms())
    }

    fn order_transfer(&mut self, id: u64, route: &MigrationRoute) {
        self.commons.order_transfer(id, route, self.elapsed_ms());
    }

    fn shard(&self) -> usize {
        self.index
    }

    fn move_status(&self) -> Option<MigrationStatus> {
        self.commons.move_status()
    }

    fn last_handover(&self) -> u64 {
        self.last_handover
    }

    fn role(&self) -> &Role {
        &self.standing.role
    }

    fn replication(&self) -> ReplicationStatus {
        let now_ms = self.elapsed_ms();
        ReplicationStatus {
            role_state: self.standing.clone(),
            replicas: self.replicas.status(now_ms),
            committed: self.replicas.committed,
            lease_remaining_ms: self.lease_remaining_ms(),
            silent_ms: self.upstream_heard_ms.map(|heard_ms| now_ms - heard_ms),
        }
    }

    fn replicas_holding(&self, sequence: u64) -> usize {
        self.replicas.holding(sequence)
    }

    fn order_role(&mut self, order: RoleChange) -> Result<RoleChangeOutcome, CommandError> {
        let busy = CommandError::fixed("ERR too many changes of role are waiting");
        self.process.order_role(order).ok_or(busy)
    }

    fn report(&self) -> MemberReport {
        let (seats, standing) = (&self.commons.seats, &self.standing);
        let storage = self.journal.storage.as_ref();
        MemberReport {
            run_id: self.run_id.clone(),
            elapsed_ms: self.elapsed_ms(),
            epoch: standing.epoch,
            role: standing.role.clone(),
            lineage: storage.map(|storage| storage.log.dir().manifest().lineage()),
            synced: (seats.iter().map(|it| it.synced_sequence.load(Acquire))).collect(),
            is_loading: standing.loading_since_ms.is_some(),
            is_in_sync: standing.is_in_sync,
            is_link_up: standing.is_link_up,
            has_failed_log: seats.iter().any(|seat| seat.has_failed_log.load(Relaxed)),
            needs_lease: self.config.primary_lease,
            membership: self
                .config
                .cluster_group
                .clone()
                .map(|group| ClusterMembership {
                    group,
                    identity: self.map().and_then(|map| map.identity),
                    version: self.map().map_or(0, |map| map.version),
                    agreed_version: self.commons.agreed_version(),
                    last_migration_id: (seats.iter().map(|it| it.last_transfer.load(Relaxed)))
                        .fold(0, u64::max),
                }),
        }
    }

    fn take_grant(&mut self, grant: &LeaseGrant) -> bool {
        let is_ours = self.standing.role == Role::Primary
            && (grant.epoch, &grant.run_id) == (self.standing.epoch, &self.run_id);
        if is_ours {
            self.commons.lease.add_grant(grant, self.elapsed_ms());
        }
        is_ours
    }

    fn kill_scripts(&self) -> bool {
        let seats = self.commons.seats.iter();
        seats.filter(|seat| seat.kill_switch.kill()).count() > 0
    }

    fn unblock(&mut self, client_id: u64, error: Option<CommandError>) -> bool {
        let Some(mut waiter) = self.waiters.take(client_id) else {
            return false;
        };
        match error {
            Some(error) => waiter.session.reply.error(error.text()),
            None => waiter.block.write_timeout(&mut waiter.session.reply),
        }
        self.waiters.answer(waiter);
        true
    }

    fn cards(&self) -> Vec<Card> {
        let mut cards = Vec::from_iter(self.commons.seats.iter().flat_map(|it| it.roster.cards()));
        cards.sort_by_key(|card| card.id);
        cards
    }

    fn card(&self, client_id: u64) -> Option<Card> {
        self.commons.roster_of(client_id).card(client_id)
    }

    fn disconnect(&self, client_id: u64) {
        self.commons.roster_of(client_id).disconnect(client_id);
    }

    fn pause(&mut self) -> &mut Option<Pause> {
        &mut self.pause
    }

    fn shut_down(&mut self) {
        self.is_stopping = true;
        self.waiters.wake_all();
    }
}
