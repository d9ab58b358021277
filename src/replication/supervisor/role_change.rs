//! These are the changes of role: promotion, demotion, and the assignments of coordinators.

use std::io::{Error, Result};

use super::state::Supervisor;
use crate::clock::Clock;
use crate::cluster::{Assignment, Role, RoleChange, RoleState};
use crate::log::{Lineage, Manifest};
use crate::migration::settle_interrupted;
use crate::replication::replica::{FollowPlan, LocalLog};
use crate::shard::Shard;

impl Supervisor {
    pub(super) async fn change_role(&mut self, change: RoleChange) -> Result<()> {
        let server = self.shards.server_state();
        server.migrations.forbid_local().map_err(Error::other)?;
        match change {
            RoleChange::ServeReplicas => self.role_state.role = Role::Primary,
            RoleChange::StepDown(generation) => {
                tracing::error!(
                    "a replica has generation {generation}, which has replaced this server's. It \
                     takes no writes until REPLICAOF"
                );
                self.stop_writing(Role::Replaced(generation), None).await?;
            }
            RoleChange::Follow { primary, yields } => {
                self.stop_writing(Role::Replica(Some(primary)), None)
                    .await?;
                self.yields = yields;
            }
            RoleChange::Promote { is_forced } => self.promote(is_forced).await?,
            RoleChange::Assign(assignment) => self.apply_assignment(assignment).await?,
        }
        Ok(())
    }

    /// Takes a role that accepts no writes. Writes end even if the role cannot be saved.
    async fn stop_writing(&mut self, role: Role, assigned: Option<Lineage>) -> Result<()> {
        if role != self.role_state.role {
            match &role {
                Role::Replica(Some(primary)) => tracing::info!("now a replica of {primary}"),
                _ => tracing::info!("now neither takes writes nor follows a primary"),
            }
        }
        self.yields = false;
        self.role_state = RoleState {
            role: role.clone(),
            epoch: self.role_state.epoch,
            // The last error is kept, so that it is not logged again at each repeat of an
            // assignment.
            last_error: self
                .role_state
                .last_error
                .take()
                .filter(|_| role == self.role_state.role),
            ..RoleState::default()
        };
        self.publish().await;
        self.save(|file| {
            file.is_in_sync &= assigned.is_some();
            file.role = Some(role);
            file.assigned = assigned;
        })
        .await
    }

    async fn promote(&mut self, is_forced: bool) -> Result<()> {
        if self.role_state.loading_since_ms.is_some() && !is_forced {
            return Err(Error::other(
                "a full resync is unfinished. REPLICAOF NO ONE FORCE promotes what this server has",
            ));
        }
        let floor = match self.role_state.role {
            Role::Replaced(generation) => generation,
            _ => 0,
        };
        self.stop_writing(Role::Replica(None), None).await?;
        let log_ends = self.shards.sync_log_ends().await?;
        let mut manifest = Manifest::clone(&self.shards.dir.manifest());
        let forks = log_ends.iter().map(|point| point.sequence).collect();
        manifest.fork(forks, self.shards.clock.now_ms(), floor);
        self.shards.adopt(manifest.generations).await?;
        self.become_primary(self.file.epoch).await
    }

    /// Makes the server a primary. A crash before the role file is saved leaves a replica without a
    /// primary.
    async fn become_primary(&mut self, epoch: u64) -> Result<()> {
        self.shards.for_each(prepare_for_promotion).await;
        self.shards.sync_log_ends().await?;
        self.save(|file| {
            file.role = Some(Role::Primary);
            file.assigned = None;
            file.epoch = epoch;
            file.complete_at.clear();
        })
        .await?;
        self.role_state.role = Role::Primary;
        tracing::info!(
            "now the primary, in generation {}",
            self.shards.dir.generation()
        );
        Ok(())
    }

    async fn apply_assignment(&mut self, assignment: Assignment) -> Result<()> {
        let Assignment {
            epoch,
            role,
            lineage,
        } = assignment;
        if role == Role::Primary {
            self.become_assigned_primary(epoch, &lineage).await?;
        } else {
            let passive = Some(role).filter(Role::is_replica);
            let follows = matches!(passive, Some(Role::Replica(Some(_))));
            let role = passive.unwrap_or(Role::Replica(None));
            self.stop_writing(role, Some(lineage.clone())).await?;
            self.save(|file| file.epoch = epoch).await?;
            if !self.rewind_to(&lineage).await? && !follows {
                return Err(Error::other("it needs a full resync from a primary"));
            }
        }
        // Coordinators may rely on the server's reports only from here on.
        self.role_state.epoch = epoch;
        self.role_state.last_error = None;
        Ok(())
    }

    /// Becomes the primary that coordinators have chosen. A server leads a generation only once,
    /// from its beginning. If it had stopped and lost some of its records meanwhile, their sequence
    /// numbers would be used twice.
    async fn become_assigned_primary(&mut self, epoch: u64, lineage: &Lineage) -> Result<()> {
        if self.role_state.role.takes_writes() && self.shards.dir.manifest().lineage() == *lineage {
            self.save(|file| {
                file.role = Some(Role::Primary);
                file.epoch = epoch;
                file.is_in_sync = true;
            })
            .await?;
            self.role_state.role = Role::Primary;
            return Ok(());
        }
        let is_earlier = |assigned: &Lineage| assigned.generation() < lineage.generation();
        let fenced_in = self.file.assigned.clone().filter(is_earlier);
        let was_chosen = fenced_in.is_some() && self.file.epoch + 1 == epoch;
        self.stop_writing(Role::Replica(None), fenced_in).await?;
        if !was_chosen || !self.rewind_to(lineage).await? {
            return Err(Error::other(
                "it has changed since it was chosen as the primary",
            ));
        }
        let forks = lineage
            .generations
            .last()
            .map(|generation| &generation.forks);
        let mut pairs = forks
            .into_iter()
            .flatten()
            .zip(self.shards.sync_log_ends().await?);
        if pairs.any(|(fork, point)| point.sequence < *fork) {
            return Err(Error::other(
                "it lacks records that it had when it was chosen",
            ));
        }
        self.save(|file| file.is_in_sync = true).await?;
        self.become_primary(epoch).await
    }

    /// Makes the logs a prefix of `lineage`. Returns `false` if that would need a full resync.
    async fn rewind_to(&mut self, lineage: &Lineage) -> Result<bool> {
        let log_ends = &self.shards.sync_log_ends().await?;
        let manifest = &self.shards.dir.manifest();
        let local = LocalLog { manifest, log_ends };
        match local.align(lineage) {
            FollowPlan::FullResync { .. } => Ok(false),
            plan => self.align(plan, lineage).await.map(|()| true),
        }
    }
}

/// Logs what a new primary must have logged before its first write.
fn prepare_for_promotion(shard: &mut Shard) {
    shard.read_clock();
    shard
        .db
        .skip_unseen_tokens(&mut shard.observers, &mut shard.context);
    settle_interrupted(shard, true);
    shard.db.set_hidden_keys(Default::default());
    *shard.db.fills_mut() = Default::default();
    shard.role.forget_primary();
}
