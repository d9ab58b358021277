//! The controller judges the primary's health from each report, and deposes a primary that has failed
//! or is to hand its role over.

use super::controller::{Event, GroupController, Observation, PingTag, Proposal};
use crate::cluster::{MemberReport, PrimaryReport};
use crate::config::Endpoint;
use crate::coordinator::group::{FailoverPlan, Group, PrimaryTerm};

/// A primary that no replica has ever reached is given this many times `down_after_ms`. Its successor
/// may fare no better, and each attempt adds a generation.
const FIRST_CONTACT_PERIODS: u64 = 4;

impl GroupController {
    /// Takes a member's answer to the ping with `tag`. Returns whether the other members' assignments
    /// may have changed with it, or the member is taking a step that is worth watching.
    pub fn on_report(
        &mut self,
        group: &Group,
        address: &Endpoint,
        tag: PingTag,
        report: MemberReport,
    ) -> bool {
        let stage = |report: &MemberReport| {
            let primary = report
                .primary
                .as_ref()
                .map(|it| (it.is_changing_in_sync, it.unreachable_ms.is_some()));
            (
                report.run_id.clone(),
                report.epoch,
                report.is_link_up,
                primary,
            )
        };
        let is_news = self.report(address).map(stage) != Some(stage(&report));
        let received_ms = self.now_ms;
        self.silences.remove(address);
        self.observations.insert(
            address.clone(),
            Observation {
                report,
                tag,
                received_ms,
            },
        );
        if group.primary() == Some(address) && self.primary_fault(group).is_none() {
            self.current.primary_healthy_ms = received_ms;
        }
        is_news
    }

    /// Returns whether the primary has not been seen healthy for `down_after_ms`.
    pub fn is_primary_down(&self) -> bool {
        self.now_ms - self.current.primary_healthy_ms >= self.policy.down_after_ms
    }

    /// Returns the report of the process that was promoted, unless it has been deposed.
    pub(super) fn primary_report(&self, group: &Group) -> Option<&MemberReport> {
        let term = group.term.as_ref().filter(|_| !group.is_failing_over)?;
        self.report(&term.primary)
            .filter(|report| report.run_id == term.run_id)
    }

    /// Returns the reports of the primary, if it has taken over.
    pub(super) fn serving_primary(&self, group: &Group) -> Option<(&MemberReport, &PrimaryReport)> {
        let report = self
            .primary_report(group)
            .filter(|report| group.is_aligned(report))?;
        Some((report, report.primary.as_ref()?))
    }

    /// Returns what is wrong with the primary, if anything is that a failover could mend.
    pub(super) fn primary_fault(&self, group: &Group) -> Option<String> {
        let Some(report) = self.primary_report(group) else {
            return Some("does not answer".into());
        };
        if let Some(fault) = &report.fault {
            return Some(format!("cannot work: {fault}"));
        }
        let Some((_, primary)) = self.serving_primary(group) else {
            let is_delayed = report.is_busy || report.is_loading;
            return (!is_delayed).then(|| "has not taken over".into());
        };
        let first_contact_ms = FIRST_CONTACT_PERIODS * self.policy.down_after_ms;
        let is_cut_off = primary
            .unreachable_ms
            .is_some_and(|ms| primary.has_been_reachable || ms >= first_contact_ms);
        // The primary of a group of two goes on alone, and busy replicas are silent without any fault.
        let idle = self.replicas(group).filter(|(_, report)| !report.is_busy);
        let can_replace =
            group.members.len() > 2 && idle.count() >= group.in_sync.failover_quorum();
        (is_cut_off && can_replace).then(|| "cannot be reached by its replicas".into())
    }

    /// Returns the replicas of the in-sync set that answer and could be promoted.
    fn replicas<'c>(
        &'c self,
        group: &'c Group,
    ) -> impl Iterator<Item = (&'c Endpoint, &'c MemberReport)> {
        self.trusted_reports(group)
            .filter_map(|(address, _, report)| {
                let is_replica = group.primary() != Some(address) && group.is_in_sync(address);
                (is_replica && group.is_aligned(report) && report.fault.is_none())
                    .then_some((address, report))
            })
    }

    /// Returns the plan of a switchover to `target` or else to any replica, or why there can be none.
    pub fn plan_switchover(
        &self,
        group: &Group,
        target: Option<Endpoint>,
    ) -> Result<FailoverPlan, String> {
        if self.serving_primary(group).is_none() {
            return Err(
                "the group has no primary that answers. Its state in INFO says what it waits for"
                    .into(),
            );
        }
        let is_fit = |report: &MemberReport| {
            report.is_link_up && !report.is_stopping && report.damage.is_none()
        };
        let fit = Vec::from_iter(self.replicas(group).filter(|(_, report)| is_fit(report)));
        match &target {
            Some(target) if group.primary() == Some(target) => {
                Err(format!("{target} is the primary already"))
            }
            Some(target) if group.addresses().all(|address| address != target) => {
                Err(format!("{target} is not a member"))
            }
            Some(target) if fit.iter().all(|(address, _)| *address != target) => Err(format!(
                "{target} is not a healthy replica in the in-sync set"
            )),
            _ if fit.len() + 1 < group.in_sync.failover_quorum().max(2) => {
                Err("too few healthy replicas are in the in-sync set".into())
            }
            _ => Ok(FailoverPlan {
                is_switchover: true,
                preferred: target,
                is_first: false,
            }),
        }
    }

    /// Proposes to depose the primary, if there is a reason to.
    pub(super) fn depose(
        &self,
        group: &Group,
        term: &PrimaryTerm,
        is_agreed_down: bool,
    ) -> Option<Proposal> {
        let is_other_process =
            |it: &Observation| it.tag.epoch == group.epoch && it.report.run_id != term.run_id;
        let serving = self.serving_primary(group).map(|(report, _)| report);
        let has_new_rules = (term.lease_ms, term.waits_for_replicas)
            != (self.policy.lease_ms, self.policy.waits_for_replicas);
        let (reason, plan) = if self
            .observation(&term.primary)
            .is_some_and(is_other_process)
        {
            ("has restarted".into(), FailoverPlan::default())
        } else if is_agreed_down {
            (self.primary_fault(group)?, FailoverPlan::default())
        } else if serving?.is_stopping {
            (
                "is stopping".into(),
                self.plan_switchover(group, None).ok()?,
            )
        } else if let Some(damage) = &serving?.damage {
            (
                format!("has found damage: {damage}"),
                self.plan_switchover(group, None).ok()?,
            )
        } else if has_new_rules
            && self.replicas(group).count() + 1 >= group.in_sync.failover_quorum()
        {
            let plan = FailoverPlan {
                is_switchover: true,
                preferred: Some(term.primary.clone()),
                is_first: false,
            };
            ("begins a new epoch for the changed settings".into(), plan)
        } else {
            return None;
        };
        let event = format!(
            "the primary {} of {} {reason}. Fencing the members",
            term.primary, self.name
        );
        let mut group = group.clone();
        group.begin_failover(plan);
        Some(Proposal::new(group, Event::Warning(event)))
    }
}
