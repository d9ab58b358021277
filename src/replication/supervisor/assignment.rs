//! The supervisor carries out an assignment by fencing the server, storing the epoch, cutting the
//! logs back to the group's history, and only then taking the assigned role.

use std::io::{Error, Result};
use std::sync::Arc;

use super::state::Supervisor;
use crate::cluster::{Assignment, Role};
use crate::log::Lineage;
use crate::replication::environment::Environment;
use crate::replication::replica::{FollowPlan, LocalLog};
use crate::shard::Shard;

/// In a switchover, the primary waits this long for all its replicas to have its last writes.
const DRAIN_ALL_MS: u64 = 50;
/// In a switchover, the primary waits this long for its last writes to be committed, so that their
/// replies are not lost.
const DRAIN_COMMIT_MS: u64 = 1000;

impl<E: Environment> Supervisor<E> {
    pub(super) async fn apply_assignment(&mut self, assignment: Arc<Assignment>) -> Result<()> {
        if assignment.is_switchover && self.role_state.role.takes_writes() {
            self.drain().await;
        }
        let fenced_in = self.role_state.epoch();
        if !std::mem::replace(&mut self.role_state.is_managed, true) {
            tracing::warn!(
                "coordinators now manage this server. Set replication-role to managed, because an \
                 empty directory would start in the role that the setting names"
            );
        }
        // The coordinators already send clients to the member that they have promoted.
        self.role_state.holds_commands |= assignment.role == Role::Primary;
        self.stop_writing(Role::Replica(None)).await;
        self.save(|file| {
            file.role = None;
            file.epoch = assignment.epoch;
            file.assigned = Some(assignment.lineage.clone());
            file.is_managed = true;
            file.member = Some(assignment.member);
            file.has_peers = assignment.has_peers;
        })
        .await?;
        let aligned = self.rewind_to(&assignment.lineage).await;
        if assignment.role == Role::Primary {
            // A server leads a generation only once, from its beginning. Otherwise it could use the
            // number of a record twice.
            if fenced_in + 1 != assignment.epoch {
                return Err(Error::other(
                    "it has changed since it was chosen as the primary",
                ));
            }
            aligned?;
            self.check_has_all_of(&assignment.lineage).await?;
            self.shards.prepare_for_promotion().await?;
            self.become_primary();
        } else if let Role::Replica(Some(primary)) = &assignment.role {
            // Following aligns the logs again, and can replace them.
            tracing::info!("now a replica of {primary}");
            self.role_state.role = assignment.role.clone();
            self.role_state.last_error = None;
        } else {
            // The fence holds even so, and the report shows how much of the history the server has.
            self.role_state.last_error = aligned.err().map(|error| error.to_string());
        }
        self.role_state.holds_commands &= assignment.is_switchover;
        self.role_state.assignment = Some(assignment);
        Ok(())
    }

    /// Holds new commands, and lets the replicas confirm the writes that have been applied.
    async fn drain(&mut self) {
        self.role_state.holds_commands = true;
        self.publish().await;
        let start_ms = self.shards.elapsed_ms();
        let is_drained = move |shard: &mut Shard| {
            shard.db.log_mut().sync_now();
            let waited_ms = shard.context.elapsed_ms() - start_ms;
            let last = shard.log().last_sequence();
            let replicas = shard.role.replicas();
            let is_everywhere =
                replicas.holding(last) == replicas.count() || waited_ms >= DRAIN_ALL_MS;
            (is_everywhere && shard.log().released() >= last || waited_ms >= DRAIN_COMMIT_MS)
                .then_some(())
        };
        self.shards.on_each(is_drained).await;
    }

    /// Makes the logs a prefix of `lineage`, if that needs nothing from another server.
    async fn rewind_to(&mut self, lineage: &Lineage) -> Result<()> {
        let log_ends = &self.shards.sync_log_ends().await?;
        let manifest = &self.shards.dir.manifest();
        match (LocalLog { manifest, log_ends }).align(lineage) {
            FollowPlan::FullResync { .. } => {
                Err(Error::other("it needs a full resync from a primary"))
            }
            // Damaged files would not load again.
            FollowPlan::Rewind(_) if let Some(damage) = self.shards.dir.first_damage() => {
                Err(Error::other(damage))
            }
            plan => self.align(plan, lineage).await,
        }
    }

    async fn check_has_all_of(&self, lineage: &Lineage) -> Result<()> {
        let forks = lineage
            .generations
            .last()
            .map(|generation| &generation.forks);
        let mut pairs = forks
            .into_iter()
            .flatten()
            .zip(self.shards.sync_log_ends().await?);
        if pairs.any(|(fork, point)| point.sequence < *fork) || !self.file.complete_at.is_empty() {
            return Err(Error::other(
                "it lacks records that it had when it was chosen",
            ));
        }
        Ok(())
    }
}
