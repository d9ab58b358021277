//! What the source and the target of a move tell each other. Between groups it goes over a link,
//! so the variants are format, and those that cannot be sent stand last.

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::commands::CommandError;
use crate::routing::SlotRange;
use crate::shard::{Acquired, Parting, Shard, TokensGiven};
use crate::store::KeyCounts;

pub const OUT_OF_TURN: &str = "a message on the link is out of turn";

#[derive(Clone, Copy, PartialEq)]
pub enum Peer {
    Shard(usize),
    Link(LinkId),
}

/// No two links of a shard have the same.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum LinkId {
    Dialled { move_id: u64, attempt: u64 },
    Accepted { client_id: u64 },
}

#[derive(Serialize, Deserialize)]
pub enum MigrationMessage {
    ToTarget(ToTarget),
    ToSource(ToSource),
}

#[derive(Serialize, Deserialize)]
pub enum ToTarget {
    Ops(#[serde(serialize_with = "as_bytes", deserialize_with = "owned")] Vec<u8>),
    Sync,
    /// Only earlier releases send it.
    Seal(TokensGiven),
    /// With the place of the source's freeze, as `<group>/<cursor>`.
    SealAfter(TokensGiven, String),
    /// The first letter of each attempt.
    #[serde(skip)]
    Begin {
        slots: SlotRange,
        from: usize,
    },
    #[serde(skip)]
    Commit(Box<Parting>),
    /// The end of a link stands for it.
    #[serde(skip)]
    Abandon,
}

#[derive(Serialize, Deserialize)]
pub enum ToSource {
    /// With the number of keys so far.
    TookOps(usize),
    /// With the cursor of that record, if there is a log.
    Synced(Option<String>),
    /// With the keys that it has.
    Sealed(KeyCounts),
    /// It then passes over all letters up to `Abandon`.
    Interrupted(AbortCause),
    /// With the reason if its record may not be on disk.
    #[serde(skip)]
    Acquired(Acquired, Option<String>),
    #[serde(skip)]
    Abandoned,
}

#[derive(Serialize, Deserialize)]
pub enum AbortCause {
    /// The copy starts again.
    Flush,
    /// The move is cancelled.
    Failure(String),
}

impl AbortCause {
    pub fn on_shard(shard: &Shard, error: &CommandError) -> Self {
        let cause = error.text().strip_prefix("ERR ").unwrap_or(error.text());
        let group = shard.config().cluster_group.as_ref();
        let whose = group.map(|name| format!(" of {name}")).unwrap_or_default();
        Self::Failure(format!("shard {}{whose}: {cause}", shard.index()))
    }
}

fn as_bytes<S: Serializer>(bytes: &[u8], to: S) -> Result<S::Ok, S::Error> {
    to.serialize_bytes(bytes)
}

fn owned<'de, D: Deserializer<'de>>(from: D) -> Result<Vec<u8>, D::Error> {
    <&[u8]>::deserialize(from).map(Vec::from)
}
