//! The observer makes views of what its coordinator knows, and publishes each one that differs
//! from the last. It also pings the other coordinators, because in Raft only the leader knows which
//! of them answer.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use crate::cluster::{MemberReport, Role};
use crate::config::Endpoint;
use crate::coordinator::group::Group;
use crate::coordinator::sentinel_view::{
    Contact, Contacts, Node, SentinelGroup, SentinelView, sentinel_id,
};
use crate::coordinator::state::Coordinator;
use crate::net::dial::ReconnectingClient;

/// A change in a member is noticed within this time. An agreed change is noticed at once.
const REFRESH_INTERVAL: Duration = Duration::from_millis(100);

/// Keeps the coordinator's view up to date, for as long as the coordinator runs.
pub async fn observe_for_sentinel_clients(coordinator: &Coordinator) {
    tokio::join!(keep_view_fresh(coordinator), ping_coordinators(coordinator));
}

async fn keep_view_fresh(coordinator: &Coordinator) {
    let mut groups = coordinator.groups.clone();
    loop {
        coordinator.refresh_sentinel_view();
        if let Ok(changed) = timeout(REFRESH_INTERVAL, groups.changed()).await {
            changed.expect("openraft keeps the store");
        }
    }
}

async fn ping_coordinators(coordinator: &Coordinator) {
    let settings = &coordinator.settings;
    let mut clients = BTreeMap::new();
    loop {
        let mut pings = JoinSet::new();
        for (id, address) in coordinator.other_voters() {
            let connect = || ReconnectingClient::new(address.clone(), settings.peer_dial_options());
            let mut client = clients.remove(&address).unwrap_or_else(connect);
            let limit = coordinator.down_after();
            pings.spawn(async move {
                // Another coordinator at the same address would not vote in this one's place.
                let answer = client.call(&["SENTINEL", "MYID"], limit).await;
                let is_answering = answer.is_ok_and(|answer| answer == sentinel_id(id).as_bytes());
                (address, client, is_answering)
            });
        }
        clients.clear();
        while let Some(ping) = pings.join_next().await {
            let (address, client, is_answering) = ping.expect("a ping does not panic");
            let answer = is_answering.then(|| (Instant::now(), 0));
            record_contact(&mut coordinator.sentinel.contacts(), &address, answer);
            clients.insert(address, client);
        }
        sleep(Duration::from_millis(settings.ping_interval_ms)).await;
    }
}

/// Notes the time and the offset of a node's latest answer, or that the node does not answer.
fn record_contact(contacts: &mut Contacts, address: &Endpoint, answer: Option<(Instant, u64)>) {
    if let Some((answered_at, offset)) = answer {
        let contact = Contact {
            answered_at,
            is_answering: true,
            offset,
        };
        contacts.insert(address.clone(), contact);
    } else if let Some(contact) = contacts.get_mut(address) {
        contact.is_answering = false;
    }
}

impl Coordinator {
    fn other_voters(&self) -> Vec<(u64, Endpoint)> {
        let others = self.voters().into_iter();
        let others = others.filter(|(id, _)| *id != self.settings.id);
        others
            .filter_map(|(id, address)| Some((id, address.parse().ok()?)))
            .collect()
    }

    /// Returns what this coordinator knows now, and wakes the subscribers if that has changed.
    pub(super) fn refresh_sentinel_view(&self) -> Arc<SentinelView> {
        let now = Instant::now();
        let old = self.sentinel.views.borrow().clone();
        let mut new = SentinelView {
            quorum: self.voters().len() / 2 + 1,
            ..SentinelView::default()
        };
        let mut contacts = self.sentinel.contacts();
        let opinions = self.opinions();
        let groups = self.groups.borrow().clone();
        for (name, group) in groups.iter() {
            let reports = self.reports(name, group);
            for address in group.addresses() {
                let answer = find_report(&reports, address).and_then(|report| {
                    let answered_at = self.report_time(name, group, address)?;
                    Some((answered_at, report.synced.iter().sum()))
                });
                record_contact(&mut contacts, address, answer);
            }
            let is_down = opinions.get(name).is_some_and(|opinion| opinion.is_down);
            if let Some(group) = observe_group(old.groups.get(name), group, &reports, is_down, now)
            {
                new.groups.insert(name.clone(), group);
            }
        }
        for (id, address) in self.other_voters() {
            let is_answering = contacts.get(&address).is_some_and(|it| it.is_answering);
            let known = old.coordinators.get(&id);
            let known = known.filter(|node| node.address == address).cloned();
            let mut node = known.unwrap_or_else(|| Node::new(address, now));
            node.run_id = sentinel_id(id);
            track(&mut node.disconnected_since, !is_answering, now);
            track(&mut node.down_since, !is_answering, now);
            new.coordinators.insert(id, node);
        }
        if new == *old {
            return old;
        }
        let members = new.groups.values().flat_map(SentinelGroup::members);
        let nodes = members.chain(new.coordinators.values());
        *contacts = nodes
            .filter_map(|node| contacts.remove_entry(&node.address))
            .collect();
        let new = Arc::new(new);
        self.sentinel.views.send_replace(new.clone());
        new
    }

