//! The tasks of one coordinator share the state in this module: what has been agreed through Raft,
//! and what this coordinator alone has seen of each group.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use tokio::sync::{Notify, watch};

use super::cluster_state::ClusterState;
use super::consensus::Consensus;
pub use super::consensus::ProposalError;
use super::decision::Decision;
use super::group::{Group, Groups};
use super::sentinel::SentinelState;
use super::settings::CoordinatorSettings;
use crate::cluster::MemberReport;
use crate::config::Endpoint;

/// This is the state of one coordinator process. Each task adds its methods in its own file.
pub struct Coordinator {
    pub settings: CoordinatorSettings,
    pub consensus: Consensus,
    /// The agreed groups, as far as this coordinator has them on disk.
    pub groups: watch::Receiver<Arc<Groups>>,
    /// The agreed state of the cluster, which changes together with `groups`.
    pub cluster: watch::Receiver<Option<Arc<ClusterState>>>,
    /// The view of each group, by the group's name.
    views: Mutex<BTreeMap<String, GroupView>>,
    /// This makes the monitor ping every member without waiting for the interval.
    pub ping_now: Notify,
    /// This wakes the leader when a member has reported during a failover.
    pub failover_report: Notify,
    pub sentinel: SentinelState,
}

/// A view is what one coordinator has seen of a group. Nothing in it is agreed or stored.
pub struct GroupView {
    /// The group's epoch when `primary_healthy_at`, `catch_up` and `is_forced` were last reset.
    epoch: u64,
    /// When the primary was last seen healthy, or else when the epoch began.
    pub primary_healthy_at: Instant,
    /// When this coordinator last renewed the primary's lease, or else when the view was created.
    pub lease_granted_at: Instant,
    /// The report of each member that has answered its last ping, with the time of the answer.
    pub reports: BTreeMap<Endpoint, (MemberReport, Instant)>,
    pub catch_up: Option<CatchUp>,
    /// Whether the operator accepts the loss of confirmed writes in this failover.
    pub is_forced: bool,
    /// What the failover waits for. Only the leader keeps this up to date.
    pub wait: FailoverWait,
    /// The last warning that was logged about the group.
    last_warning: &'static str,
}

/// A failover's candidate catches up by following a member that has records which it lacks.
#[derive(Clone, PartialEq)]
pub struct CatchUp {
    pub candidate: Endpoint,
    pub source: Endpoint,
}

/// This says why a failover cannot promote a member yet.
#[derive(Clone, Copy)]
pub enum FailoverWait {
    /// Too few members are fenced for a quorum, or the candidate is still catching up.
    Members,
    /// No member that answers could be promoted.
    NoCandidate,
    /// The deposed primary may still hold its lease.
    LeaseRunning,
}

impl Coordinator {
    pub fn new(settings: CoordinatorSettings, consensus: Consensus) -> Self {
        Self {
            settings,
            groups: consensus.groups(),
            cluster: consensus.cluster(),
            consensus,
            views: Mutex::default(),
            ping_now: Notify::new(),
            failover_report: Notify::new(),
            sentinel: SentinelState::default(),
        }
    }

    pub fn group(&self, name: &str) -> Option<Group> {
        self.groups.borrow().get(name).cloned()
    }

    /// Returns the group that an operator has named, or the error to reply with.
    pub fn require_group(&self, name: &str) -> Result<Group, String> {
        self.group(name).ok_or("there is no such group".into())
    }

    pub fn cluster(&self) -> Option<Arc<ClusterState>> {
        self.cluster.borrow().clone()
    }

    fn views(&self) -> MutexGuard<'_, BTreeMap<String, GroupView>> {
        self.views.lock().expect("no holder panics")
    }

    /// Calls `visit` with the group's view, after bringing that view up to the group's epoch.
    pub fn with_view<T>(
        &self,
        name: &str,
        group: &Group,
        visit: impl FnOnce(&mut GroupView) -> T,
    ) -> T {
        let mut views = self.views();
        let now = Instant::now();
        let view = views.entry(name.into()).or_insert_with(|| GroupView {
            epoch: group.epoch,
            primary_healthy_at: now,
            lease_granted_at: now,
            reports: BTreeMap::new(),
            catch_up: None,
            is_forced: false,
            wait: FailoverWait::Members,
            last_warning: "",
        });
        if view.epoch < group.epoch {
            view.epoch = group.epoch;
            view.primary_healthy_at = now;
            view.catch_up = None;
            view.is_forced = false;
        }
        visit(view)
    }

    /// Returns the address and the latest report of each member that answers.
    pub fn reports(&self, name: &str, group: &Group) -> Vec<(Endpoint, MemberReport)> {
        self.with_view(name, group, |view| {
            let recent_report = |address: &Endpoint| {
                let (report, received_at) = view.reports.get(address)?;
                let is_recent = received_at.elapsed() < self.down_after();
                is_recent.then(|| (address.clone(), report.clone()))
            };
            let addresses = group.members.iter().map(|member| &member.address);
            addresses.filter_map(recent_report).collect()
        })
    }

    /// Drops the report of a member that has failed to answer.
    pub fn discard_report(&self, name: &str, address: &Endpoint) {
        if let Some(view) = self.views().get_mut(name) {
            view.reports.remove(address);
        }
    }

    /// Logs a problem that an operator must fix, unless it is the last one logged for the group.
    pub fn warn_once(&self, name: &str, group: &Group, warning: &'static str) {
        let last = self.with_view(name, group, |view| {
            std::mem::replace(&mut view.last_warning, warning)
        });
        if last != warning {
            tracing::warn!("the group {name} {warning}");
        }
    }

    pub fn down_after(&self) -> Duration {
        Duration::from_millis(self.settings.down_after_ms)
    }

    pub fn leader(&self) -> Option<u64> {
        self.consensus.leader()
    }

    pub fn is_leader(&self) -> bool {
        self.consensus.is_leader()
    }

    /// Returns the address of each voting coordinator by its id, this coordinator included.
    pub fn voters(&self) -> BTreeMap<u64, String> {
        self.consensus.voters()
    }

    /// Has the coordinators agree on a new state of the group.
    pub async fn propose_group(&self, name: &str, group: Group) -> Result<(), ProposalError> {
        self.propose(Decision::Group(name.into(), group.into()))
            .await
    }

    /// Has the coordinators agree on a new state of the cluster.
    pub async fn propose_cluster(&self, cluster: ClusterState) -> Result<(), ProposalError> {
        self.propose(Decision::Cluster(cluster.into())).await
    }

    async fn propose(&self, decision: Decision) -> Result<(), ProposalError> {
        let outcome = self.consensus.propose(decision).await;
        self.ping_now.notify_waiters();
        outcome
    }
}
