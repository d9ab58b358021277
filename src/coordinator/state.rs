//! The tasks of one coordinator share the state in this module: what has been agreed through Raft,
//! and the controller of each group.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::sync::{Notify, watch};

use super::cluster_state::ClusterState;
use super::consensus::{Consensus, ProposalError};
use super::control::{ClusterView, GroupController, GroupStatus, GroupView};
use super::decision::Decision;
use super::group::{Group, Groups};
use super::sentinel_view::SentinelState;
use super::settings::CoordinatorSettings;
use crate::clock::{Clock, SystemClock};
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
    /// Each group's controller, by the group's name.
    controllers: Mutex<BTreeMap<String, Arc<SharedController>>>,
    pub sentinel: SentinelState,
}

/// The tasks that serve one group share its controller, and wake each other.
pub struct SharedController {
    controller: Mutex<GroupController>,
    /// This makes the monitor ping the group's members without waiting for the interval.
    pub ping_now: Notify,
    /// This wakes the leader when a member has reported.
    pub reported: Notify,
}

impl Coordinator {
    pub fn new(settings: CoordinatorSettings, consensus: Consensus) -> Self {
        Self {
            settings,
            groups: consensus.groups(),
            cluster: consensus.cluster(),
            consensus,
            controllers: Mutex::default(),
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

    pub fn controller(&self, name: &str) -> Arc<SharedController> {
        let mut controllers = self.controllers.lock().expect("no holder panics");
        let create = || {
            // The ids of members must differ from those that any other coordinator gives out.
            let seed = getrandom::u64().expect("the system has random numbers");
            Arc::new(SharedController {
                controller: GroupController::new(name, self.settings.policy(name), seed).into(),
                ping_now: Notify::new(),
                reported: Notify::new(),
            })
        };
        controllers
            .entry(name.into())
            .or_insert_with(create)
            .clone()
    }

    /// Calls `visit` with the group's controller, after telling that of `group` and of the time.
    pub fn with_controller<T>(
        &self,
        name: &str,
        group: &Group,
        visit: impl FnOnce(&mut GroupController) -> T,
    ) -> T {
        let shared = self.controller(name);
        let mut controller = shared.controller.lock().expect("no holder panics");
        controller.advance_time(group, SystemClock::new().elapsed_ms());
        visit(&mut controller)
    }

    /// Returns the address and the latest report of each member that answers.
    pub fn reports(&self, name: &str, group: &Group) -> Vec<(Endpoint, MemberReport)> {
        self.with_controller(name, group, |controller| {
            let reports = controller.reports(group);
            reports
                .map(|(address, report)| (address.clone(), report.clone()))
                .collect()
        })
    }

    /// Returns all that this coordinator knows of the groups just now.
    pub fn cluster_view(&self) -> ClusterView {
        let groups = self.groups.borrow().clone();
        let view = |(name, group): (&String, &Group)| {
            let view = GroupView {
                group: group.clone(),
                reports: self.reports(name, group),
                durability_replicas: self.settings.durability_replicas(name),
                shards: self.settings.group(name).and_then(|listed| listed.shards),
            };
            (name.clone(), view)
        };
        ClusterView(groups.iter().map(view).collect())
    }

    pub fn group_status(&self, name: &str, group: &Group) -> GroupStatus {
        let has_leader = self.leader().is_some();
        self.with_controller(name, group, |controller| {
            controller.status(group, has_leader)
        })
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
        let decision = Decision::Group(name.into(), group.into());
        self.consensus.propose(decision).await
    }

    /// Applies `edit` to the group's state and proposes the result. Starts again if the leader's own
    /// task has changed the state meanwhile.
    pub async fn edit_group<T>(
        &self,
        name: &str,
        edit: impl Fn(&mut Group) -> Result<T, String>,
    ) -> Result<T, String> {
        loop {
            let mut group = self.require_group(name)?;
            let outcome = edit(&mut group)?;
            match self.propose_group(name, group).await {
                Ok(()) => return Ok(outcome),
                Err(ProposalError::Conflict) => {}
                Err(error) => return Err(error.into()),
            }
        }
    }

    /// Has the coordinators agree on a new state of the cluster.
    pub async fn propose_cluster(&self, cluster: ClusterState) -> Result<(), ProposalError> {
        self.consensus
            .propose(Decision::Cluster(cluster.into()))
            .await
    }
}
