//! A server's part in replication, and the orders that change it.

use std::sync::{Arc, OnceLock};

use serde::{Deserialize, Serialize};

use crate::commands::Membership;
use crate::config::Endpoint;
use crate::log::Lineage;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum Role {
    #[default]
    Off,
    Primary,
    /// Of nobody while a failover decides whom to follow.
    Replica(Option<Endpoint>),
    /// A primary that has learnt of this newer generation.
    Replaced(u64),
}

impl Role {
    #[inline]
    pub fn takes_writes(&self) -> bool {
        matches!(self, Self::Off | Self::Primary)
    }

    pub fn redis_name(&self) -> &'static str {
        if self.takes_writes() {
            "master"
        } else {
            "slave"
        }
    }

    pub fn is_replica(&self) -> bool {
        matches!(self, Self::Replica(_))
    }
}

/// What coordinators want a server to be. It says all, so it can be repeated.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Assignment {
    /// One with a lower epoch than the last is ignored.
    pub epoch: u64,
    pub role: Role,
    /// The group's history. Whatever the server holds outside of it is set aside.
    pub lineage: Lineage,
}

#[derive(Debug, PartialEq)]
pub enum Order {
    Follow {
        primary: Endpoint,
        yields: bool,
    },
    Promote {
        is_forced: bool,
    },
    Assign(Assignment),
    /// A replica has come.
    ServeReplicas,
    /// One has come that knows this newer generation.
    StepDown(u64),
}

/// Is set once an order has been carried out or refused.
pub type Receipt = Arc<OnceLock<Result<(), String>>>;

/// What all shards of a server are told of its role.
#[derive(Clone, Default, PartialEq)]
pub struct Standing {
    pub role: Role,
    /// Of the last assignment that is in force.
    pub epoch: u64,
    /// The elapsed time since which its data has been incomplete, or being replaced.
    pub loading_since_ms: Option<u64>,
    /// Whether coordinators can count on it to have all that it has ever confirmed.
    pub is_vouched_for: bool,
    pub is_link_up: bool,
    /// Why it does not follow, or could not do as it was told.
    pub trouble: Option<String>,
    /// Where its primary serves clients, if that is not where it is followed.
    pub client_address: Option<Endpoint>,
}

impl Standing {
    /// That of the primary's shard 0.
    pub fn primary(&self) -> Option<&Endpoint> {
        match &self.role {
            Role::Replica(followed) => self.client_address.as_ref().or(followed.as_ref()),
            _ => None,
        }
    }
}

/// One that is connected to this shard.
pub struct ReplicaStatus {
    /// Where its shard of the same number serves clients.
    pub address: Endpoint,
    /// The last record that it has on disk.
    pub confirmed: u64,
    pub sent: u64,
    pub silent_ms: u64,
}

pub struct ReplicationStatus {
    pub standing: Standing,
    pub replicas: Vec<ReplicaStatus>,
    pub committed: u64,
    pub lease_remaining_ms: u64,
    /// Since the last message from its primary.
    pub silent_ms: Option<u64>,
}

/// A server as coordinators see it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Report {
    pub run_id: String,
    pub elapsed_ms: u64,
    pub epoch: u64,
    pub role: Role,
    /// `None` while its data is being replaced.
    pub lineage: Option<Lineage>,
    /// By shard, its last record on disk.
    pub synced: Vec<u64>,
    pub is_loading: bool,
    pub is_vouched_for: bool,
    pub is_link_up: bool,
    pub has_failed_log: bool,
    pub needs_lease: bool,
    /// `None` unless it is in a cluster.
    pub membership: Option<Membership>,
}

/// One coordinator's share in the primary's lease.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Grant {
    pub coordinator: u64,
    /// How many coordinators there are.
    pub voters: usize,
    pub epoch: u64,
    /// It counts from the time of a report, so a grant that is delayed ends no later.
    pub run_id: String,
    pub until_ms: u64,
}

/// What `CLIENT DURABILITY` has chosen.
#[derive(Clone, Copy, PartialEq)]
pub struct Confirmation {
    pub replicas: usize,
    /// 0 is none.
    pub timeout_ms: u64,
}
