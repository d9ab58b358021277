//! Every coordinator pings every member. It renews the lease of a fit primary, and if it leads,
//! tells a member what to be. In a cluster it brings each the map.

use std::collections::BTreeMap;
use std::io::{Error, Result};
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::task::{AbortHandle, JoinSet};
use tokio::time::sleep;

use super::Coordinator;
use super::groups::Group;
use super::store::to_json;
use crate::cluster::{Assignment, ClusterMap, ClusterMembership, LeaseGrant, MemberReport, Role};
use crate::config::Endpoint;
use crate::net::dial::ReconnectingClient;

/// How soon a member is looked at again that has just been told something.
const SOON: Duration = Duration::from_millis(20);

/// Keeps one task for each member.
pub async fn watch_members(coordinator: Arc<Coordinator>) {
    let (mut groups, mut tasks) = (coordinator.groups.clone(), JoinSet::new());
    let mut cluster = coordinator.cluster.clone();
    let mut watched = BTreeMap::<_, AbortHandle>::new();
    loop {
        let mut former = std::mem::take(&mut watched);
        for (name, group) in groups.borrow_and_update().iter() {
            for member in &group.members {
                let key = (name.clone(), member.address.clone());
                let start = || tasks.spawn(watch(coordinator.clone(), key.clone()));
                let task = former.remove(&key).unwrap_or_else(start);
                watched.insert(key, task);
            }
        }
        former.values().for_each(AbortHandle::abort);
        coordinator.hurry.notify_waiters();
        let changed = tokio::select! {
            changed = groups.changed() => changed,
            changed = cluster.changed() => changed,
        };
        changed.expect("openraft keeps the store");
    }
}

async fn watch(coordinator: Arc<Coordinator>, (name, address): (String, Endpoint)) {
    let mut connection =
        ReconnectingClient::new(address.clone(), coordinator.settings.to_members());
    let (mut trouble, mut pause) = (None, SOON);
    let interval = Duration::from_millis(coordinator.settings.ping_interval_ms);
    loop {
        let hurry = coordinator.hurry.notified();
        let visited = coordinator.visit(&name, &address, &mut connection).await;
        let new_trouble = visited.as_ref().err().map(ToString::to_string);
        match (&trouble, &new_trouble) {
            (None, Some(cause)) => tracing::warn!("{address} of {name} does not answer: {cause}"),
            (Some(_), None) => tracing::info!("{address} of {name} answers again"),
            _ => {}
        }
        trouble = new_trouble;
        if visited.is_err()
            && let Some(view) = coordinator.views().get_mut(&name)
        {
            view.reports.remove(&address);
        }
        let is_busy = visited.unwrap_or(false);
        tokio::select! {
            () = hurry => pause = SOON,
            () = sleep(if is_busy { pause } else { interval }) => {
                pause = if is_busy { interval.min(pause * 5 / 4) } else { SOON };
            }
        }
    }
}

impl Coordinator {
    /// Says whether the member is about to change.
    async fn visit(
        &self,
        name: &str,
        address: &Endpoint,
        member: &mut ReconnectingClient,
    ) -> Result<bool> {
        let patience = self.down_after();
        let report = member.call(&["RUVIO", "REPORT"], patience).await?;
        let report: MemberReport = serde_json::from_slice(&report)?;
        let cluster = self.cluster();
        let membership = report.membership.as_ref().filter(|it| it.group == name);
        // As a primary it would serve the slots of other groups.
        if membership.is_none() && (cluster.is_some() || self.settings.is_cluster()) {
            return Err(Error::other(format!("it needs --cluster-group {name}")));
        }
        // Read after the report, so that no grant counts from later than the last look at the epoch.
        let group = self.group(name).expect("no group is removed");
        let is_fit_primary = group.primary() == Some(address)
            && !group.is_failing_over
            && report.role == Role::Primary
            && group.can_count_on(&report);
        let fill = self.with_view(name, &group, |view| {
            let now = Instant::now();
            view.reports.insert(address.clone(), (report.clone(), now));
            if is_fit_primary {
                (view.fit_at, view.granted_at) = (now, now);
            }
            view.fill.clone()
        });
        if is_fit_primary && report.needs_lease != (self.settings.primary_lease_ms > 0) {
            let complaint =
                "needs both primary-lease on its servers and primary_lease_ms here, or neither";
            self.complain(name, &group, complaint);
        }
        let voters = self.voters();
        if is_fit_primary
            && self.settings.primary_lease_ms > 0
            && voters.contains_key(&self.settings.id)
        {
            let grant = LeaseGrant {
                coordinator: self.settings.id,
                voters: voters.len(),
                epoch: group.epoch,
                run_id: report.run_id.clone(),
                until_ms: report.elapsed_ms + self.settings.primary_lease_ms,
            };
            (member.call(&["RUVIO", "RENEW", &to_json(&grant)], patience)).await?;
        }
        if group.is_failing_over {
            self.has_news.notify_one();
        }
        // Before it is promoted. A primary that has been replaced may lack slots that the map gives it.
        if let Some((cluster, membership)) = cluster.zip(membership)
            && (is_fit_primary || !report.role.takes_writes())
            && lacks(membership, &cluster.map)
        {
            let map = ClusterMap {
                holder: Some(address.clone()),
                ..cluster.map.clone()
            };
            (member.call(&["RUVIO", "MAP", &to_json(&map)], patience)).await?;
            self.with_view(name, &group, |view| {
                let known = view
                    .reports
                    .get_mut(address)
                    .and_then(|it| it.0.membership.as_mut());
                known
                    .into_iter()
                    .for_each(|it| it.agreed_version = cluster.map.version);
            });
        }
        let Some(assignment) = assignment(&group, address, fill) else {
            return Ok(false);
        };
        let follows = matches!(assignment.role, Role::Replica(Some(_)));
        let is_in_force = (report.epoch, &report.role) == (assignment.epoch, &assignment.role)
            && (follows || report.lineage.as_ref() == group.lineage());
        if !is_in_force && self.is_leader() {
            (member.call(&["RUVIO", "ASSIGN", &to_json(&assignment)], patience)).await?;
        }
        Ok(!is_in_force || group.is_failing_over)
    }
}

/// One whose file has a higher version waits until the leader has raised the map's.
fn lacks(member: &ClusterMembership, map: &ClusterMap) -> bool {
    map.group(&member.group).is_some()
        && match member.identity {
            None => member.version <= map.version,
            identity => identity != map.identity || member.agreed_version < map.version,
        }
}

fn assignment(
    group: &Group,
    member: &Endpoint,
    fill: Option<(Endpoint, Endpoint)>,
) -> Option<Assignment> {
    let reign = group.reign.as_ref()?;
    let role = match (group.is_failing_over, fill) {
        (true, Some((candidate, source))) if candidate == *member => group.replica_of(&source),
        (true, _) => Role::Replica(None),
        (false, _) if reign.primary == *member => Role::Primary,
        (false, _) => group.replica_of(&reign.primary),
    };
    Some(Assignment {
        epoch: group.epoch,
        role,
        lineage: reign.lineage.clone(),
    })
}
