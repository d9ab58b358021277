//! These messages travel on a replication link, one in each frame, after the reply to `RUVIO
//! FOLLOW`.

use serde::{Deserialize, Serialize};

use crate::config::Endpoint;
use crate::log::{Lineage, LogPoint};
use crate::record::codec;

/// The first message on a link, in which the serving shard describes itself and its log.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Handshake {
    pub lineage: Lineage,
    pub shard: usize,
    pub databases: usize,
    pub is_primary: bool,
    /// Where the server's shard 0 serves clients, if this link's port is only for replicas.
    pub client_address: Option<Endpoint>,
    /// The log holds all records after this sequence number.
    pub retained_after: u64,
    /// The sequence number of the last record on disk.
    pub synced: u64,
}

/// A message from the serving shard to its replica.
#[derive(Serialize, Deserialize)]
pub enum ToReplica<'a> {
    Handshake(Handshake),
    /// The request for the log is accepted, and records follow.
    Accepted,
    /// The log does not pass through the point at which the replica's log ends.
    Diverged,
    Refused(String),
    /// Whole records, or none as a heartbeat.
    Records {
        #[serde(serialize_with = "codec::bytes")]
        records: &'a [u8],
        committed: u64,
    },
    /// The next bytes of a snapshot, or none as a heartbeat.
    SnapshotPiece(#[serde(serialize_with = "codec::bytes")] &'a [u8]),
    /// The snapshot is complete. If it had no bytes, the log is whole and no snapshot is needed.
    SnapshotEnd,
}

/// A message from a replica to the shard that it follows.
#[derive(Serialize, Deserialize)]
pub enum ToPrimary {
    /// Requests the records after `after`. `address` is where the replica's shard serves clients.
    Log { after: LogPoint, address: Endpoint },
    /// Requests a snapshot that includes record `at_least`.
    Snapshot { at_least: u64, address: Endpoint },
    /// The replica has this newer generation of the same history.
    Superseded(u64),
    /// Confirms the replica's last record on disk.
    Synced(u64),
}

impl ToPrimary {
    pub const BYTES_MAX: usize = 1024;
}
