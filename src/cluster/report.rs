//! These types are what a server reports about its replication, to operators and to coordinators.

use serde::{Deserialize, Serialize};

use super::in_sync::{InSyncSet, MemberId};
use super::role::Role;
use super::role_state::RoleState;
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
    /// This is `None` unless the shard is a primary that serves under a lease.
    pub lease_remaining_ms: Option<u64>,
    /// The time since the last message from this server's primary.
    pub silent_ms: Option<u64>,
}

/// A member report is a server's answer to a coordinator's ping. `RUVIO REPORT` shows it as JSON.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct MemberReport {
    pub run_id: String,
    /// When the report was made, on the server's monotonic clock.
    pub elapsed_ms: u64,
    /// The id that coordinators have given the server's disk.
    pub member: Option<MemberId>,
    /// The epoch of the last assignment that this process has carried out.
    pub epoch: u64,
    /// The highest epoch on the server's disk.
    pub stored_epoch: u64,
    /// The group's history in that epoch, if it differs from `lineage`.
    pub assigned: Option<Lineage>,
    /// The version of the newest in-sync set that the server has been told of in `epoch`.
    pub in_sync_version: u64,
    pub role: Role,
    /// The history of the server's data.
    pub lineage: Lineage,
    /// The last record on disk, for each shard. These mean nothing while the server is loading.
    pub synced: Vec<u64>,
    pub is_loading: bool,
    pub is_link_up: bool,
    /// Why the server does not follow its primary, or could not carry out its assignment.
    pub last_error: Option<String>,
    /// Why the server cannot do its work: a failed log, a hung sync or a stuck shard.
    pub fault: Option<String>,
    /// The damage that the server has found in its files.
    pub damage: Option<String>,
    /// Whether a shard is running a long command.
    pub is_busy: bool,
    /// Whether the server has been told to stop.
    pub is_stopping: bool,
    /// The time since the server last renewed a primary's lease, or else since it started.
    pub since_lease_renewal_ms: u64,
    /// This is set on a managed primary.
    pub primary: Option<PrimaryReport>,
    /// This is `None` unless the server is in a cluster.
    pub membership: Option<ClusterMembership>,
}

impl MemberReport {
    /// Returns each shard that refuses slots because its log lacks their keys, with the reason.
    pub fn missing_slots(&self) -> &[(usize, String)] {
        let membership = self.membership.as_ref();
        membership.map_or(&[], |membership| &membership.missing_slots)
    }
}

/// A managed primary adds to its report how it stands with its replicas.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PrimaryReport {
    /// For how long some shard has heard from too few replicas for a commit, if that is so.
    pub unreachable_ms: Option<u64>,
    /// Whether every shard has heard from enough replicas at some time in this epoch.
    pub has_been_reachable: bool,
    /// Whether the replicas answer, but some shard has long had no commit or no lease.
    pub is_stalled: bool,
    /// Whether the primary is preparing or requesting another in-sync set.
    pub is_changing_in_sync: bool,
    /// The in-sync set that the coordinators are asked to record.
    pub in_sync_request: Option<InSyncSet>,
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
    /// Each shard that refuses slots because its log does not hold their keys, with the reason.
    pub missing_slots: Vec<(usize, String)>,
}
