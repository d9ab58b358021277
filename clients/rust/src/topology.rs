//! The topology holds the latest layout of a client's servers, and the connections to them.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use redis::{Cmd, RedisResult, Value, cmd, pipe};

use crate::discovery::{Discovery, Layout};
use crate::error::{unavailable, unsent};
use crate::keys::Commands;
use crate::links::{Link, LinkPool};
use crate::settings::{Address, ReadPolicy, Settings};
use crate::{Error, Result};

const REFRESH_INTERVAL: Duration = Duration::from_secs(5);
const REFRESH_INTERVAL_IF_STALE: Duration = Duration::from_millis(500);
const REPLICA_ERRORS: [&str; 6] = [
    "LOADING",
    "MASTERDOWN",
    "NOREPLICAS",
    "MOVED",
    "CLUSTERDOWN",
    "TRYAGAIN",
];

/// All clones of a client share one topology.
pub struct Topology {
    pub discovery: Discovery,
    pub commands: Commands,
    pub is_sharded: bool,
    pub primaries: LinkPool,
    replicas: LinkPool,
    layout: Mutex<Arc<Layout>>,
    /// When the latest refresh ended, and its outcome.
    latest_refresh: tokio::sync::Mutex<(Instant, RedisResult<()>)>,
    is_stale: AtomicBool,
    turn: AtomicUsize,
}

impl Topology {
    pub async fn find(settings: Settings) -> Result<Self> {
        let discovery = Discovery::new(settings);
        let layout = discovery.discover().await?;
        if layout.is_sharded && discovery.settings.db != 0 {
            return Err(Error::Invalid(
                "a server with several shards has only database 0".into(),
            ));
        }
        let mut commands = Commands::default();
        if layout.is_sharded || discovery.settings.read != ReadPolicy::Primary {
            commands.learn(
                discovery
                    .call(&layout.reported_by, &["COMMAND"])
                    .await
                    .map_err(unsent)?,
            )?;
        }
        let topology = Self {
            discovery,
            commands,
            is_sharded: layout.is_sharded,
            primaries: LinkPool::default(),
            replicas: LinkPool::default(),
            layout: Mutex::new(Arc::new(layout)),
            latest_refresh: tokio::sync::Mutex::new((Instant::now(), Ok(()))),
            is_stale: AtomicBool::new(false),
            turn: AtomicUsize::new(0),
        };
        // Shows at once whether the opening commands are accepted.
        let layout = topology.layout();
        // With several shards, the server that has answered may have done so on its server port,
        // which comes just before the port of its first shard.
        let Address { host, port } = &layout.reported_by;
        let mut primaries = layout.shards.iter().map(|shard| &shard.primary);
        let has_answered = |primary: &&Address| {
            primary.host == *host
                && [Some(*port), port.checked_add(1)].contains(&Some(primary.port))
        };
        if let Some(primary) = primaries.find(has_answered) {
            topology.primary(primary).await?;
        }
        Ok(topology)
    }

    pub fn settings(&self) -> &Settings {
        &self.discovery.settings
    }

    pub fn layout(&self) -> Arc<Layout> {
        self.layout.lock().unwrap().clone()
    }

    /// Discovers the layout again. Callers that arrive during a refresh share its outcome.
    pub async fn refresh(&self) -> RedisResult<()> {
        let asked_at = Instant::now();
        let mut latest = self.latest_refresh.lock().await;
        if latest.0 < asked_at {
            let found = self.discovery.discover().await;
            let outcome = found.map(|layout| *self.layout.lock().unwrap() = Arc::new(layout));
            *latest = (Instant::now(), outcome);
        }
        latest.1.clone()
    }

    /// Refreshes the layout before a connection is opened, if the primary can have changed.
    pub async fn refresh_if_movable(&self) -> RedisResult<()> {
        if self.is_sharded || self.discovery.follows_primary() {
            self.refresh().await
        } else {
            Ok(())
        }
    }

    pub async fn primary(&self, address: &Address) -> RedisResult<Link> {
        if let Some(link) = self.primaries.live(address) {
            return Ok(link);
        }
        self.primaries
            .get(
                self.settings(),
                address,
                self.settings().durability_command(),
            )
            .await
    }

    /// Asks the slot's replicas in turn. Returns `None` if the primary must answer instead.
    pub async fn read_from_replica(
        &self,
        command: &Cmd,
        slot: Option<u16>,
    ) -> RedisResult<Option<Value>> {
        let pause = if self.is_stale.load(Relaxed) {
            REFRESH_INTERVAL_IF_STALE
        } else {
            REFRESH_INTERVAL
        };
        if self
            .latest_refresh
            .try_lock()
            .is_ok_and(|latest| latest.0.elapsed() > pause)
        {
            // The known replicas can answer while there is no primary.
            self.is_stale.store(self.refresh().await.is_err(), Relaxed);
        }
        let layout = self.layout();
        let replicas = &layout.owner(slot).replicas;
        let turn = self.turn.fetch_add(1, Relaxed) % replicas.len().max(1);
        let mut problem = "There is none".to_owned();
        for address in replicas[turn..].iter().chain(&replicas[..turn]) {
            match self.ask_replica(address, command).await {
                Ok(reply) => return Ok(Some(reply)),
                Err(error) => problem = Error::from(error).to_string(),
            }
            self.is_stale.store(true, Relaxed);
        }
        self.is_stale.store(true, Relaxed);
        match self.settings().read {
            ReadPolicy::Replica => Err(unavailable(format_args!("no replica answered. {problem}"))),
            _ => Ok(None),
        }
    }

    async fn ask_replica(&self, address: &Address, command: &Cmd) -> RedisResult<Value> {
        let opening = self.is_sharded.then(|| cmd("READONLY"));
        let link = self.replicas.get(self.settings(), address, opening).await?;
        match link
            .send(pipe().add_command(command.clone()))
            .await?
            .remove(0)
        {
            Value::ServerError(error) if REPLICA_ERRORS.contains(&error.code()) => {
                Err(error.into())
            }
            reply => Ok(reply),
        }
    }
}
