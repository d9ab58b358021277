//! The leader's main loop decides on each group's members, finds its first primary, and begins and
//! advances its failovers.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::sleep;

use super::group::{Group, PrimaryTerm};
use super::health::{HealthPoll, PeerClients};
use super::settings::GroupSettings;
use super::state::{Coordinator, ProposalError};
use crate::cluster::MemberReport;
use crate::config::Endpoint;

const TICK: Duration = Duration::from_millis(50);

/// Runs for ever, and acts whenever this coordinator is the leader.
pub async fn lead_groups(coordinator: Arc<Coordinator>) {
    let mut peers = PeerClients::new();
    loop {
        tokio::select! {
            () = sleep(TICK) => {}
            () = coordinator.failover_report.notified() => {}
        }
        if !coordinator.is_leader() {
            continue;
        }
        let poll = coordinator.poll_health(&mut peers).await;
        for settings in &coordinator.settings.groups {
            if let Err(reason) = coordinator.reconcile_group(settings, &poll).await {
                tracing::warn!("cannot decide on {}: {reason}", settings.name);
            }
        }
        if let Err(reason) = coordinator.let_removed_groups_return().await {
            tracing::warn!("cannot decide on a removed group: {reason}");
        }
    }
}

impl Coordinator {
    /// Makes the next decision that the group needs, if it needs any.
    async fn reconcile_group(
        &self,
        settings: &GroupSettings,
        poll: &HealthPoll,
    ) -> Result<(), ProposalError> {
        let name = &settings.name;
        let old = self.group(name).unwrap_or_default();
        let mut group = with_listed_members(old.clone(), settings);
        if group != old {
            return self.propose_group(name, group).await;
        }
        if group.members.is_empty() {
            return Ok(());
        }
        let Some(primary) = old.primary() else {
            return self.find_first_primary(name, group).await;
        };
        if group.is_failing_over {
            // The failover's epoch has reset the timer, so this is another `down_after_ms`.
            let has_waited = self.opinions()[name].is_down;
            let is_forced = (self.settings.unclean_failover && has_waited)
                || self.with_view(name, &group, |view| view.is_forced);
            self.advance_failover(name, group, poll, is_forced).await?;
        } else if poll.has_majority(name, &group, |opinion| opinion.is_down) {
            group.epoch += 1;
            group.is_failing_over = true;
            self.propose_group(name, group).await?;
            tracing::warn!("the primary {primary} of {name} is down. Fencing the members");
        }
        Ok(())
    }

    /// Clears the list of forgotten members of each removed group that the settings have stopped
    /// listing. A forgotten group, like a forgotten member, stays out only while it is still
    /// listed.
    async fn let_removed_groups_return(&self) -> Result<(), ProposalError> {
        let groups = self.groups.borrow().clone();
        for (name, group) in groups.iter() {
            if group.members.is_empty()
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

    /// Adopts the group's existing primary, once all members answer and none has other data.
    async fn find_first_primary(&self, name: &str, mut group: Group) -> Result<(), ProposalError> {
        let reports = self.reports(name, &group);
        // A member that does not answer may be the real primary, while a member that says it is a
        // primary may merely be new.
        if reports.len() < group.members.len() {
            return Ok(());
        }
        let primaries = Vec::from_iter(
            reports
                .iter()
                .filter(|(_, report)| report.role.takes_writes()),
        );
        let [(primary, report)] = primaries[..] else {
            self.warn_once(
                name,
                &group,
                "waits for exactly one of its members to be a primary",
            );
            return Ok(());
        };
        let Some(lineage) = report.lineage.clone() else {
            return Ok(());
        };
        // A replica that has other data has refused to follow this primary, and an assignment would
        // make it give that data up.
        let is_compatible = |(_, report): &(Endpoint, MemberReport)| {
            report.lineage.as_ref() == Some(&lineage) || report.synced.iter().all(|last| *last == 0)
        };
        if !reports.iter().all(is_compatible) {
            self.warn_once(
                name,
                &group,
                "waits for all its replicas to have the primary's history",
            );
            return Ok(());
        }
        let highest_epoch = reports.iter().map(|(_, report)| report.epoch).max();
        group.epoch = highest_epoch.unwrap_or(0) + 1;
        group.term = Some(PrimaryTerm {
            primary: primary.clone(),
            lineage,
        });
        self.propose_group(name, group).await?;
        tracing::info!("the primary of {name} is {primary}");
        Ok(())
    }
}

/// Returns the group with the members that the settings list. The settings can add a member or
/// change its replication address. Only `FORGET` removes a member, since that lowers the quorum.
fn with_listed_members(mut group: Group, settings: &GroupSettings) -> Group {
    let is_listed = |address: &Endpoint| {
        settings
            .members
            .iter()
            .any(|member| member.address == *address)
    };
    group.forgotten.retain(is_listed);
    for listed in &settings.members {
        let mut members = group.members.iter_mut();
        match members.find(|member| member.address == listed.address) {
            Some(member) => member.clone_from(listed),
            None if group.forgotten.contains(&listed.address) => {}
            None => group.members.push(listed.clone()),
        }
    }
    group
}
