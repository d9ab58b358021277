//! The leader steps each controller after every report and on a timer, and proposes what it returns.

use super::controller::{Event, GroupController, Proposal};
use crate::config::Endpoint;
use crate::coordinator::group::Group;

/// The effects of one step.
pub struct ControlStep {
    /// The leader proposes this, and passes it to `on_recorded` if it takes effect.
    pub proposal: Option<Proposal>,
    /// Whether some member should be sent its assignment at once.
    pub has_new_assignments: bool,
}

impl GroupController {
    /// Makes the next decision that the group needs, if it needs any. `is_agreed_down` says whether a
    /// majority of the coordinators finds the primary of this epoch down.
    pub fn step(&mut self, group: &Group, is_agreed_down: bool, wall_ms: u64) -> ControlStep {
        let catch_up = self.current.catch_up.clone();
        ControlStep {
            proposal: self.decide(group, is_agreed_down, wall_ms),
            has_new_assignments: self.current.catch_up != catch_up,
        }
    }

    fn decide(&mut self, group: &Group, is_agreed_down: bool, wall_ms: u64) -> Option<Proposal> {
        let listed = self.with_listed_members(group.clone());
        if listed != *group {
            let event = format!(
                "the group {} has {} members",
                self.name,
                listed.members.len()
            );
            return Some(Proposal::new(listed, Event::Routine(event)));
        }
        if group.is_removed() {
            return None;
        }
        let Some(term) = &group.term else {
            let all_answer = self.reports(group).count() == group.members.len();
            let proposal = self.bootstrap(group);
            return proposal
                .map_err(|reason| all_answer.then(|| self.warn_once(&reason)))
                .ok();
        };
        if let Some(reason) = self.reason_to_reset(group) {
            let mut group = group.clone();
            group.reset();
            let event = format!(
                "the coordinators' state of {} {reason}. Finding its history anew",
                self.name
            );
            return Some(Proposal::new(group, Event::Warning(event)));
        }
        if let Some(proposal) = self.settle_identity(group) {
            return Some(proposal);
        }
        if group.is_failing_over {
            return self.advance_failover(group, term, wall_ms);
        }
        self.depose(group, term, is_agreed_down)
            .or_else(|| self.record_progress(group))
    }

    /// Returns a member that has been told of a later state than `group`.
    pub(super) fn member_ahead<'c>(&'c self, group: &'c Group) -> Option<&'c Endpoint> {
        let ahead = self.reports(group).find(|(_, report)| {
            report.stored_epoch > group.epoch
                || report.epoch == group.epoch && report.in_sync_version > group.in_sync.version
        });
        ahead.map(|(address, _)| address)
    }

    /// Returns why the agreed state cannot be used. If `group` is merely this coordinator's stale
    /// copy, the proposal that follows does not take effect.
    fn reason_to_reset(&self, group: &Group) -> Option<String> {
        if group.in_sync.members.is_empty() {
            Some("is of format version 1".into())
        } else if group.failover.is_first
            && !group
                .in_sync
                .members
                .iter()
                .all(|id| group.has_identity(*id))
        {
            Some("rests on a disk that has just changed".into())
        } else {
            self.member_ahead(group)
                .map(|address| format!("is older than what {address} has been told"))
        }
    }

    /// Returns the group with the members that the settings list. The settings can add a member or
    /// change its replication address. Only `FORGET` removes a member.
    fn with_listed_members(&self, mut group: Group) -> Group {
        let listed = &self.policy.members;
        group
            .forgotten
            .retain(|address| listed.iter().any(|member| member.address == *address));
        for listed in listed {
            let mut members = group.members.iter_mut();
            match members.find(|member| member.address == listed.address) {
                Some(member) => member.clone_from(listed),
                None if group.forgotten.contains(&listed.address) => {}
                None => group.members.push(listed.clone()),
            }
        }
        group
    }

    /// Takes a proposal that the coordinators have agreed on. Returns whether the primary should be
    /// sent its assignment at once.
    pub fn on_recorded(&mut self, proposal: Proposal) -> bool {
        match proposal.event {
            Some(Event::Routine(text)) => tracing::info!("{text}"),
            Some(Event::Warning(text)) => tracing::warn!("{text}"),
            Some(Event::PossibleLoss(text)) => tracing::error!("{text}"),
            None => {}
        }
        self.watermarks_recorded_ms = self.now_ms;
        // The agreement proves that the primary had not been deposed when it made its report.
        let granted_ms = proposal
            .lease_granted_ms
            .filter(|_| proposal.group.epoch == self.current.epoch);
        self.current.lease_granted_ms = self.current.lease_granted_ms.max(granted_ms);
        granted_ms.is_some()
    }
}
