//! A server's role is its part in replication.

use serde::{Deserialize, Serialize};

use crate::config::Endpoint;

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

/// A client's durability says how many replicas must confirm its writes. `CLIENT DURABILITY` sets
/// it.
#[derive(Clone, Copy, PartialEq)]
pub struct ClientDurability {
    pub replicas: usize,
    /// 0 means that there is no timeout.
    pub timeout_ms: u64,
}
