//! This module gives openraft its network.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use openraft::errors::{RPCError, ReplicationClosed, StreamingError, Unreachable};
use openraft::network::RPCOption;
use openraft::raft::{
    AppendEntriesRequest, AppendResult, SnapshotResponse, StreamAppendResult, VoteRequest,
    VoteResponse,
};
use openraft::{BasicNode, RaftNetworkFactory, RaftNetworkV2};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::peer_client::{PeerClient, request_kind};
use super::store::RaftStore;
use super::types::{Addresses, Agreed, RaftTypes, Snapshot, SnapshotMeta, Vote};
use crate::net::dial::DialOptions;

/// A call waits this long for its answer. openraft suggests one heartbeat interval, which is less
/// than a round trip between distant coordinators.
pub const CALL_TIMEOUT: Duration = Duration::from_secs(2);
/// A snapshot is the largest request, so it may take longer.
const SNAPSHOT_TIMEOUT: Duration = Duration::from_secs(10);

/// This is one of Raft's own calls. Its answer is null while the callee takes no part yet.
#[derive(Serialize, Deserialize)]
pub struct RaftCall {
    /// The caller's voters. A callee that has lost its state learns from them whom to ask.
    pub voters: Addresses,
    pub request: RaftRequest,
}

/// This is what a Raft call asks for.
#[derive(Serialize, Deserialize)]
pub enum RaftRequest {
    Append(AppendEntriesRequest<RaftTypes>),
    PreVote(VoteRequest<RaftTypes>),
    Vote(VoteRequest<RaftTypes>),
    Snapshot(Vote, SnapshotMeta, Box<Agreed>),
}

/// The network has one client for each other coordinator, so an election finds open connections.
#[derive(Clone)]
pub struct Network {
    options: DialOptions,
    store: RaftStore,
    peers: Arc<Mutex<BTreeMap<u64, PeerClient>>>,
}

/// openraft calls one other coordinator through this client.
pub struct RaftClient {
    peer: PeerClient,
    store: RaftStore,
}

impl Network {
    pub fn new(options: DialOptions, store: RaftStore) -> Self {
        Self {
            options,
            store,
            peers: Arc::default(),
        }
    }

    pub fn peer(&self, id: u64, address: &str) -> PeerClient {
        let mut peers = self.peers.lock().expect("no holder panics");
        if peers.get(&id).is_none_or(|peer| peer.address() != address) {
            peers.insert(id, PeerClient::new(id, address, self.options.clone()));
        }
        peers[&id].clone()
    }
}

impl RaftNetworkFactory<RaftTypes> for Network {
    type Network = RaftClient;

    async fn new_client(&mut self, id: u64, node: &BasicNode) -> RaftClient {
        RaftClient {
            peer: self.peer(id, &node.addr),
            store: self.store.clone(),
        }
    }
}

impl RaftClient {
    async fn call<T: DeserializeOwned>(
        &self,
        request: RaftRequest,
        timeout: Duration,
    ) -> Result<T, Unreachable<RaftTypes>> {
        let voters = self.store.summary().voters;
        let call = RaftCall { voters, request };
        match self.peer.call(request_kind::RAFT, &call, timeout).await {
            Ok(Some(answer)) => Ok(answer),
            Ok(None) => Err(Unreachable::from_string("it takes no part yet")),
            Err(error) => Err(Unreachable::new(&error)),
        }
    }
}

type RpcResult<T> = Result<T, RPCError<RaftTypes>>;

impl RaftNetworkV2<RaftTypes> for RaftClient {
    type SnapshotData = Agreed;

    async fn append_entries(
        &mut self,
        request: AppendEntriesRequest<RaftTypes>,
        _: RPCOption,
    ) -> RpcResult<AppendResult<RaftTypes>> {
        let request = RaftRequest::Append(request);
        let answer: StreamAppendResult<RaftTypes> = self.call(request, CALL_TIMEOUT).await?;
        Ok(answer.map_err(Into::into))
    }

    async fn pre_vote(
        &mut self,
        request: VoteRequest<RaftTypes>,
        _: RPCOption,
    ) -> RpcResult<VoteResponse<RaftTypes>> {
        Ok(self
            .call(RaftRequest::PreVote(request), CALL_TIMEOUT)
            .await?)
    }

    async fn vote(
        &mut self,
        request: VoteRequest<RaftTypes>,
        _: RPCOption,
    ) -> RpcResult<VoteResponse<RaftTypes>> {
        Ok(self.call(RaftRequest::Vote(request), CALL_TIMEOUT).await?)
    }

    async fn full_snapshot(
        &mut self,
        vote: Vote,
        Snapshot { meta, snapshot }: Snapshot,
        cancelled: impl Future<Output = ReplicationClosed> + Send + 'static,
        _: RPCOption,
    ) -> Result<SnapshotResponse<RaftTypes>, StreamingError<RaftTypes>> {
        let request = RaftRequest::Snapshot(vote, meta, snapshot.into());
        tokio::select! {
            answer = self.call(request, SNAPSHOT_TIMEOUT) => Ok(answer?),
            closed = cancelled => Err(closed.into()),
        }
    }
}
