//! A directory tells a change stream where each shard's primary is, and keeps that up to date.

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

pub const RETRY_DELAY: Duration = Duration::from_millis(200);
const REFRESH_INTERVAL: Duration = Duration::from_secs(5);

/// This is what the latest refreshes have found.
#[derive(Default)]
pub struct DirectoryState {
    pub addresses: BTreeMap<String, Address>,
    pub problem: Option<RedisError>,
    pub complete_refreshes: u64,
}

/// A directory maps each shard's name to the address of its primary.
pub struct Directory {
    pub topology: Arc<Topology>,
    pub refresh_requested: Notify,
    /// The stream's consumer, which is woken after each refresh.
    pub consumer: AtomicWaker,
    state: Mutex<DirectoryState>,
}

impl Directory {
    pub fn new(topology: Arc<Topology>) -> Self {
        Self {
            topology,
            refresh_requested: Notify::new(),
            consumer: AtomicWaker::new(),
            state: Mutex::default(),
        }
    }

    pub fn state(&self) -> MutexGuard<'_, DirectoryState> {
        self.state.lock().unwrap()
    }

    pub async fn refresh_periodically(self: Arc<Self>) {
        loop {
            sleep(RETRY_DELAY).await;
            // A refresh is due both after a request and after the timeout.
            let _ = timeout(REFRESH_INTERVAL, self.refresh_requested.notified()).await;
            self.refresh().await;
            self.consumer.wake();
        }
    }

    /// Looks all primaries up again. A shard is dropped only if all other shards have answered.
    pub async fn refresh(&self) {
        let (shards, mut problem) = match self.topology.discovery.discover().await {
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
        let mut state = self.state();
        if problem.is_none() {
            state.addresses.clear();
            state.complete_refreshes += 1;
        }
        state.addresses.extend(found);
        state.problem = problem;
    }

    async fn name_at(&self, address: &Address) -> RedisResult<String> {
        let (group, number) = self.topology.discovery.identify_shard(address).await?;
        Ok(group.map_or(number.clone(), |group| format!("{group}/{number}")))
    }

    /// Returns the shard's primary. Returns `None` for a removed shard, and an error if the
    /// last refresh failed to tell whether the shard still exists.
    pub fn locate(&self, shard: &str) -> RedisResult<Option<Address>> {
        let state = self.state();
        match (state.addresses.get(shard), &state.problem) {
            (None, Some(problem)) => Err(problem.clone()),
            (address, _) => Ok(address.cloned()),
        }
    }
}
