//! This folder describes a cluster: roles, assignments, leases, the slot map, and what servers and
//! coordinators report about them. A server's shards share some of this state under mutexes. The
//! folder opens no sockets and runs no commands, so that the coordinator can import it too.

mod lease;
mod map;
mod migration;
mod migration_registry;
mod ownership;
mod replica_set;
mod report;
mod role;
mod topology;

pub use self::lease::{LeaseGrant, PrimaryLease};
pub use self::map::{ClusterMap, MapGroup, MigrationRoute, MigrationSide};
pub use self::migration::{MigrationProgress, MigrationState, MigrationStatus};
pub use self::migration_registry::MigrationRegistry;
pub use self::ownership::SharedOwnership;
pub use self::replica_set::ReplicaSet;
pub use self::report::{ClusterMembership, MemberReport, ReplicaStatus, ReplicationStatus};
pub use self::role::{
    Assignment, ClientDurability, Role, RoleChange, RoleChangeOutcome, RoleState,
};
pub use self::topology::{NodeSet, Topology};

/// The version of the messages on replication and migration links. Both ends must have the same.
pub const LINK_VERSION: u32 = 2;
