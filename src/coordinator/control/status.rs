//! A group's status tells an operator whether it serves, and if anything is wrong, why and what to do.

use super::controller::GroupController;
use super::failover::FailoverStep;
use crate::cluster::Role;
use crate::config::Endpoint;
use crate::coordinator::group::{Group, PrimaryTerm};

/// The state of a group, as `INFO` and the metrics show it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum GroupState {
    Ok,
    /// The primary serves, but the group would not survive all that it should.
    Degraded,
    Waiting,
    NoCandidate,
    LeaseRunning,
}

impl GroupState {
    pub const ALL: [Self; 5] = [
        Self::Ok,
        Self::Degraded,
        Self::Waiting,
        Self::NoCandidate,
        Self::LeaseRunning,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Ok => "ok",
            Self::Degraded => "degraded",
            Self::Waiting => "waiting",
            Self::NoCandidate => "no_candidate",
            Self::LeaseRunning => "lease_running",
        }
    }

    pub fn has_primary(self) -> bool {
        matches!(self, Self::Ok | Self::Degraded)
    }
}

/// A group's state, with the reason for every state but `Ok`.
#[derive(Debug)]
pub struct GroupStatus {
    pub state: GroupState,
    pub reason: Option<String>,
}

const NO_LEADER: &str =
    "the coordinators have no leader and can decide nothing. Start a majority of them";

impl GroupController {
    /// Returns the status as this coordinator sees it.
    pub fn status(&self, group: &Group, has_leader: bool) -> GroupStatus {
        let (state, reason) = match &group.term {
            Some(term) if !group.is_failing_over => {
                match self.describe_serving(group, term, has_leader) {
                    Some(described) => described,
                    None => {
                        return GroupStatus {
                            state: GroupState::Ok,
                            reason: None,
                        };
                    }
                }
            }
            _ if !has_leader => (GroupState::Waiting, NO_LEADER.into()),
            Some(term) => self.describe_failover(group, term),
            None => {
                let reason = self.find_history(group).err();
                (
                    GroupState::Waiting,
                    reason.unwrap_or("the first primary is being chosen. Wait".into()),
                )
            }
        };
        GroupStatus {
            state,
            reason: Some(reason),
        }
    }

    fn describe_serving(
        &self,
        group: &Group,
        term: &PrimaryTerm,
        has_leader: bool,
    ) -> Option<(GroupState, String)> {
        let primary = &term.primary;
        if let Some(address) = self.member_ahead(group) {
            let reason = format!(
                "this coordinator is behind what {address} has been told. Ask another coordinator or wait"
            );
            return Some((GroupState::Waiting, reason));
        }
        let serving = self
            .serving_primary(group)
            .filter(|(report, _)| report.fault.is_none());
        let Some((member, report)) = serving else {
            let fault = self
                .primary_fault(group)
                .unwrap_or("has not taken over".into());
            let next = if has_leader {
                "a failover follows if that lasts. Wait"
            } else {
                NO_LEADER
            };
            return Some((
                GroupState::Waiting,
                format!("the primary {primary} {fault}; {next}"),
            ));
        };
        let missing = member.missing_slots().iter();
        let mut reasons = Vec::from_iter(missing.map(|(_, reason)| reason.clone()));
        if report.unreachable_ms.is_some() {
            reasons.push("the primary hears from too few replicas to commit writes".into());
        } else if report.is_stalled {
            reasons.push("the replicas confirm no writes. Check their disks".into());
        }
        reasons.extend(
            group
                .addresses()
                .filter_map(|address| self.describe_member(group, address)),
        );
        if !has_leader {
            reasons.push(NO_LEADER.into());
        }
        (!reasons.is_empty()).then(|| (GroupState::Degraded, reasons.join("; ")))
    }

    /// Returns what is wrong with a member of a group that has a primary.
    fn describe_member(&self, group: &Group, address: &Endpoint) -> Option<String> {
        let Some(report) = self.report(address) else {
            return Some(self.describe_silence(address));
        };
        let is_primary = group.primary() == Some(address);
        let trouble = if let Some(fault) = &report.fault {
            format!("cannot work: {fault}. Check its disk and restart it")
        } else if let Some(damage) = &report.damage {
            format!("has found damage: {damage}. It mends itself. Check its disk")
        } else if let Some((version, refusal)) = self.map_refusals.get(address)
            && report
                .membership
                .as_ref()
                .is_some_and(|member| member.agreed_version < *version)
        {
            format!("does not take the cluster's map: {refusal}")
        } else if let Some(error) = report.last_error.as_ref().filter(|_| !report.is_link_up) {
            format!("cannot follow the primary: {error}. Check its settings and the network")
        } else if !is_primary && !report.is_link_up
            || !group.is_aligned(report)
            || !group.is_in_sync(address)
            || self.trusted_report(group, address).is_none()
        {
            "is catching up. Wait".into()
        } else {
            return None;
        };
        Some(format!("{address} {trouble}"))
    }

    fn describe_failover(&self, group: &Group, term: &PrimaryTerm) -> (GroupState, String) {
        let remedy = || {
            // Such a member has its data, so nothing needs to be given up.
            let unfenced = self.reports(group).find_map(|(address, report)| {
                let error = report.last_error.as_ref()?;
                (report.epoch < group.epoch && report.role == Role::Replica(None))
                    .then_some((address, error))
            });
            if let Some((address, error)) = unfenced {
                return format!("Repair {address}, which cannot take part: {error}");
            }
            let is_missing = |address: &&Endpoint| self.report(address).is_none();
            let missing = Vec::from_iter(
                group
                    .addresses()
                    .filter(is_missing)
                    .map(Endpoint::to_string),
            );
            let force = format!("COORDINATOR FAILOVER {} FORCE", self.name);
            match &missing[..] {
                [] => format!(
                    "Put back a lost disk or restore the group or accept the loss with {force}"
                ),
                _ => format!(
                    "Start {} with the old data or accept a possible loss with {force}",
                    missing.join(" or ")
                ),
            }
        };
        let in_sync = &group.in_sync;
        match self.next_failover_step(group, term) {
            FailoverStep::AwaitQuorum => {
                let (needed, size) = (in_sync.failover_quorum(), in_sync.members.len());
                let reason = format!(
                    "the failover needs {needed} of the {size} disks that were in sync. {}",
                    remedy()
                );
                (GroupState::Waiting, reason)
            }
            FailoverStep::AwaitShownRecords => (
                GroupState::Waiting,
                format!(
                    "clients may have read records that no member that answers has. {}",
                    remedy()
                ),
            ),
            FailoverStep::NoCandidate => (
                GroupState::NoCandidate,
                format!(
                    "no member that answers is sure to have every acknowledged write. {}",
                    remedy()
                ),
            ),
            FailoverStep::CatchUp(it) => (
                GroupState::Waiting,
                format!("{} is catching up from {}. Wait", it.candidate, it.source),
            ),
            FailoverStep::AwaitLease => (
                GroupState::LeaseRunning,
                format!("the lease of {} has not ended. Wait", term.primary),
            ),
            FailoverStep::AwaitFence | FailoverStep::Promote { .. } => {
                (GroupState::Waiting, "a failover is under way. Wait".into())
            }
        }
    }
}
