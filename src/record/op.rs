//! An op is one change to stored data. Every change that the data can undergo is defined here.
//!
//! The order of variants and fields is the disk format: only ever add variants, at the end. Each op
//! is an outcome, and can be turned into Redis commands without a keyspace. Deadlines are Unix
//! milliseconds, and a key or field is gone from its deadline on.

use serde::{Deserialize, Serialize};

use super::codec::{self, byte_list, byte_pairs, scored, stream_entries};
use super::{
    BloomEdit, CoordinationEdit, DefinitionEdit, GroupEdit, JsonEdit, SemaphoreEdit,
    ServerFlushEdit, SlotEdit, StreamEntry, StreamId, TokenEdit,
};

/// `Op` is one change to one key, or to the shard's own state.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Op<'a> {
    pub cause: Cause,
    pub db: u8,
    /// The key. For [`Change::Consumer`] and [`Change::Definition`] this is a name. It is empty for
    /// [`Change::Tokens`] and [`Change::ServerFlush`], and for [`Change::Shard`] unless its [`SlotEdit`] says otherwise.
    #[serde(serialize_with = "codec::bytes")]
    pub key: &'a [u8],
    #[serde(borrow)]
    pub change: Change<'a>,
}

impl<'a> Op<'a> {
    /// Creates an op on the shard's own state, which is in no database.
    pub fn of_shard(name: &'a [u8], change: impl Into<Change<'a>>) -> Self {
        Self {
            cause: Cause::Command,
            db: 0,
            key: name,
            change: change.into(),
        }
    }
}

/// `Envelope` holds the first fields of an encoded [`Op`], which are enough to route or skip it.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
pub struct Envelope<'a> {
    pub cause: Cause,
    pub db: u8,
    pub key: &'a [u8],
    /// The [`ChangeTag`] of the op's change. It stays a number, because a later release may add
    /// variants.
    change_tag: u32,
}

impl<'a> Envelope<'a> {
    /// Decodes the envelope of an op whose cause is a command, faster than bincode does. Returns
    /// `None` for any other op.
    #[inline]
    pub(super) fn of_command(op: &'a [u8]) -> Option<Self> {
        const COMMAND: u8 = Cause::Command as u8;
        let &[COMMAND, db, ref rest @ ..] = op else {
            return None;
        };
        let mut rest = rest;
        let key = codec::take_bytes(&mut rest)?;
        let change_tag = *rest.first()?;
        (usize::from(change_tag) <= codec::ONE_BYTE_MAX).then_some(Self {
            cause: Cause::Command,
            db,
            key,
            change_tag: change_tag.into(),
        })
    }

    /// Returns whether the op can touch any key, as a flush does.
    pub fn is_shard_wide(&self) -> bool {
        self.change_tag == ChangeTag::Shard as u32
    }

    /// Returns whether the op is *bookkeeping*: it touches no key, only state of the shard's own.
    pub fn is_bookkeeping(&self) -> bool {
        self.change_tag == ChangeTag::Consumer as u32
            || self.change_tag == ChangeTag::Tokens as u32
            || self.change_tag == ChangeTag::Definition as u32
            || self.change_tag == ChangeTag::ServerFlush as u32
    }
}

/// `Cause` says why an op was logged.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Cause {
    Command,
    Expiry,
    Eviction,
    /// The holder of a lease or a semaphore gave it up.
    Release,
    /// The op copies a change from the source of a slot migration, whose target is this shard.
    Import,
}

/// `Change` says what an op does, by the type of value that it changes.
///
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
    Definition(#[serde(borrow)] DefinitionEdit<'a>),
    ServerFlush(ServerFlushEdit),
}

/// `ConsumerEdit` is a change to a named consumer of the shard's changes. No flush or swap touches
/// consumers.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum ConsumerEdit {
    /// Sets the consumer's position. Creates the consumer if it is missing.
    Set(ConsumerPosition),
    Delete,
    /// Only a snapshot has this op, and it names no consumer. The records after this one, up to the
    /// snapshot's own, hold nothing that a change feed delivers.
    NoteLastChange(u64),
}

/// `ConsumerPosition` says how far a named consumer has read the shard's log.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct ConsumerPosition {
    /// The generation in which this position was logged.
    pub generation: u64,
    /// The last record that the consumer has dealt with.
    pub sequence: u64,
}

/// `ShardEdit` is a change that can touch any key of the shard.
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

