//! The supervisor acts on all shards together, and on their data directory.

use std::io::{Error, Result};
use std::sync::Arc;

use crate::clock::Clock;
use crate::cluster::RoleState;
use crate::config::Config;
use crate::log::{self, DataDir, Generation, LogPoint};
use crate::migration::settle_interrupted;
use crate::replication::environment::Environment;
use crate::replication::replica::poll_log_end;
use crate::shard::{ServerState, Shard, reload};

/// The supervisor's access to every shard and to their data directory.
pub struct AllShards<E> {
    pub environment: E,
    pub server: Arc<ServerState>,
    pub dir: Arc<DataDir>,
}

impl<E: Environment> AllShards<E> {
    pub fn config(&self) -> Config {
        self.environment
            .with_first_shard(|shard| shard.config().clone())
    }

    pub fn elapsed_ms(&self) -> u64 {
        self.environment
            .with_first_shard(|shard| shard.context.elapsed_ms())
    }

    /// Runs `attempt` on each shard, and again whenever that shard has made progress, until it
    /// returns a value. Returns the values by shard.
    pub async fn on_each<T: Send + 'static>(
        &self,
        attempt: impl FnMut(&mut Shard) -> Option<T> + Clone + Send + 'static,
    ) -> Vec<T> {
        let start = |index| self.environment.on_shard(index, attempt.clone());
        let mut values = Vec::new();
        for started in Vec::from_iter((0..self.server.shards.len()).map(start)) {
            values.push(started.await);
        }
        values
    }

    pub async fn for_each(&self, action: impl Fn(&mut Shard) + Clone + Send + 'static) {
        let attempt = move |shard: &mut Shard| {
            action(shard);
            Some(())
        };
        self.on_each(attempt).await;
    }

    pub async fn set_role_state(&self, role_state: &RoleState) {
        let role_state = role_state.clone();
        self.for_each(move |shard| shard.set_role_state(role_state.clone()))
            .await;
    }

    /// Waits until every log is on disk, and returns where each ends. Nothing may be appending to
    /// the logs.
    pub async fn sync_log_ends(&self) -> Result<Vec<LogPoint>> {
        let log_ends = self.on_each(|shard| poll_log_end(shard).transpose()).await;
        log_ends
            .into_iter()
            .map(|point| point.map_err(Error::other))
            .collect()
    }

    /// Logs and syncs what a new primary must have on disk before its first write.
    pub async fn prepare_for_promotion(&self) -> Result<()> {
        self.for_each(|shard| {
            shard.read_clock();
            shard
                .db
                .skip_unseen_tokens(&mut shard.observers, &mut shard.context);
            settle_interrupted(shard, true);
            shard.db.set_hidden_keys(Default::default());
            *shard.db.fills_mut() = Default::default();
            shard.role.forget_primary();
        })
        .await;
        self.sync_log_ends().await.map(drop)
    }

    /// Runs `work` on another thread.
    pub async fn on_disk<T: Send + 'static>(
        &self,
        work: impl FnOnce(&DataDir) -> log::Result<T> + Send + 'static,
    ) -> Result<T> {
        let dir = self.dir.clone();
        let done = self.environment.blocking(move |_| work(&dir)).await?;
        done.map_err(Error::other)
    }

    /// Replaces the list of generations in the manifest, and tells the shards.
    pub async fn adopt(&self, generations: Vec<Generation>) -> Result<()> {
        self.on_disk(|dir| dir.set_generations(generations)).await?;
        self.for_each(|shard| shard.db.log_mut().end_segment())
            .await;
        Ok(())
    }

    /// Closes the logs, runs `edit`, and recovers from the files as they are then, even if `edit`
    /// has failed. The shards must be in the loading state.
    pub async fn reopen(
        &mut self,
        edit: impl FnOnce(&DataDir, u64) -> log::Result + Send + 'static,
    ) -> Result<()> {
        self.dir.retire();
        let unloaded = self.on_each(Shard::unload).await;
        let config = self.config();
        let dir = self.dir.clone();
        let replace = move |clock: &dyn Clock| {
            let mut closed = unloaded.into_iter().map(|(_, closed)| closed);
            // A log that has failed for damage is what a full resync replaces.
            let failure = closed.find(|closed| {
                closed
                    .as_ref()
                    .is_err_and(|error| !error.is_stored_damage())
            });
            let edited = failure.unwrap_or_else(|| edit(&dir, clock.now_ms()));
            (edited, reload(&dir, &config, clock))
        };
        let (edited, reloaded) = self.environment.blocking(replace).await?;
        let (dir, ownership, dbs) = match reloaded {
            Ok(reloaded) => reloaded,
            Err(error) => {
                // The logs are closed, so this is handled like a failed start.
                tracing::error!("cannot load the data again: {error}");
                match self.environment.exit().await {}
            }
        };
        self.dir = dir;
        self.server.ownership.replace(ownership);
        for (index, db) in dbs.into_iter().enumerate() {
            let mut db = Some(db);
            let load = move |shard: &mut Shard| db.take().map(|db| shard.load(db));
            self.environment.on_shard(index, load).await;
        }
        edited.map_err(Error::other)
    }
}
