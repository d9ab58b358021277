//! The shards, the supervisor and the links to coordinators share what they know about the server as
//! a member of its group. So a coordinator gets its answer even while every shard is busy.

use std::collections::BTreeMap;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::{Mutex, MutexGuard};

use super::assignment::CommitRules;
use super::in_sync::{InSyncSet, MemberId};
use super::role_state::RoleState;
use crate::log::Lineage;

/// The member's state under its lock, and a counter that tells the shards when to look at it.
pub struct SharedMemberState {
    state: Mutex<MemberState>,
    quorum_version: AtomicU64,
}

/// What a server knows about itself as a member of a group.
#[derive(Default)]
pub struct MemberState {
    /// The supervisor writes this, once all shards have the role state in it.
    pub supervised: SupervisedState,
    /// Each shard writes its own entry.
    pub health: Vec<ShardHealth>,
    /// The links to coordinators write this, with `SharedMemberState::publish_quorum`.
    pub quorum: Option<QuorumConfig>,
    /// The epoch and the revision of the newest assignment that has arrived.
    pub newest_assignment: (u64, u64),
    /// When the last assignment arrived.
    pub leader_heard_ms: Option<u64>,
    /// Whether the server has been told to stop, and waits for a switchover.
    pub is_stopping: bool,
}

/// The server's role and history, as the supervisor has last published them.
#[derive(Clone, Default)]
pub struct SupervisedState {
    pub role_state: RoleState,
    /// This is `None` until the supervisor has started.
    pub lineage: Option<Lineage>,
    /// The member's id, the epoch and the group's history, as the role file has them.
    pub member: Option<MemberId>,
    pub stored_epoch: u64,
    pub assigned: Option<Lineage>,
    /// The damage that has been found in the server's files.
    pub damage: Option<String>,
}

/// The newest commit rules of one epoch, and the change that the primary has asked for.
#[derive(Clone, PartialEq)]
pub struct QuorumConfig {
    pub epoch: u64,
    pub rules: CommitRules,
    pub pending: Option<PendingInSyncSet>,
    pub lease_granted_ms: Option<u64>,
}

/// An in-sync set that the coordinators have not been seen to record. Until they have, commits and
/// the lease need a quorum of both this set and the recorded set.
#[derive(Clone, PartialEq)]
pub struct PendingInSyncSet {
    /// This tells the change from earlier changes to the same set that were given up.
    pub attempt: u64,
    pub set: InSyncSet,
    /// Whether a coordinator has been told of the change. It may then be recorded at any time, and
    /// so cannot be given up.
    pub is_requested: bool,
}

/// What one shard has last published about itself.
#[derive(Clone, Default)]
pub struct ShardHealth {
    /// When the shard published this.
    pub heartbeat_ms: u64,
    /// For how long a sync has been running, without the time for which the shard was busy.
    pub sync_wait_ms: u64,
    /// When the shard last renewed a primary's lease, or else when it started.
    pub lease_renewed_ms: u64,
    pub script_time_limit_ms: u64,
    /// This is set on a primary.
    pub quorum: Option<QuorumHealth>,
}

/// How a primary's shard stands with its replicas.
#[derive(Clone, Default)]
pub struct QuorumHealth {
    /// For how long too few replicas have been reachable, if that is so.
    pub unreachable_ms: Option<u64>,
    pub has_been_reachable: bool,
    /// Whether the shard has gone for too long without a commit or a lease.
    pub is_stalled: bool,
    /// For how long each listed replica has been behind. It is 0 for a replica that keeps up.
    pub behind_ms: BTreeMap<MemberId, u64>,
    /// The attempt whose pending in-sync set holds all that the shard has committed.
    pub ready_attempt: Option<u64>,
}

impl SharedMemberState {
    pub fn new(shards: usize) -> Self {
        Self {
            state: Mutex::new(MemberState {
                health: vec![ShardHealth::default(); shards],
                ..MemberState::default()
            }),
            quorum_version: AtomicU64::new(0),
        }
    }

    pub fn lock(&self) -> MutexGuard<'_, MemberState> {
        self.state.lock().expect("no holder panics")
    }

    /// Returns a number that rises whenever `MemberState::quorum` changes.
    #[inline]
    pub fn quorum_version(&self) -> u64 {
        self.quorum_version.load(Acquire)
    }

    /// Has the shards take `config`. `state` is what `lock` has returned.
    pub fn publish_quorum(&self, state: &mut MemberState, config: QuorumConfig) {
        if state.quorum.as_ref() != Some(&config) {
            state.quorum = Some(config);
            self.quorum_version.fetch_add(1, Release);
        }
    }
}
