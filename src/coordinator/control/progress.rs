//! While a group has a primary, the controller records what that primary asks for, and what the
//! members' disks hold.

use super::controller::{Event, GroupController, Proposal};
use crate::config::Endpoint;
use crate::coordinator::group::Group;

/// The members' lengths are recorded this often.
const WATERMARK_INTERVAL_MS: u64 = 1000;
/// A new primary's replicas link within this time, so it needs no lease from the coordinators yet.
const GRANT_AFTER_MS: u64 = 200;
/// The coordinators renew a lease this many times within its length.
const GRANTS_PER_LEASE: u64 = 4;

impl GroupController {
    /// Proposes the in-sync set that the primary asks for, the renewal of its lease, and new
    /// watermarks, as far as any is due.
    pub(super) fn record_progress(&self, old: &Group) -> Option<Proposal> {
        let mut proposal = Proposal {
            group: old.clone(),
            event: None,
            lease_granted_ms: None,
        };
        let group = &mut proposal.group;
        if let Some((report, primary)) = self.serving_primary(old) {
            if let Some(set) = primary
                .in_sync_request
                .as_ref()
                .filter(|set| set.version == old.in_sync.version + 1)
            {
                group.in_sync = set.clone();
                // A disk with a watermark is checked for a history that has branched off.
                for &id in set
                    .members
                    .iter()
                    .filter(|id| old.watermark(**id).is_none())
                {
                    group.set_watermark(id, Vec::new(), "");
                }
                group.drop_unused_identities();
                let in_sync = Vec::from_iter(
                    old.addresses()
                        .filter(|it| group.is_in_sync(it))
                        .map(Endpoint::to_string),
                );
                let event = format!("the in-sync set of {} is {}", self.name, in_sync.join(" "));
                proposal.event = Some(Event::Routine(event));
            }
            let term = group.term.as_mut().expect("a primary has a term");
            let next_grant_ms = |last_ms| last_ms + (term.lease_ms / GRANTS_PER_LEASE).max(1);
            let is_grant_due = self.current.lease_granted_ms.is_none_or(|last_ms| {
                term.lease_ms > 0 && report.elapsed_ms >= next_grant_ms(last_ms)
            });
            if primary.unreachable_ms >= Some(GRANT_AFTER_MS) && is_grant_due {
                term.lease_grants += 1;
                group.shown = term
                    .lineage
                    .generations
                    .last()
                    .expect("a history has a generation")
                    .forks
                    .clone();
                proposal.lease_granted_ms = Some(report.elapsed_ms);
            }
        }
        let is_proposing = *group != *old || proposal.lease_granted_ms.is_some();
        if is_proposing || self.now_ms - self.watermarks_recorded_ms >= WATERMARK_INTERVAL_MS {
            self.raise_watermarks(old, group);
        }
        (is_proposing || *group != *old).then_some(proposal)
    }

    /// Raises the watermarks in `group` to the lengths that the members have reported.
    pub(super) fn raise_watermarks(&self, old: &Group, group: &mut Group) {
        for (_, id, report) in self
            .trusted_reports(old)
            .filter(|(_, _, report)| old.is_aligned(report))
        {
            let recorded = old.watermark(id).map_or(&[][..], |mark| &mark.synced);
            let higher = |(shard, synced): (usize, &u64)| {
                recorded.get(shard).map_or(*synced, |it| *it.max(synced))
            };
            group.set_watermark(
                id,
                report.synced.iter().enumerate().map(higher).collect(),
                &report.run_id,
            );
        }
    }
}
