//! This folder describes a cluster: roles, assignments, quorums, the slot map, and what servers and
//! coordinators report about them. A server's shards share some of this state under mutexes. The
//! folder opens no sockets and runs no commands, so that the coordinator can import it too.

mod assignment;
mod backup_set;
mod closed_timestamp;
mod in_sync;
mod map;
mod member_state;
mod migration;
mod migration_registry;
mod outage;
mod ownership;
mod quorum;
mod replica_set;
mod report;
mod role;
mod role_change;
mod role_state;
mod slot_history;
mod topology;

pub use self::assignment::{Assignment, CommitRules, Ping};
pub use self::backup_set::{BackupProgress, BackupSet};
pub use self::closed_timestamp::{ClosedTimestamp, ClosedTimestampTracker};
pub use self::in_sync::{InSyncSet, MemberId};
pub use self::map::{ClusterMap, MapGroup, MigrationRoute, MigrationSide};
pub use self::member_state::{
    MemberState, PendingInSyncSet, QuorumConfig, QuorumHealth, ShardHealth, SharedMemberState,
    SupervisedState,
};
pub use self::migration::{MigrationProgress, MigrationState, MigrationStatus};
pub use self::migration_registry::MigrationRegistry;
pub use self::outage::{Availability, AwakeClock, OutageTimer};
pub use self::ownership::SharedOwnership;
pub use self::quorum::Quorum;
pub use self::replica_set::{Acknowledgement, ReplicaIdentity, ReplicaSet};
pub use self::report::{
    ClusterMembership, MemberReport, PrimaryReport, ReplicaStatus, ReplicationStatus,
};
pub use self::role::{ClientDurability, Role};
pub use self::role_change::{RoleChange, RoleChangeOutcome, RoleChangeQueue};
pub use self::role_state::RoleState;
pub use self::slot_history::MissingSlots;
pub use self::topology::{NodeSet, Topology};

/// The version of the messages on replication and migration links. Both ends must have the same.
pub const LINK_VERSION: u32 = 2;
