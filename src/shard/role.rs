//! The server's role in replication decides whether a shard takes writes, and in a managed group
//! also what it may show.
//!
//! The `replication` module changes the role and runs the links. The request path only reads the
//! state that is kept here.

use super::context::ShardContext;
use super::db::ShardLog;
use crate::cluster::{
    Acknowledgement, Availability, AwakeClock, BackupSet, ClosedTimestampTracker, CommitRules,
    MemberId, OutageTimer, Quorum, QuorumHealth, ReplicaSet, ReplicationStatus, Role, RoleState,
    ShardHealth,
};
use crate::commands::CommandError;

pub(super) const READ_ONLY: CommandError =
    CommandError::fixed("READONLY You can't write against a read only replica.");
const TOO_FEW_REPLICAS: CommandError =
    CommandError::fixed("NOREPLICAS Not enough good replicas to write.");

/// Commands wait this long for replicas to connect, which takes a moment after each promotion.
const GRACE_MS: u64 = 1000;
/// In a group of two, commands wait until the primary has had the time to drop its replica.
const GRACE_MS_ALONE: u64 = 4000;
/// A change of the primary holds commands for no longer than this.
const HOLD_MS_MAX: u64 = 2000;
const HEALTH_INTERVAL_MS: u64 = 20;
/// For this long after a client has waited for a number of replicas, more such waits are expected.
const WAITS_EXPECTED_MS: u64 = 1000;

/// One shard's view of its role, and of the replicas or the primary at the other end.
pub struct ShardRole {
    state: RoleState,
    replicas: ReplicaSet,
    pub backups: BackupSet,
    pub closed_timestamps: ClosedTimestampTracker,
    /// When the shard last began or ceased to take writes, on the awake clock.
    changed_awake_ms: u64,
    /// This is set on the primary of a managed group.
    quorum: Option<Box<Quorum>>,
    /// The version of the shared quorum settings that `quorum` has.
    quorum_version: Option<u64>,
    /// When the primary last sent something, on the monotonic clock and on the awake clock.
    primary_heard_ms: Option<(u64, u64)>,
    /// Whether a primary has told this replica its commit point, since its data was loaded and since
    /// it was last a primary itself.
    knows_commit_point: bool,
    /// When this replica last renewed a primary's lease, or else when the shard started.
    lease_renewed_ms: u64,
    demotions: u32,
    awake: AwakeClock,
    outage: OutageTimer,
    availability: Availability,
    /// Until when a change of the primary holds commands, on the awake clock.
    hold_until_ms: u64,
    /// The commit point when the outage timer last looked at it.
    observed_committed: u64,
    /// The last synced record, and since when a sync has been running without raising it.
    sync_wait: Option<(u64, u64)>,
    next_health_ms: u64,
    /// Until when clients are expected to wait for a number of replicas that they name.
    waits_expected_until_ms: u64,
}

/// These methods describe the role.
impl ShardRole {
    pub(super) fn new(state: RoleState, now_ms: u64) -> Self {
        Self {
            state,
            replicas: ReplicaSet::default(),
            backups: BackupSet::default(),
            closed_timestamps: ClosedTimestampTracker::default(),
            changed_awake_ms: 0,
            quorum: None,
            quorum_version: None,
            primary_heard_ms: None,
            knows_commit_point: false,
            lease_renewed_ms: now_ms,
            demotions: 0,
            awake: AwakeClock::default(),
            outage: OutageTimer::default(),
            availability: Availability::Available,
            hold_until_ms: 0,
            observed_committed: 0,
            sync_wait: None,
            next_health_ms: 0,
            waits_expected_until_ms: 0,
        }
    }

    #[inline]
    pub fn state(&self) -> &RoleState {
        &self.state
    }

    #[inline]
    pub fn takes_writes(&self) -> bool {
        self.state.role.takes_writes()
    }

    #[inline]
    pub fn is_managed(&self) -> bool {
        self.state.is_managed
    }

