//! The controller's state is what one coordinator has seen of a group. None of it is agreed or stored,
//! so a new leader goes on from the agreed state and from its own reports.

use std::collections::BTreeMap;

use crate::cluster::{MemberId, MemberReport};
use crate::config::Endpoint;
use crate::coordinator::group::{Group, Member};

/// The settings by which a group is managed.
#[derive(Clone)]
pub struct GroupPolicy {
    pub members: Vec<Member>,
    pub durability_replicas: usize,
    pub waits_for_replicas: bool,
    pub lease_ms: u64,
    pub down_after_ms: u64,
    pub unclean_failover: bool,
}

/// A tag says what the coordinator knew when it sent a ping. The report is newer than that state.
#[derive(Clone, Copy)]
pub struct PingTag {
    pub(super) epoch: u64,
    pub(super) revision: u64,
}

impl PingTag {
    pub fn of(group: &Group) -> Self {
        Self {
            epoch: group.epoch,
            revision: group.revision,
        }
    }
}

/// A member's latest report.
pub(super) struct Observation {
    pub report: MemberReport,
    pub tag: PingTag,
    pub received_ms: u64,
}

/// A new state of a group for the coordinators to agree on.
pub struct Proposal {
    pub group: Group,
    /// What to log once the state is recorded.
    pub(super) event: Option<Event>,
    /// The time on the primary's clock from which the recorded state renews its lease.
    pub(super) lease_granted_ms: Option<u64>,
}

/// A sentence for the log, by how much it should worry an operator.
pub(super) enum Event {
    Routine(String),
    Warning(String),
    PossibleLoss(String),
}

impl Proposal {
    pub(super) fn new(group: Group, event: Event) -> Self {
        Self {
            group,
            event: Some(event),
            lease_granted_ms: None,
        }
    }
}

/// A failover's candidate catches up by following a member that has records which it lacks.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct CatchUp {
    pub candidate: Endpoint,
    pub source: Endpoint,
}

/// The part of the controller's state that begins anew with each epoch.
#[derive(Default)]
pub(super) struct EpochState {
    pub epoch: u64,
    /// When this coordinator learnt of the epoch.
    pub since_ms: u64,
    /// When the primary was last seen healthy, or else `since_ms`.
    pub primary_healthy_ms: u64,
    /// When the primary was last seen running a long command, or else `since_ms`.
    pub primary_busy_ms: u64,
    /// Whether the operator accepts the loss of acknowledged writes in this failover.
    pub is_forced: bool,
    pub catch_up: Option<CatchUp>,
    /// The candidate's number of records, and since when it has had that many.
    pub catch_up_progress: (u64, u64),
    /// The catch-ups that have made no progress, and how often all of them have been tried.
    pub failed_catch_ups: Vec<CatchUp>,
    pub catch_up_rounds: u64,
    /// The time on the primary's clock from which its lease was last renewed by the coordinators.
    pub lease_granted_ms: Option<u64>,
}

/// The controller of one group on one coordinator.
pub struct GroupController {
    pub(super) name: String,
    pub(super) policy: GroupPolicy,
    /// The time of the last `advance_time`, on the monotonic clock.
    pub(super) now_ms: u64,
    pub(super) current: EpochState,
    pub(super) observations: BTreeMap<Endpoint, Observation>,
    /// Why a member does not answer, and why it last refused a version of the cluster's map.
    pub(super) silences: BTreeMap<Endpoint, String>,
    pub(super) map_refusals: BTreeMap<Endpoint, (u64, String)>,
    pub(super) watermarks_recorded_ms: u64,
    /// The generation and the number of the last lease that the coordinators have granted, and when
    /// this coordinator learnt of it. That lease began earlier.
    pub(super) last_grant: ((u64, u64), u64),
    rng: fastrand::Rng,
    last_warning: String,
}

impl GroupController {
    /// `seed` gives the ids of new members.
    pub fn new(name: &str, policy: GroupPolicy, seed: u64) -> Self {
        Self {
            name: name.into(),
            policy,
            now_ms: 0,
            current: EpochState::default(),
            observations: BTreeMap::new(),
            silences: BTreeMap::new(),
            map_refusals: BTreeMap::new(),
            watermarks_recorded_ms: 0,
            last_grant: Default::default(),
            rng: fastrand::Rng::with_seed(seed),
            last_warning: String::new(),
        }
    }

    /// Tells the controller of the time and of the agreed state. This comes before every other call.
    pub fn advance_time(&mut self, group: &Group, now_ms: u64) {
        self.now_ms = now_ms;
        if let Some(term) = &group.term
            && self.last_grant.0 != (term.lineage.generation(), term.lease_grants)
        {
            self.last_grant = ((term.lineage.generation(), term.lease_grants), now_ms);
        }
        if self.current.epoch < group.epoch {
            self.current = EpochState {
                epoch: group.epoch,
                since_ms: now_ms,
                primary_healthy_ms: now_ms,
                primary_busy_ms: now_ms,
                ..EpochState::default()
            };
        }
        let primary = group
            .term
            .as_ref()
            .and_then(|term| self.report(&term.primary));
        if primary.is_some_and(|report| report.is_busy && report.fault.is_none()) {
            self.current.primary_busy_ms = now_ms;
        }
    }

    pub(super) fn epoch_age_ms(&self) -> u64 {
        self.now_ms - self.current.since_ms
    }

    /// Notes that a member has failed to answer. Returns whether that is news.
    pub fn on_silence(&mut self, address: &Endpoint, cause: String) -> bool {
        self.silences.insert(address.clone(), cause);
        self.observations.remove(address).is_some()
    }

    /// Notes that the member has taken this version of the cluster's map, or why it has not.
    pub fn on_map_sent(&mut self, address: &Endpoint, version: u64, refusal: Option<String>) {
        if let Some(refusal) = refusal {
            self.map_refusals
                .insert(address.clone(), (version, refusal));
            return;
        }
        if let Some(observation) = self.observations.get_mut(address)
            && let Some(membership) = &mut observation.report.membership
        {
            membership.agreed_version = version;
        }
    }

    pub(super) fn observation(&self, address: &Endpoint) -> Option<&Observation> {
        let is_recent =
            |it: &&Observation| self.now_ms - it.received_ms < self.policy.down_after_ms;
        self.observations.get(address).filter(is_recent)
    }

    /// Returns the member's latest report, if it answers.
    pub(super) fn report(&self, address: &Endpoint) -> Option<&MemberReport> {
        self.observation(address)
            .map(|observation| &observation.report)
    }

    pub fn report_age_ms(&self, address: &Endpoint) -> Option<u64> {
        Some(self.now_ms - self.observation(address)?.received_ms)
    }

    /// Returns the address and the latest report of each member that answers, in the listed order.
    pub fn reports<'c>(
        &'c self,
        group: &'c Group,
    ) -> impl Iterator<Item = (&'c Endpoint, &'c MemberReport)> {
        group
            .addresses()
            .filter_map(|address| Some((address, self.report(address)?)))
    }

    /// Returns the size that the group's commit quorums should have.
    pub(super) fn copies(&self, group: &Group) -> usize {
        (self.policy.durability_replicas + 1).min(group.members.len())
    }

    pub(super) fn new_member_id(&mut self) -> MemberId {
        MemberId(self.rng.u64(..))
    }

    /// Logs a problem that an operator must fix, unless it is the last one logged for the group.
    pub fn warn_once(&mut self, warning: &str) {
        if self.last_warning != warning {
            tracing::warn!("the group {}: {warning}", self.name);
            self.last_warning = warning.into();
        }
    }
}
