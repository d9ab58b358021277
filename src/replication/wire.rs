//! These messages travel on a replication link, one in each frame, after the reply to `RUVIO
//! FOLLOW`.

use serde::{Deserialize, Serialize};

use crate::cluster::{ClosedTimestamp, CommitRules, MemberId};
use crate::config::Endpoint;
use crate::log::{Lineage, LogPoint};
use crate::net::link::HEARTBEAT_INTERVAL;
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
        status: SenderStatus,
    },
    /// The next bytes of a snapshot, or none as a heartbeat.
    SnapshotPiece(#[serde(serialize_with = "codec::bytes")] &'a [u8]),
    /// The snapshot is complete. If it had no bytes, the log is whole and no snapshot is needed.
    SnapshotEnd,
}

/// The sender's status goes with every frame of records.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct SenderStatus {
    /// The sender's commit point, once it has found the replica's log to be a prefix of its own.
    pub committed: Option<u64>,
    /// When a managed primary sent this, on its own clock. The replica renews the primary's lease by
    /// sending the time back.
    pub probe_ms: Option<u64>,
    pub closed_timestamp: Option<ClosedTimestamp>,
}

/// A message from a replica to the shard that it follows.
#[derive(Serialize, Deserialize)]
pub enum ToPrimary {
    /// Requests the records after `after`.
    Log { after: LogPoint, from: Requester },
    /// Requests a snapshot that includes record `at_least`.
    Snapshot { at_least: u64, from: Requester },
    /// The replica has this newer generation of the same history.
    Superseded(u64),
    /// Confirms the replica's last record on disk, and returns the last lease probe.
    Synced {
        sequence: u64,
        probe_ms: Option<u64>,
    },
}

/// A replica describes itself in its request.
#[derive(Clone, Serialize, Deserialize)]
pub struct Requester {
    /// Where the replica serves clients.
    pub address: Endpoint,
    /// The replica's id and the epoch of its assignment, if coordinators have sent it here.
    pub member: Option<(MemberId, u64)>,
}

impl ToPrimary {
    pub const BYTES_MAX: usize = 1024;
}

/// Returns how often each end of a link sends a frame at least. A lease outlasts several heartbeats.
pub fn heartbeat_interval_ms(rules: Option<&CommitRules>) -> u64 {
    const HEARTBEATS_PER_TIMEOUT: u64 = 8;
    let usual_ms = HEARTBEAT_INTERVAL.as_millis() as u64;
    rules.map_or(usual_ms, |rules| {
        usual_ms.min(rules.replica_timeout_ms() / HEARTBEATS_PER_TIMEOUT)
    })
}
