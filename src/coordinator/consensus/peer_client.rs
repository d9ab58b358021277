//! Coordinators call each other with the command `COORDINATOR PEER <kind> <request>`, whose request
//! and reply are JSON. This module is the calling side.
//!
//! Opening a connection takes up to five round trips, which can be longer than a caller waits. So a
//! call runs to its end in a task of its own, and leaves its connection to the next call.

use std::io::{Error, Result};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::sync::Semaphore;

use crate::coordinator::decision::to_json;
use crate::net::dial::{DialOptions, RespClient};
use crate::net::timeout::with_timeout;

/// A client has no more than this many calls under way, and so no more connections.
const CALLS_MAX: usize = 4;
/// A call whose caller has given up goes on until it is this old.
const ABANDONED_CALL_TIMEOUT: Duration = Duration::from_secs(5);

pub mod request_kind {
    //! These are the values of `<kind>`.

    /// The request is one of Raft's own.
    pub const RAFT: &str = "raft";
    /// The answer says how far the coordinator's log has come.
    pub const LOG_SUMMARY: &str = "log-summary";
    /// The request is an operator's command for the leader.
    pub const FORWARD: &str = "forward";
    pub const OPINIONS: &str = "opinions";
}

/// A peer client makes calls to one other coordinator. Its clones share their connections.
#[derive(Clone)]
pub struct PeerClient(Arc<Pool>);

struct Pool {
    id: u64,
    /// This may not parse, because addresses can come from other coordinators.
    address: String,
    options: DialOptions,
    idle: Mutex<Vec<PeerConnection>>,
    calls: Arc<Semaphore>,
}

/// This is an open connection to another coordinator.
pub struct PeerConnection {
    id: u64,
    client: RespClient,
}

impl PeerClient {
    pub fn new(id: u64, address: &str, options: DialOptions) -> Self {
        Self(Arc::new(Pool {
            id,
            address: address.into(),
            options,
            idle: Mutex::default(),
            calls: Arc::new(Semaphore::new(CALLS_MAX)),
        }))
    }

    pub fn address(&self) -> &str {
        &self.0.address
    }

    /// Opens a connection that is not shared, for a request that must not arrive twice.
    pub async fn connect(&self) -> Result<PeerConnection> {
        let Pool {
            id,
            address,
            options,
            ..
        } = &*self.0;
        let address = address.parse().map_err(Error::other::<String>)?;
        let client = RespClient::connect(&address, options).await?;
        Ok(PeerConnection { id: *id, client })
    }

    /// Sends a request, which may arrive twice, or after the timeout.
    pub async fn call<T: DeserializeOwned>(
        &self,
        kind: &'static str,
        request: &impl Serialize,
        timeout: Duration,
    ) -> Result<T> {
        let request = addressed(self.0.id, request);
        let peer = self.clone();
        let json = with_timeout(timeout, async {
            let permit = self.0.calls.clone().acquire_owned().await;
            let task = tokio::spawn(async move {
                let limit = timeout.max(ABANDONED_CALL_TIMEOUT);
                let answer = with_timeout(limit, peer.exchange(kind, &request)).await;
                drop(permit);
                answer
            });
            task.await?
        });
        Ok(serde_json::from_slice(&json.await?)?)
    }

    async fn exchange(&self, kind: &str, request: &str) -> Result<Vec<u8>> {
        let idle = self.idle().pop();
        // An idle connection fails if the peer has restarted, and a new one may then succeed.
        if let Some(mut connection) = idle
            && let Ok(answer) = connection.exchange(kind, request).await
        {
            self.idle().push(connection);
            return Ok(answer);
        }
        let mut connection = self.connect().await?;
        let answer = connection.exchange(kind, request).await?;
        self.idle().push(connection);
        Ok(answer)
    }

    fn idle(&self) -> MutexGuard<'_, Vec<PeerConnection>> {
        self.0.idle.lock().expect("no holder panics")
    }
}

impl PeerConnection {
    /// Sends a request once, and waits for its answer.
    pub async fn call<T: DeserializeOwned>(
        mut self,
        kind: &str,
        request: &impl Serialize,
    ) -> Result<T> {
        let json = self.exchange(kind, &addressed(self.id, request)).await?;
        Ok(serde_json::from_slice(&json)?)
    }

    async fn exchange(&mut self, kind: &str, request: &str) -> Result<Vec<u8>> {
        self.client
            .call(&["COORDINATOR", "PEER", kind, request])
            .await
    }
}

/// Returns a request as JSON, together with the id of the coordinator that it is meant for.
fn addressed(id: u64, request: &impl Serialize) -> String {
    to_json(&(id, request))
}
