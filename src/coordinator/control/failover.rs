//! A failover replaces a primary that the coordinators have deposed.
//!
//! The assignments fence the members. This module waits for a quorum of fenced members, lets the best
//! candidate catch up on what only other members have, waits out the old lease, and promotes the
//! candidate. Each step can be repeated, so a new leader goes on where the last leader stopped.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use super::controller::{CatchUp, Event, GroupController, Proposal};
use super::promotion::{FencedLog, PromotionChoice, choose, is_ahead};
use crate::cluster::{InSyncSet, MemberId, MemberReport};
use crate::config::Endpoint;
use crate::coordinator::group::{FailoverPlan, Group, PrimaryTerm};

/// A failover that has its quorum waits this long for other members that answer, since they may have
/// writes that waited for no replica.
const STRAGGLER_WAIT_MS: u64 = 1000;
/// A candidate that gets no record from a member for this long tries without that member.
const CATCH_UP_TIMEOUT_MS: u64 = 1000;

/// What a failover does next.
pub(super) enum FailoverStep {
    /// Too few members that count are fenced.
    AwaitQuorum,
    /// Some members that answer are not fenced yet.
    AwaitFence,
    /// A member that does not answer has shown records that no fenced member has.
    AwaitShownRecords,
    NoCandidate,
    CatchUp(CatchUp),
    AwaitLease,
    Promote {
        primary: Endpoint,
        may_lose_writes: bool,
    },
}

/// A member that has stored the failover's epoch, and confirms nothing more to the old primary.
struct Fenced<'c> {
    address: &'c Endpoint,
    id: MemberId,
    report: &'c MemberReport,
    lengths: Vec<u64>,
}

/// Returns how long after a renewal a lease has certainly ended. One clock may run a tenth slow, and
/// the other a tenth fast.
fn lease_wait_ms(term: &PrimaryTerm) -> u64 {
    term.lease_ms * 5 / 4
}

/// Returns how many times longer than usual a failover waits for a member. It waits longer for the
/// one that is meant to become the primary.
fn wait_factor(group: &Group, address: &Endpoint) -> u64 {
    if group.failover.preferred.as_ref() == Some(address) {
        4
    } else {
        1
    }
}

impl GroupController {
    /// Returns the fenced members, the best candidate first.
    fn fenced<'c>(&'c self, group: &'c Group) -> Vec<Fenced<'c>> {
        let mut fenced = Vec::new();
        for (address, id, report) in self.trusted_reports(group) {
            if report.epoch == group.epoch
                && report.role.is_replica()
                && !report.is_loading
                && let Some(lengths) = group.lengths_of(report)
            {
                fenced.push(Fenced {
                    address,
                    id,
                    report,
                    lengths,
                });
            }
        }
        // Whatever has deposed the old primary may well happen to it again.
        fenced.sort_by_key(|member| {
            (
                member.report.is_stopping || member.report.damage.is_some(),
                Some(member.address) != group.failover.preferred.as_ref(),
                Some(member.address) == group.primary(),
                Reverse(member.lengths.iter().sum::<u64>()),
            )
        });
        fenced
    }

