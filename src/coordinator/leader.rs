//! On the leader, a task for each group proposes what that group's controller decides.

use std::sync::Arc;
use std::time::Duration;

use tokio::task::JoinSet;
use tokio::time::sleep;

use super::consensus::ProposalError;
use super::state::Coordinator;
use crate::clock::{Clock, SystemClock};

const TICK: Duration = Duration::from_millis(50);

/// Runs for ever, and acts whenever this coordinator is the leader.
pub async fn lead_groups(coordinator: Arc<Coordinator>) {
    let mut tasks = JoinSet::new();
    for group in &coordinator.settings.groups {
        tasks.spawn(lead_group(coordinator.clone(), group.name.clone()));
    }
    loop {
        sleep(TICK).await;
        if let Some(ended) = tasks.try_join_next() {
            ended.expect("a group's task does not panic");
        }
        if coordinator.is_leader()
            && let Err(reason) = coordinator.let_removed_groups_return().await
        {
            tracing::warn!("cannot decide on a removed group: {reason}");
        }
    }
}

async fn lead_group(coordinator: Arc<Coordinator>, name: String) {
    let shared = coordinator.controller(&name);
    loop {
        tokio::select! {
            () = sleep(TICK) => {}
            () = shared.reported.notified() => {}
        }
        if !coordinator.is_leader() {
            continue;
        }
        let group = coordinator.group(&name).unwrap_or_default();
        let is_agreed_down = coordinator.is_agreed_down(&name, &group).await;
        let wall_ms = SystemClock::new().now_ms();
        let step = coordinator
            .with_controller(&name, &group, |it| it.step(&group, is_agreed_down, wall_ms));
        if step.has_new_assignments {
            shared.ping_now.notify_waiters();
        }
        let Some(proposal) = step.proposal else {
            continue;
        };
        match coordinator
            .propose_group(&name, proposal.group.clone())
            .await
        {
            Ok(()) => {
                if coordinator
                    .with_controller(&name, &group, |controller| controller.on_recorded(proposal))
                {
                    shared.ping_now.notify_waiters();
                }
            }
            Err(ProposalError::Conflict) => {}
            Err(reason) => tracing::warn!("cannot decide on {name}: {reason}"),
        }
    }
}

impl Coordinator {
    /// Clears the list of forgotten members of each removed group that the settings have stopped
    /// listing. A forgotten group, like a forgotten member, stays out only while it is still
    /// listed.
    async fn let_removed_groups_return(&self) -> Result<(), ProposalError> {
        let groups = self.groups.borrow().clone();
        for (name, group) in groups.iter() {
            if group.is_removed()
                && !group.forgotten.is_empty()
                && self.settings.group(name).is_none()
            {
                let mut group = group.clone();
                group.forgotten.clear();
                self.propose_group(name, group).await?;
            }
        }
        Ok(())
    }
}
