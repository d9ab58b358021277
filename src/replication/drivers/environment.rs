//! In a server, the supervisor runs on the event loop of shard 0, and sends tasks to the other shards.

use std::convert::Infallible;
use std::io::{Error, Result};
use std::rc::Rc;
use std::time::Duration;

use tokio::sync::oneshot;

use super::receiver::receive;
use crate::clock::{Clock, SystemClock};
use crate::config::Endpoint;
use crate::net::link::{FrameBody, OutboundLink};
use crate::replication::environment::{Environment, Link, Started};
use crate::replication::wire::ToPrimary;
use crate::runtime::{ShardHandle, ShardMessage, send_now};
use crate::shard::Shard;

/// The supervisor's environment in a real server. It holds the handle of shard 0.
#[derive(Clone)]
pub struct TokioEnvironment(pub Rc<ShardHandle>);

impl TokioEnvironment {
    /// Starts `work` on the thread of shard `index`.
    fn start_on<T: Send + 'static>(
        &self,
        index: usize,
        work: impl AsyncFnOnce(&ShardHandle) -> T + Send + 'static,
    ) -> Started<T> {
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
        send_now(
            &self.0.outbox.senders[index],
            vec![ShardMessage::task(start)],
        );
        Box::pin(async {
            match result.await {
                Ok(value) => value,
                // The server is stopping.
                Err(_) => std::future::pending().await,
            }
        })
    }
}

impl Environment for TokioEnvironment {
    type Link = OutboundLink;

    fn with_first_shard<T>(&self, look: impl FnOnce(&Shard) -> T) -> T {
        look(&self.0.shard.borrow())
    }

    fn on_shard<T: Send + 'static>(
        &self,
        index: usize,
        mut attempt: impl FnMut(&mut Shard) -> Option<T> + Send + 'static,
    ) -> Started<T> {
        self.start_on(index, async move |handle: &ShardHandle| {
            loop {
                let outcome = handle.with(&mut attempt);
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
    }

    async fn blocking<T: Send + 'static>(
        &self,
        work: impl FnOnce(&dyn Clock) -> T + Send + 'static,
    ) -> Result<T> {
        Ok(tokio::task::spawn_blocking(|| work(&SystemClock::new())).await?)
    }

    async fn sleep_ms(&self, ms: u64) {
        tokio::time::sleep(Duration::from_millis(ms)).await;
    }

    async fn dial(&self, address: &Endpoint) -> Result<OutboundLink> {
        let config = self.with_first_shard(|shard| shard.config().clone());
        let name =
            self.with_first_shard(|shard| format!("replica-{}", shard.context.own_address()));
        let shards = config.shards.to_string();
        OutboundLink::open(
            address,
            name,
            &config,
            self.0.tls.clone(),
            "FOLLOW",
            &shards,
        )
        .await
    }

    fn receive(&self, index: usize, link: OutboundLink) -> Started<Error> {
        self.start_on(index, async move |handle: &ShardHandle| {
            receive(handle, link).await
        })
    }

    async fn exit(&self) -> Infallible {
        std::process::exit(1)
    }
}

impl Link for OutboundLink {
    async fn send(&mut self, message: &ToPrimary) -> Result<()> {
        OutboundLink::send(self, message).await
    }

    async fn next(&mut self) -> Result<FrameBody> {
        OutboundLink::next(self).await
    }
}
