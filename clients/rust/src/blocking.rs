//! The blocking client runs the async client on a thread of its own. It must not be called from
//! one of tokio's threads.

use std::sync::Arc;
use std::time::Duration;

use redis::{Cmd, ConnectionLike, Parser, ProtocolVersion, RedisResult, Value, from_redis_value};
use tokio::runtime::{Builder, Runtime};

use crate::client::Claim;
use crate::error::unsent;
use crate::links::{self, PROBE_TIMEOUT};
use crate::{CacheOptions, ChangeOptions, Error, Event, HoldOptions, Result};

/// Connects to a server, a managed group or a cluster.
pub fn connect(url: &str) -> Result<Client> {
    let runtime = Builder::new_multi_thread()
        .worker_threads(1)
        .enable_all()
        .build();
    let runtime = Arc::new(runtime.map_err(|error| Error::Driver(error.into()))?);
    Ok(Client {
        inner: runtime.block_on(crate::connect(url))?,
        runtime,
    })
}

/// This is the blocking form of [`crate::Client`].
#[derive(Clone)]
pub struct Client {
    pub(crate) inner: crate::Client,
    pub(crate) runtime: Arc<Runtime>,
}

impl Client {
    /// Returns a connection for all other commands, which run through
    /// [`redis::Commands`], pipelines and scripts.
    pub fn redis(&self) -> Connection {
        Connection {
            inner: self.inner.redis(),
            runtime: self.runtime.clone(),
        }
    }

    /// Opens a plain redis-rs connection to the key's primary, for `WATCH`, subscriptions or
    /// commands that block. The connection follows no slot migration or failover.
    pub fn dedicated(&self, key: impl AsRef<[u8]>) -> Result<redis::Connection> {
        let settings = self.inner.0.settings();
        let address = self.runtime.block_on(self.inner.primary_of(key.as_ref()))?;
        let client = links::client(settings, &address, ProtocolVersion::RESP2)?;
        let mut connection = client
            .get_connection_with_timeout(PROBE_TIMEOUT)
            .map_err(unsent)?;
        connection.set_read_timeout(settings.timeout)?;
        if let Some(command) = settings.durability_command() {
            command.exec(&mut connection).map_err(unsent)?;
        }
        Ok(connection)
    }

    pub fn hold(
        &self,
        key: impl AsRef<[u8]>,
        ttl: Duration,
        options: HoldOptions,
    ) -> Result<Lease> {
        let inner = self.runtime.block_on(self.inner.hold(key, ttl, options))?;
        Ok(Lease {
            inner,
            runtime: self.runtime.clone(),
        })
    }

    pub fn idempotent<E: From<Error>>(
        &self,
        key: impl AsRef<[u8]>,
        fingerprint: &str,
        ttl: Duration,
        work: impl FnOnce() -> Result<Vec<u8>, E>,
    ) -> Result<Vec<u8>, E> {
        let key = key.as_ref();
        let Self { inner, runtime } = self;
        match runtime.block_on(inner.claim_request(key, fingerprint, ttl))? {
            Claim::Known(result) => Ok(result),
            Claim::Granted(owner) => {
                runtime.block_on(inner.settle_request(key, fingerprint, &owner, work()))
            }
        }
    }

    pub fn cached<E: From<Error>>(
        &self,
        key: impl AsRef<[u8]>,
        ttl: Duration,
        options: CacheOptions,
        load: impl FnOnce() -> Result<Vec<u8>, E>,
    ) -> Result<Vec<u8>, E> {
        let key = key.as_ref();
        match self
            .runtime
            .block_on(self.inner.claim_fill(key, options.fill))?
        {
            Claim::Known(value) => Ok(value),
            Claim::Granted(token) => {
                let value = load()?;
                self.fill_set(key, &value, ttl, &token, options.stale)?;
                Ok(value)
            }
        }
    }

    pub fn changes(&self, options: ChangeOptions) -> Result<ChangeStream> {
        let inner = self.runtime.block_on(self.inner.changes(options))?;
        Ok(ChangeStream {
            inner,
            runtime: self.runtime.clone(),
        })
    }
}

/// This is the blocking form of [`crate::Lease`].
pub struct Lease {
    inner: crate::Lease,
    runtime: Arc<Runtime>,
}

impl Lease {
    pub fn token(&self) -> u64 {
        self.inner.token()
    }

    pub fn is_lost(&self) -> bool {
        self.inner.is_lost()
    }

    /// Waits for at most `timeout`, and returns whether the lease has been lost.
    pub fn wait_until_lost(&self, timeout: Duration) -> bool {
        self.runtime.block_on(async {
            tokio::time::timeout(timeout, self.inner.lost())
                .await
                .is_ok()
        })
    }

    pub fn release(self) -> Result<()> {
        self.runtime.block_on(self.inner.release())
    }
}

/// A change stream is an iterator of events, which ends only after an error.
pub struct ChangeStream {
    inner: crate::ChangeStream,
    runtime: Arc<Runtime>,
}

impl ChangeStream {
    /// The position of the latest event, or the position at which the stream began.
    pub fn last_position(&self) -> Option<&str> {
        self.inner.last_position()
    }
}

impl Iterator for ChangeStream {
    type Item = Result<Event>;

    fn next(&mut self) -> Option<Self::Item> {
        self.runtime.block_on(self.inner.next())
    }
}

/// This is the blocking form of [`crate::Connection`].
#[derive(Clone)]
pub struct Connection {
    inner: crate::Connection,
    runtime: Arc<Runtime>,
}

/// Parses commands back out of bytes, which are all that redis-rs gives a blocking connection.
fn unpack(mut packed: &[u8], count: usize) -> RedisResult<Vec<Cmd>> {
    let mut parser = Parser::new();
    let next = |_| {
        let words: Vec<Vec<u8>> = from_redis_value(parser.parse_value(&mut packed)?)?;
        Ok(Cmd::new().arg(words).take())
    };
    (0..count).map(next).collect()
}

impl ConnectionLike for Connection {
    fn req_command(&mut self, command: &Cmd) -> RedisResult<Value> {
        self.runtime.block_on(self.inner.one(command))
    }

    fn req_packed_command(&mut self, packed: &[u8]) -> RedisResult<Value> {
        self.req_command(&unpack(packed, 1)?[0])
    }

    /// redis-rs skips replies only in a transaction, where it wants the reply to `EXEC` alone.
    fn req_packed_commands(
        &mut self,
        packed: &[u8],
        skipped: usize,
        count: usize,
    ) -> RedisResult<Vec<Value>> {
        let commands = unpack(packed, skipped + count)?;
        let commands: Vec<_> = commands.iter().collect();
        match skipped {
            0 => self.runtime.block_on(self.inner.many(&commands)),
            _ => Ok(vec![
                self.runtime
                    .block_on(self.inner.transaction(&commands[1..skipped]))?,
            ]),
        }
    }

    fn get_db(&self) -> i64 {
        redis::aio::ConnectionLike::get_db(&self.inner)
    }

    fn check_connection(&mut self) -> bool {
        redis::cmd("PING").exec(self).is_ok()
    }

    /// The connection counts as open at all times, because it reconnects by itself.
    fn is_open(&self) -> bool {
        true
    }
}
