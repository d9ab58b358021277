//! This module runs one coordinator's Raft node.

use std::collections::{BTreeMap, BTreeSet};
use std::error::Error;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use openraft::{BasicNode, ChangeMembers, Raft, SnapshotPolicy};
use serde_json::{Value, from_value};
use tokio::sync::watch;
use tokio::time::timeout;

use super::network::{PeerClient, PeerClientFactory, request_kind};
use super::store::RaftStore;
use super::types::RaftTypes;
use crate::config::Endpoint;
use crate::coordinator::cluster_state::ClusterState;
use crate::coordinator::decision::{Decision, to_json};
use crate::coordinator::group::Groups;
use crate::coordinator::settings::CoordinatorSettings;
use crate::net::dial::DialOptions;

/// A change of the voters waits this long for other coordinators.
const COMMAND_TIMEOUT: Duration = Duration::from_secs(10);

/// This is one coordinator's part in the agreement: its Raft node, and what has been agreed.
pub struct Consensus {
    id: u64,
    raft: Raft<RaftTypes>,
    store: RaftStore,
    dial_options: DialOptions,
    proposal_timeout: Duration,
}

/// This says why a decision is not known to have taken effect.
#[derive(Debug, thiserror::Error)]
pub enum ProposalError {
    /// The state has changed since the decision was derived from it.
    #[error("another decision has come first")]
    Conflict,
    #[error("no majority of the coordinators has answered. It may still take effect")]
    Timeout,
    #[error("{0}")]
    Raft(String),
}

/// Most callers only log the error, or send it to an operator.
impl From<ProposalError> for String {
    fn from(error: ProposalError) -> Self {
        error.to_string()
    }
}

impl Consensus {
    /// Opens the directory and starts the Raft node.
    pub async fn start(settings: &CoordinatorSettings) -> Result<Self, Box<dyn Error>> {
        let store = RaftStore::open(&settings.data_dir, settings.id)?;
        let groups = store.groups().borrow().clone();
        let mut active = groups.iter().filter(|(_, group)| !group.members.is_empty());
        if let Some((name, _)) = active.find(|(name, _)| settings.group(name).is_none()) {
            return Err(format!(
            "the coordinators have a group {name}, which the file does not list. List it, or stop \
             them all and delete their directories"
        )
        .into());
        }
        // A new leader is elected in about the time in which a primary is found to be down.
        let heartbeat_ms = (settings.down_after_ms / 10).clamp(50, 200);
        let config = openraft::Config {
            heartbeat_interval: heartbeat_ms,
            election_timeout_min: 3 * heartbeat_ms,
            election_timeout_max: 5 * heartbeat_ms,
            install_snapshot_timeout: 5000,
            snapshot_policy: SnapshotPolicy::LogsSinceLast(16),
            max_in_snapshot_log_to_keep: 8,
            ..Default::default()
        };
        let config = Arc::new(config.validate()?);
        let network = PeerClientFactory(settings.peer_dial_options());
        let raft = Raft::new(settings.id, config, network, store.clone(), store.clone()).await?;
        if !settings.join && !raft.is_initialized().await? {
            let peers = settings.peers()?.into_iter();
            let nodes =
                BTreeMap::from_iter(peers.map(|(id, address)| (id, BasicNode::new(address))));
            raft.initialize(nodes).await?;
        }
        Ok(Self {
            id: settings.id,
            raft,
            store,
            dial_options: settings.peer_dial_options(),
            proposal_timeout: Duration::from_millis(settings.down_after_ms),
        })
    }

    /// Returns a receiver that sees the groups change, each time after the change is on disk.
    pub fn groups(&self) -> watch::Receiver<Arc<Groups>> {
        self.store.groups()
    }

    /// Returns a receiver that sees the cluster change, each time after the change is on disk.
    pub fn cluster(&self) -> watch::Receiver<Option<Arc<ClusterState>>> {
        self.store.cluster()
    }

    pub fn leader(&self) -> Option<u64> {
        self.raft.metrics().borrow().current_leader
    }