    /// Returns for how long the shard has taken writes, or for how long it has taken none.
    pub fn age_ms(&self) -> u64 {
        self.awake.ms() - self.changed_awake_ms
    }

    /// Returns how often the shard has ceased to be a primary.
    pub fn demotions(&self) -> u32 {
        self.demotions
    }

    pub fn replicas(&self) -> &ReplicaSet {
        &self.replicas
    }

    pub fn replicas_mut(&mut self) -> &mut ReplicaSet {
        &mut self.replicas
    }

    /// Returns the group's commit rules, once the server has had an assignment.
    #[inline]
    pub fn rules(&self) -> Option<&CommitRules> {
        match &self.quorum {
            Some(quorum) => Some(quorum.rules()),
            None => Some(&self.state.assignment.as_ref()?.rules),
        }
    }

    /// Returns whether the shard shows only what enough members of its group have on disk.
    #[inline]
    pub fn waits_for_replicas(&self) -> bool {
        self.is_managed() && self.rules().is_none_or(|rules| rules.waits_for_replicas)
    }

    /// Returns whether the shard is in a managed group in which another member should have its data.
    #[inline]
    pub fn has_peers(&self) -> bool {
        self.waits_for_replicas() || (self.is_managed() && !self.takes_writes())
    }

    /// Returns whether no reply is likely to wait for this replica, because others are ahead of it.
    pub fn is_surplus(&self, member: MemberId, now_ms: u64) -> bool {
        let is_surplus = |quorum: &Quorum| quorum.is_surplus(member, &self.replicas);
        self.waits_for_replicas()
            && now_ms >= self.waits_expected_until_ms
            && self.quorum.as_deref().is_some_and(is_surplus)
    }

    /// Notes that a client waits for a number of replicas that it has named.
    pub fn note_wait_for_replicas(&mut self, now_ms: u64) {
        self.waits_expected_until_ms = now_ms + WAITS_EXPECTED_MS;
    }

    /// Returns the last record that the group lets this shard show.
    pub(super) fn commit_point(&self, log: &ShardLog) -> u64 {
        if !self.waits_for_replicas() {
            return u64::MAX;
        }
        let committed = self.replicas.committed();
        let shown = |quorum: &Quorum| {
            quorum.shown_sequence(committed, log.last_visible_write(), log.last_sequence())
        };
        committed.max(self.quorum.as_deref().map_or(0, shown))
    }

    #[inline]
    pub(super) fn availability(&self) -> Availability {
        self.availability
    }

    #[inline]
    pub(super) fn holds_commands(&self) -> bool {
        self.state.holds_commands && self.awake.ms() < self.hold_until_ms
    }

    pub(super) fn knows_commit_point(&self) -> bool {
        self.knows_commit_point
    }

    /// Returns whether coordinators may be sending clients here as to the primary. They go on naming a
    /// primary that has restarted or has been fenced, until it has a successor.
    #[inline]
    pub(super) fn may_pass_for_primary(&self) -> bool {
        self.takes_writes() || self.is_managed() && !self.knows_commit_point
    }

    /// Returns the quorum, if this is a primary that may serve only under a lease.
    #[inline]
    fn leased_quorum(&self, context: &ShardContext) -> Option<&Quorum> {
        let uses_lease =
            |quorum: &&Quorum| quorum.rules().lease_ms > 0 && context.config().primary_lease;
        self.quorum.as_deref().filter(uses_lease)
    }

    /// Returns whether this is a primary that may have been replaced. It reads the clock.
    #[inline]
    pub(super) fn lacks_lease(&self, context: &ShardContext) -> bool {
        self.leased_quorum(context)
            .is_some_and(|quorum| context.elapsed_ms() >= quorum.lease_until_ms())
    }

