//! A failover replaces a primary that the coordinators have deposed.
//!
//! The monitor fences the members. This module waits for a quorum of fenced members, lets the best
//! candidate catch up on what only other members have, waits out the old lease, and promotes the
//! candidate. Each step can be repeated, so a new leader goes on where the last leader stopped.

use super::group::Group;
use super::health::HealthPoll;
use super::promotion::{PromotionChoice, choose, quorum};
use super::state::{CatchUp, Coordinator, FailoverWait, ProposalError};
use crate::clock::{Clock, SystemClock};
use crate::cluster::MemberReport;
use crate::config::Endpoint;

/// Each step of a failover ends in a promotion or in a wait.
pub enum FailoverProgress {
    /// The member at this address is the new primary.
    Promoted(Endpoint),
    Waiting(FailoverWait),
}

impl Coordinator {
    /// Takes the next step of the group's failover. With `is_forced`, one member is a quorum, and
    /// members count even if they may have lost confirmed writes.
    pub async fn advance_failover(
        &self,
        name: &str,
        group: Group,
        poll: &HealthPoll,
        is_forced: bool,
    ) -> Result<FailoverProgress, ProposalError> {
        let reports = self.reports(name, &group);
        let counts = |report: &MemberReport| {
            report.role.is_replica()
                && group.can_count_on(report)
                && (report.is_in_sync || is_forced)
        };
        let report_of = |member: Endpoint| {
            let (_, report) = reports.iter().find(|(address, _)| *address == member)?;
            Some(report)
        };
        // A candidate that needs a full resync does not count meanwhile, but must keep catching up.
        if let Some(catch_up) = self.with_view(name, &group, |view| view.catch_up.clone())
            && report_of(catch_up.candidate).is_some_and(|report| report.is_loading)
            && report_of(catch_up.source).is_some_and(counts)
        {
            return Ok(FailoverProgress::Waiting(FailoverWait::Members));
        }
        let mut fenced = Vec::new();
        for (address, report) in reports.iter().filter(|(_, report)| counts(report)) {
            fenced.push(((address, report), &report.synced[..]));
        }
        let safe_quorum = quorum(group.members.len(), self.settings.durability_replicas(name));
        let has_lease_ended = poll.has_majority(name, &group, |opinion| opinion.has_lease_ended);
        let mut catch_up = None;
        let wait = match choose(&fenced, if is_forced { 1 } else { safe_quorum }) {
            PromotionChoice::Wait if fenced.is_empty() => FailoverWait::NoCandidate,
            PromotionChoice::Wait => FailoverWait::Members,
            PromotionChoice::CatchUp {
                candidate: (candidate, _),
                source: (source, _),
            } => {
                catch_up = Some(CatchUp {
                    candidate: candidate.clone(),
                    source: source.clone(),
                });
                FailoverWait::Members
            }
            PromotionChoice::Promote(_) if !has_lease_ended => FailoverWait::LeaseRunning,
            PromotionChoice::Promote((primary, report)) => {
                self.propose_group(name, promoted(group, primary, report, &reports))
                    .await?;
                let in_sync = fenced.iter().filter(|((_, report), _)| report.is_in_sync);
                if in_sync.count() < safe_quorum {
                    tracing::error!("promoting {primary} of {name}. It may lack confirmed writes");
                } else {
                    tracing::warn!("promoting {primary} of {name}");
                }
                return Ok(FailoverProgress::Promoted(primary.clone()));
            }
        };
        self.with_view(name, &group, |view| {
            if view.catch_up != catch_up {
                self.ping_now.notify_waiters();
            }
            view.wait = wait;
            view.catch_up = catch_up;
        });
        Ok(FailoverProgress::Waiting(wait))
    }
}

/// Returns the group as it is once `primary` has been promoted. The new generation forks at the end
/// of that member's logs, and has a higher number than any generation that a member has reported.
fn promoted(
    mut group: Group,
    primary: &Endpoint,
    primary_report: &MemberReport,
    reports: &[(Endpoint, MemberReport)],
) -> Group {
    let lineages = reports.iter().flat_map(|(_, report)| &report.lineage);
    let highest_generation = lineages
        .map(|lineage| lineage.generation())
        .max()
        .unwrap_or(0);
    let term = group
        .term
        .as_mut()
        .expect("a failover follows a primary's term");
    let now_ms = SystemClock::new().now_ms();
    term.lineage
        .fork(primary_report.synced.clone(), now_ms, highest_generation);
    term.primary = primary.clone();
    group.epoch += 1;
    group.failovers += 1;
    group.is_failing_over = false;
    group
}
