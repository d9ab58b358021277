//! What coordinators ask of each other, as JSON in `COORDINATOR PEER <kind> <request>`.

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

use super::store::to_json;
use super::{Coordinator, Types};
use crate::net::dial::{DialOptions, ReconnectingClient};

pub struct Network(pub DialOptions);

pub struct Peer {
    id: u64,
    /// An error if the address is none, which a peer can have sent.
    connection: Result<ReconnectingClient, String>,
}

type Answer<T, E = openraft::error::Infallible> =
    Result<T, RPCError<u64, BasicNode, RaftError<u64, E>>>;

impl Peer {
    pub fn new(id: u64, address: &str, caller: DialOptions) -> Self {
        let connection = address
            .parse()
            .map(|address| ReconnectingClient::new(address, caller));
        Self { id, connection }
    }

    pub async fn ask<T: DeserializeOwned>(
        &mut self,
        kind: &str,
        request: &impl Serialize,
        patience: Duration,
    ) -> io::Result<T> {
        let connection = self
            .connection
            .as_mut()
            .map_err(|it| Error::other(it.clone()))?;
        let words = ["COORDINATOR", "PEER", kind, &to_json(&(self.id, request))];
        Ok(serde_json::from_slice(
            &connection.call(&words, patience).await?,
        )?)
    }

    async fn ask_raft<T: DeserializeOwned, E: DeserializeOwned + std::error::Error>(
        &mut self,
        kind: &str,
        request: impl Serialize,
        option: RPCOption,
    ) -> Answer<T, E> {
        let answer: io::Result<Result<T, _>> = self.ask(kind, &request, option.hard_ttl()).await;
        let answer = answer.map_err(|error| Unreachable::new(&error))?;
        answer.map_err(|error| RPCError::RemoteError(RemoteError::new(self.id, error)))
    }
}

impl RaftNetworkFactory<Types> for Network {
    type Network = Peer;

    async fn new_client(&mut self, id: u64, node: &BasicNode) -> Peer {
        Peer::new(id, &node.addr, self.0.clone())
    }
}

impl RaftNetwork<Types> for Peer {
    async fn append_entries(
        &mut self,
        request: AppendEntriesRequest<Types>,
        option: RPCOption,
    ) -> Answer<AppendEntriesResponse<u64>> {
        self.ask_raft("append", request, option).await
    }

    async fn install_snapshot(
        &mut self,
        request: InstallSnapshotRequest<Types>,
        option: RPCOption,
    ) -> Answer<InstallSnapshotResponse<u64>, InstallSnapshotError> {
        self.ask_raft("snapshot", request, option).await
    }

    async fn vote(
        &mut self,
        request: VoteRequest<u64>,
        option: RPCOption,
    ) -> Answer<VoteResponse<u64>> {
        self.ask_raft("vote", request, option).await
    }
}

impl Coordinator {
    pub(super) async fn answer_peer(&self, kind: &str, request: &str) -> io::Result<String> {
        let (addressee, request): (u64, serde_json::Value) = serde_json::from_str(request)?;
        // One that answered for another could vote twice.
        if addressee != self.settings.id {
            let id = self.settings.id;
            return Err(Error::other(format!(
                "this is coordinator {id}, not {addressee}"
            )));
        }
        let raft = &self.raft;
        Ok(match kind {
            "append" => to_json(&raft.append_entries(serde_json::from_value(request)?).await),
            "snapshot" => to_json(
                &raft
                    .install_snapshot(serde_json::from_value(request)?)
                    .await,
            ),
            "vote" => to_json(&raft.vote(serde_json::from_value(request)?).await),
            "opinions" => to_json(&self.opinions()),
            _ => return Err(Error::other("no coordinator asks that")),
        })
    }
}
