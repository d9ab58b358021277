//! The server's role in replication decides whether a shard takes writes.
//!
//! The `replication` module changes the role and runs the links. The request path only reads the
//! state that is kept here.

use super::context::ShardContext;
use crate::cluster::{ReplicaSet, ReplicationStatus, Role, RoleState};
use crate::commands::CommandError;

const READ_ONLY: CommandError =
    CommandError::fixed("READONLY You can't write against a read only replica.");
const LEASE_EXPIRED: CommandError = CommandError::fixed(
    "NOREPLICAS Primary lease expired: no majority of coordinators has renewed it.",
);
const TOO_FEW_REPLICAS: CommandError =
    CommandError::fixed("NOREPLICAS Not enough good replicas to write.");

/// One shard's view of its role, and of the replicas or the primary at the other end.
pub struct ShardRole {
    state: RoleState,
    replicas: ReplicaSet,
    /// When the primary last sent something, on the monotonic clock.
    primary_heard_ms: Option<u64>,
    demotions: u32,
}

impl ShardRole {
    pub(super) fn new(state: RoleState) -> Self {
        Self {
            state,
            replicas: ReplicaSet::default(),
            primary_heard_ms: None,
            demotions: 0,
        }
    }

    #[inline]
    pub fn state(&self) -> &RoleState {
        &self.state
    }

    #[inline]
    pub fn takes_writes(&self) -> bool {
        self.state.role.takes_writes()
    }

    /// Returns how often the shard has ceased to be a primary.
    pub fn demotions(&self) -> u32 {
        self.demotions
    }

    /// Returns whether the new state ends the shard's time as a primary.
    pub(super) fn set_state(&mut self, state: RoleState) -> bool {
        let is_demoted = self.takes_writes() && !state.role.takes_writes();
        self.demotions += u32::from(is_demoted);
        self.state = state;
        is_demoted
    }

    pub fn replicas(&self) -> &ReplicaSet {
        &self.replicas
    }

    pub fn replicas_mut(&mut self) -> &mut ReplicaSet {
        &mut self.replicas
    }

    /// Notes that the replica on `link` has record `sequence` on disk. Returns false if that
    /// replica has opened a newer link.
    pub fn confirm(&mut self, link: u64, sequence: u64, context: &ShardContext) -> bool {
        let is_current = self.replicas.confirm(link, sequence, context.elapsed_ms());
        if self.state.role == Role::Primary {
            let needed = context.config().min_replicas_to_write.max(1);
            self.replicas.advance_committed(needed);
        }
        is_current
    }

    /// Notes a message from the primary, which says that its replicas have confirmed `committed`.
    pub fn note_primary_message(&mut self, committed: u64, context: &ShardContext) {
        self.primary_heard_ms = Some(context.elapsed_ms());
        self.replicas.adopt_committed(committed);
    }

    pub fn forget_primary(&mut self) {
        self.primary_heard_ms = None;
    }

    /// Returns the error for writes, if the shard may make no record of its own just now.
    #[inline]
    pub(super) fn write_block(&self, context: &ShardContext) -> Option<CommandError> {
        let config = context.config();
        let has_too_few_replicas = || {
            let lag_ms = config.min_replicas_max_lag * 1000;
            let since_ms = context.elapsed_ms().saturating_sub(lag_ms);
            self.replicas.heard_since(since_ms) < config.min_replicas_to_write
        };
        if !self.takes_writes() {
            Some(READ_ONLY)
        } else if config.primary_lease && context.lease_remaining_ms() == 0 {
            Some(LEASE_EXPIRED)
        } else if config.min_replicas_to_write > 0 && has_too_few_replicas() {
            Some(TOO_FEW_REPLICAS)
        } else {
            None
        }
    }

    pub fn status(&self, context: &ShardContext) -> ReplicationStatus {
        let now_ms = context.elapsed_ms();
        ReplicationStatus {
            role_state: self.state.clone(),
            replicas: self.replicas.status(now_ms),
            committed: self.replicas.committed(),
            lease_remaining_ms: context.lease_remaining_ms(),
            silent_ms: self.primary_heard_ms.map(|heard_ms| now_ms - heard_ms),
        }
    }
}
