//! Coordinators tell each member of a group its role, and the rules by which the group commits.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::in_sync::{InSyncSet, MemberId};
use super::role::Role;
use crate::log::Lineage;

/// The time after which a silent replica counts as unreachable, in a group that uses no lease.
const TIMEOUT_MS_WITHOUT_LEASE: u64 = 2000;

/// A coordinator sends a ping on its link to a member, which answers with a report.
#[derive(Serialize, Deserialize)]
pub struct Ping {
    /// Only the leader of the coordinators sends assignments.
    pub assignment: Option<Assignment>,
}

/// An assignment is the role that the coordinators want a server to have. It describes the whole
/// state and not a change, so it is safe to repeat.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Assignment {
    /// The process whose report the assignment is based on. The disk of a later process may have
    /// changed, so that process ignores the assignment.
    pub run_id: String,
    pub member: MemberId,
    /// A server ignores an assignment whose epoch is lower than that of its last assignment.
    pub epoch: u64,
    /// This orders the assignments within an epoch.
    pub revision: u64,
    pub role: Role,
    /// The group's history. Whatever the server holds outside of this history is set aside.
    pub lineage: Lineage,
    pub rules: CommitRules,
    /// Whether a primary lets its replicas catch up before it gives up its role.
    pub is_switchover: bool,
    /// Whether the group has other members, even if some have no id just now.
    pub has_peers: bool,
    /// When a lease from the coordinators begins, on the primary's clock. They have agreed that the
    /// primary was not deposed at that time. This lets a primary without replicas serve reads.
    pub lease_granted_ms: Option<u64>,
}

/// The commit rules say whose confirmations a primary needs, and for how long they last.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CommitRules {
    pub in_sync: InSyncSet,
    /// The members that may be in the in-sync set.
    pub listed: BTreeSet<MemberId>,
    /// The size that commit quorums should have.
    pub copies: usize,
    /// Whether the group is so small that its primary may commit on its own disk alone.
    pub may_run_alone: bool,
    /// The length of the primary's lease, or 0 if the group uses none.
    pub lease_ms: u64,
    /// Whether replies wait for the commit, or only for the primary's own log.
    pub waits_for_replicas: bool,
}

impl CommitRules {
    /// Returns how long a replica may be silent, or behind, before the primary gives up on it.
    pub fn replica_timeout_ms(&self) -> u64 {
        match self.lease_ms {
            0 => TIMEOUT_MS_WITHOUT_LEASE,
            lease_ms => lease_ms,
        }
    }
}