    /// Returns what the failover does next. It accepts a loss only if it is forced and stuck.
    pub(super) fn next_failover_step(&self, group: &Group, term: &PrimaryTerm) -> FailoverStep {
        let fenced = self.fenced(group);
        // A candidate that needs a full resync does not count meanwhile, but must keep catching up.
        if let Some(catch_up) = &self.current.catch_up
            && self
                .report(&catch_up.candidate)
                .is_some_and(|report| report.is_loading)
            && fenced
                .iter()
                .any(|member| *member.address == catch_up.source)
        {
            return FailoverStep::CatchUp(catch_up.clone());
        }
        // In a switchover, the replicas are not fenced while the primary runs a long command.
        let waited_ms = match group.failover.is_switchover {
            true => self.now_ms - self.current.primary_busy_ms,
            false => self.epoch_age_ms(),
        };
        let is_straggler = |(address, _, report): (_, _, &MemberReport)| {
            let wait_ms = STRAGGLER_WAIT_MS * wait_factor(group, address);
            group.is_in_sync(address) && report.epoch < group.epoch && waited_ms < wait_ms
        };
        if self.trusted_reports(group).any(is_straggler) {
            return FailoverStep::AwaitFence;
        }
        let is_forced = self.current.is_forced
            || self.policy.unclean_failover && self.epoch_age_ms() >= self.policy.down_after_ms;
        let in_sync = Vec::from_iter(
            fenced
                .iter()
                .filter(|member| group.in_sync.members.contains(&member.id)),
        );
        match self.step_among(group, term, &in_sync, false) {
            FailoverStep::AwaitQuorum
            | FailoverStep::AwaitShownRecords
            | FailoverStep::NoCandidate
                if is_forced =>
            {
                self.step_among(group, term, &Vec::from_iter(&fenced), true)
            }
            step => step,
        }
    }

    fn step_among(
        &self,
        group: &Group,
        term: &PrimaryTerm,
        fenced: &[&Fenced],
        may_lose_writes: bool,
    ) -> FailoverStep {
        let quorum = if may_lose_writes {
            1
        } else {
            group.in_sync.failover_quorum()
        };
        let logs = Vec::from_iter(fenced.iter().enumerate().map(|(member, it)| FencedLog {
            member,
            lengths: it.lengths.clone(),
            can_supply: group.is_aligned(it.report),
            can_lead: group.is_aligned(it.report) && it.report.fault.is_none(),
        }));
        let catch_up = |candidate: usize, source: usize| CatchUp {
            candidate: fenced[candidate].address.clone(),
            source: fenced[source].address.clone(),
        };
        let has_failed = |candidate, source| {
            self.current
                .failed_catch_ups
                .contains(&catch_up(candidate, source))
        };
        let chosen = match choose(&logs, quorum, has_failed) {
            PromotionChoice::Wait if !fenced.is_empty() => return FailoverStep::AwaitQuorum,
            PromotionChoice::Wait | PromotionChoice::NoCandidate => {
                return FailoverStep::NoCandidate;
            }
            PromotionChoice::CatchUp { candidate, source } => {
                return FailoverStep::CatchUp(catch_up(candidate, source));
            }
            PromotionChoice::Promote(member) => fenced[member],
        };
        if !may_lose_writes && is_ahead(&group.shown, &chosen.lengths) {
            return FailoverStep::AwaitShownRecords;
        }
        // A fenced primary has given its lease up. Otherwise replicas must renew the lease, and
        // every set of replicas that could do so overlaps this quorum.
        let is_released = fenced.iter().any(|member| Some(member.id) == term.member);
        let wait_ms = lease_wait_ms(term);
        let lapsed = fenced
            .iter()
            .filter(|member| member.report.since_lease_renewal_ms >= wait_ms)
            .count();
        let (_, grant_seen_ms) = self.last_grant;
        // A forced failover may not hear from the replicas that have renewed the lease last.
        let is_grant_over = (term.lease_grants == 0 || self.now_ms - grant_seen_ms >= wait_ms)
            && (!may_lose_writes || self.epoch_age_ms() >= wait_ms);
        let has_lapsed = lapsed
            >= if may_lose_writes {
                fenced.len()
            } else {
                quorum
            }
            && is_grant_over;
        if !is_released && !has_lapsed {
            return FailoverStep::AwaitLease;
        }
        FailoverStep::Promote {
            primary: chosen.address.clone(),
            may_lose_writes,
        }
    }

