//! Coordinators call each other with the command `COORDINATOR PEER <kind> <request>`, whose request
//! and reply are JSON. This module is the calling side, and gives openraft its network.

use std::io::{self, Error};
use std::time::Duration;

use openraft::BasicNode;
use openraft::error::{InstallSnapshotError, RPCError, RaftError, RemoteError, Unreachable};
use openraft::network::{RPCOption, RaftNetwork, RaftNetworkFactory};
use openraft::raft::{
    AppendEntriesRequest, AppendEntriesResponse, InstallSnapshotRequest, InstallSnapshotResponse,
    VoteRequest, VoteResponse,
};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::types::RaftTypes;
use crate::coordinator::decision::to_json;
use crate::net::dial::{DialOptions, ReconnectingClient};

pub mod request_kind {
    //! These are the values of `<kind>`. All but `OPINIONS` are Raft's own calls.

    pub const APPEND: &str = "append";
    pub const SNAPSHOT: &str = "snapshot";
    pub const VOTE: &str = "vote";
    pub const OPINIONS: &str = "opinions";
}

/// openraft uses this factory to make its clients for other coordinators.
pub struct PeerClientFactory(pub DialOptions);

/// A peer client makes calls to one other coordinator, and reconnects when it must.
pub struct PeerClient {
    id: u64,
    /// This is an error if the address does not parse. Addresses can come from other coordinators.
    connection: Result<ReconnectingClient, String>,
}

type RpcResult<T, E = openraft::error::Infallible> =
    Result<T, RPCError<u64, BasicNode, RaftError<u64, E>>>;

impl PeerClient {
    pub fn new(id: u64, address: &str, options: DialOptions) -> Self {
        let connection = address
            .parse()
            .map(|address| ReconnectingClient::new(address, options));
        Self { id, connection }
    }

    /// Sends the request, together with the id of the coordinator that it is meant for.
    pub async fn call<T: DeserializeOwned>(
        &mut self,
        kind: &str,
        request: &impl Serialize,
        timeout: Duration,
    ) -> io::Result<T> {
        let connection = self
            .connection
            .as_mut()
            .map_err(|cause| Error::other(cause.clone()))?;
        let words = ["COORDINATOR", "PEER", kind, &to_json(&(self.id, request))];
        let json = connection.call(&words, timeout).await?;
        Ok(serde_json::from_slice(&json)?)
    }

    async fn call_raft<T: DeserializeOwned, E: DeserializeOwned + std::error::Error>(
        &mut self,
        kind: &str,
        request: impl Serialize,
        option: RPCOption,
    ) -> RpcResult<T, E> {
        let answer: io::Result<Result<T, _>> = self.call(kind, &request, option.hard_ttl()).await;
        let answer = answer.map_err(|error| Unreachable::new(&error))?;
        answer.map_err(|error| RPCError::RemoteError(RemoteError::new(self.id, error)))
    }
}

impl RaftNetworkFactory<RaftTypes> for PeerClientFactory {
    type Network = PeerClient;

    async fn new_client(&mut self, id: u64, node: &BasicNode) -> PeerClient {
        PeerClient::new(id, &node.addr, self.0.clone())
    }
}

impl RaftNetwork<RaftTypes> for PeerClient {
    async fn append_entries(
        &mut self,
        request: AppendEntriesRequest<RaftTypes>,
        option: RPCOption,
    ) -> RpcResult<AppendEntriesResponse<u64>> {
        self.call_raft(request_kind::APPEND, request, option).await
    }

    async fn install_snapshot(
        &mut self,
        request: InstallSnapshotRequest<RaftTypes>,
        option: RPCOption,
    ) -> RpcResult<InstallSnapshotResponse<u64>, InstallSnapshotError> {
        self.call_raft(request_kind::SNAPSHOT, request, option)
            .await
    }

    async fn vote(
        &mut self,
        request: VoteRequest<u64>,
        option: RPCOption,
    ) -> RpcResult<VoteResponse<u64>> {
        self.call_raft(request_kind::VOTE, request, option).await
    }
}
