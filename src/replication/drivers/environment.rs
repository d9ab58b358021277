//! In a server, the supervisor runs on the event loop of shard 0, and sends tasks to the other shards.

use std::convert::Infallible;
use std::io::{Error, Result};
use std::rc::Rc;
use std::time::Duration;

use super::receiver::receive;
use crate::clock::{Clock, SystemClock};
use crate::config::Endpoint;
use crate::net::link::{FrameBody, OutboundLink};
use crate::replication::environment::{Environment, Link, Started};
use crate::replication::wire::ToPrimary;
use crate::runtime::ShardHandle;
use crate::shard::Shard;

/// The supervisor's environment in a real server. It holds the handle of shard 0.
#[derive(Clone)]
pub struct TokioEnvironment(pub Rc<ShardHandle>);

impl Environment for TokioEnvironment {
    type Link = OutboundLink;

    fn with_first_shard<T>(&self, look: impl FnOnce(&Shard) -> T) -> T {
        look(&self.0.shard.borrow())
    }

    fn on_shard<T: Send + 'static>(
        &self,
        index: usize,
        attempt: impl FnMut(&mut Shard) -> Option<T> + Send + 'static,
    ) -> Started<T> {
        self.0.poll_on_shard(index, attempt)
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
        Box::pin(
            self.0
                .run_on_shard(index, async move |handle: &ShardHandle| {
                    receive(handle, link).await
                }),
        )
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
