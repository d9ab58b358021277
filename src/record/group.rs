//! The changes that a stream's consumer group can undergo. As in `op.rs`, the order is the format.

use serde::{Deserialize, Serialize};

use super::{StreamId, codec};

/// All but `Create` need the group to exist.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum GroupEdit<'a> {
    /// There must be no group of that name.
    Create(GroupPosition),
    Destroy,
    SetPosition(GroupPosition),
    /// What a read or a claim did. Creates the consumer.
    Serve {
        #[serde(serialize_with = "codec::bytes")]
        consumer: &'a [u8],
        times: ConsumerTimes,
        /// Where the group now stands, if it has moved.
        position: Option<GroupPosition>,
        /// These are now pending for the consumer, whoever had them before.
        deliveries: Vec<Delivery>,
    },
    /// Its pending entries go with it.
    RemoveConsumer(#[serde(serialize_with = "codec::bytes")] &'a [u8]),
    /// Each of these is pending, and ceases to be.
    Acknowledge(Vec<StreamId>),
    /// The group has passed over these delayed entries, and is owed each from its time on.
    Defer(Vec<(StreamId, u64)>),
    /// The times of the entries that it is owed become 0, as far as they are at most this.
    MarkDue {
        through: u64,
    },
    /// Those of these entries whose time is 0 are no longer owed.
    RemoveDue(Vec<StreamId>),
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct GroupPosition {
    /// The entries above this are new to the group.
    pub last_id: StreamId,
    /// How many entries had been added to the stream up to `last_id`, if that is known.
    pub entries_read: Option<u64>,
}

/// In Unix milliseconds.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct ConsumerTimes {
    /// Its last logged read or claim, or else its creation.
    pub seen: u64,
    /// When it last took on a pending entry.
    pub active: Option<u64>,
}

/// The latest delivery of an entry that awaits its acknowledgement.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Delivery {
    pub id: StreamId,
    /// Unix milliseconds.
    pub time: u64,
    /// How many there have been.
    pub count: u64,
}
