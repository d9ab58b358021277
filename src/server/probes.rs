//! This module answers `/metrics` and `/readyz` for a server, also during recovery and while a shard
//! is stuck.

use std::io;
use std::net::SocketAddr;
use std::rc::Rc;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use tokio::sync::{Semaphore, oneshot};
use tokio::time::{Instant, timeout_at};

use crate::admin::{Samples, exposition, is_ready};
use crate::net::http::{self, CONNECTIONS_MAX, Monitored};
use crate::runtime::{ShardHandle, ShardMessage, ShardSender, send_now};
use crate::shard::Shard;

const SHARD_TIMEOUT: Duration = Duration::from_secs(2);

/// The HTTP server for metrics and health checks.
pub struct Probes {
    /// The channels to the shards' threads, which are set once the shards serve.
    pub senders: OnceLock<Vec<ShardSender>>,
    /// By shard, a limit on unanswered queries, so that they do not pile up for a shard that is
    /// stuck.
    pending_queries: Vec<Arc<Semaphore>>,
}

impl Probes {
    /// Binds `address` and starts the server's thread, which ends with the process.
    pub fn start(address: SocketAddr, shards: usize) -> io::Result<Arc<Self>> {
        let probes = Arc::new(Self {
            senders: OnceLock::new(),
            pending_queries: Vec::from_iter(
                (0..shards).map(|_| Semaphore::new(CONNECTIONS_MAX).into()),
            ),
        });
        http::serve(address, probes.clone())?;
        Ok(probes)
    }

    /// Runs `query` on every shard. Returns each shard's answer, or `None` if it does not come in
    /// time.
    async fn query_shards<T: Send + 'static>(&self, query: fn(&mut Shard) -> T) -> Vec<Option<T>> {
        let send = |(shard, open): (usize, &Arc<Semaphore>)| {
            let (sender, answer) = oneshot::channel();
            if let (Some(senders), Ok(permit)) =
                (self.senders.get(), open.clone().try_acquire_owned())
            {
                let reply = move |handle: &Rc<ShardHandle>| {
                    // The receiver is gone if the query has timed out.
                    drop(sender.send(handle.with(query)));
                    drop(permit);
                };
                send_now(&senders[shard], vec![ShardMessage::task(reply)]);
            }
            answer
        };
        let deadline = Instant::now() + SHARD_TIMEOUT;
        let mut answers = Vec::new();
        for answer in Vec::from_iter(self.pending_queries.iter().enumerate().map(send)) {
            answers.push(timeout_at(deadline, answer).await.ok().and_then(Result::ok));
        }
        answers
    }
}

impl Monitored for Probes {
    async fn metrics(&self) -> String {
        let is_recovering = self.senders.get().is_none();
        let answers = self.query_shards(|shard| Samples::take(shard)).await;
        exposition(answers.into_iter().enumerate().map(|(shard, samples)| {
            samples.unwrap_or_else(|| Samples::absent(shard, is_recovering))
        }))
    }

    async fn reason_not_ready(&self) -> Option<String> {
        if self.senders.get().is_none() {
            return Some("recovering".into());
        }
        let answers = self.query_shards(|shard| is_ready(shard)).await;
        answers
            .iter()
            .enumerate()
            .find_map(|(shard, is_ready)| match is_ready {
                Some(true) => None,
                Some(false) => Some(format!(
                    "shard {shard} has no role yet, is copying its primary's data, or is stopping"
                )),
                None => Some(format!("shard {shard} does not answer")),
            })
    }
}