    /// Returns the error for writes, if the shard may make no record of its own just now.
    /// `skips_replicas` is set for a client that has opted out of waiting for replicas.
    #[inline]
    pub(super) fn write_block(
        &self,
        context: &ShardContext,
        skips_replicas: bool,
    ) -> Option<CommandError> {
        let config = context.config();
        let has_too_few_replicas = || {
            let lag_ms = config.min_replicas_max_lag * 1000;
            let since_ms = context.elapsed_ms().saturating_sub(lag_ms);
            self.replicas.heard_since(since_ms) < config.min_replicas_to_write
        };
        if !self.takes_writes() {
            return Some(READ_ONLY);
        }
        // Clients' writes wait before they get here. This also stops the expiry of keys meanwhile.
        let cannot_commit = self.availability != Availability::Available
            && self.waits_for_replicas()
            && !skips_replicas;
        (cannot_commit || config.min_replicas_to_write > 0 && has_too_few_replicas())
            .then_some(TOO_FEW_REPLICAS)
    }

    pub fn status(&self, context: &ShardContext) -> ReplicationStatus {
        let now_ms = context.elapsed_ms();
        // A primary that commits alone cannot be replaced, so its lease has no end.
        let remaining_ms = |quorum: &Quorum| {
            let remaining_ms = quorum.lease_until_ms().saturating_sub(now_ms);
            remaining_ms.min(quorum.rules().lease_ms)
        };
        ReplicationStatus {
            role_state: self.state.clone(),
            replicas: self.replicas.status(now_ms),
            committed: self.replicas.committed(),
            lease_remaining_ms: self.leased_quorum(context).map(remaining_ms),
            silent_ms: self.primary_heard_ms.map(|(heard_ms, _)| now_ms - heard_ms),
        }
    }
}

/// These methods take what the supervisor, the links and the log report. `Shard::update_commit_point`
/// must follow them.
impl ShardRole {
    /// Takes a new state on a shard whose log ends with record `last`. Returns whether that ends the
    /// shard's time as a primary.
    pub(super) fn set_state(&mut self, state: RoleState, last: u64) -> bool {
        let is_demoted = self.takes_writes() && !state.role.takes_writes();
        if self.takes_writes() != state.role.takes_writes() {
            self.backups = BackupSet::default();
            self.changed_awake_ms = self.awake.ms();
        }
        self.demotions += u32::from(is_demoted);
        self.knows_commit_point &= !is_demoted;
        if state.holds_commands && !self.state.holds_commands {
            self.hold_until_ms = self.awake.ms() + HOLD_MS_MAX;
        }
        if state.is_managed
            && (state.epoch(), &state.role) != (self.state.epoch(), &self.state.role)
        {
            self.replicas.disconnect_all();
            // Before the first assignment, any replica's confirmation has counted as a commit.
            self.replicas
                .limit_committed(if self.is_managed() { last } else { 0 });
            let assignment = state
                .assignment
                .as_ref()
                .filter(|_| state.role == Role::Primary);
            self.quorum = assignment.map(|assignment| Box::new(Quorum::new(assignment, last)));
            self.quorum_version = None;
            self.outage = OutageTimer::default();
        }
        self.state = state;
        self.next_health_ms = 0;
        is_demoted
    }

    /// Forgets all that refers to the records of a log that is being replaced.
    pub(super) fn forget_log(&mut self) {
        self.replicas = ReplicaSet::default();
        self.backups = BackupSet::default();
        self.closed_timestamps = ClosedTimestampTracker::default();
        self.knows_commit_point = false;
    }

    /// Notes an acknowledgement from the replica on `link`. Returns false if that replica has
    /// opened a newer link.
    pub(super) fn confirm(
        &mut self,
        link: u64,
        synced: u64,
        probe_ms: Option<u64>,
        log: &ShardLog,
        context: &ShardContext,
    ) -> bool {
        let ack = Acknowledgement {
            synced,
            probe_ms,
            last: log.last_sequence(),
            now_ms: context.elapsed_ms(),
            awake_ms: self.awake.ms(),
        };
        let is_current = self.replicas.confirm(link, &ack);
        if self.state.role == Role::Primary && !self.is_managed() {
            let needed = context.config().min_replicas_to_write.max(1);
            self.replicas.advance_committed(needed);
        }
        is_current
    }

