//! These types are what a server reports about its replication, to operators and to coordinators.

use serde::{Deserialize, Serialize};

use super::role::{Role, RoleState};
use crate::config::Endpoint;
use crate::log::Lineage;

/// A replica's status describes one replica that is connected to this shard.
pub struct ReplicaStatus {
    /// Where the replica's shard of the same number serves clients.
    pub address: Endpoint,
    /// The last record that the replica has on disk.
    pub confirmed: u64,
    /// The last record that was sent to the replica.
    pub sent: u64,
    /// The time since the replica's last message.
    pub silent_ms: u64,
}

/// The replication status describes one shard for `INFO`, `ROLE` and the metrics.
pub struct ReplicationStatus {
    pub role_state: RoleState,
    pub replicas: Vec<ReplicaStatus>,
    /// The last record that enough replicas have confirmed. "Committed" has its meaning from
    /// replication here, and does not refer to `Db::commit`.
    pub committed: u64,
    pub lease_remaining_ms: u64,
    /// The time since the last message from this server's primary.
    pub silent_ms: Option<u64>,
}

/// A member report describes a server to the coordinators. `RUVIO REPORT` returns it as JSON.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct MemberReport {
    pub run_id: String,
    /// When the report was made, on the server's monotonic clock.
    pub elapsed_ms: u64,
    /// The epoch of the last assignment that is in force.
    pub epoch: u64,
    pub role: Role,
    /// This is `None` while the server's data is being replaced.
    pub lineage: Option<Lineage>,
    /// The last record on disk, for each shard.
    pub synced: Vec<u64>,
    pub is_loading: bool,
    /// Whether coordinators can count on the server to have every record that it ever confirmed.
    /// The JSON name is fixed, because coordinators and operators read it.
    #[serde(rename = "is_vouched_for")]
    pub is_in_sync: bool,
    pub is_link_up: bool,
    pub has_failed_log: bool,
    pub needs_lease: bool,
    /// This is `None` unless the server is in a cluster.
    pub membership: Option<ClusterMembership>,
}

/// A membership describes a server's place in a cluster to the coordinators.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ClusterMembership {
    pub group: String,
    /// The identity of the server's map.
    pub identity: Option<u64>,
    /// The version of the server's map, or 0 if it has no map.
    pub version: u64,
    /// The version of the newest map from coordinators that all the server's shards have, or 0.
    pub agreed_version: u64,
    /// The highest migration id in the server's logs. The JSON name is fixed, because coordinators
    /// and operators read it.
    #[serde(rename = "last_transfer")]
    pub last_migration_id: u64,
}
