//! Every change that stored data can undergo.
//!
//! The order of variants and fields is the disk format: only ever add variants, at the end.
//! Each op is an outcome, and can be turned into Redis commands with no keyspace at hand.
//! Deadlines are Unix milliseconds, and a key or field is gone from its deadline on.

use serde::{Deserialize, Serialize};

use super::codec::{self, byte_list, byte_pairs, scored, stream_entries};
use super::{BloomEdit, CoordinationEdit, GroupEdit, JsonEdit, SemaphoreEdit, SlotEdit, TokenEdit};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Op<'a> {
    pub cause: Cause,
    pub db: u8,
    /// The consumer's name for [`Change::Consumer`]. Empty for [`Change::Tokens`], and for
    /// [`Change::Shard`] unless its [`SlotEdit`] says otherwise.
    #[serde(serialize_with = "codec::bytes")]
    pub key: &'a [u8],
    #[serde(borrow)]
    pub change: Change<'a>,
}

impl<'a> Op<'a> {
    /// For bookkeeping, which is in no database.
    pub fn of_shard(name: &'a [u8], change: impl Into<Change<'a>>) -> Self {
        Self {
            cause: Cause::Command,
            db: 0,
            key: name,
            change: change.into(),
        }
    }
}

/// The front of an encoded [`Op`]: enough to route or skip it.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
pub struct Envelope<'a> {
    pub cause: Cause,
    pub db: u8,
    pub key: &'a [u8],
    /// The number of the [`Change`] variant.
    value_type: u32,
}

impl<'a> Envelope<'a> {
    /// A shortcut past bincode for a command's op.
    #[inline]
    pub(super) fn of_command(op: &'a [u8]) -> Option<Self> {
        let &[0, db, ref rest @ ..] = op else {
            return None;
        };
        let mut rest = rest;
        let key = codec::take_bytes(&mut rest)?;
        let value_type = *rest.first()?;
        (usize::from(value_type) <= codec::ONE_BYTE_MAX).then_some(Self {
            cause: Cause::Command,
            db,
            key,
            value_type: value_type.into(),
        })
    }

    /// Whether it can touch any key.
    pub fn is_shard_wide(&self) -> bool {
        self.value_type == 0
    }

