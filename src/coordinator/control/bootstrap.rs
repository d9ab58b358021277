//! Coordinators that know nothing of a group wait for all its members, and take the history of the
//! highest epoch that any has stored. A failover that hears from all of them then installs a primary.

use std::collections::BTreeSet;

use super::controller::{Event, GroupController, Proposal};
use crate::cluster::{InSyncSet, MemberReport};
use crate::config::Endpoint;
use crate::coordinator::group::{FailoverPlan, Group, Identity, PrimaryTerm};
use crate::log::Lineage;

/// Earlier coordinators can have been two epochs ahead of every member: they have promoted a member
/// and deposed it again. The first new epoch lies beyond that.
const EPOCH_GAP: u64 = 3;

fn is_empty(report: &MemberReport) -> bool {
    report.synced.iter().all(|last| *last == 0)
}

/// Returns the history that the member was last assigned, unless its data has since left that.
fn history_of(report: &MemberReport) -> &Lineage {
    let assigned = report.assigned.as_ref();
    assigned
        .filter(|assigned| report.lineage.is_prefix_of(assigned))
        .unwrap_or(&report.lineage)
}

impl GroupController {
    /// Returns the member whose history becomes the group's, or what the operator must do first.
    pub(super) fn find_history<'c>(
        &'c self,
        group: &'c Group,
    ) -> Result<(&'c Endpoint, &'c MemberReport), String> {
        // A member that does not answer may hold the newest data, or may be serving as the primary.
        if let Some(address) = group
            .addresses()
            .find(|address| self.report(address).is_none())
        {
            let silence = self.describe_silence(address);
            return Err(format!(
                "a first primary is chosen only when all members answer; {silence}"
            ));
        }
        let reports = Vec::from_iter(self.reports(group));
        let rank = |(_, report): &&(&Endpoint, &MemberReport)| {
            let history = history_of(report);
            let has_data = !is_empty(report) && !report.is_loading;
            let is_as_assigned = report
                .assigned
                .as_ref()
                .is_none_or(|assigned| assigned == history);
            let age = has_data.then(|| (report.stored_epoch, is_as_assigned, history.generation()));
            (age, !report.is_loading, report.role.takes_writes())
        };
        // Of members with the same rank, the first that is listed wins.
        let &(source, best) = reports
            .iter()
            .rev()
            .max_by_key(rank)
            .ok_or("the group has no members")?;
        // A history with one generation has never had a primary from coordinators.
        let has_held_data = |(_, report): &&(_, &MemberReport)| {
            report.is_loading
                || report
                    .assigned
                    .as_ref()
                    .is_some_and(|assigned| assigned.generations.len() > 1)
        };
        let is_unrelated = |(_, report): &&(_, &MemberReport)| {
            !is_empty(report) && report.lineage.identity != best.lineage.identity
        };
        // The newest generation may be that of a restored copy, beside the server in production.
        let would_lose_records = |(_, report): &&(_, &MemberReport)| {
            let is_comparable = [report, best]
                .iter()
                .all(|member| member.lineage.shard_count() == Some(report.synced.len()));
            is_comparable
                && report.synced.iter().enumerate().any(|(shard, last)| {
                    let shared = report.lineage.shared_with(&best.lineage, shard);
                    shared.is_some_and(|shared| shared < *last)
                })
        };
        if (is_empty(best) || best.is_loading)
            && let Some((address, _)) = reports.iter().find(has_held_data)
        {
            Err(format!(
                "{address} has lost or not finished copying its data and no member has any. Restore a \
                 backup onto one member or empty the directories of all"
            ))
        } else if best.stored_epoch == 0
            && let Some((address, _)) = reports.iter().find(is_unrelated)
        {
            Err(format!(
                "{source} and {address} hold unrelated data. Empty the directory of the one whose data is not needed"
            ))
        } else if best.stored_epoch == 0
            && let Some((address, _)) = reports.iter().find(would_lose_records)
        {
            Err(format!(
                "{address} has records that the newer generation of {source} lacks. Empty the directory of the one whose data is not needed"
            ))
        } else {
            Ok((source, best))
        }
    }

    /// Proposes the failover that installs the first primary.
    pub(super) fn bootstrap(&mut self, old: &Group) -> Result<Proposal, String> {
        let mut group = old.clone();
        for address in old.addresses() {
            let id = self.new_member_id();
            if let Some(report) = self.report(address) {
                let issued_to = report.run_id.clone();
                group
                    .identities
                    .insert(address.clone(), Identity { id, issued_to });
            }
        }
        let (source, best) = self.find_history(old)?;
        let highest_epoch = self
            .reports(old)
            .map(|(_, report)| report.stored_epoch)
            .fold(0, u64::max);
        // If this is the latest primary, fencing it ends its lease. Otherwise the failover waits until
        // the replicas' last renewals have run out.
        let is_latest_primary = best.role.takes_writes() && best.stored_epoch == highest_epoch;
        group.term = Some(PrimaryTerm {
            primary: source.clone(),
            lineage: history_of(best).clone(),
            member: group.id_at(source).filter(|_| is_latest_primary),
            run_id: best.run_id.clone(),
            lease_ms: if highest_epoch == 0 {
                0
            } else {
                self.policy.lease_ms
            },
            waits_for_replicas: self.policy.waits_for_replicas,
            lease_grants: 0,
        });
        let mut members = BTreeSet::new();
        for (address, report) in self.reports(old).filter(|(_, report)| !report.is_loading) {
            if let Some((id, lengths)) = group.id_at(address).zip(group.lengths_of(report)) {
                members.insert(id);
                group.set_watermark(id, lengths, &report.run_id);
            }
        }
        // Nothing is known of where the committed records are, so the failover needs all these members.
        group.in_sync = InSyncSet {
            version: 1,
            members,
            copies: 1,
        };
        group.epoch = match old.epoch.max(highest_epoch) {
            0 => 0,
            highest => highest + EPOCH_GAP - 1,
        };
        group.begin_failover(FailoverPlan {
            is_switchover: best.role.takes_writes(),
            preferred: Some(source.clone()),
            is_first: true,
        });
        let event = format!(
            "the group {} takes the history of {source}. Fencing the members",
            self.name
        );
        Ok(Proposal::new(group, Event::Routine(event)))
    }

    pub(super) fn describe_silence(&self, address: &Endpoint) -> String {
        match self.silences.get(address) {
            Some(cause) => {
                format!("{address} does not answer ({cause}). Start it or check the network")
            }
            None => format!("{address} has not answered. Start it or check the network"),
        }
    }
}
