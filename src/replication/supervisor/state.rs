//! The supervisor's state lives here, with the steps that both following and role changes use.

use std::future::poll_fn;
use std::io::{Error, Result};

use super::all_shards::AllShards;
use crate::cluster::{Role, RoleChange, RoleChangeOutcome, RoleState, SupervisedState};
use crate::log::Lineage;
use crate::replication::environment::Environment;
use crate::replication::replica::{FollowPlan, rewind};
use crate::replication::role_file::RoleFile;

/// How often a managed member looks for damage that a reader of its files has found.
const DAMAGE_CHECK_INTERVAL_MS: u64 = 250;

/// The supervisor owns the server's role: it stores every change, and publishes it to all shards.
pub struct Supervisor<E> {
    pub(super) shards: AllShards<E>,
    /// The role file, as it is on disk.
    pub(super) file: RoleFile,
    /// The role state, which the shards see after the next `publish`.
    pub(super) role_state: RoleState,
    /// Set by `REPLICAOF ... YIELD`, until the server has once followed that primary.
    pub(super) yields: bool,
}

impl<E: Environment> Supervisor<E> {
    /// Returns `None` if the server has no log, and so cannot replicate.
    pub fn new(environment: E, file: RoleFile) -> Option<Self> {
        let dir = environment.with_first_shard(|shard| shard.log().data_dir().cloned())?;
        let server = environment.with_first_shard(|shard| shard.server().clone());
        let supervisor = Self {
            role_state: environment.with_first_shard(|shard| shard.role.state().clone()),
            shards: AllShards {
                environment,
                server,
                dir,
            },
            file,
            yields: false,
        };
        supervisor.publish_supervised_state();
        Some(supervisor)
    }

    /// Reports the outcome of a role change to the command that requested it.
    pub(super) async fn answer(&self, outcome_cell: &RoleChangeOutcome, outcome: Result<()>) {
        outcome_cell.get_or_init(|| outcome.map_err(|error| error.to_string()));
        // Visiting every shard wakes the command, wherever it waits.
        self.shards.for_each(|_| {}).await;
    }

    /// Runs `work`, but abandons it when a role change arrives that is not already in effect, or when
    /// damage is found that a managed member must mend.
    pub(super) async fn unless_interrupted<T>(
        &self,
        work: impl Future<Output = Result<T>>,
    ) -> std::result::Result<T, FollowInterrupt> {
        let mut work = std::pin::pin!(work);
        let changes = &self.shards.server.role_changes;
        loop {
            let (change, outcome_cell) = tokio::select! {
                biased;
                change = poll_fn(|context| changes.poll_pop(context)) => change,
                outcome = &mut work => return Ok(outcome?),
                () = self.await_damage_change(), if self.role_state.is_managed => return Err(FollowInterrupt::Damage),
            };
            if self.role_state.is_managed
                && matches!(
                    change,
                    RoleChange::Follow { .. } | RoleChange::Promote { .. }
                )
            {
                let reason = "coordinators manage this server. Send them COORDINATOR FAILOVER to change the primary";
                self.answer(&outcome_cell, Err(Error::other(reason))).await;
            } else if self.is_in_effect(&change) {
                self.answer(&outcome_cell, Ok(())).await;
            } else {
                return Err(FollowInterrupt::RoleChange(change, outcome_cell));
            }
        }
    }

    /// Waits for damage that coordinators have not been told of, or for the end of the damage that
    /// they have been told of.
    async fn await_damage_change(&self) {
        loop {
            self.shards
                .environment
                .sleep_ms(DAMAGE_CHECK_INTERVAL_MS)
                .await;
            if self.shards.server.member.lock().supervised.damage.is_some()
                != self.shards.dir.first_damage().is_some()
            {
                return;
            }
        }
    }

    fn is_in_effect(&self, change: &RoleChange) -> bool {
        let role = &self.role_state.role;
        match change {
            RoleChange::Follow { primary, yields } => {
                self.file.role == Some(Role::Replica(Some(primary.clone())))
                    && *yields == self.yields
            }
            RoleChange::Promote { .. } => role.takes_writes(),
            RoleChange::Assign(new) => new.epoch < self.file.epoch || self.role_state.fulfils(new),
            RoleChange::ServeReplicas => *role != Role::Off,
            // Only coordinators depose a managed primary, and no stray server with a restored copy.
            RoleChange::StepDown(generation) => {
                self.role_state.is_managed
                    || !role.takes_writes()
                    || *generation <= self.shards.dir.generation()
            }
        }
    }

