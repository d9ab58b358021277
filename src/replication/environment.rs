//! The supervisor reaches shards, other servers, threads and timers only through these traits.

use std::io::{Error, Result};
use std::pin::Pin;

use super::wire::ToPrimary;
use crate::clock::Clock;
use crate::config::Endpoint;
use crate::net::link::FrameBody;
use crate::shard::Shard;

/// Work that has been started, and that is cancelled when it is dropped.
pub type Started<T> = Pin<Box<dyn Future<Output = T>>>;

/// What the supervisor needs from the process that it runs in.
pub trait Environment: Clone {
    /// The replica's end of a link.
    type Link: Link;

    /// Looks at shard 0, on whose thread the supervisor runs.
    fn with_first_shard<T>(&self, look: impl FnOnce(&Shard) -> T) -> T;

    /// Runs `attempt` on the thread of shard `index`, and again whenever that shard has made
    /// progress, until it returns a value.
    fn on_shard<T: Send + 'static>(
        &self,
        index: usize,
        attempt: impl FnMut(&mut Shard) -> Option<T> + Send + 'static,
    ) -> Started<T>;

    /// Runs work that waits for the disk on another thread.
    async fn blocking<T: Send + 'static>(
        &self,
        work: impl FnOnce(&dyn Clock) -> T + Send + 'static,
    ) -> Result<T>;

    async fn sleep_ms(&self, ms: u64);

    /// Opens a link to the shard at `address`, whose first message is its handshake.
    async fn dial(&self, address: &Endpoint) -> Result<Self::Link>;

    /// Runs a `Receiver` for `link` on shard `index`, until the link fails.
    fn receive(&self, index: usize, link: Self::Link) -> Started<Error>;

    /// Ends the process, as after a failed start.
    async fn exit(&self) -> std::convert::Infallible;
}

/// A link to one shard of another server. Both calls fail if the other end is silent for long.
pub trait Link {
    async fn send(&mut self, message: &ToPrimary) -> Result<()>;

    async fn next(&mut self) -> Result<FrameBody>;
}