    pub fn is_leader(&self) -> bool {
        self.leader() == Some(self.id)
    }

    /// Returns the address of each voting coordinator by its id, this coordinator included.
    pub fn voters(&self) -> BTreeMap<u64, String> {
        let membership = self.raft.metrics().borrow().membership_config.clone();
        let voters = Vec::from_iter(membership.voter_ids());
        let nodes = membership.nodes().filter(|(id, _)| voters.contains(id));
        nodes.map(|(id, node)| (*id, node.addr.clone())).collect()
    }

    /// Has the coordinators agree on a decision. On success, this coordinator's state shows it.
    pub async fn propose(&self, decision: Decision) -> Result<(), ProposalError> {
        let written = self.raft.client_write(decision);
        match timeout(self.proposal_timeout, written).await {
            Ok(Ok(response)) if response.data => Ok(()),
            Ok(Ok(_)) => Err(ProposalError::Conflict),
            Ok(Err(error)) => Err(ProposalError::Raft(error.to_string())),
            Err(_) => Err(ProposalError::Timeout),
        }
    }

    /// Returns the JSON answer to one of Raft's own calls from another coordinator.
    pub async fn answer_peer(&self, kind: &str, request: Value) -> io::Result<String> {
        let raft = &self.raft;
        Ok(match kind {
            request_kind::APPEND => to_json(&raft.append_entries(from_value(request)?).await),
            request_kind::SNAPSHOT => to_json(&raft.install_snapshot(from_value(request)?).await),
            request_kind::VOTE => to_json(&raft.vote(from_value(request)?).await),
            _ => return Err(io::Error::other("unknown kind of peer request")),
        })
    }

    /// Logs each change of leader. Returns only when openraft has stopped, and then with the cause.
    pub async fn run(&self) -> String {
        let mut metrics = self.raft.metrics();
        let mut known_leader = None;
        loop {
            let has_stopped = metrics.changed().await.is_err();
            let current = metrics.borrow();
            match (&current.running_state, current.current_leader) {
                (Err(cause), _) => return cause.to_string(),
                _ if has_stopped => return "openraft has stopped".into(),
                (_, leader) if leader == known_leader => {}
                (_, Some(leader)) => tracing::info!("coordinator {leader} leads"),
                (_, None) => tracing::warn!("no coordinator leads"),
            }
            known_leader = current.current_leader;
        }
    }

    /// Runs `COORDINATOR ADD id host:port`.
    pub async fn add_voter(&self, id: u64, address: Endpoint) -> Result<(), String> {
        if self.voters().contains_key(&id) {
            return Err(format!("there is a coordinator {id} already"));
        }
        let node = BasicNode::new(&address);
        let mut peer = PeerClient::new(id, &node.addr, self.dial_options.clone());
        peer.call::<Value>(request_kind::OPINIONS, &(), COMMAND_TIMEOUT)
            .await
            .map_err(|error| format!("cannot reach {address}: {error}"))?;
        await_raft(self.raft.add_learner(id, node, true)).await?;
        let change = ChangeMembers::AddVoterIds(BTreeSet::from([id]));
        await_raft(self.raft.change_membership(change, false)).await
    }

    /// Runs `COORDINATOR REMOVE id`.
    pub async fn remove_voter(&self, id: u64) -> Result<(), String> {
        if !self.voters().contains_key(&id) {
            return Err(format!("there is no coordinator {id}"));
        }
        let change = ChangeMembers::RemoveVoters(BTreeSet::from([id]));
        await_raft(self.raft.change_membership(change, false)).await
    }
}

/// Waits for a change of Raft's membership, up to the timeout.
async fn await_raft<T>(
    change: impl Future<Output = Result<T, impl ToString>>,
) -> Result<(), String> {
    match timeout(COMMAND_TIMEOUT, change).await {
        Ok(outcome) => outcome.map(drop).map_err(|error| error.to_string()),
        Err(_) => Err("too few coordinators answer. It may still take effect".into()),
    }
}
