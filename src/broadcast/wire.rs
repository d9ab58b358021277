//! These frames travel on a link for messages. The server that has dialled sends a `Caller`. Then
//! both ends send batches, beginning with an empty one from the server that was dialled.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::pubsub::{Envelope, Message, SubscriptionKind};
use crate::record::codec;

/// The last argument of `RUVIO FOLLOW` that asks for this kind of link.
pub const LINK_ARGUMENT: &str = "MESSAGES";
/// The largest frame from a peer that has no messages to send.
pub const CONTROL_BYTES_MAX: usize = 64;

/// A caller is what the server that has dialled is to the one that it has dialled.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Caller {
    Replica,
    OtherGroup,
}

/// A batch holds the next messages, or none as a heartbeat.
#[derive(Default, Serialize, Deserialize)]
pub struct Batch<'a> {
    /// For a replica, each shard's last record at some time after the messages were published.
    pub last_sequences: Vec<u64>,
    #[serde(borrow)]
    pub messages: Vec<WireMessage<'a>>,
}

/// This is the form in which an `Envelope` is sent.
#[derive(Serialize, Deserialize)]
pub struct WireMessage<'a> {
    origin: u64,
    number: u64,
    is_foreign: bool,
    is_for_shard_channel: bool,
    #[serde(serialize_with = "codec::bytes")]
    channel: &'a [u8],
    #[serde(serialize_with = "codec::bytes")]
    payload: &'a [u8],
}

impl<'a> WireMessage<'a> {
    pub fn of(envelope: &'a Envelope) -> Self {
        Self {
            origin: envelope.origin,
            number: envelope.number,
            is_foreign: envelope.is_foreign,
            is_for_shard_channel: envelope.message.kind == SubscriptionKind::ShardChannel,
            channel: &envelope.message.channel,
            payload: &envelope.message.payload,
        }
    }

    pub fn to_envelope(&self, is_from_other_group: bool) -> Envelope {
        let kind = if self.is_for_shard_channel {
            SubscriptionKind::ShardChannel
        } else {
            SubscriptionKind::Channel
        };
        Envelope {
            origin: self.origin,
            number: self.number,
            is_foreign: self.is_foreign || is_from_other_group,
            message: Arc::new(Message {
                kind,
                channel: self.channel.into(),
                payload: self.payload.into(),
                is_local: false,
            }),
        }
    }
}
