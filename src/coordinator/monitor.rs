//! The monitor of every coordinator pings every member. With each ping it renews the lease of a
//! healthy primary, and in a cluster it sends the map to a member that lacks it. On the leader it
//! also sends each member its assignment.

use std::collections::BTreeMap;
use std::io::{Error, Result};
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::task::{AbortHandle, JoinSet};
use tokio::time::sleep;

use super::decision::to_json;
use super::group::Group;
use super::state::{CatchUp, Coordinator};
use crate::cluster::{Assignment, ClusterMap, ClusterMembership, LeaseGrant, MemberReport, Role};
use crate::config::Endpoint;
use crate::net::dial::ReconnectingClient;

/// A member that is about to change is pinged again after this long, and then ever less often.
const FIRST_RECHECK_DELAY: Duration = Duration::from_millis(20);

/// Keeps one task running for each member of each group.
pub async fn monitor_members(coordinator: Arc<Coordinator>) {
    let mut groups = coordinator.groups.clone();
    let mut cluster = coordinator.cluster.clone();
    let mut tasks = JoinSet::new();
    let mut monitored = BTreeMap::<_, AbortHandle>::new();
    loop {
        let mut former = std::mem::take(&mut monitored);
        for (name, group) in groups.borrow_and_update().iter() {
            for member in &group.members {
                let key = (name.clone(), member.address.clone());
                let start = || {
                    tasks.spawn(monitor_member(
                        coordinator.clone(),
                        name.clone(),
                        member.address.clone(),
                    ))
                };
                let task = former.remove(&key).unwrap_or_else(start);
                monitored.insert(key, task);
            }
        }
        for task in former.values() {
            task.abort();
        }
        coordinator.ping_now.notify_waiters();
        let changed = tokio::select! {
            changed = groups.changed() => changed,
            changed = cluster.changed() => changed,
        };
        changed.expect("the consensus keeps the sender");
    }
}

/// Pings the member at `address`, of the group `name`, until the task is aborted.
async fn monitor_member(coordinator: Arc<Coordinator>, name: String, address: Endpoint) {
    let mut client =
        ReconnectingClient::new(address.clone(), coordinator.settings.member_dial_options());
    let interval = Duration::from_millis(coordinator.settings.ping_interval_ms);
    let mut recheck_delay = FIRST_RECHECK_DELAY;
    let mut was_failing = false;
    loop {
        let ping_now = coordinator.ping_now.notified();
        let pinged = coordinator.ping(&name, &address, &mut client).await;
        match &pinged {
            Err(cause) if !was_failing => {
                tracing::warn!("{address} of {name} does not answer: {cause}")
            }
            Ok(_) if was_failing => tracing::info!("{address} of {name} answers again"),
            _ => {}
        }
        was_failing = pinged.is_err();
        if was_failing {
            coordinator.discard_report(&name, &address);
        }
        let is_changing = pinged.unwrap_or(false);
        tokio::select! {
            () = ping_now => recheck_delay = FIRST_RECHECK_DELAY,
            () = sleep(if is_changing { recheck_delay } else { interval }) => {
                recheck_delay = if is_changing {
                    interval.min(recheck_delay * 5 / 4)
                } else {
                    FIRST_RECHECK_DELAY
                };
            }
        }
    }
}