    /// Returns when the member's latest report arrived.
    fn report_time(&self, name: &str, group: &Group, address: &Endpoint) -> Option<Instant> {
        let age_ms =
            self.with_controller(name, group, |controller| controller.report_age_ms(address))?;
        Instant::now().checked_sub(Duration::from_millis(age_ms))
    }
}

fn find_report<'a>(
    reports: &'a [(Endpoint, MemberReport)],
    address: &Endpoint,
) -> Option<&'a MemberReport> {
    let (_, report) = reports.iter().find(|(answering, _)| answering == address)?;
    Some(report)
}

/// Keeps in `since` the time from which a condition has held without a break.
fn track(since: &mut Option<Instant>, holds: bool, now: Instant) {
    *since = holds.then(|| since.unwrap_or(now));
}

/// Returns the view that follows `old`, or `None` if the group has no primary. `is_down` is
/// this coordinator's opinion of the primary.
fn observe_group(
    old: Option<&SentinelGroup>,
    group: &Group,
    reports: &[(Endpoint, MemberReport)],
    is_down: bool,
    now: Instant,
) -> Option<SentinelGroup> {
    let mut primary = None;
    let mut replicas = Vec::new();
    for address in group.addresses() {
        let known = old.and_then(|old| old.member(address)).cloned();
        let mut node = known.unwrap_or_else(|| Node::new(address.clone(), now));
        let report = find_report(reports, address);
        track(&mut node.disconnected_since, report.is_none(), now);
        let is_link_up = report.is_some_and(|report| report.is_link_up);
        track(&mut node.link_down_since, !is_link_up, now);
        if let Some(report) = report {
            apply_report(&mut node, report, group, now);
        }
        if Some(address) == group.primary() {
            // A failover begins a new epoch, in which the opinion starts afresh. A primary that was
            // down stays so until the failover ends. One that hands over in a switchover is not down.
            let was_down = old.is_some_and(|old| old.primary.is_down());
            let is_down = is_down || group.is_failing_over && (was_down || report.is_none());
            track(&mut node.down_since, is_down, now);
            node.was_primary = true;
            primary = Some(node);
        } else {
            let serves_reads = report.is_some_and(|it| it.role.is_replica() && !it.is_loading);
            track(&mut node.down_since, !serves_reads, now);
            replicas.push(node);
        }
    }
    let primary = primary?;
    let mut agreed_down_since = old.and_then(|old| old.agreed_down_since);
    let is_agreed_down = group.is_failing_over && primary.is_down();
    track(&mut agreed_down_since, is_agreed_down, now);
    Some(SentinelGroup {
        primary,
        replicas,
        epoch: group.epoch,
        failovers: group.failovers,
        is_failing_over: group.is_failing_over,
        agreed_down_since,
    })
}

fn apply_report(node: &mut Node, report: &MemberReport, group: &Group, now: Instant) {
    node.run_id.clone_from(&report.run_id);
    let role = report.role.redis_name();
    if node.reported_role.is_none_or(|(known, _)| known != role) {
        node.reported_role = Some((role, now));
    }
    node.source = match &report.role {
        // Clients compare this address with the primary's, and know no replication addresses.
        Role::Replica(Some(source)) => {
            let mut members = group.members.iter();
            let member = members.find(|member| member.replication.as_ref() == Some(source));
            Some(member.map_or(source, |member| &member.address).clone())
        }
        _ => None,
    };
    node.was_primary = node.source.is_none() && (node.was_primary || report.role.takes_writes());
    if report.is_link_up && node.source.is_some() {
        node.linked_source.clone_from(&node.source);
    }
}
