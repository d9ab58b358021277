//! Where each shard's primary is, kept up to date for a change stream.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use futures_util::task::AtomicWaker;
use redis::{RedisError, RedisResult};
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};

use crate::error::unsent;
use crate::settings::Address;
use crate::topology::Topology;

pub const PAUSE: Duration = Duration::from_millis(200);
const SURVEY_PAUSE: Duration = Duration::from_secs(5);

#[derive(Default)]
pub struct Known {
    pub addresses: BTreeMap<String, Address>,
    pub problem: Option<RedisError>,
    pub whole_surveys: u64,
}

pub struct Directory {
    pub topology: Arc<Topology>,
    pub survey_wanted: Notify,
    /// Woken after each survey.
    pub consumer: AtomicWaker,
    known: Mutex<Known>,
}

impl Directory {
    pub fn new(topology: Arc<Topology>) -> Self {
        Self {
            topology,
            survey_wanted: Notify::new(),
            consumer: AtomicWaker::new(),
            known: Mutex::default(),
        }
    }

    pub fn known(&self) -> MutexGuard<'_, Known> {
        self.known.lock().unwrap()
    }

    pub async fn keep_surveying(self: Arc<Self>) {
        loop {
            sleep(PAUSE).await;
            // Either way a survey is due.
            let _ = timeout(SURVEY_PAUSE, self.survey_wanted.notified()).await;
            self.survey().await;
            self.consumer.wake();
        }
    }

    /// Forgets a shard only when all the others have answered.
    pub async fn survey(&self) {
        let (shards, mut problem) = match self.topology.finder.survey().await {
            Ok(layout) => (layout.shards, None),
            Err(error) => (Vec::new(), Some(error)),
        };
        let mut found = BTreeMap::new();
        for shard in shards {
            match self.name_at(&shard.primary).await {
                Ok(name) => drop(found.insert(name, shard.primary)),
                Err(error) => problem = Some(unsent(error)),
            }
        }
        let mut known = self.known();
        if problem.is_none() {
            known.addresses.clear();
            known.whole_surveys += 1;
        }
        known.addresses.extend(found);
        known.problem = problem;
    }

    async fn name_at(&self, address: &Address) -> RedisResult<String> {
        let (group, number) = self.topology.finder.place(address).await?;
        Ok(group.map_or(number.clone(), |group| format!("{group}/{number}")))
    }

    /// Gives nothing if the shard has been removed, and an error if that is not known.
    pub fn locate(&self, shard: &str) -> RedisResult<Option<Address>> {
        let known = self.known();
        match (known.addresses.get(shard), &known.problem) {
            (None, Some(problem)) => Err(problem.clone()),
            (address, _) => Ok(address.cloned()),
        }
    }
}
