//! Leases that renew themselves.

use std::time::Duration;

use tokio::runtime::Handle;
use tokio::sync::watch;
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep, timeout_at};

use crate::client::POLL;
use crate::{Client, Error, Result};

const RENEWALS_PER_TTL: u32 = 3;
const RETRIES_PER_TTL: u32 = 10;

#[derive(Clone, Copy, Debug, Default)]
pub struct HoldOptions {
    /// How long to try while others hold it.
    pub wait: Duration,
    /// Makes it a place in a semaphore.
    pub holders: Option<u32>,
}

/// Dropping it releases it in the background. Only [`Lease::release`] tells whether it held.
pub struct Lease {
    grant: Grant,
    /// Closed when the lease is lost.
    deadline: watch::Receiver<Instant>,
    keeper: JoinHandle<()>,
    /// Taken by `release`.
    runtime: Option<Handle>,
}

#[derive(Clone)]
struct Grant {
    client: Client,
    key: Vec<u8>,
    token: u64,
}

impl Grant {
    /// Deadlines count from before a request, so that they are never later than the server's.
    async fn keep(self, ttl: Duration, deadline: watch::Sender<Instant>) {
        let mut share = RENEWALS_PER_TTL;
        loop {
            let renewal = async {
                sleep(ttl / share).await;
                (
                    Instant::now(),
                    self.client.renew(&self.key, self.token, ttl).await,
                )
            };
            let limit = *deadline.borrow();
            share = match timeout_at(limit, renewal).await {
                Ok((asked_at, Ok(true))) => {
                    deadline.send_replace(asked_at + ttl);
                    RENEWALS_PER_TTL
                }
                Ok((_, Err(_))) => RETRIES_PER_TTL,
                Ok((_, Ok(false))) | Err(_) => return,
            };
        }
    }

    async fn release(self) -> Result<bool> {
        self.client.release(self.key, self.token).await
    }
}

impl Client {
    /// A lease that is renewed until it is released or dropped, or [`Error::NotAcquired`].
    pub async fn hold(
        &self,
        key: impl AsRef<[u8]>,
        ttl: Duration,
        options: HoldOptions,
    ) -> Result<Lease> {
        let (key, began) = (key.as_ref(), Instant::now());
        loop {
            let asked_at = Instant::now();
            let granted = match options.holders {
                None => self.lease(key, ttl).await?,
                Some(holders) => self.semaphore(key, holders, ttl).await?,
            };
            if let Some(token) = granted {
                let grant = Grant {
                    client: self.clone(),
                    key: key.into(),
                    token,
                };
                let (sender, deadline) = watch::channel(asked_at + ttl);
                let keeper = tokio::spawn(grant.clone().keep(ttl, sender));
                return Ok(Lease {
                    grant,
                    deadline,
                    keeper,
                    runtime: Some(Handle::current()),
                });
            }
            if asked_at - began >= options.wait {
                return Err(Error::NotAcquired);
            }
            sleep(POLL).await;
        }
    }
}

impl Lease {
    /// Pass it to what the lease guards.
    pub fn token(&self) -> u64 {
        self.grant.token
    }

    /// Whether others may have the lease by now.
    pub fn is_lost(&self) -> bool {
        self.deadline.has_changed().is_err() || Instant::now() >= *self.deadline.borrow()
    }

    /// Waits until it is lost.
    pub async fn lost(&self) {
        let mut deadline = self.deadline.clone();
        while deadline.changed().await.is_ok() {}
    }

    /// Gives [`Error::LeaseLost`] if it has not held until now.
    pub async fn release(mut self) -> Result<()> {
        let has_held = !self.is_lost();
        self.runtime = None;
        self.keeper.abort();
        match has_held && self.grant.clone().release().await? {
            true => Ok(()),
            false => Err(Error::LeaseLost),
        }
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.keeper.abort();
        if let Some(runtime) = &self.runtime {
            runtime.spawn(self.grant.clone().release());
        }
    }
}
