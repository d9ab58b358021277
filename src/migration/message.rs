//! These are the messages between the source and the target of a migration.
//!
//! In a coordinated migration they travel over a link, where a variant is encoded by its position.
//! So reordering variants needs a new `LINK_VERSION`, and variants that never leave a server come
//! last.

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::steps::export::PausedSlots;
use super::steps::import::AcquiredSlots;
use crate::commands::CommandError;
use crate::routing::SlotRange;
use crate::shard::{IssuedTokens, Shard};
use crate::store::KeyCounts;

/// The peer is where a source finds its target, or a target its source.
#[derive(Clone, Copy, PartialEq)]
pub enum MigrationPeer {
    /// The peer is this shard of the same server, so the migration is local.
    Shard(usize),
    /// The peer is at the other end of this link, so the migration is coordinated.
    Link(LinkId),
}

/// A link id tells apart the migration links of one shard. No id is used twice.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum LinkId {
    Dialled { migration_id: u64, attempt: u64 },
    Accepted { client_id: u64 },
}

/// A migration message goes from the source to the target, or back.
#[derive(Serialize, Deserialize)]
pub enum MigrationMessage {
    ToTarget(ToTarget),
    ToSource(ToSource),
}

/// The source sends these requests to the target.
#[derive(Serialize, Deserialize)]
pub enum ToTarget {
    /// Log and apply these encoded ops.
    Ops(
        #[serde(
            serialize_with = "serialize_bytes",
            deserialize_with = "deserialize_bytes"
        )]
        Vec<u8>,
    ),
    /// Make all ops so far durable.
    Sync,
    /// Log that the copy is complete. This ends the copy of a coordinated migration.
    CompleteImport {
        tokens: IssuedTokens,
        /// The source's freeze record, as `<group>/<cursor>`.
        frozen_at: String,
    },
    /// Expect these slots. This is the first message of each attempt at a local migration.
    #[serde(skip)]
    Begin {
        slots: SlotRange,
        source_shard: usize,
    },
    /// Take ownership of the slots. This commits a local migration.
    #[serde(skip)]
    Commit(Box<PausedSlots>),
    /// Drop what has been imported. A coordinated migration closes its link instead.
    #[serde(skip)]
    Abandon,
}

/// The target sends these answers to the source.
#[derive(Serialize, Deserialize)]
pub enum ToSource {
    /// The target has applied one `Ops` message, and has imported this many keys so far.
    Imported(usize),
    /// The target has done a `Sync`. The cursor is that of its last synced record, if it has a log.
    Synced(Option<String>),
    /// The target has done a `CompleteImport`, and holds these keys.
    ImportCompleted(KeyCounts),
    /// The target cannot go on, and ignores all messages up to `Abandon`.
    Aborted(AbortCause),
    /// The target has done a `Commit`.
    #[serde(skip)]
    Acquired {
        acquired: AcquiredSlots,
        /// If this is set, the target's record of the commit may not be on disk.
        sync_error: Option<String>,
    },
    /// The target has done an `Abandon`.
    #[serde(skip)]
    Abandoned,
}

/// The cause of an abort says why an attempt at a migration has ended early, and what follows.
#[derive(Serialize, Deserialize)]
pub enum AbortCause {
    /// The source or the target was flushed. The copy starts again.
    Flush,
    /// The migration is cancelled with this error.
    Failure(String),
}

impl AbortCause {
    /// Returns a failure whose text names the shard that met the error.
    pub fn on_shard(shard: &Shard, error: &CommandError) -> Self {
        let cause = error.message();
        let group = shard.config().cluster_group.as_ref();
        let of_group = group.map(|name| format!(" of {name}")).unwrap_or_default();
        Self::Failure(format!("shard {}{of_group}: {cause}", shard.index()))
    }
}

fn serialize_bytes<S: Serializer>(bytes: &[u8], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_bytes(bytes)
}

fn deserialize_bytes<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<u8>, D::Error> {
    <&[u8]>::deserialize(deserializer).map(Vec::from)
}
