//! The relay carries published messages and the ends of watches to other shards.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use crate::pubsub::Message;
use crate::shard::context::ShardContext;
use crate::shard::reply_state::ReplyState;
use crate::shard::server_state::ServerState;
use crate::shard::sessions::WatchedKey;

/// While this many bytes of messages are on their way between shards, publishers and writers wait.
const RELAYED_BYTES_MAX: usize = 64 << 20;

/// A message from one shard's observers to another's.
pub enum RelayMessage {
    Published(Arc<Message>),
    Unwatch(WatchedKey),
}

/// The messages that have not left for their shards yet.
#[derive(Default)]
pub struct Relay {
    outgoing: VecDeque<Outgoing>,
    is_congested: bool,
}

struct Outgoing {
    to: usize,
    message: RelayMessage,
    /// The record that must be released before the message leaves.
    depends_on: u64,
}

impl Relay {
    #[inline]
    pub fn is_congested(&self) -> bool {
        self.is_congested
    }

    pub(super) fn send_published(
        &mut self,
        server: &ServerState,
        to: usize,
        message: Arc<Message>,
        depends_on: u64,
    ) {
        let bytes = message.queued_bytes();
        self.is_congested = server.relayed_bytes.fetch_add(bytes, Relaxed) >= RELAYED_BYTES_MAX;
        self.outgoing.push_back(Outgoing {
            to,
            message: RelayMessage::Published(message),
            depends_on,
        });
    }

    pub(super) fn send_unwatch(&mut self, watched: WatchedKey) {
        self.outgoing.push_front(Outgoing {
            to: watched.shard,
            message: RelayMessage::Unwatch(watched),
            depends_on: 0,
        });
    }

    /// Stops counting a message that has arrived or has been dropped.
    pub(super) fn note_arrival(server: &ServerState, message: &Message) {
        let bytes = message.queued_bytes();
        server.relayed_bytes.fetch_sub(bytes, Relaxed);
    }

    /// Passes the messages whose records are released to `send`, and drops those whose records
    /// are lost.
    #[inline]
    pub(in crate::shard) fn flush(
        &mut self,
        context: &mut ShardContext,
        state_of: impl Fn(u64) -> ReplyState,
        mut send: impl FnMut(usize, RelayMessage),
    ) {
        let is_decided = |next: &mut Outgoing| state_of(next.depends_on) != ReplyState::Held;
        while let Some(next) = self.outgoing.pop_front_if(is_decided) {
            match (state_of(next.depends_on), next.message) {
                (ReplyState::Lost, RelayMessage::Published(message)) => {
                    Self::note_arrival(context.server(), &message);
                }
                (_, message) => send(next.to, message),
            }
        }
        if self.is_congested && context.server().relayed_bytes.load(Relaxed) < RELAYED_BYTES_MAX {
            self.is_congested = false;
            context.retry_stalled_requests();
        }
    }

    /// Drops the messages that tell of a record after `released`, and lets the others leave.
    pub(super) fn drop_unreleased(&mut self, released: u64, server: &ServerState) {
        self.outgoing.retain_mut(|outgoing| {
            let is_released = std::mem::take(&mut outgoing.depends_on) <= released;
            if let (false, RelayMessage::Published(message)) = (is_released, &outgoing.message) {
                Self::note_arrival(server, message);
            }
            is_released
        });
    }

    pub(super) fn shrink(&mut self) {
        self.outgoing.shrink_to_fit();
    }
}
