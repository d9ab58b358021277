//! The supervisor acts on all shards together, by sending tasks to their threads.

use std::io::{Error, Result};
use std::rc::Rc;
use std::sync::Arc;

use tokio::sync::oneshot;
use tokio::task::spawn_blocking;

use crate::clock::{Clock, SystemClock};
use crate::cluster::RoleState;
use crate::config::Config;
use crate::log::{self, DataDir, Generation, LogPoint};
use crate::replication::replica::poll_log_end;
use crate::runtime::{ShardHandle, ShardMessage, send_now};
use crate::shard::{ServerState, Shard, reload};

/// The supervisor's access to every shard and to their data directory.
pub struct AllShards {
    /// The handle of shard 0, on whose thread the supervisor runs.
    pub first: Rc<ShardHandle>,
    pub dir: Arc<DataDir>,
    pub clock: SystemClock,
}

impl AllShards {
    pub fn config(&self) -> Config {
        self.first.shard.borrow().config().clone()
    }

    pub fn server_state(&self) -> Arc<ServerState> {
        self.first.shard.borrow().server().clone()
    }

    pub fn count(&self) -> usize {
        self.first.outbox.senders.len()
    }

    /// Starts `work` on the thread of shard `index`, and returns a future for its result. Dropping
    /// the future cancels the work.
    pub fn start_on<T, W>(&self, index: usize, work: W) -> impl Future<Output = T> + use<T, W>
    where
        T: Send + 'static,
        W: AsyncFnOnce(&ShardHandle) -> T + Send + 'static,
    {
        let (mut sender, result) = oneshot::channel();
        let start = move |handle: &Rc<ShardHandle>| {
            let handle = handle.clone();
            tokio::task::spawn_local(async move {
                tokio::select! {
                    biased;
                    () = sender.closed() => {}
                    value = work(&handle) => drop(sender.send(value)),
                }
            });
        };
        let message = ShardMessage::task(start);
        send_now(&self.first.outbox.senders[index], vec![message]);
        async {
            match result.await {
                Ok(value) => value,
                // The server is stopping.
                Err(_) => std::future::pending().await,
            }
        }
    }

    /// Runs `attempt` on each shard, and again whenever that shard has made progress, until it
    /// returns a value. Returns the values by shard.
    pub async fn on_each<T: Send + 'static>(
        &self,
        attempt: impl Fn(&mut Shard) -> Option<T> + Clone + Send + 'static,
    ) -> Vec<T> {
        let start = |index| {
            let attempt = attempt.clone();
            self.start_on(index, async move |handle: &ShardHandle| {
                loop {
                    let outcome = handle.with(&attempt);
                    handle.request_end_of_iteration();
                    match outcome {
                        Some(value) => {
                            handle.progress.notify_waiters();
                            return value;
                        }
                        None => handle.progress.notified().await,
                    }
                }
            })
        };
        let mut values = Vec::new();
        for started in Vec::from_iter((0..self.count()).map(start)) {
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

    /// Runs `work` on the blocking pool.
    pub async fn on_disk<T: Send + 'static>(
        &self,
        work: impl FnOnce(&DataDir) -> log::Result<T> + Send + 'static,
    ) -> Result<T> {
        let dir = self.dir.clone();
        spawn_blocking(move || work(&dir))
            .await?
            .map_err(Error::other)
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
        let clock = self.clock;
        let dir = self.dir.clone();
        let (edited, reloaded) = spawn_blocking(move || {
            let closed = unloaded.into_iter().try_for_each(|(_, closed)| closed);
            let edited = closed.and_then(|()| edit(&dir, clock.now_ms()));
            (edited, reload(&dir, &config, &clock))
        })
        .await?;
        let (dir, ownership, dbs) = reloaded.unwrap_or_else(|error| {
            // The logs are closed, so this is handled like a failed start.
            tracing::error!("cannot load the data again: {error}");
            std::process::exit(1)
        });
        self.dir = dir;
        self.server_state().ownership.replace(ownership);
        for (index, db) in dbs.into_iter().enumerate() {
            let load = async |handle: &ShardHandle| handle.with(|shard| shard.load(db));
            self.start_on(index, load).await;
        }
        edited.map_err(Error::other)
    }
}
