//! These are the changes of role that operators and replicas ask for.

use std::io::{Error, Result};

use super::state::Supervisor;
use crate::cluster::{Role, RoleChange};
use crate::log::Manifest;
use crate::replication::environment::Environment;

impl<E: Environment> Supervisor<E> {
    pub(super) async fn change_role(&mut self, change: RoleChange) -> Result<()> {
        self.shards
            .server
            .migrations
            .forbid_local()
            .map_err(Error::other)?;
        match change {
            RoleChange::ServeReplicas => self.role_state.role = Role::Primary,
            RoleChange::StepDown(generation) => {
                tracing::error!(
                    "a replica has generation {generation}, which has replaced this server's. It \
                     takes no writes until REPLICAOF"
                );
                self.demote(Role::Replaced(generation)).await?;
            }
            RoleChange::Follow { primary, yields } => {
                self.demote(Role::Replica(Some(primary))).await?;
                self.yields = yields;
            }
            RoleChange::Promote { is_forced } => self.promote(is_forced).await?,
            RoleChange::Assign(assignment) => self.apply_assignment(assignment).await?,
        }
        Ok(())
    }

    /// Takes and saves a role that accepts no writes. Writes end even if the role cannot be saved.
    async fn demote(&mut self, role: Role) -> Result<()> {
        self.stop_writing(role.clone()).await;
        self.save(|file| file.role = Some(role)).await
    }

    /// Makes the server a primary. A crash before the role file is saved leaves a replica without a
    /// primary.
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
        self.demote(Role::Replica(None)).await?;
        let log_ends = self.shards.sync_log_ends().await?;
        let mut manifest = Manifest::clone(&self.shards.dir.manifest());
        let forks = log_ends.iter().map(|point| point.sequence).collect();
        let now_ms = self
            .shards
            .environment
            .with_first_shard(|shard| shard.context.clock().now_ms());
        manifest.fork(forks, now_ms, floor);
        self.shards.adopt(manifest.generations).await?;
        self.shards.prepare_for_promotion().await?;
        self.save(|file| {
            file.role = Some(Role::Primary);
            file.complete_at.clear();
        })
        .await?;
        self.become_primary();
        Ok(())
    }
}