/// `KeyEdit` is a change to a key of any type.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum KeyEdit {
    /// Deleting a missing key changes nothing.
    Delete,
    SetDeadline(Option<u64>),
}

/// `Expiry` says what a write does to the key's deadline.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Expiry {
    Never,
    Keep,
    At(u64),
}

/// `StringEdit` is a change to a string.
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
    /// Replaces whatever the key holds, and clears its deadline. `Write` cannot be applied to the
    /// result.
    SetVersioned {
        #[serde(serialize_with = "codec::bytes")]
        value: &'a [u8],
        version: u64,
    },
}

/// `End` is one end of a list.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum End {
    Head,
    Tail,
}

/// `ListEdit` is a change to a list.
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
    /// Replaces the item at `index`, which counts from the head.
    Set {
        index: u64,
        #[serde(serialize_with = "codec::bytes")]
        item: &'a [u8],
    },
    /// Inserts `item` on the given `side` of the first item that equals `pivot`.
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

/// `HashEdit` is a change to a hash.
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

/// `SetEdit` is a change to a set.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum SetEdit<'a> {
    /// Adds members. Creates the key.
    Add(#[serde(borrow, serialize_with = "byte_list")] Vec<&'a [u8]>),
    Remove(#[serde(borrow, serialize_with = "byte_list")] Vec<&'a [u8]>),
}

/// `ZsetEdit` is a change to a sorted set.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum ZsetEdit<'a> {
    /// Sets the scores of members, in order. Creates the key.
    Add(#[serde(borrow, serialize_with = "scored")] Vec<(f64, &'a [u8])>),
    Remove(#[serde(borrow, serialize_with = "byte_list")] Vec<&'a [u8]>),
}

/// `StreamEdit` is a change to a stream.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum StreamEdit<'a> {
    /// Appends entries, each above the last id, and counts them as added. Creates the key.
    Add(#[serde(borrow, serialize_with = "stream_entries")] Vec<StreamEntry<'a>>),
    /// Removes the entries up to and including an id. The counters stay.
    Trim { through: StreamId },
    /// Removes the listed entries that exist, and raises the highest deleted id.
    Remove(Vec<StreamId>),
    /// Sets the counters. Creates the key, as an empty stream.
    SetCounters {
        last_id: StreamId,
        entries_added: u64,
        max_deleted_id: StreamId,
    },
    /// Changes a consumer group. The stream must exist.
    Group {
        #[serde(serialize_with = "codec::bytes")]
        name: &'a [u8],
        #[serde(borrow)]
        edit: GroupEdit<'a>,
    },
    /// Hides entries, which must exist, from all groups until these times.
    Delay(Vec<(StreamId, u64)>),
}

/// Takes the variants of [`Change`] in their order, and derives from them `ChangeTag` and the
/// conversion of each edit into a `Change`. A test checks the order against the encoding.
macro_rules! change_variants {
    ($($variant:ident($edit:ty)),*) => {
        /// The number with which the encoding of each [`Change`] variant begins.
        #[allow(dead_code, reason = "every variant takes up a number, but few are looked for")]
        enum ChangeTag {
            $($variant),*
        }

        #[cfg(test)]
        fn tag_of(change: &Change) -> ChangeTag {
            match change {
                $(Change::$variant(_) => ChangeTag::$variant),*
            }
        }

        $(impl<'a> From<$edit> for Change<'a> {
            fn from(edit: $edit) -> Self {
                Self::$variant(edit)
            }
        })*
    };
}

change_variants!(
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
    Tokens(TokenEdit),
    Definition(DefinitionEdit<'a>),
    ServerFlush(ServerFlushEdit)
);

impl From<SlotEdit> for Change<'_> {
    fn from(edit: SlotEdit) -> Self {
        Self::Shard(ShardEdit::Slots(edit))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_tag_is_the_number_that_its_variant_is_stored_with() {
        let mut checked = 0;
        for number in 0..=codec::ONE_BYTE_MAX as u8 {
            // The first edit of every type is valid with all fields zero.
            let mut bytes = [0; 32];
            bytes[0] = number;
            if let Ok((change, _)) = codec::decode_prefix::<Change>(&bytes) {
                assert_eq!(tag_of(&change) as u8, number);
                checked += 1;
            }
        }
        assert!(checked > ChangeTag::ServerFlush as u8);
    }
}