impl Coordinator {
    /// Fetches the member's report, and sends the member what it lacks. Returns whether the member
    /// is about to change.
    async fn ping(
        &self,
        name: &str,
        address: &Endpoint,
        client: &mut ReconnectingClient,
    ) -> Result<bool> {
        let report = client.call(&["RUVIO", "REPORT"], self.down_after()).await?;
        let report: MemberReport = serde_json::from_slice(&report)?;
        let cluster = self.cluster();
        let membership = report
            .membership
            .as_ref()
            .filter(|membership| membership.group == name);
        // If such a member became the primary, it would serve the slots of other groups.
        if membership.is_none() && (cluster.is_some() || self.settings.is_cluster()) {
            return Err(Error::other(format!("it needs --cluster-group {name}")));
        }
        // The group must be read after the report. A lease that is granted below runs from the time
        // of the report, so it cannot start later than this check that the member is the primary.
        let group = self.group(name).expect("no group is ever removed");
        let is_healthy_primary = group.primary() == Some(address)
            && !group.is_failing_over
            && report.role == Role::Primary
            && group.can_count_on(&report);
        let catch_up = self.with_view(name, &group, |view| {
            let now = Instant::now();
            view.reports.insert(address.clone(), (report.clone(), now));
            if is_healthy_primary {
                view.primary_healthy_at = now;
                view.lease_granted_at = now;
            }
            view.catch_up.clone()
        });
        if is_healthy_primary {
            self.renew_lease(name, &group, &report, client).await?;
        }
        if group.is_failing_over {
            self.failover_report.notify_one();
        }
        // The map goes before the assignment, so that a member has it when it is promoted. A
        // primary that has been replaced gets no map, since it may lack slots that the map gives
        // its group.
        if let Some((cluster, membership)) = cluster.zip(membership)
            && (is_healthy_primary || !report.role.takes_writes())
            && needs_map(membership, &cluster.map)
        {
            self.send_map(name, &group, address, &cluster.map, client)
                .await?;
        }
        let Some(assignment) = assignment(&group, address, catch_up) else {
            return Ok(false);
        };
        let follows = matches!(assignment.role, Role::Replica(Some(_)));
        let is_in_force = report.epoch == assignment.epoch
            && report.role == assignment.role
            && (follows || report.lineage.as_ref() == group.lineage());
        if !is_in_force && self.is_leader() {
            let json = to_json(&assignment);
            client
                .call(&["RUVIO", "ASSIGN", &json], self.down_after())
                .await?;
        }
        Ok(!is_in_force || group.is_failing_over)
    }

    /// Sends this coordinator's grant to a healthy primary, if leases are in use.
    async fn renew_lease(
        &self,
        name: &str,
        group: &Group,
        report: &MemberReport,
        client: &mut ReconnectingClient,
    ) -> Result<()> {
        let uses_lease = self.settings.primary_lease_ms > 0;
        if report.needs_lease != uses_lease {
            let warning =
                "needs both primary-lease on its servers and primary_lease_ms here, or neither";
            self.warn_once(name, group, warning);
        }
        let voters = self.voters();
        if uses_lease && voters.contains_key(&self.settings.id) {
            let json = to_json(&LeaseGrant {
                coordinator: self.settings.id,
                voters: voters.len(),
                epoch: group.epoch,
                run_id: report.run_id.clone(),
                until_ms: report.elapsed_ms + self.settings.primary_lease_ms,
            });
            client
                .call(&["RUVIO", "RENEW", &json], self.down_after())
                .await?;
        }
        Ok(())
    }

    /// Sends the map to the member, and notes in the member's report that it has the map.
    async fn send_map(
        &self,
        name: &str,
        group: &Group,
        address: &Endpoint,
        map: &ClusterMap,
        client: &mut ReconnectingClient,
    ) -> Result<()> {
        let json = to_json(&ClusterMap {
            holder: Some(address.clone()),
            ..map.clone()
        });
        client
            .call(&["RUVIO", "MAP", &json], self.down_after())
            .await?;
        self.with_view(name, group, |view| {
            if let Some((report, _)) = view.reports.get_mut(address)
                && let Some(membership) = &mut report.membership
            {
                membership.agreed_version = map.version;
            }
        });
        Ok(())
    }
}

/// Returns whether the member should be sent this map. A member whose topology file has a higher
/// version waits until the leader has raised the map's version.
fn needs_map(member: &ClusterMembership, map: &ClusterMap) -> bool {
    map.group(&member.group).is_some()
        && match member.identity {
            None => member.version <= map.version,
            identity => identity != map.identity || member.agreed_version < map.version,
        }
}

/// Returns the assignment that the member should have, or `None` while the group has no primary.
fn assignment(group: &Group, member: &Endpoint, catch_up: Option<CatchUp>) -> Option<Assignment> {
    let term = group.term.as_ref()?;
    let role = if group.is_failing_over {
        match catch_up {
            Some(catch_up) if catch_up.candidate == *member => group.replica_of(&catch_up.source),
            // This fences the member: it neither takes writes nor follows anyone.
            _ => Role::Replica(None),
        }
    } else if term.primary == *member {
        Role::Primary
    } else {
        group.replica_of(&term.primary)
    };
    Some(Assignment {
        epoch: group.epoch,
        role,
        lineage: term.lineage.clone(),
    })
}
