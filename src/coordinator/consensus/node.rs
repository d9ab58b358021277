//! This module runs one coordinator's Raft node.

use std::collections::{BTreeMap, BTreeSet};
use std::error::Error;
use std::io;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use openraft::async_runtime::WatchReceiver;
use openraft::errors::RaftError;
use openraft::raft::{SnapshotResponse, StreamAppendError, VoteRequest, VoteResponse};
use openraft::type_config::alias::SerdeInstantOf;
use openraft::{BasicNode, ChangeMembers, Instant, Raft, SnapshotPolicy};
use serde_json::{Value, from_value};
use tokio::sync::watch;
use tokio::time::timeout;

use super::network::{Network, RaftCall, RaftRequest};
use super::peer_client::{PeerClient, request_kind};
use super::recovery::{Floor, Recovery};
use super::store::RaftStore;
use super::types::{Addresses, RaftTypes, Snapshot, Vote, voter_addresses};
use crate::config::Endpoint;
use crate::coordinator::cluster_state::ClusterState;
use crate::coordinator::decision::{Decision, to_json};
use crate::coordinator::group::Groups;
use crate::coordinator::settings::CoordinatorSettings;

/// A change of the voters waits this long for other coordinators.
const COMMAND_TIMEOUT: Duration = Duration::from_secs(10);
/// A leader that has been out of touch for this long no longer counts as one.
const CONTACT_TIMEOUT: Duration = Duration::from_secs(2);

/// This is one coordinator's part in the agreement: its Raft node, and what has been agreed.
pub struct Consensus {
    id: u64,
    raft: Raft<RaftTypes, RaftStore>,
    store: RaftStore,
    network: Network,
    /// The voters to begin with if no coordinator has a state. This is `None` with `join`.
    first_voters: Option<Addresses>,
    recovery: Recovery,
    /// Until this is set, the coordinator takes no part in Raft.
    floor: OnceLock<Floor>,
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
    #[error("not the leader, or out of touch with a majority of the coordinators")]
    NotLeader,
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
    /// Opens the directory and creates the Raft node, which takes part only while `run` runs.
    pub async fn start(settings: &CoordinatorSettings) -> Result<Self, Box<dyn Error>> {
        let store = RaftStore::open(&settings.data_dir, settings.id)?;
        let groups = store.groups().borrow().clone();
        let mut active = groups.iter().filter(|(_, group)| !group.is_removed());
        if let Some((name, _)) = active.find(|(name, _)| settings.group(name).is_none()) {
            return Err(format!(
            "the coordinators have a group {name}, which the file does not list. List it, or stop \
             them all and delete their directories"
        )
        .into());
        }

        let id = settings.id;
        let config = Arc::new(raft_config(settings).validate()?);
        let network = Network::new(settings.peer_dial_options(), store.clone());
        let raft = Raft::new(id, config, network.clone(), store.clone(), store.clone()).await?;
        let mut first_voters = None;
        if !settings.join {
            let peers = settings.peers()?.into_iter();
            first_voters = Some(
                peers
                    .map(|(id, address)| (id, address.to_string()))
                    .collect(),
            );
        }
        Ok(Self {
            id,
            raft,
            store,
            network,
            recovery: Recovery::new(id, first_voters.clone().unwrap_or_default()),
            first_voters,
            floor: OnceLock::new(),
            proposal_timeout: Duration::from_millis(settings.down_after_ms),
        })
    }

    /// Takes part in the agreement. Returns only when that has failed, and then with the cause.
    pub async fn run(&self) -> String {
        tokio::select! {
            Err(error) = self.recover() => error.to_string(),
            cause = self.log_leader_changes() => cause,
        }
    }

