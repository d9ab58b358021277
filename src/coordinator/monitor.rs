//! The monitor of every coordinator pings every member, and passes the reports to the controllers. On
//! the leader each ping carries the member's assignment. In a cluster the monitor also sends the map
//! to each member that lacks it.

use std::collections::BTreeMap;
use std::io::{Error, Result};
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Notify;
use tokio::task::{AbortHandle, JoinSet};
use tokio::time::sleep;

use super::control::{GroupController, PingTag};
use super::decision::to_json;
use super::group::{Group, Groups};
use super::state::Coordinator;
use crate::cluster::{ClusterMap, MemberReport, Ping};
use crate::config::Endpoint;
use crate::net::dial::ReconnectingClient;
use crate::net::link::{LINK_TIMEOUT, OutboundLink};
use crate::net::timeout::with_timeout;

/// A member that is about to change is pinged again after this long, and then ever less often.
const RECHECK_DELAY_MIN: Duration = Duration::from_millis(2);
const RECHECK_DELAY_MAX: Duration = Duration::from_millis(100);

/// Keeps one task running for each member of each group.
pub async fn monitor_members(coordinator: Arc<Coordinator>) {
    let mut groups = coordinator.groups.clone();
    let mut cluster = coordinator.cluster.clone();
    let mut tasks = JoinSet::new();
    let mut monitored = BTreeMap::<_, AbortHandle>::new();
    let mut known = Arc::<Groups>::default();
    loop {
        let mut former = std::mem::take(&mut monitored);
        let old = std::mem::replace(&mut known, groups.borrow_and_update().clone());
        for (name, group) in known.iter() {
            for address in group.addresses() {
                let key = (name.clone(), address.clone());
                let start = || {
                    tasks.spawn(monitor_member(
                        coordinator.clone(),
                        name.clone(),
                        address.clone(),
                    ))
                };
                let task = former.remove(&key).unwrap_or_else(start);
                monitored.insert(key, task);
            }
            if old
                .get(name)
                .is_none_or(|old| changes_assignments(old, group))
            {
                coordinator.controller(name).ping_now.notify_waiters();
            }
        }
        for task in former.values() {
            task.abort();
        }
        tokio::select! {
            changed = groups.changed() => changed.expect("openraft keeps the store"),
            changed = cluster.changed() => {
                changed.expect("openraft keeps the store");
                for name in known.keys() {
                    coordinator.controller(name).ping_now.notify_waiters();
                }
            }
        }
    }
}

/// Most decisions only raise the watermarks, which no member needs to hear of.
fn changes_assignments(old: &Group, new: &Group) -> bool {
    (old.epoch, &old.in_sync, &old.identities) != (new.epoch, &new.in_sync, &new.identities)
}

/// Watches the member at `address`, of the group `name`, until the task is aborted.
async fn monitor_member(coordinator: Arc<Coordinator>, name: String, address: Endpoint) {
    let member = MonitoredMember {
        coordinator: &coordinator,
        name: &name,
        address: &address,
        reported: Notify::new(),
    };
    // The shards take a map, and may be busy. That must not hold up the pings.
    tokio::join!(member.keep_pinging(), member.keep_sending_maps());
}

struct MonitoredMember<'m> {
    coordinator: &'m Coordinator,
    name: &'m str,
    address: &'m Endpoint,
    reported: Notify,
}

impl MonitoredMember<'_> {
    fn group(&self) -> Group {
        self.coordinator
            .group(self.name)
            .expect("no group is ever removed")
    }

    async fn keep_pinging(&self) {
        let Self {
            coordinator,
            name,
            address,
            ..
        } = *self;
        let shared = coordinator.controller(name);
        let interval =
            Duration::from_millis(coordinator.settings.ping_interval_ms).min(LINK_TIMEOUT / 2);
        let mut link = None;
        let mut recheck_delay = RECHECK_DELAY_MIN;
        let mut was_failing = false;
        loop {
            let ping_now = shared.ping_now.notified();
            let pinged = with_timeout(coordinator.down_after(), self.ping(&mut link)).await;
            match &pinged {
                Err(cause) if !was_failing => {
                    tracing::warn!("{address} of {name} does not answer: {cause}")
                }
                Ok(_) if was_failing => tracing::info!("{address} of {name} answers again"),
                _ => {}
            }
            was_failing = pinged.is_err();
            let group = self.group();
            let (is_news, is_changing) = coordinator.with_controller(name, &group, |controller| {
                let is_news = match pinged {
                    Ok((tag, report)) => controller.on_report(&group, address, tag, report),
                    Err(cause) => controller.on_silence(address, cause.to_string()),
                };
                (is_news, controller.is_changing(&group, address))
            });
            shared.reported.notify_one();
            self.reported.notify_one();
            if is_news {
                shared.ping_now.notify_waiters();
            }
            tokio::select! {
                () = ping_now => recheck_delay = RECHECK_DELAY_MIN,
                () = sleep(if is_changing { recheck_delay.min(interval) } else { interval }) => {
                    recheck_delay = RECHECK_DELAY_MAX.min(recheck_delay * 5 / 4);
                }
            }
        }
    }

    /// Pings the member on `link`, which is opened if it is `None`, and is `None` after a failure.
    async fn ping(&self, link: &mut Option<OutboundLink>) -> Result<(PingTag, MemberReport)> {
        let Self {
            coordinator,
            name,
            address,
            ..
        } = *self;
        let settings = &coordinator.settings;
        let mut open = match link.take() {
            Some(open) => open,
            None => {
                OutboundLink::open_with(address, &settings.member_dial_options(), "MANAGE", None)
                    .await?
            }
        };
        let group = self.group();
        let assignment = coordinator.with_controller(name, &group, |controller| {
            controller.assignment(&group, address)
        });
        let assignment = assignment.filter(|_| coordinator.is_leader());
        open.send(&Ping { assignment }).await?;
        let report: MemberReport = open.next().await?.decode()?;
        *link = Some(open);
        if report.lineage.shard_count() != Some(report.synced.len()) {
            return Err(Error::other("its report contradicts itself"));
        }
        // If such a member became the primary, it would serve the slots of other groups.
        let is_in_cluster = report
            .membership
            .as_ref()
            .is_some_and(|membership| membership.group == name);
        if !is_in_cluster && (coordinator.cluster().is_some() || settings.is_cluster()) {
            return Err(Error::other(format!("it needs --cluster-group {name}")));
        }
        Ok((PingTag::of(&group), report))
    }

    async fn keep_sending_maps(&self) {
        let Self {
            coordinator,
            name,
            address,
            ..
        } = *self;
        let mut client =
            ReconnectingClient::new(address.clone(), coordinator.settings.member_dial_options());
        let mut last_error = None;
        loop {
            self.reported.notified().await;
            let Some(cluster) = coordinator.cluster() else {
                continue;
            };
            let group = self.group();
            if !coordinator.with_controller(name, &group, |it| {
                it.needs_map(&group, address, &cluster.map)
            }) {
                continue;
            }
            let json = to_json(&ClusterMap {
                holder: Some(address.clone()),
                ..cluster.map.clone()
            });
            let sent = client
                .call(&["RUVIO", "MAP", &json], coordinator.down_after())
                .await;
            let error = sent.err().map(|error| error.to_string());
            if let Some(error) = error.as_ref().filter(|_| error != last_error) {
                tracing::warn!("{address} of {name} does not take the map: {error}");
            }
            last_error = error.clone();
            let note = |controller: &mut GroupController| {
                controller.on_map_sent(address, cluster.map.version, error)
            };
            coordinator.with_controller(name, &group, note);
        }
    }
}