    /// Takes the failover's next step, and returns the promotion once that is due.
    pub(super) fn advance_failover(
        &mut self,
        group: &Group,
        term: &PrimaryTerm,
        wall_ms: u64,
    ) -> Option<Proposal> {
        match self.next_failover_step(group, term) {
            FailoverStep::Promote {
                primary,
                may_lose_writes,
            } => return self.promote(group, &primary, may_lose_writes, wall_ms),
            FailoverStep::CatchUp(catch_up) => self.watch_catch_up(group, catch_up),
            FailoverStep::NoCandidate | FailoverStep::AwaitShownRecords
                if !self.current.failed_catch_ups.is_empty() =>
            {
                self.current.failed_catch_ups.clear();
                self.current.catch_up_rounds += 1;
                self.current.catch_up_progress.1 = self.now_ms;
            }
            _ => self.current.catch_up = None,
        }
        None
    }

    /// Has the candidate follow the source, and gives that up if no record arrives.
    fn watch_catch_up(&mut self, group: &Group, catch_up: CatchUp) {
        let report = self.report(&catch_up.candidate);
        let records = report.map_or(0, |report| report.synced.iter().sum());
        let is_working = report.is_some_and(|report| report.is_loading || report.is_busy);
        let timeout_ms = CATCH_UP_TIMEOUT_MS * wait_factor(group, &catch_up.candidate);
        let current = &mut self.current;
        let (earlier_records, since_ms) = current.catch_up_progress;
        if current.catch_up.as_ref() != Some(&catch_up) || records != earlier_records || is_working
        {
            current.catch_up_progress = (records, self.now_ms);
        } else if self.now_ms - since_ms >= timeout_ms * (1 + current.catch_up_rounds) {
            current.failed_catch_ups.push(catch_up.clone());
        }
        current.catch_up = Some(catch_up);
    }

    /// Proposes `primary`. Its generation forks at the end of its logs, and has a higher number than
    /// any generation that a member has reported.
    fn promote(
        &self,
        old: &Group,
        primary: &Endpoint,
        may_lose_writes: bool,
        wall_ms: u64,
    ) -> Option<Proposal> {
        let (id, report) = self.trusted_report(old, primary)?;
        let highest_generation = self
            .reports(old)
            .map(|(_, report)| report.lineage.generation())
            .max()?;
        let mut lineage = old.lineage()?.clone();
        lineage.fork(report.synced.clone(), wall_ms, highest_generation);
        let mut group = old.clone();
        self.raise_watermarks(old, &mut group);
        for mark in &mut group.watermarks {
            for (synced, fork) in mark.synced.iter_mut().zip(&report.synced) {
                *synced = (*synced).min(*fork);
            }
        }
        // After a normal failover the set stays, since its other members still hold what they held.
        // Here only the new primary is known to have the whole history.
        if may_lose_writes || old.failover.is_first {
            group.in_sync = InSyncSet {
                version: old.in_sync.version + 1,
                members: BTreeSet::from([id]),
                copies: self.copies(old),
            };
            group.shown.clear();
            group.drop_unused_identities();
        }
        group.term = Some(PrimaryTerm {
            primary: primary.clone(),
            lineage,
            member: Some(id),
            run_id: report.run_id.clone(),
            lease_ms: self.policy.lease_ms,
            waits_for_replicas: self.policy.waits_for_replicas,
            lease_grants: 0,
        });
        group.epoch += 1;
        group.failovers += u64::from(!old.failover.is_first);
        group.is_failing_over = false;
        group.failover = FailoverPlan::default();
        let text = format!("promoting {primary} of {}", self.name);
        let event = if may_lose_writes {
            Event::PossibleLoss(format!("{text}. It may lack confirmed writes"))
        } else {
            Event::Routine(text)
        };
        Some(Proposal::new(group, event))
    }

    /// Lets the current failover promote the best member that answers, or says why it cannot.
    pub fn force_failover(&mut self, group: &Group) -> Result<(), String> {
        let term = group
            .term
            .as_ref()
            .filter(|_| group.is_failing_over)
            .ok_or("the primary is not down")?;
        self.current.is_forced = true;
        if let FailoverStep::NoCandidate = self.next_failover_step(group, term) {
            self.stop_forcing();
            return Err("no member can be promoted".into());
        }
        Ok(())
    }

    pub fn stop_forcing(&mut self) {
        self.current.is_forced = false;
    }
}
