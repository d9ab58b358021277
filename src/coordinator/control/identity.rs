//! The coordinators know a member by the id on its disk, and not by its address. A disk that has gone
//! back in time gets a new id, so it counts for nothing until the primary has found it caught up.

use super::controller::{Event, GroupController, Observation, Proposal};
use crate::cluster::{MemberId, MemberReport};
use crate::config::Endpoint;
use crate::coordinator::group::{Group, Identity};

/// A report can be `down_after_ms` on its way, and is used for as long again. So a process that has run
/// for this many such periods has run beside every process whose report is still in use.
const CONCURRENT_AFTER_PERIODS: u64 = 3;

/// What a report says about the disk that it claims to come from.
#[derive(PartialEq)]
enum DiskVerdict {
    Intact,
    /// The report may be older than the watermark, so the next one decides.
    Unknown,
    WentBack,
}

fn judge_disk(
    group: &Group,
    id: MemberId,
    Observation { report, tag, .. }: &Observation,
) -> DiskVerdict {
    // A process keeps what it has reported, and its lengths mean nothing while it is loading.
    let Some(mark) = group
        .watermark(id)
        .filter(|mark| mark.run_id != report.run_id && !report.is_loading)
    else {
        return DiskVerdict::Intact;
    };
    let has_all = |lengths: Vec<u64>| {
        lengths
            .iter()
            .zip(&mark.synced)
            .all(|(has, had)| has >= had)
    };
    if group.lengths_of(report).is_some_and(has_all) {
        DiskVerdict::Intact
    } else if tag.revision < mark.revision {
        DiskVerdict::Unknown
    } else {
        DiskVerdict::WentBack
    }
}

impl GroupController {
    /// Returns the report from `address`, if it comes from the disk that the group has agreed on.
    pub(super) fn trusted_report(
        &self,
        group: &Group,
        address: &Endpoint,
    ) -> Option<(MemberId, &MemberReport)> {
        let observation = self.observation(address)?;
        let report = &observation.report;
        let Identity { id, issued_to } = group.identities.get(address)?;
        let has_id = report.member == Some(*id) || report.run_id == *issued_to;
        (has_id && judge_disk(group, *id, observation) == DiskVerdict::Intact)
            .then_some((*id, report))
    }

    /// Returns the address, the id and the report of each member that `trusted_report` accepts.
    pub(super) fn trusted_reports<'c>(
        &'c self,
        group: &'c Group,
    ) -> impl Iterator<Item = (&'c Endpoint, MemberId, &'c MemberReport)> {
        group.addresses().filter_map(|address| {
            let (id, report) = self.trusted_report(group, address)?;
            Some((address, id, report))
        })
    }

    /// Proposes an identity for a member whose disk is not the agreed one.
    pub(super) fn settle_identity(&mut self, group: &Group) -> Option<Proposal> {
        let is_held_elsewhere = |id| self.trusted_reports(group).any(|(_, other, _)| other == id);
        let (address, verdict) = group.addresses().find_map(|address| {
            let observation = self.observation(address)?;
            let claimed = observation.report.member;
            let verdict =
                claimed.map_or(DiskVerdict::Intact, |id| judge_disk(group, id, observation));
            // The other holder may be the process that had this very disk before it was moved. Only a
            // copy must get a new id, since a failover may need the disk under its old one.
            let may_have_moved = verdict == DiskVerdict::Intact
                && observation.report.elapsed_ms
                    < CONCURRENT_AFTER_PERIODS * self.policy.down_after_ms
                && claimed.is_some_and(is_held_elsewhere);
            // A report from before the epoch may be that of a process that has since been replaced.
            let is_settled = self.trusted_report(group, address).is_some()
                || verdict == DiskVerdict::Unknown
                || may_have_moved
                || observation.tag.epoch < group.epoch;
            (!is_settled).then_some((address, verdict))
        })?;
        let report = self.report(address)?;
        let issued_to = report.run_id.clone();

        let is_known = |id| group.watermark(id).is_some();
        let moved = report.member.filter(|id| {
            verdict == DiskVerdict::Intact && is_known(*id) && !is_held_elsewhere(*id)
        });
        let name = &self.name;
        let event = match (moved, verdict) {
            (Some(id), _) => Event::Routine(format!("the disk {id} of {name} is now at {address}")),
            (None, DiskVerdict::WentBack) => Event::Warning(format!(
                "the disk of {address} of {name} has gone back in time. It counts again once it has caught up"
            )),
            (None, _) if group.identities.contains_key(address) => Event::Warning(format!(
                "{address} of {name} has another disk. It counts again once it has caught up"
            )),
            (None, _) => Event::Routine(format!("{address} joins {name}")),
        };
        let id = moved.unwrap_or_else(|| self.new_member_id());
        let mut group = group.clone();
        group.identities.retain(|_, identity| identity.id != id);
        group
            .identities
            .insert(address.clone(), Identity { id, issued_to });
        group.drop_unused_identities();
        Some(Proposal::new(group, event))
    }
}
