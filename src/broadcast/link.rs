//! Both ends of an open link do the same: they send what the router has for the peer, and pass on
//! what the peer sends.

use std::convert::Infallible;
use std::future::poll_fn;
use std::io::{Error, Result};
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tokio::time::{sleep, timeout};

use super::delivery::Delivery;
use super::wire::{Batch, WireMessage};
use super::write_barrier::WriteBarrier;
use crate::net::frame::encode_frame;
use crate::net::link::{FrameReader, HEARTBEAT_INTERVAL, unexpected_message, write_frames};
use crate::net::tls::{SocketReader, SocketWriter};
use crate::pubsub::{Envelope, LinkId, Peer};
use crate::runtime::ShardSender;
use crate::shard::ServerState;

/// How often a link that may not pass messages on looks whether it may again.
const CONGESTION_POLL_INTERVAL: Duration = Duration::from_millis(5);

/// This server's end of a link. The router queues messages for it until it is dropped.
pub struct Link<'s> {
    server: &'s ServerState,
    id: LinkId,
    peer: Peer,
    takes_messages: bool,
    delivery: Delivery,
    /// Reads the monotonic clock that the shards use.
    now_ms: &'s dyn Fn() -> u64,
}

impl Drop for Link<'_> {
    fn drop(&mut self) {
        self.server.router.remove_link(self.id);
    }
}

impl<'s> Link<'s> {
    pub fn new(
        server: &'s ServerState,
        senders: Vec<ShardSender>,
        peer: Peer,
        now_ms: &'s dyn Fn() -> u64,
    ) -> Self {
        Self {
            server,
            id: server.router.add_link(peer),
            peer,
            takes_messages: true,
            delivery: Delivery::new(senders),
            now_ms,
        }
    }

    /// Makes the link fail if the peer sends anything but heartbeats.
    pub fn refuse_messages(&mut self) {
        self.takes_messages = false;
    }

    /// Carries messages until the link fails, and returns the failure.
    pub async fn run(self, frames: FrameReader<SocketReader>, writer: SocketWriter) -> Error {
        let Err(error) = tokio::select! {
            failed = self.send(writer) => failed,
            failed = self.receive(frames) => failed,
        };
        error
    }

    async fn send(&self, mut writer: SocketWriter) -> Result<Infallible> {
        let mut envelopes = Vec::new();
        loop {
            write_frames(&mut writer, &self.encode(envelopes)).await?;
            let next = poll_fn(|context| self.server.router.poll_batch(self.id, context.waker()));
            envelopes = match timeout(HEARTBEAT_INTERVAL, next).await {
                Ok(Some(envelopes)) => envelopes,
                Ok(None) => return Err(Error::other("it has fallen too far behind")),
                Err(_) => Vec::new(),
            };
        }
    }

    fn encode(&self, envelopes: Vec<Envelope>) -> Vec<u8> {
        let mut batch = Batch {
            last_sequences: Vec::new(),
            messages: envelopes.iter().map(WireMessage::of).collect(),
        };
        if self.peer == Peer::Replica && !envelopes.is_empty() {
            let shards = self.server.shards.iter();
            batch.last_sequences = shards
                .map(|status| status.last_sequence.load(Relaxed))
                .collect();
        }
        encode_frame(&batch)
    }

    async fn receive(&self, mut frames: FrameReader<SocketReader>) -> Result<Infallible> {
        let router = &self.server.router;
        let mut write_barrier = WriteBarrier::default();
        loop {
            let body = frames.next().await?;
            let batch: Batch = body.decode()?;
            if batch.messages.is_empty() {
                continue;
            }
            if !self.takes_messages {
                return Err(unexpected_message());
            }
            let is_foreign = self.peer == Peer::SendingGroup;
            let open = |message: &WireMessage| message.to_envelope(is_foreign);
            let mut envelopes = Vec::from_iter(batch.messages.iter().map(open));
            write_barrier.wait(self.server, &batch.last_sequences).await;
            while router.is_congested(self.now_ms) {
                sleep(CONGESTION_POLL_INTERVAL).await;
            }
            router.receive(self.id, &mut envelopes, (self.now_ms)());
            self.delivery.deliver(self.server, envelopes).await;
        }
    }
}