    /// Finds the floor, and lets the coordinator stand for election once its log has reached it.
    async fn recover(&self) -> Result<(), Box<dyn Error>> {
        let floor = self.recovery.find_floor(&self.store, &self.network).await;
        if let Some(voters) = &self.first_voters
            && floor.log.is_none()
            && !self.raft.is_initialized().await?
        {
            tracing::info!("no coordinator has a state, so they begin a new one");
            let nodes = voters
                .iter()
                .map(|(id, address)| (*id, BasicNode::new(address)));
            self.raft.initialize(BTreeMap::from_iter(nodes)).await?;
        }
        self.floor.set(floor).expect("a coordinator recovers once");
        let mut metrics = self.raft.metrics();
        let is_behind = || self.store.summary().last < floor.log;
        if is_behind() {
            tracing::warn!(
                "another coordinator has decisions that this one lacks, so it catches up"
            );
            while is_behind() {
                metrics.changed().await?;
            }
            tracing::info!("this coordinator has caught up");
        }
        self.store.mark_caught_up().await?;
        self.raft.runtime_config().elect(true);
        Ok(())
    }

    /// Logs each change of leader. Returns only when openraft has stopped, and then with the cause.
    async fn log_leader_changes(&self) -> String {
        let mut metrics = self.raft.metrics();
        let mut known_leader = None;
        loop {
            // A leader also ceases to count by mere silence, which changes no metric.
            let changed = timeout(CONTACT_TIMEOUT, metrics.changed()).await;
            if let Err(cause) = &metrics.borrow_watched().running_state {
                return cause.to_string();
            }
            let leader = self.leader();
            match leader {
                _ if matches!(changed, Ok(Err(_))) => return "openraft has stopped".into(),
                _ if leader == known_leader => {}
                Some(leader) => tracing::info!("coordinator {leader} leads"),
                None => tracing::warn!("no coordinator leads"),
            }
            known_leader = leader;
        }
    }

    /// Returns a receiver that sees the groups change, each time after the change is on disk.
    pub fn groups(&self) -> watch::Receiver<Arc<Groups>> {
        self.store.groups()
    }

    /// Returns a receiver that sees the cluster change, each time after the change is on disk.
    pub fn cluster(&self) -> watch::Receiver<Option<Arc<ClusterState>>> {
        self.store.cluster()
    }

    /// Returns the leader, if this coordinator is in touch with it and has applied the decisions of
    /// all earlier leaders. A leader counts itself only while a majority answers it.
    pub fn leader(&self) -> Option<u64> {
        let metrics = self.raft.metrics();
        let metrics = metrics.borrow_watched();
        let leader = metrics.current_leader?;
        let is_recent = |contact: Option<_>| {
            contact.is_some_and(|at: SerdeInstantOf<RaftTypes>| at.elapsed() < CONTACT_TIMEOUT)
        };
        let is_in_touch = if leader == self.id {
            metrics.membership_config.voter_ids().eq([leader])
                || is_recent(metrics.last_quorum_acked)
        } else {
            is_recent(metrics.last_leader_contact)
        };
        let applied = metrics.last_applied?;
        let is_current =
            applied.leader_id == metrics.vote.leader_id && Some(applied) >= self.floor.get()?.log;
        (is_in_touch && is_current).then_some(leader)
    }

    pub fn is_leader(&self) -> bool {
        self.leader() == Some(self.id)
    }

    /// Returns the address of each voting coordinator by its id, this coordinator included.
    pub fn voters(&self) -> Addresses {
        voter_addresses(
            self.raft
                .metrics()
                .borrow_watched()
                .membership_config
                .membership(),
        )
    }

    /// Returns the client for another coordinator, if the membership has one with this id.
    pub fn peer(&self, id: u64) -> Option<PeerClient> {
        let membership = self
            .raft
            .metrics()
            .borrow_watched()
            .membership_config
            .clone();
        Some(self.network.peer(id, &membership.get_node(&id)?.addr))
    }

    /// Has the coordinators agree on a decision. On success, this coordinator's state shows it.
    pub async fn propose(&self, decision: Decision) -> Result<(), ProposalError> {
        match timeout(self.proposal_timeout, self.raft.client_write(decision)).await {
            Ok(Ok(response)) if response.data => Ok(()),
            Ok(Ok(_)) => Err(ProposalError::Conflict),
            Ok(Err(error)) if error.forward_to_leader().is_some() => Err(ProposalError::NotLeader),
            Ok(Err(error)) => Err(ProposalError::Raft(error.to_string())),
            Err(_) => Err(ProposalError::Timeout),
        }
    }