    /// Notes a message from the primary, with its commit point if the message has one.
    pub(super) fn note_primary_message(&mut self, committed: Option<u64>, now_ms: u64) {
        self.primary_heard_ms = Some((now_ms, self.awake.ms()));
        if let Some(committed) = committed {
            self.replicas.raise_committed(committed);
            self.knows_commit_point = true;
        }
    }

    /// Notes that this replica is about to renew its primary's lease.
    pub fn note_lease_renewal(&mut self, now_ms: u64) {
        self.lease_renewed_ms = now_ms;
    }

    pub fn forget_primary(&mut self) {
        self.primary_heard_ms = None;
    }

    /// Brings a managed shard's commit point, lease and availability up to date.
    pub(super) fn advance(&mut self, log: &ShardLog, context: &ShardContext) {
        let awake_ms = self.awake.ms();
        let is_reachable = match &mut self.quorum {
            Some(quorum) => {
                let shared = &context.server().member;
                let version = Some(shared.quorum_version());
                if std::mem::replace(&mut self.quorum_version, version) != version
                    && let Some(config) = &shared.lock().quorum
                    && config.epoch == self.state.epoch()
                {
                    quorum.configure(config, self.replicas.committed());
                    self.next_health_ms = 0;
                }
                quorum.advance(&mut self.replicas, log.synced_sequence());
                quorum.check_reachable(&self.replicas, awake_ms)
            }
            None => {
                self.primary_heard_ms
                    .zip(self.rules())
                    .is_some_and(|((_, heard_ms), rules)| {
                        awake_ms - heard_ms < rules.replica_timeout_ms()
                    })
            }
        };
        let committed = self.commit_point(log);
        let has_committed = std::mem::replace(&mut self.observed_committed, committed) != committed;
        let is_progressing =
            has_committed || committed >= log.last_sequence() && !self.lacks_lease(context);
        self.outage.observe(awake_ms, is_reachable, is_progressing);
        let may_run_alone = self
            .quorum
            .as_ref()
            .is_some_and(|it| it.rules().may_run_alone);
        let grace_ms = if may_run_alone {
            GRACE_MS_ALONE
        } else {
            GRACE_MS
        };
        self.availability = self.outage.availability(awake_ms, grace_ms);
    }

    #[inline]
    pub(super) fn advance_clock(&mut self, now_ms: u64) {
        self.awake.advance(now_ms);
    }

    /// Tells the links to coordinators how the shard is, if that is due.
    #[inline]
    pub(super) fn publish_health(&mut self, now_ms: u64, log: &ShardLog, context: &ShardContext) {
        if now_ms >= self.next_health_ms {
            self.next_health_ms = now_ms + HEALTH_INTERVAL_MS;
            self.backups.forget_long_absent(now_ms);
            let health = self.health(now_ms, log, context);
            context.server().member.lock().health[context.index()] = health;
        }
    }

    fn health(&mut self, now_ms: u64, log: &ShardLog, context: &ShardContext) -> ShardHealth {
        let awake_ms = self.awake.ms();
        let synced = log.synced_sequence();
        let earlier_wait = self.sync_wait.filter(|(earlier, _)| *earlier == synced);
        self.sync_wait = log
            .is_syncing()
            .then(|| earlier_wait.unwrap_or((synced, awake_ms)));
        let unreachable_ms = self.outage.unreachable_ms(awake_ms);
        ShardHealth {
            heartbeat_ms: now_ms,
            sync_wait_ms: self
                .sync_wait
                .map_or(0, |(_, since_ms)| awake_ms - since_ms),
            lease_renewed_ms: self.lease_renewed_ms,
            script_time_limit_ms: context.config().script_max_time_ms,
            quorum: self.quorum.as_mut().map(|quorum| QuorumHealth {
                unreachable_ms,
                is_stalled: unreachable_ms.is_none() && self.availability >= Availability::Refusing,
                ..quorum.health(&self.replicas, synced, awake_ms)
            }),
        }
    }
}
