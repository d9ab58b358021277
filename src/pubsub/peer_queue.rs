//! Each link to another server has a bounded queue of the messages that it has yet to send.

use std::collections::VecDeque;
use std::sync::Arc;
use std::task::{Poll, Waker};

use super::message::{Message, SubscriptionKind};

/// A queue that grows past this makes publishers wait, until it has shrunk to half of it.
const CONGESTED_BYTES: usize = 8 << 20;
/// Publishers wait no longer than this for one congested queue. A peer that needs more time is
/// slow or dead, and its queue is left to overflow.
const CONGESTION_WAIT_MS: u64 = 500;
/// A queue that holds this much, and that publishers no longer wait for, overflows.
const QUEUED_BYTES_MAX: usize = 64 << 20;
/// A batch ends with the message that takes it to this size.
const BATCH_BYTES: usize = 64 << 10;
/// An empty queue keeps room for this many messages.
const KEPT_CAPACITY: usize = 1024;

/// An envelope is a message on its way between servers.
#[derive(Clone)]
pub struct Envelope {
    /// The random id of the process on which the message was published.
    pub origin: u64,
    /// The message's place among those of its origin, from 1 on.
    pub number: u64,
    /// Whether the message was published in another group of the cluster.
    pub is_foreign: bool,
    pub message: Arc<Message>,
}

/// A peer is what the server at the other end of a link is to this one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Peer {
    /// The peer follows this server, and gets every message.
    Replica,
    /// This server follows the peer. In a cluster, the peer gets the messages of this group.
    Primary { is_in_cluster: bool },
    /// The peer is in another group, and fetches this group's `PUBLISH` messages for it.
    ReceivingGroup,
    /// This server fetches the messages of the peer's group, and sends it none.
    SendingGroup,
}

impl Peer {
    pub(super) fn wants(self, envelope: &Envelope) -> bool {
        let is_ours = !envelope.is_foreign;
        match self {
            Self::Replica => true,
            Self::Primary { is_in_cluster } => is_in_cluster && is_ours,
            Self::ReceivingGroup => is_ours && envelope.message.kind == SubscriptionKind::Channel,
            Self::SendingGroup => false,
        }
    }
}

/// The messages that one link has yet to send.
#[derive(Default)]
pub(super) struct PeerQueue {
    envelopes: VecDeque<Envelope>,
    bytes: usize,
    /// Until when publishers wait for this queue, or 0 if it is not congested.
    congested_until_ms: u64,
    has_overflowed: bool,
    waker: Option<Waker>,
}

impl PeerQueue {
    pub fn congested_until_ms(&self) -> u64 {
        self.congested_until_ms
    }

    pub fn push(&mut self, envelope: &Envelope, now_ms: u64) {
        if self.bytes >= QUEUED_BYTES_MAX && now_ms >= self.congested_until_ms {
            *self = Self {
                has_overflowed: true,
                waker: self.waker.take(),
                ..Self::default()
            };
        }
        if !self.has_overflowed {
            self.bytes += envelope.message.queued_bytes();
            self.envelopes.push_back(envelope.clone());
            if self.bytes > CONGESTED_BYTES && self.congested_until_ms == 0 {
                self.congested_until_ms = now_ms + CONGESTION_WAIT_MS;
            }
        }
        if let Some(waker) = self.waker.take() {
            waker.wake();
        }
    }

    /// Takes the next messages, or returns `None` if the queue has overflowed.
    pub fn poll_batch(&mut self, waker: &Waker) -> Poll<Option<Vec<Envelope>>> {
        if self.has_overflowed {
            return Poll::Ready(None);
        }
        let bytes_before = self.bytes;
        let mut batch = Vec::new();
        while bytes_before - self.bytes < BATCH_BYTES
            && let Some(envelope) = self.envelopes.pop_front()
        {
            self.bytes -= envelope.message.queued_bytes();
            batch.push(envelope);
        }
        if self.bytes <= CONGESTED_BYTES / 2 {
            self.congested_until_ms = 0;
        }
        if batch.is_empty() {
            self.envelopes.shrink_to(KEPT_CAPACITY);
            self.waker = Some(waker.clone());
            return Poll::Pending;
        }
        Poll::Ready(Some(batch))
    }
}