    /// Returns the JSON answer to a call from another coordinator's consensus.
    pub async fn answer_peer(&self, kind: &str, request: Value) -> io::Result<String> {
        match kind {
            request_kind::LOG_SUMMARY => Ok(to_json(&self.store.summary())),
            request_kind::RAFT => self
                .answer_raft(from_value(request)?)
                .await
                .map_err(io::Error::other),
            _ => Err(io::Error::other("unknown kind of peer request")),
        }
    }

    /// Passes a call on to openraft, unless the floor forbids what it asks for.
    async fn answer_raft(&self, call: RaftCall) -> Result<String, RaftError<RaftTypes>> {
        let Some(floor) = self.floor.get() else {
            self.recovery.presume_voters(call.voters);
            return Ok(to_json(&Value::Null));
        };
        let refusal = |request: &VoteRequest<RaftTypes>| {
            let higher = floor.overruling(&request.vote);
            let own = self.store.summary();
            let vote = higher.or(own.vote).unwrap_or(Vote::new(0, self.id));
            let is_refused = higher.is_some() || request.last_log_id < floor.log;
            is_refused.then(|| VoteResponse::<RaftTypes>::new(vote, own.last, false))
        };
        Ok(match call.request {
            RaftRequest::Append(request) => to_json(&match floor.overruling(&request.vote) {
                Some(higher) => Err(StreamAppendError::<RaftTypes>::HigherVote(higher)),
                None => self.raft.append_entries(request).await?.map_err(Into::into),
            }),
            RaftRequest::PreVote(request) => to_json(&match refusal(&request) {
                Some(refusal) => refusal,
                None => self.raft.pre_vote(request).await?,
            }),
            RaftRequest::Vote(request) => to_json(&match refusal(&request) {
                Some(refusal) => refusal,
                None => self.raft.vote(request).await?,
            }),
            RaftRequest::Snapshot(vote, meta, agreed) => to_json(&match floor.overruling(&vote) {
                Some(higher) => SnapshotResponse::new(higher),
                None => {
                    let snapshot = Snapshot {
                        meta,
                        snapshot: *agreed,
                    };
                    self.raft.install_full_snapshot(vote, snapshot).await?
                }
            }),
        })
    }

    /// Runs `COORDINATOR ADD id host:port`.
    pub async fn add_voter(&self, id: u64, address: Endpoint) -> Result<(), String> {
        if self.voters().contains_key(&id) {
            return Err(format!("there is a coordinator {id} already"));
        }
        let node = BasicNode::new(&address);
        let peer = self.network.peer(id, &node.addr);
        peer.call::<Value>(request_kind::LOG_SUMMARY, &(), COMMAND_TIMEOUT)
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

fn raft_config(settings: &CoordinatorSettings) -> openraft::Config {
    // A new leader is elected in about the time in which a primary is found to be down.
    let heartbeat_ms = (settings.down_after_ms / 10).clamp(50, 200);
    openraft::Config {
        heartbeat_interval: heartbeat_ms,
        election_timeout_min: 3 * heartbeat_ms,
        // A leader refuses proposals when its newest acknowledged call is older than this, and that
        // call can be two round trips old.
        election_timeout_max: 5 * heartbeat_ms,
        // A coordinator that returns from a partition must not depose a working leader.
        enable_pre_vote: Some(true),
        // A coordinator stands for election only after its recovery, even if it was the leader.
        enable_elect: false,
        enable_leader_restore: Some(false),
        // The floor makes it safe for a follower's log to go back.
        allow_log_reversion: Some(true),
        broadcast_submitted_on_append: Some(true),
        backoff: Some("50ms ...200ms".into()),
        snapshot_policy: SnapshotPolicy::LogsSinceLast(32),
        max_in_snapshot_log_to_keep: 32,
        ..Default::default()
    }
}