    /// Carries out a plan that needs nothing from another server.
    pub(super) async fn align(&mut self, plan: FollowPlan, lineage: &Lineage) -> Result<()> {
        let lineage = lineage.clone();
        match plan {
            FollowPlan::Adopt => self.shards.adopt(lineage.generations).await,
            FollowPlan::Rewind(forks) => {
                self.begin_loading().await;
                let edit = move |dir: &_, now_ms| rewind(dir, &lineage, &forks, now_ms);
                let rewound = self.shards.reopen(edit).await;
                self.publish().await;
                rewound
            }
            _ => Ok(()),
        }
    }

    /// Edits the role file, and writes it if it has changed.
    pub(super) async fn save(&mut self, edit: impl FnOnce(&mut RoleFile)) -> Result<()> {
        let mut file = self.file.clone();
        edit(&mut file);
        if file != self.file {
            let write = move |dir: &_| file.write(dir).map(|()| file);
            self.file = self.shards.on_disk(write).await?;
        }
        Ok(())
    }

    /// Takes a role that accepts no writes, in memory only.
    pub(super) async fn stop_writing(&mut self, role: Role) {
        if role != self.role_state.role {
            match &role {
                Role::Replica(Some(primary)) => tracing::info!("now a replica of {primary}"),
                _ => tracing::info!("now neither takes writes nor follows a primary"),
            }
            // The same role keeps its last error, so that the error is not logged again.
            self.role_state.last_error = None;
        }
        self.yields = false;
        self.role_state.role = role;
        self.role_state.is_link_up = false;
        self.role_state.client_address = None;
        self.publish().await;
    }

    /// Takes writes from the next `publish` on.
    pub(super) fn become_primary(&mut self) {
        self.role_state.role = Role::Primary;
        self.role_state.last_error = None;
        tracing::info!(
            "now the primary, in generation {}",
            self.shards.dir.generation()
        );
    }

    /// Puts the shards in the loading state, until the next `publish`.
    pub(super) async fn begin_loading(&mut self) {
        self.role_state
            .loading_since_ms
            .get_or_insert(self.shards.elapsed_ms());
        self.shards.set_role_state(&self.role_state).await;
        self.publish_supervised_state();
    }

    /// Sends the role state to all shards. They stay in the loading state while a full resync is
    /// unfinished.
    pub(super) async fn publish(&mut self) {
        if self.file.complete_at.is_empty() {
            self.role_state.loading_since_ms = None;
        } else {
            self.role_state
                .loading_since_ms
                .get_or_insert(self.shards.elapsed_ms());
        }
        self.shards.set_role_state(&self.role_state).await;
        self.publish_supervised_state();
    }

    /// Renews what the server reports. Coordinators rely on it, so all shards must have the state.
    fn publish_supervised_state(&self) {
        self.shards.server.member.lock().supervised = SupervisedState {
            role_state: self.role_state.clone(),
            lineage: Some(self.shards.dir.manifest().lineage()),
            member: self.file.member,
            stored_epoch: self.file.epoch,
            assigned: self.file.assigned.clone(),
            damage: self
                .shards
                .dir
                .first_damage()
                .map(|damage| damage.to_string()),
        };
    }

    /// Publishes `error` as the reason why the link is down, and logs it unless it is a repeat.
    pub(super) async fn note_error(&mut self, error: &Error) {
        let text = error.to_string().replace(char::is_control, " ");
        if self.role_state.last_error.as_ref() != Some(&text) {
            match &self.role_state.role {
                Role::Replica(Some(primary)) => tracing::warn!("cannot follow {primary}: {text}"),
                _ => tracing::warn!("cannot do as the coordinators say: {text}"),
            }
        }
        self.role_state.last_error = Some(text);
        self.role_state.is_link_up = false;
        self.publish().await;
    }
}

/// The reason why the supervisor has stopped what it was doing.
pub enum FollowInterrupt {
    RoleChange(RoleChange, RoleChangeOutcome),
    Failure(Error),
    Damage,
}

impl From<Error> for FollowInterrupt {
    fn from(error: Error) -> Self {
        Self::Failure(error)
    }
}
