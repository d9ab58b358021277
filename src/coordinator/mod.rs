//! `ruvio coordinator`: a few processes that agree on each group's primary, and replace it when it
//! fails. In a cluster they also agree on the slots. `docs/COORDINATOR.md` has the argument for how.

mod admin;
mod chart;
mod cluster;
mod commands;
mod failover;
mod groups;
mod moves;
mod orders;
mod peers;
mod plan;
mod program;
mod rule;
mod sentinel;
mod settings;
mod store;
mod watch;

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use openraft::BasicNode;
use tokio::sync::Notify;

use self::cluster::Cluster;
use self::groups::{Decision, Group, Groups};
pub use self::program::run;
use self::settings::Settings;
use crate::cluster::MemberReport;
use crate::config::Endpoint;

openraft::declare_raft_types!(
    pub Types:
        D = Decision,
        R = bool,
        NodeId = u64,
        Node = BasicNode,
        SnapshotData = std::io::Cursor<Vec<u8>>,
);

const OVERTAKEN: &str = "another decision has come first";

type Raft = openraft::Raft<Types>;

pub struct Coordinator {
    settings: Settings,
    raft: Raft,
    /// As agreed, and as far as this one has it on disk.
    groups: tokio::sync::watch::Receiver<Arc<Groups>>,
    /// It changes together with `groups`.
    cluster: tokio::sync::watch::Receiver<Option<Arc<Cluster>>>,
    /// By group.
    views: Mutex<BTreeMap<String, View>>,
    /// Has every member looked at now.
    hurry: Notify,
    /// A member has reported in a failover.
    has_news: Notify,
}

/// What one coordinator has seen of a group. None of it is agreed or stored.
struct View {
    /// The group's, when the rest was last reset.
    epoch: u64,
    /// When the primary was last fit, or else when the epoch began.
    fit_at: Instant,
    /// When it last renewed the lease, or else started.
    granted_at: Instant,
    /// Of the members that have answered their last ping.
    reports: BTreeMap<Endpoint, (MemberReport, Instant)>,
    /// In a failover, the candidate and the member that it is catching up with.
    fill: Option<(Endpoint, Endpoint)>,
    /// The operator accepts the loss of confirmed writes in this failover.
    is_forced: bool,
    /// What the failover waits for, if this is the leader.
    obstacle: &'static str,
    /// The last one that was logged.
    complaint: &'static str,
}

impl Coordinator {
    fn group(&self, name: &str) -> Option<Group> {
        self.groups.borrow().get(name).cloned()
    }

    fn cluster(&self) -> Option<Arc<Cluster>> {
        self.cluster.borrow().clone()
    }

    fn views(&self) -> MutexGuard<'_, BTreeMap<String, View>> {
        self.views.lock().expect("no holder panics")
    }

    fn with_view<T>(&self, name: &str, group: &Group, look: impl FnOnce(&mut View) -> T) -> T {
        let (mut views, now) = (self.views(), Instant::now());
        let view = views.entry(name.into()).or_insert_with(|| View {
            epoch: group.epoch,
            fit_at: now,
            granted_at: now,
            reports: BTreeMap::new(),
            fill: None,
            is_forced: false,
            obstacle: "waiting",
            complaint: "",
        });
        if view.epoch < group.epoch {
            (view.epoch, view.fit_at) = (group.epoch, now);
            (view.fill, view.is_forced) = (None, false);
        }
        look(view)
    }

    /// Logs what an operator must mend, once.
    fn complain(&self, name: &str, group: &Group, complaint: &'static str) {
        let last = self.with_view(name, group, |it| {
            std::mem::replace(&mut it.complaint, complaint)
        });
        if last != complaint {
            tracing::warn!("the group {name} {complaint}");
        }
    }

    fn down_after(&self) -> Duration {
        Duration::from_millis(self.settings.down_after_ms)
    }

    fn leader(&self) -> Option<u64> {
        self.raft.metrics().borrow().current_leader
    }

    fn is_leader(&self) -> bool {
        self.leader() == Some(self.settings.id)
    }

    /// With their addresses, this one's too.
    fn voters(&self) -> BTreeMap<u64, String> {
        let membership = self.raft.metrics().borrow().membership_config.clone();
        let voters = Vec::from_iter(membership.voter_ids());
        let nodes = membership.nodes().filter(|(id, _)| voters.contains(id));
        nodes.map(|(id, node)| (*id, node.addr.clone())).collect()
    }

    async fn decide(&self, name: &str, group: Group) -> Result<(), String> {
        self.propose(Decision::Group(name.into(), group.into()))
            .await
    }

    async fn decide_on_cluster(&self, cluster: Cluster) -> Result<(), String> {
        self.propose(Decision::Cluster(cluster.into())).await
    }

    async fn propose(&self, decision: Decision) -> Result<(), String> {
        let written = self.raft.client_write(decision);
        let outcome = match tokio::time::timeout(self.down_after(), written).await {
            Ok(Ok(response)) if response.data => Ok(()),
            Ok(Ok(_)) => Err(OVERTAKEN.into()),
            Ok(Err(error)) => Err(error.to_string()),
            Err(_) => {
                Err("no majority of the coordinators has answered. It may still take effect".into())
            }
        };
        self.hurry.notify_waiters();
        outcome
    }
}
