//! The latest layout of a client's servers, and its connections to them.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use redis::{Cmd, RedisResult, Value, cmd, pipe};

use crate::discovery::{Finder, Layout};
use crate::error::{unavailable, unsent};
use crate::keys::Commands;
use crate::links::{Link, Links};
use crate::settings::{Address, ReadPolicy, Settings};
use crate::{Error, Result};

const SURVEY_PAUSE: Duration = Duration::from_secs(5);
const SURVEY_PAUSE_IN_DOUBT: Duration = Duration::from_millis(500);
const SKIPPED: [&str; 5] = ["LOADING", "MASTERDOWN", "MOVED", "CLUSTERDOWN", "TRYAGAIN"];

pub struct Topology {
    pub finder: Finder,
    pub commands: Commands,
    pub is_sharded: bool,
    pub primaries: Links,
    replicas: Links,
    layout: Mutex<Arc<Layout>>,
    /// When the latest survey ended, and how.
    survey: tokio::sync::Mutex<(Instant, RedisResult<()>)>,
    is_in_doubt: AtomicBool,
    turn: AtomicUsize,
}

impl Topology {
    pub async fn find(settings: Settings) -> Result<Self> {
        let finder = Finder::new(settings);
        let layout = finder.survey().await?;
        if layout.is_sharded && finder.settings.db != 0 {
            return Err(Error::Invalid(
                "a server with several shards has only database 0".into(),
            ));
        }
        let mut commands = Commands::default();
        if layout.is_sharded || finder.settings.read != ReadPolicy::Primary {
            commands.learn(
                finder
                    .call(&layout.informant, &["COMMAND"])
                    .await
                    .map_err(unsent)?,
            )?;
        }
        let topology = Self {
            finder,
            commands,
            is_sharded: layout.is_sharded,
            primaries: Links::default(),
            replicas: Links::default(),
            layout: Mutex::new(Arc::new(layout)),
            survey: tokio::sync::Mutex::new((Instant::now(), Ok(()))),
            is_in_doubt: AtomicBool::new(false),
            turn: AtomicUsize::new(0),
        };
        // Shows at once whether the opening commands are accepted.
        let layout = topology.layout();
        if layout
            .shards
            .iter()
            .any(|it| it.primary == layout.informant)
        {
            topology.primary(&layout.informant).await?;
        }
        Ok(topology)
    }

    pub fn settings(&self) -> &Settings {
        &self.finder.settings
    }

    pub fn layout(&self) -> Arc<Layout> {
        self.layout.lock().unwrap().clone()
    }

    /// Callers that come while a survey runs share its outcome.
    pub async fn refresh(&self) -> RedisResult<()> {
        let asked_at = Instant::now();
        let mut latest = self.survey.lock().await;
        if latest.0 < asked_at {
            let found = self.finder.survey().await;
            let outcome = found.map(|layout| *self.layout.lock().unwrap() = Arc::new(layout));
            *latest = (Instant::now(), outcome);
        }
        latest.1.clone()
    }

    /// For when a connection must be opened: the primary may be elsewhere by now.
    pub async fn refresh_if_movable(&self) -> RedisResult<()> {
        match self.is_sharded || self.finder.follows_primary() {
            true => self.refresh().await,
            false => Ok(()),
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

    /// Gives nothing if the primary is to answer.
    pub async fn read_from_replica(
        &self,
        command: &Cmd,
        slot: Option<u16>,
    ) -> RedisResult<Option<Value>> {
        let pause = if self.is_in_doubt.load(Relaxed) {
            SURVEY_PAUSE_IN_DOUBT
        } else {
            SURVEY_PAUSE
        };
        if self
            .survey
            .try_lock()
            .is_ok_and(|latest| latest.0.elapsed() > pause)
        {
            // The known replicas can answer while there is no primary.
            self.is_in_doubt
                .store(self.refresh().await.is_err(), Relaxed);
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
            self.is_in_doubt.store(true, Relaxed);
        }
        self.is_in_doubt.store(true, Relaxed);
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
            Value::ServerError(error) if SKIPPED.contains(&error.code()) => Err(error.into()),
            reply => Ok(reply),
        }
    }
}
