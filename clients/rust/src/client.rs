//! The async client runs on tokio.

use std::sync::Arc;
use std::time::Duration;

use redis::aio::MultiplexedConnection;

use crate::keys::hash_slot;
use crate::links::Link;
use crate::settings::{Address, Settings};
use crate::topology::Topology;
use crate::{Attempt, Connection, Error, Fill, Result};

pub(crate) const POLL: Duration = Duration::from_millis(20);

/// Connects to a server, a managed group or a cluster.
pub async fn connect(url: &str) -> Result<Client> {
    Ok(Client(Arc::new(
        Topology::find(Settings::parse(url)?).await?,
    )))
}

/// A client offers the building blocks and the change stream. Clones share their connections.
#[derive(Clone)]
pub struct Client(pub(crate) Arc<Topology>);

/// These options tune [`Client::cached`].
#[derive(Clone, Copy, Debug)]
pub struct CacheOptions {
    /// How long others wait for the caller that loads. The default is ten seconds.
    pub fill: Duration,
    /// How long other callers still get an outdated value while one caller reloads it.
    pub stale: Option<Duration>,
}

impl Default for CacheOptions {
    fn default() -> Self {
        Self {
            fill: Duration::from_secs(10),
            stale: None,
        }
    }
}

/// A claim yields the stored value, or else the token with which the caller must store a value.
pub(crate) enum Claim {
    Known(Vec<u8>),
    Granted(String),
}

impl Client {
    /// Returns a connection for all other commands, which run through
    /// [`redis::AsyncCommands`], pipelines and scripts.
    pub fn redis(&self) -> Connection {
        Connection(self.0.clone())
    }

    /// Opens a plain redis-rs connection to the key's primary, for `WATCH` or commands that block.
    /// The connection follows no slot migration or failover.
    pub async fn dedicated(&self, key: impl AsRef<[u8]>) -> Result<MultiplexedConnection> {
        let settings = self.0.settings();
        let address = self.primary_of(key.as_ref()).await?;
        Ok(
            Link::open(settings, &address, settings.durability_command())
                .await?
                .connection,
        )
    }

    pub(crate) async fn primary_of(&self, key: &[u8]) -> Result<Address> {
        self.0.refresh_if_movable().await?;
        Ok(self.0.layout().owner(Some(hash_slot(key))).primary.clone())
    }

    /// Does the work, or returns the result of an earlier call. Work that fails can be tried again.
    pub async fn idempotent<E: From<Error>>(
        &self,
        key: impl AsRef<[u8]>,
        fingerprint: &str,
        ttl: Duration,
        work: impl Future<Output = Result<Vec<u8>, E>>,
    ) -> Result<Vec<u8>, E> {
        let key = key.as_ref();
        match self.claim_request(key, fingerprint, ttl).await? {
            Claim::Known(result) => Ok(result),
            Claim::Granted(owner) => {
                self.settle_request(key, fingerprint, &owner, work.await)
                    .await
            }
        }
    }

    pub(crate) async fn claim_request(
        &self,
        key: &[u8],
        fingerprint: &str,
        ttl: Duration,
    ) -> Result<Claim> {
        let owner = uuid::Uuid::new_v4().to_string();
        let attempt = self.idem_begin(key, fingerprint, &owner, ttl).await;
        if attempt.is_err() {
            // A BEGIN that failed may still have run. A failed ABORT must not hide its error.
            drop(self.idem_abort(key, fingerprint, &owner).await);
        }
        match attempt? {
            Attempt::Acquired => Ok(Claim::Granted(owner)),
            Attempt::Completed(result) => Ok(Claim::Known(result)),
            Attempt::Pending => Err(Error::InProgress),
            Attempt::Conflict => Err(Error::Conflict),
        }
    }

    pub(crate) async fn settle_request<E: From<Error>>(
        &self,
        key: &[u8],
        fingerprint: &str,
        owner: &str,
        outcome: Result<Vec<u8>, E>,
    ) -> Result<Vec<u8>, E> {
        if outcome.is_err() {
            // A failed abort must not hide the work's error. The record expires anyway.
            drop(self.idem_abort(key, fingerprint, owner).await);
        }
        let result = outcome?;
        match self.idem_complete(key, fingerprint, owner, &result).await {
            Ok(true) => Ok(result),
            Ok(false) | Err(_) => Err(Error::ClaimLost(result).into()),
        }
    }

    /// Returns the key's value. If the value is missing, only one of the callers loads it.
    pub async fn cached<E: From<Error>>(
        &self,
        key: impl AsRef<[u8]>,
        ttl: Duration,
        options: CacheOptions,
        load: impl Future<Output = Result<Vec<u8>, E>>,
    ) -> Result<Vec<u8>, E> {
        let key = key.as_ref();
        match self.claim_fill(key, options.fill).await? {
            Claim::Known(value) => Ok(value),
            Claim::Granted(token) => {
                let value = load.await?;
                self.fill_set(key, &value, ttl, &token, options.stale)
                    .await?;
                Ok(value)
            }
        }
    }

    pub(crate) async fn claim_fill(&self, key: &[u8], fill: Duration) -> Result<Claim> {
        loop {
            match self.fill_get(key, fill).await? {
                Fill::Hit(value) | Fill::Stale { value, token: None } => {
                    return Ok(Claim::Known(value));
                }
                Fill::Fill { token }
                | Fill::Stale {
                    token: Some(token), ..
                } => return Ok(Claim::Granted(token)),
                Fill::Busy => tokio::time::sleep(POLL).await,
            }
        }
    }
}
