//! These are the changes that a stream's consumer group can undergo. As in `op.rs`, the order of
//! variants and fields is the disk format.

use serde::{Deserialize, Serialize};

use super::{StreamId, codec};

/// `GroupEdit` is a change to a consumer group. All but `Create` need the group to exist.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum GroupEdit<'a> {
    /// Creates the group. There must be no group of that name.
    Create(GroupPosition),
    Destroy,
    SetPosition(GroupPosition),
    /// Records what a read or a claim did. Creates the consumer if it is missing.
    Serve {
        #[serde(serialize_with = "codec::bytes")]
        consumer: &'a [u8],
        times: ConsumerTimes,
        /// The group's new position, if it has moved.
        position: Option<GroupPosition>,
        /// These entries become pending for the consumer, whichever consumer had them before.
        deliveries: Vec<Delivery>,
    },
    /// Removes a consumer, together with its pending entries.
    RemoveConsumer(#[serde(serialize_with = "codec::bytes")] &'a [u8]),
    /// Ends the pending state of these entries, each of which must be pending.
    Acknowledge(Vec<StreamId>),
    /// Records that the group has skipped these delayed entries. Each is to be delivered to the
    /// group from its time on.
    Defer(Vec<(StreamId, u64)>),
    /// Marks the deferred entries whose time is at most `through` as due, by setting that time to
    /// 0.
    MarkDue {
        through: u64,
    },
    /// Removes these entries from the deferred ones, if they are marked as due.
    RemoveDue(Vec<StreamId>),
}

/// `GroupPosition` says how far a consumer group has read its stream.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct GroupPosition {
    /// The entries above this are new to the group.
    pub last_id: StreamId,
    /// How many entries had been added to the stream up to `last_id`, if that is known.
    pub entries_read: Option<u64>,
}

/// `ConsumerTimes` says when a group's consumer was last seen and last active, in Unix
/// milliseconds.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct ConsumerTimes {
    /// The time of the consumer's last logged read or claim, or else of its creation.
    pub seen: u64,
    /// When the consumer last took on a pending entry.
    pub active: Option<u64>,
}

/// `Delivery` is the latest delivery of an entry that awaits its acknowledgement.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Delivery {
    pub id: StreamId,
    /// When the entry was delivered, in Unix milliseconds.
    pub time: u64,
    /// How many times the entry has been delivered.
    pub count: u64,
}
