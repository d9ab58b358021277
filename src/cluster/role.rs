//! A server's role is its part in replication. This module defines the role and the requests that
//! change it.

use std::sync::{Arc, OnceLock};

use serde::{Deserialize, Serialize};

use crate::config::Endpoint;
use crate::log::Lineage;

/// A role says whether a server replicates, and in which direction. It is stored in the role file,
/// so the order of the variants is part of that format.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum Role {
    /// The server does not replicate.
    #[default]
    Off,
    Primary,
    /// The server follows this primary. It has none while a failover decides whom to follow.
    Replica(Option<Endpoint>),
    /// The server was a primary, and has learnt of this newer generation.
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

/// An assignment is the role that the coordinators want a server to have. It describes the whole
/// state and not a change, so it is safe to repeat.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Assignment {
    /// A server ignores an assignment whose epoch is lower than that of its last assignment.
    pub epoch: u64,
    pub role: Role,
    /// The group's history. Whatever the server holds outside of this history is set aside.
    pub lineage: Lineage,
}

/// A role change is a request to alter the server's role. It comes from an operator, a coordinator
/// or a replica.
#[derive(Debug, PartialEq)]
pub enum RoleChange {
    /// Become a replica of `primary`. `yields` is the `YIELD` option of `REPLICAOF`.
    Follow { primary: Endpoint, yields: bool },
    /// Become a primary.
    Promote { is_forced: bool },
    /// Take the role that the coordinators have assigned.
    Assign(Assignment),
    /// Turn replication on, because a replica has connected.
    ServeReplicas,
    /// Stop taking writes, because a replica that knows this newer generation has connected.
    StepDown(u64),
}

/// This cell is set once a [`RoleChange`] has been carried out or refused.
pub type RoleChangeOutcome = Arc<OnceLock<Result<(), String>>>;

/// The role state is what every shard of a server is told about the server's role.
#[derive(Clone, Default, PartialEq)]
pub struct RoleState {
    pub role: Role,
    /// The epoch of the last assignment that is in force.
    pub epoch: u64,
    /// Since when the data has been incomplete or being replaced, on the monotonic clock.
    pub loading_since_ms: Option<u64>,
    /// Whether coordinators can count on the server to have every record that it ever confirmed.
    pub is_in_sync: bool,
    pub is_link_up: bool,
    /// Why the server does not follow its primary, or could not carry out its assignment.
    pub last_error: Option<String>,
    /// Where the primary serves clients, if that differs from the address that replicas follow.
    pub client_address: Option<Endpoint>,
}

impl RoleState {
    /// Returns the address at which the primary's shard 0 serves clients, if this is a replica.
    pub fn primary(&self) -> Option<&Endpoint> {
        match &self.role {
            Role::Replica(followed) => self.client_address.as_ref().or(followed.as_ref()),
            _ => None,
        }
    }
}

/// A client's durability says how many replicas must confirm its writes. `CLIENT DURABILITY` sets
/// it.
#[derive(Clone, Copy, PartialEq)]
pub struct ClientDurability {
    pub replicas: usize,
    /// 0 means that there is no timeout.
    pub timeout_ms: u64,
}
