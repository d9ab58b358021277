//! A member's assignment follows from the agreed state and from the member's last report.

use super::controller::GroupController;
use crate::cluster::{Assignment, ClusterMap, CommitRules, Role};
use crate::config::Endpoint;
use crate::coordinator::group::Group;

/// In a switchover, the replicas go on following for this long while the primary is not fenced.
/// The time counts from the end of a long command that the primary is running.
const DRAIN_WAIT_MS: u64 = 1500;

impl GroupController {
    /// Returns the assignment that the member should have, if it is to be sent one.
    pub fn assignment(&self, group: &Group, address: &Endpoint) -> Option<Assignment> {
        let term = group
            .term
            .as_ref()
            .filter(|_| self.current.epoch == group.epoch)?;
        let (member, report) = self.trusted_report(group, address)?;
        let is_primary = term.primary == *address;
        let role = if group.is_failing_over {
            let is_draining = group.failover.is_switchover
                && self.now_ms - self.current.primary_busy_ms < DRAIN_WAIT_MS
                && self
                    .report(&term.primary)
                    .is_some_and(|primary| primary.epoch < group.epoch);
            match &self.current.catch_up {
                _ if is_draining && !is_primary => return None,
                Some(catch_up) if catch_up.candidate == *address => {
                    group.replica_of(&catch_up.source)
                }
                // This fences the member: it neither takes writes nor follows anyone.
                _ => Role::Replica(None),
            }
        } else if !is_primary {
            group.replica_of(&term.primary)
        } else if report.run_id == term.run_id {
            Role::Primary
        } else {
            return None;
        };
        Some(Assignment {
            run_id: report.run_id.clone(),
            member,
            epoch: group.epoch,
            revision: group.revision,
            role,
            lineage: term.lineage.clone(),
            rules: CommitRules {
                in_sync: group.in_sync.clone(),
                listed: group
                    .identities
                    .values()
                    .map(|identity| identity.id)
                    .collect(),
                copies: self.copies(group),
                may_run_alone: group.members.len() <= 2,
                lease_ms: term.lease_ms,
                waits_for_replicas: term.waits_for_replicas,
            },
            is_switchover: group.failover.is_switchover,
            has_peers: group.members.len() > 1,
            lease_granted_ms: self.current.lease_granted_ms.filter(|_| is_primary),
        })
    }

    /// Returns whether the member is about to change, and so should be pinged often.
    pub fn is_changing(&self, group: &Group, address: &Endpoint) -> bool {
        if group.term.is_none() || group.is_failing_over {
            return true;
        }
        let Some(report) = self.report(address) else {
            return false;
        };
        let is_settled = match &report.primary {
            Some(primary) => {
                let all_in_sync = group.addresses().all(|address| group.is_in_sync(address));
                all_in_sync && !primary.is_changing_in_sync && primary.unreachable_ms.is_none()
            }
            None => report.is_link_up,
        };
        !is_settled || !group.is_aligned(report)
    }

    /// Returns whether the member should be sent this map.
    pub fn needs_map(&self, group: &Group, address: &Endpoint, map: &ClusterMap) -> bool {
        let Some((report, member)) = self
            .report(address)
            .and_then(|it| Some((it, it.membership.as_ref()?)))
        else {
            return false;
        };
        // A primary that has been replaced gets no map, since it may lack slots that the map gives
        // its group.
        let is_current_primary =
            group.primary() == Some(address) && self.serving_primary(group).is_some();
        // A member whose topology file has a higher version waits until the map's version is raised.
        let lacks_map = match member.identity {
            None => member.version <= map.version,
            identity => identity != map.identity || member.agreed_version < map.version,
        };
        lacks_map
            && map.group(&member.group).is_some()
            && (is_current_primary || !report.role.takes_writes())
    }
}
