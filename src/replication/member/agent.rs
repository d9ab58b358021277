//! The agent takes a coordinator's ping, and makes the report that answers it. It is synchronous, and
//! touches no shard, so it can run on any thread.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed};

use super::health::{fault, is_overdue};
use super::in_sync_change::{BEHIND_MS_MAX, advance_change};
use crate::cluster::{
    Assignment, ClusterMembership, MemberReport, MemberState, Ping, PrimaryReport, QuorumConfig,
    QuorumHealth, Role, RoleChange,
};
use crate::shard::{ServerState, Shard};

/// A stopping primary waits for a switchover only if it has had an assignment within this time.
const LEADER_SILENCE_MS_MAX: u64 = 2000;

/// The agent is a server's side of its links to coordinators. All its state is the server's.
pub struct MemberAgent {
    server: Arc<ServerState>,
    cluster_group: Option<String>,
}

/// Returns how each shard stands with its replicas, if all are the primary's in the current epoch.
fn quorum_health(state: &MemberState) -> Option<Vec<&QuorumHealth>> {
    let role_state = &state.supervised.role_state;
    let is_current =
        state.quorum.as_ref()?.epoch == role_state.epoch() && role_state.role == Role::Primary;
    let shards = state.health.iter().map(|shard| shard.quorum.as_ref());
    shards.collect::<Option<_>>().filter(|_| is_current)
}

impl MemberAgent {
    pub fn of(shard: &Shard) -> Self {
        Self {
            server: shard.server().clone(),
            cluster_group: shard.config().cluster_group.clone(),
        }
    }

    pub fn server(&self) -> &ServerState {
        &self.server
    }

    /// Takes a ping. The coordinator must then be sent the report.
    pub fn take_ping(&self, ping: Ping, now_ms: u64) {
        let Some(assignment) = ping
            .assignment
            .filter(|it| it.run_id == self.server.run_id())
        else {
            return;
        };
        let mut state = self.server.member.lock();
        let order = (assignment.epoch, assignment.revision);
        if order < state.newest_assignment || assignment.epoch < state.supervised.stored_epoch {
            return;
        }
        state.newest_assignment = order;
        state.leader_heard_ms = Some(now_ms);
        let config = self.next_quorum(&state, &assignment);
        self.server.member.publish_quorum(&mut state, config);
        if !state.supervised.role_state.fulfils(&assignment) {
            self.server
                .role_changes
                .push(RoleChange::Assign(assignment.into()));
        }
    }

    /// Returns the quorum settings that follow from the assignment. A change of the in-sync set
    /// begins only here, while a leader is in touch, since commits need both sets until it ends.
    fn next_quorum(&self, state: &MemberState, assignment: &Assignment) -> QuorumConfig {
        let old = state
            .quorum
            .as_ref()
            .filter(|old| old.epoch == assignment.epoch);
        let pending = old.and_then(|old| old.pending.clone());
        let mut config = QuorumConfig {
            epoch: assignment.epoch,
            rules: assignment.rules.clone(),
            pending: pending
                .filter(|pending| pending.set.version > assignment.rules.in_sync.version),
            lease_granted_ms: assignment
                .lease_granted_ms
                .max(old.and_then(|old| old.lease_granted_ms)),
        };
        if let Some(shards) = quorum_health(state).filter(|_| old.is_some()) {
            let attempt = self.server.member.quorum_version();
            advance_change(&mut config, assignment.member, &shards, attempt);
        }
        config
    }