    /// Whether it touches no key, but state of the shard's own.
    pub fn is_bookkeeping(&self) -> bool {
        matches!(self.value_type, 8 | 13)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Cause {
    Command,
    Expiry,
    Eviction,
    /// The holder of a lease or a semaphore gave it up.
    Release,
    /// It copies a change from another shard, whose slots are being moved here.
    Import,
}

/// No edit may leave a collection empty: the key's deletion is logged in its place. Streams are the
/// exception, because their counters outlive their entries.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Change<'a> {
    Shard(ShardEdit),
    Key(KeyEdit),
    String(#[serde(borrow)] StringEdit<'a>),
    List(#[serde(borrow)] ListEdit<'a>),
    Hash(#[serde(borrow)] HashEdit<'a>),
    Set(#[serde(borrow)] SetEdit<'a>),
    Zset(#[serde(borrow)] ZsetEdit<'a>),
    Stream(#[serde(borrow)] StreamEdit<'a>),
    Consumer(ConsumerEdit),
    Json(#[serde(borrow)] JsonEdit<'a>),
    Bloom(#[serde(borrow)] BloomEdit<'a>),
    Coordination(CoordinationEdit),
    Semaphore(SemaphoreEdit),
    Tokens(TokenEdit),
}

/// Consumers belong to the shard, and no flush or swap touches them.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum ConsumerEdit {
    /// Creates the consumer.
    Set(ConsumerPosition),
    Delete,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct ConsumerPosition {
    /// The one in which this was logged.
    pub generation: u64,
    /// The last record that the consumer has dealt with.
    pub sequence: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum ShardEdit {
    /// Empties the op's database.
    Flush,
    /// Exchanges the op's database with another.
    Swap {
        with: u8,
    },
    Slots(SlotEdit),
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum KeyEdit {
    /// Deleting a missing key changes nothing.
    Delete,
    SetDeadline(Option<u64>),
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Expiry {
    Never,
    Keep,
    At(u64),
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum StringEdit<'a> {
    /// Replaces whatever the key holds, of any type.
    Set {
        #[serde(serialize_with = "codec::bytes")]
        value: &'a [u8],
        expiry: Expiry,
    },
    /// Overwrites from `offset` on, padding with zeros up to it. Creates the key.
    Write {
        offset: u64,
        #[serde(serialize_with = "codec::bytes")]
        bytes: &'a [u8],
    },
    /// Replaces whatever the key holds, and clears its deadline. No `Write` fits the result.
    SetVersioned {
        #[serde(serialize_with = "codec::bytes")]
        value: &'a [u8],
        version: u64,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum End {
    Head,
    Tail,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum ListEdit<'a> {
    /// Pushes one item after the other. Creates the key.
    Push {
        end: End,
        #[serde(borrow, serialize_with = "byte_list")]
        items: Vec<&'a [u8]>,
    },
    Pop {
        end: End,
        count: u64,
    },
    /// `index` counts from the head.
    Set {
        index: u64,
        #[serde(serialize_with = "codec::bytes")]
        item: &'a [u8],
    },
    /// Inserts on that side of the first item that equals `pivot`.
    Insert {
        side: End,
        #[serde(serialize_with = "codec::bytes")]
        pivot: &'a [u8],
        #[serde(serialize_with = "codec::bytes")]
        item: &'a [u8],
    },
    /// Removes the `count` occurrences of `item` that are nearest to `from`.
    Remove {
        from: End,
        count: u64,
        #[serde(serialize_with = "codec::bytes")]
        item: &'a [u8],
    },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum HashEdit<'a> {
    /// Sets fields to values, in order, and clears their deadlines. Creates the key.
    Set(#[serde(borrow, serialize_with = "byte_pairs")] Vec<(&'a [u8], &'a [u8])>),
    Remove(#[serde(borrow, serialize_with = "byte_list")] Vec<&'a [u8]>),
    SetDeadline {
        deadline: Option<u64>,
        #[serde(borrow, serialize_with = "byte_list")]
        fields: Vec<&'a [u8]>,
    },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum SetEdit<'a> {
    /// Creates the key.
    Add(#[serde(borrow, serialize_with = "byte_list")] Vec<&'a [u8]>),
    Remove(#[serde(borrow, serialize_with = "byte_list")] Vec<&'a [u8]>),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum ZsetEdit<'a> {
    /// Gives members their scores, in order. Creates the key.
    Add(#[serde(borrow, serialize_with = "scored")] Vec<(f64, &'a [u8])>),
    Remove(#[serde(borrow, serialize_with = "byte_list")] Vec<&'a [u8]>),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct StreamId {
    pub ms: u64,
    pub seq: u64,
}

/// An id, and fields with their values. A field may repeat.
pub type StreamEntry<'a> = (StreamId, Vec<(&'a [u8], &'a [u8])>);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum StreamEdit<'a> {
    /// Appends entries, each above the last id, and counts them as added. Creates the key.
    Add(#[serde(borrow, serialize_with = "stream_entries")] Vec<StreamEntry<'a>>),
    /// Removes the entries up to and including an id. The counters stay.
    Trim { through: StreamId },
    /// Removes those of the entries that are there, raising the highest deleted id.
    Remove(Vec<StreamId>),
    /// Creates the key, as an empty stream.
    SetCounters {
        last_id: StreamId,
        entries_added: u64,
        max_deleted_id: StreamId,
    },
    /// The stream must exist.
    Group {
        #[serde(serialize_with = "codec::bytes")]
        name: &'a [u8],
        #[serde(borrow)]
        edit: GroupEdit<'a>,
    },
    /// Keeps entries, which must be there, from all groups until these times.
    Delay(Vec<(StreamId, u64)>),
}

macro_rules! edits_are_changes {
    ($($variant:ident($edit:ty)),*) => {$(
        impl<'a> From<$edit> for Change<'a> {
            fn from(edit: $edit) -> Self {
                Self::$variant(edit)
            }
        }
    )*};
}

edits_are_changes!(
    Shard(ShardEdit),
    Key(KeyEdit),
    String(StringEdit<'a>),
    List(ListEdit<'a>),
    Hash(HashEdit<'a>),
    Set(SetEdit<'a>),
    Zset(ZsetEdit<'a>),
    Stream(StreamEdit<'a>),
    Consumer(ConsumerEdit),
    Json(JsonEdit<'a>),
    Bloom(BloomEdit<'a>),
    Coordination(CoordinationEdit),
    Semaphore(SemaphoreEdit),
    Tokens(TokenEdit)
);

impl From<SlotEdit> for Change<'_> {
    fn from(edit: SlotEdit) -> Self {
        Self::Shard(ShardEdit::Slots(edit))
    }
}
