//! Messages from another server are handed to the shards that have subscribers for them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use tokio::sync::Semaphore;

use crate::pubsub::{Envelope, Message};
use crate::runtime::{ShardMessage, ShardSender, send_now};
use crate::shard::ServerState;

/// One link may have this many bytes of messages on their way to the shards.
const IN_FLIGHT_BYTES_MAX: usize = 8 << 20;

/// `Delivery` passes one link's messages to the shards, in order and within a bound on memory.
pub struct Delivery {
    senders: Vec<ShardSender>,
    room: Arc<Semaphore>,
}

impl Delivery {
    pub fn new(senders: Vec<ShardSender>) -> Self {
        let room = Arc::new(Semaphore::new(IN_FLIGHT_BYTES_MAX));
        Self { senders, room }
    }

    /// Sends messages to the shards, and waits first if those have too many still to deliver.
    pub async fn deliver(&self, server: &ServerState, envelopes: Vec<Envelope>) {
        if !server.broker.has_subscribers() {
            return;
        }
        let mut by_shard = BTreeMap::<usize, Vec<Arc<Message>>>::new();
        let mut bytes = 0;
        for Envelope { message, .. } in envelopes {
            bytes += message.queued_bytes();
            for shard in receiving_shards(server, &message) {
                by_shard.entry(shard).or_default().push(message.clone());
            }
        }
        if by_shard.is_empty() {
            return;
        }
        let permits = bytes.min(IN_FLIGHT_BYTES_MAX) as u32;
        let permit = self.room.clone().acquire_many_owned(permits).await;
        let permit = Arc::new(permit.expect("the semaphore is never closed"));
        for (shard, messages) in by_shard {
            let permit = permit.clone();
            let task = ShardMessage::task(move |handle| {
                let shard = &mut *handle.shard.borrow_mut();
                for message in messages {
                    shard
                        .observers
                        .deliver_from_peer(&message, &mut shard.context);
                }
                drop(permit);
            });
            send_now(&self.senders[shard], vec![task]);
        }
    }
}

fn receiving_shards(server: &ServerState, message: &Message) -> BTreeSet<usize> {
    let broker = server.broker.read();
    if broker.is_too_costly_to_match(message) {
        tracing::warn!(
            "dropping a message from another server, because its channel of {} bytes is too long \
             to match against the subscribed patterns",
            message.channel.len()
        );
        return BTreeSet::new();
    }
    let receivers = broker.receivers(message);
    receivers.map(|(id, _)| server.origin_shard(id)).collect()
}
