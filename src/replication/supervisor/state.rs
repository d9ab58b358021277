//! The supervisor's state lives here, with the steps that both following and role changes use.

use std::io::{Error, Result};
use std::rc::Rc;

use tokio::sync::mpsc;

use super::all_shards::AllShards;
use crate::clock::{Clock, SystemClock};
use crate::cluster::{Role, RoleChange, RoleChangeOutcome, RoleState};
use crate::log::Lineage;
use crate::replication::replica::{FollowPlan, rewind};
use crate::replication::role_file::RoleFile;
use crate::runtime::ShardHandle;

const QUEUED_CHANGES_MAX: usize = 64;

/// The sending end of the queue of role changes. Each change comes with the cell for its outcome.
pub type RoleChangeSender = mpsc::Sender<(RoleChange, RoleChangeOutcome)>;

pub fn role_change_channel() -> (
    RoleChangeSender,
    mpsc::Receiver<(RoleChange, RoleChangeOutcome)>,
) {
    mpsc::channel(QUEUED_CHANGES_MAX)
}

/// The supervisor owns the server's role: it stores every change, and publishes it to all shards.
pub struct Supervisor {
    pub(super) shards: AllShards,
    changes: mpsc::Receiver<(RoleChange, RoleChangeOutcome)>,
    /// The role file, as it is on disk.
    pub(super) file: RoleFile,
    /// The role state, which the shards see after the next `publish`.
    pub(super) role_state: RoleState,
    /// Set by `REPLICAOF ... YIELD`, until the server has once followed that primary.
    pub(super) yields: bool,
}

impl Supervisor {
    /// Returns `None` if the server has no log, and so cannot replicate.
    pub fn new(
        first: Rc<ShardHandle>,
        clock: SystemClock,
        changes: mpsc::Receiver<(RoleChange, RoleChangeOutcome)>,
        file: RoleFile,
    ) -> Option<Self> {
        let dir = first.shard.borrow().log().data_dir()?.clone();
        let role_state = first.shard.borrow().role.state().clone();
        Some(Self {
            shards: AllShards { dir, first, clock },
            changes,
            file,
            role_state,
            yields: false,
        })
    }

    /// Reports the outcome of a role change to the command that requested it.
    pub(super) async fn answer(&self, outcome_cell: &RoleChangeOutcome, outcome: Result<()>) {
        outcome_cell.get_or_init(|| outcome.map_err(|error| error.to_string()));
        // Visiting every shard wakes the command, wherever it waits.
        self.shards.for_each(|_| {}).await;
    }

    /// Runs `work`, but abandons it when a role change arrives that is not already in effect.
    pub(super) async fn unless_interrupted<T>(
        &mut self,
        work: impl Future<Output = Result<T>>,
    ) -> std::result::Result<T, FollowInterrupt> {
        let mut work = std::pin::pin!(work);
        loop {
            let (change, outcome_cell) = tokio::select! {
                outcome = &mut work => return Ok(outcome?),
                Some(change) = self.changes.recv() => change,
            };
            if !self.is_in_effect(&change) {
                return Err(FollowInterrupt::RoleChange(change, outcome_cell));
            }
            self.answer(&outcome_cell, Ok(())).await;
        }
    }

    fn is_in_effect(&self, change: &RoleChange) -> bool {
        let RoleState { role, epoch, .. } = &self.role_state;
        match change {
            RoleChange::Follow { primary, yields } => {
                self.file.role == Some(Role::Replica(Some(primary.clone())))
                    && self.file.assigned.is_none()
                    && *yields == self.yields
            }
            RoleChange::Promote { .. } => role.takes_writes(),
            RoleChange::Assign(new) => {
                let follows =
                    matches!(role, Role::Replica(Some(_))) && self.file.assigned.is_some();
                new.epoch < self.file.epoch || (follows && (new.epoch, &new.role) == (*epoch, role))
            }
            RoleChange::ServeReplicas => *role != Role::Off,
            RoleChange::StepDown(generation) => {
                !role.takes_writes() || *generation <= self.shards.dir.generation()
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

    /// Puts the shards in the loading state, until the next `publish`.
    pub(super) async fn begin_loading(&mut self) {
        self.role_state
            .loading_since_ms
            .get_or_insert(self.shards.clock.elapsed_ms());
        self.shards.set_role_state(&self.role_state).await;
    }

    /// Sends the role state to all shards. They stay in the loading state while a full resync is
    /// unfinished.
    pub(super) async fn publish(&mut self) {
        self.role_state.is_in_sync = self.file.is_in_sync;
        if self.file.complete_at.is_empty() {
            self.role_state.loading_since_ms = None;
        } else {
            self.role_state
                .loading_since_ms
                .get_or_insert(self.shards.clock.elapsed_ms());
        }
        self.shards.set_role_state(&self.role_state).await;
    }

    /// Publishes `error` as the reason why the link is down, and logs it unless it is a repeat.
    pub(super) async fn note_error(&mut self, error: &Error) {
        let text = error.to_string().replace(char::is_control, " ");
        if self.role_state.last_error.as_ref() != Some(&text) {
            match &self.role_state.role {
                Role::Replica(Some(primary)) => {
                    tracing::warn!("cannot follow {primary}: {text}")
                }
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
}

impl From<Error> for FollowInterrupt {
    fn from(error: Error) -> Self {
        Self::Failure(error)
    }
}
