//! The messages on a link, which follow the reply to `RUVIO FOLLOW`.

use serde::{Deserialize, Serialize};

use crate::config::Endpoint;
use crate::log::{Lineage, LogPoint};
use crate::record::codec;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Handshake {
    pub lineage: Lineage,
    pub shard: usize,
    pub databases: usize,
    pub is_primary: bool,
    /// Where its shard 0 serves clients, if this port is only for replicas.
    pub client_address: Option<Endpoint>,
    pub retained_after: u64,
    pub synced: u64,
}

#[derive(Serialize, Deserialize)]
pub enum ToReplica<'a> {
    Handshake(Handshake),
    /// The log follows.
    Accepted,
    /// The log does not pass through the replica's mark.
    Diverged,
    Refused(String),
    /// Whole records, or none as a sign of life.
    Records {
        #[serde(serialize_with = "codec::bytes")]
        records: &'a [u8],
        committed: u64,
    },
    /// Or none as a sign of life.
    SnapshotPiece(#[serde(serialize_with = "codec::bytes")] &'a [u8]),
    /// If no bytes came before it, the log is whole and there is no need for a snapshot.
    SnapshotEnd,
}

#[derive(Serialize, Deserialize)]
pub enum ToPrimary {
    /// `address` is where the replica's shard serves clients.
    Log {
        after: LogPoint,
        address: Endpoint,
    },
    Snapshot {
        at_least: u64,
        address: Endpoint,
    },
    /// The replica has this newer generation of the same history.
    Outranked(u64),
    /// Its last record on disk.
    Synced(u64),
}

impl ToPrimary {
    pub const BYTES_MAX: usize = 1024;
}