    /// Describes the server. `is_running` tells whether a shard's thread is using a processor.
    pub fn report(&self, now_ms: u64, is_running: impl Fn(usize) -> bool) -> MemberReport {
        // The supervisor publishes a fence only after the shards have published their last lengths
        // and lease renewals, so those must be read second, and before it can publish again.
        let state = self.server.member.lock();
        let statuses = &self.server.shards;
        let synced = statuses
            .iter()
            .map(|status| status.synced_sequence.load(Acquire))
            .collect();
        let supervised = state.supervised.clone();
        let role_state = supervised.role_state;
        let lineage = supervised
            .lineage
            .expect("the supervisor starts before any port opens");
        let config = state
            .quorum
            .as_ref()
            .filter(|config| config.epoch == role_state.epoch());
        let in_sync_version = config.map_or(0, |config| config.rules.in_sync.version);
        let primary = primary_report(&state);
        let is_stopping = state.is_stopping;
        let health = state.health.clone();
        drop(state);

        let failed_log = statuses
            .iter()
            .position(|status| status.has_failed_log.load(Relaxed));
        let mut shards = health.iter().enumerate();
        let lease_renewed_ms = health.iter().map(|shard| shard.lease_renewed_ms).max();
        MemberReport {
            run_id: self.server.run_id().into(),
            elapsed_ms: now_ms,
            member: supervised.member,
            epoch: role_state.epoch(),
            stored_epoch: supervised.stored_epoch,
            assigned: supervised.assigned.filter(|assigned| *assigned != lineage),
            in_sync_version,
            lineage,
            synced,
            is_loading: role_state.loading_since_ms.is_some(),
            is_link_up: role_state.is_link_up,
            role: role_state.role,
            last_error: role_state.last_error,
            fault: failed_log
                .map(|index| format!("the log of shard {index} has failed"))
                .or_else(|| {
                    shards.find_map(|(index, shard)| {
                        fault(index, shard, now_ms, || is_running(index))
                    })
                }),
            damage: supervised.damage,
            is_busy: health.iter().any(|shard| is_overdue(shard, now_ms)),
            is_stopping,
            since_lease_renewal_ms: now_ms.saturating_sub(lease_renewed_ms.unwrap_or(0)),
            primary,
            membership: self.membership(),
        }
    }

    fn membership(&self) -> Option<ClusterMembership> {
        let statuses = &self.server.shards;
        let map_version = *statuses[0].map_version.lock().expect("no holder panics");
        let (identity, version) = map_version.unwrap_or_default();
        let last_migration_ids = statuses
            .iter()
            .map(|status| status.last_migration_id.load(Relaxed));
        let missing_slots = statuses.iter().enumerate().filter_map(|(shard, status)| {
            let reason = status.missing_slots.lock().expect("no holder panics");
            Some((shard, reason.clone()?))
        });
        Some(ClusterMembership {
            group: self.cluster_group.clone()?,
            identity,
            version,
            agreed_version: self.server.agreed_version(),
            last_migration_id: last_migration_ids.fold(0, u64::max),
            missing_slots: missing_slots.collect(),
        })
    }

    /// Tells the coordinators that the server is about to stop. Returns whether it should go on
    /// serving for now, because another member is going to take over as the primary.
    pub fn awaits_switchover(&self, now_ms: u64) -> bool {
        let mut state = self.server.member.lock();
        state.is_stopping = true;
        let has_leader = state
            .leader_heard_ms
            .is_some_and(|ms| now_ms.saturating_sub(ms) < LEADER_SILENCE_MS_MAX);
        let has_successor = |shards: Vec<&QuorumHealth>| {
            shards
                .iter()
                .all(|shard| shard.behind_ms.values().any(|ms| *ms < BEHIND_MS_MAX))
        };
        let role_state = &state.supervised.role_state;
        // A primary whose quorum is not current is between two assignments, as when the switchover begins.
        let can_hand_over =
            role_state.role == Role::Primary && quorum_health(&state).is_none_or(has_successor);
        has_leader && (role_state.holds_commands || can_hand_over)
    }
}

fn primary_report(state: &MemberState) -> Option<PrimaryReport> {
    let shards = quorum_health(state)?;
    let pending = state.quorum.as_ref()?.pending.as_ref();
    Some(PrimaryReport {
        unreachable_ms: shards.iter().map(|shard| shard.unreachable_ms).max()?,
        has_been_reachable: shards.iter().all(|shard| shard.has_been_reachable),
        is_stalled: shards.iter().any(|shard| shard.is_stalled),
        is_changing_in_sync: pending.is_some(),
        in_sync_request: pending
            .filter(|it| it.is_requested)
            .map(|it| it.set.clone()),
    })
}
