//! A held lease renews itself in a background task.

use std::time::Duration;

use tokio::runtime::Handle;
use tokio::sync::watch;
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep, timeout_at};

use crate::client::POLL;
use crate::{Client, Error, Result};

const RENEWALS_PER_TTL: u32 = 3;
const RETRIES_PER_TTL: u32 = 10;

/// These options tune [`Client::hold`].
#[derive(Clone, Copy, Debug, Default)]
pub struct HoldOptions {
    /// How long to try while others hold the lease.
    pub wait: Duration,
    /// If set, the lease is one place in a semaphore that admits this many holders.
    pub holders: Option<u32>,
}

/// A lease is renewed for as long as it is held. Dropping it releases it in the background, but
/// only [`Lease::release`] tells whether it was held to the end.
pub struct Lease {
    grant: Grant,
    /// The channel closes when the lease is lost.
    deadline: watch::Receiver<Instant>,
    renewer: JoinHandle<()>,
    /// The runtime on which `drop` releases the lease. `release` sets it to `None`.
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
    async fn renew_periodically(self, ttl: Duration, deadline: watch::Sender<Instant>) {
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
    /// Acquires a lease, which is renewed until it is released or dropped. Fails with
    /// [`Error::NotAcquired`] if others hold it.
    pub async fn hold(
        &self,
        key: impl AsRef<[u8]>,
        ttl: Duration,
        options: HoldOptions,
    ) -> Result<Lease> {
        let key = key.as_ref();
        let began = Instant::now();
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
                let renewer = tokio::spawn(grant.clone().renew_periodically(ttl, sender));
                return Ok(Lease {
                    grant,
                    deadline,
                    renewer,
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
    /// Returns the fencing token, to pass to the resource that the lease protects.
    pub fn token(&self) -> u64 {
        self.grant.token
    }

    /// Returns whether others may hold the lease by now.
    pub fn is_lost(&self) -> bool {
        self.deadline.has_changed().is_err() || Instant::now() >= *self.deadline.borrow()
    }

    /// Waits until the lease is lost.
    pub async fn lost(&self) {
        let mut deadline = self.deadline.clone();
        while deadline.changed().await.is_ok() {}
    }

    /// Releases the lease. Fails with [`Error::LeaseLost`] if it has not been held until now.
    pub async fn release(mut self) -> Result<()> {
        let has_held = !self.is_lost();
        self.runtime = None;
        self.renewer.abort();
        if has_held && self.grant.clone().release().await? {
            Ok(())
        } else {
            Err(Error::LeaseLost)
        }
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.renewer.abort();
        if let Some(runtime) = &self.runtime {
            runtime.spawn(self.grant.clone().release());
        }
    }
}
