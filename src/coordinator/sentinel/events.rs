//! This module derives Sentinel's events from two views. The channels, the payloads and their
//! order are those of Redis Sentinel.
//!
//! The two views need not be neighbours. A subscriber that reads slowly gets the net change since
//! its last read, so nothing queues up for it, and it still hears of the latest primary.

use crate::coordinator::sentinel_view::{Node, SentinelGroup, SentinelView};

/// An event is one message for the subscribers of a channel.
pub struct Event {
    pub channel: &'static str,
    pub payload: String,
}

/// Returns the events that take a client from `old` to `new`.
pub fn events_between(old: &SentinelView, new: &SentinelView) -> Vec<Event> {
    let mut events = Vec::new();
    for (name, group) in &old.groups {
        if !new.groups.contains_key(name) {
            GroupEvents::new(&mut events, name, group).about_primary("-monitor", "");
        }
    }
    for (name, group) in &new.groups {
        let before = old.groups.get(name);
        let mut events = GroupEvents::new(&mut events, name, before.unwrap_or(group));
        match before {
            Some(before) => events.group_changed(before, group, new.quorum),
            None => events.group_added(group, new.quorum),
        }
        for (id, node) in &new.coordinators {
            let known = before.and(old.coordinators.get(id));
            events.coordinator_changed(known.filter(|known| known.address == node.address), node);
        }
    }
    events
}

/// This writes the events of one group.
struct GroupEvents<'a> {
    events: &'a mut Vec<Event>,
    name: &'a str,
    /// The primary that payloads name. It is the old one until `+switch-master` has been written.
    primary: &'a Node,
}

impl<'a> GroupEvents<'a> {
    fn new(events: &'a mut Vec<Event>, name: &'a str, group: &'a SentinelGroup) -> Self {
        Self {
            events,
            name,
            primary: &group.primary,
        }
    }

    fn group_added(&mut self, group: &SentinelGroup, quorum: usize) {
        self.about_primary("+monitor", &format!(" quorum {quorum}"));
        for replica in &group.replicas {
            self.replica_added(replica);
        }
    }

    fn group_changed(&mut self, old: &SentinelGroup, new: &'a SentinelGroup, quorum: usize) {
        let has_moved = old.primary.address != new.primary.address;
        // A failover can end on the same address, and so can two failovers. A client may have used
        // another primary in between, so it is told in both cases.
        let has_switched = has_moved || old.failovers < new.failovers;
        let has_ended = has_switched || old.is_failing_over && !new.is_failing_over;
        let was_agreed_down = old.agreed_down_since.is_some();
        if has_ended {
            if old.epoch < new.epoch {
                self.push("+new-epoch", new.epoch.to_string());
            }
            if !old.is_failing_over {
                self.about_primary("+try-failover", "");
            }
            if has_moved {
                self.about_replica("+promoted-slave", &new.primary, "");
            }
            if was_agreed_down {
                self.about_primary("-odown", "");
            }
            self.about_primary("+failover-end", "");
        }
        if has_switched {
            let from = host_and_port(&old.primary);
            let to = host_and_port(&new.primary);
            self.push("+switch-master", format!("{} {from} {to}", self.name));
        }
        self.primary = &new.primary;

        if let Some(known) = old.member(&new.primary.address) {
            for (channel, suffix) in report_changes(known, &new.primary, "master") {
                self.about_primary(channel, &suffix);
            }
        }
        let was_down = !has_moved && old.primary.is_down();
        if let Some(channel) = down_change(was_down, &new.primary) {
            self.about_primary(channel, "");
        }
        if new.agreed_down_since.is_some() && (has_ended || !was_agreed_down) {
            // A failover shows that a majority agrees. How many more agree is not recorded.
            self.about_primary("+odown", &format!(" #quorum {quorum}/{quorum}"));
        }
        if !has_ended && old.epoch < new.epoch {
            self.push("+new-epoch", new.epoch.to_string());
        }
        if new.is_failing_over && (has_ended || !old.is_failing_over) {
            self.about_primary("+try-failover", "");
        }

        for replica in &new.replicas {
            let known = old.member(&replica.address);
            match known {
                Some(known) if !has_switched => {
                    if let Some(channel) = down_change(known.is_down(), replica) {
                        self.about_replica(channel, replica, "");
                    }
                }
                // Sentinel lists all replicas anew after a switch. node-redis depends on that,
                // because it does not subscribe to `+switch-master`.
                _ => self.replica_added(replica),
            }
            if let Some(known) = known {
                self.replica_changed(known, replica);
            }
        }
    }

    fn replica_added(&mut self, replica: &Node) {
        self.about_replica("+slave", replica, "");
        if replica.is_down() {
            self.about_replica("+sdown", replica, "");
        }
    }

    fn replica_changed(&mut self, old: &Node, new: &Node) {
        if old.was_primary && !new.was_primary {
            self.about_replica("+convert-to-slave", new, "");
        }
        for (channel, suffix) in report_changes(old, new, "slave") {
            self.about_replica(channel, new, &suffix);
        }
        let is_linked = |node: &Node| node.linked_source.as_ref() == Some(&self.primary.address);
        if old.linked_source.is_some() && !is_linked(old) && is_linked(new) {
            self.about_replica("+slave-reconf-done", new, "");
        }
    }

    fn coordinator_changed(&mut self, old: Option<&Node>, new: &Node) {
        let added = old.is_none().then_some("+sentinel");
        let was_down = old.is_some_and(Node::is_down);
        for channel in added.into_iter().chain(down_change(was_down, new)) {
            self.about_node(channel, &format!("sentinel {}", new.run_id), new, "");
        }
    }

    fn about_primary(&mut self, channel: &'static str, suffix: &str) {
        let primary = host_and_port(self.primary);
        self.push(channel, format!("master {} {primary}{suffix}", self.name));
    }

    fn about_replica(&mut self, channel: &'static str, replica: &Node, suffix: &str) {
        let title = format!("slave {}", replica.address);
        self.about_node(channel, &title, replica, suffix);
    }

    fn about_node(&mut self, channel: &'static str, title: &str, node: &Node, suffix: &str) {
        let node = host_and_port(node);
        let primary = host_and_port(self.primary);
        let payload = format!("{title} {node} @ {} {primary}{suffix}", self.name);
        self.push(channel, payload);
    }

    fn push(&mut self, channel: &'static str, payload: String) {
        self.events.push(Event { channel, payload });
    }
}

fn host_and_port(node: &Node) -> String {
    format!("{} {}", node.address.host, node.address.port)
}

fn down_change(was_down: bool, node: &Node) -> Option<&'static str> {
    match (was_down, node.is_down()) {
        (false, true) => Some("+sdown"),
        (true, false) => Some("-sdown"),
        _ => None,
    }
}

/// Returns the channel and the end of the payload for a member's restart, and for a change of the
/// role that it reports. `listed_role` is the role that the member has in the group.
fn report_changes(old: &Node, new: &Node, listed_role: &str) -> Vec<(&'static str, String)> {
    let mut changes = Vec::new();
    if !old.run_id.is_empty() && old.run_id != new.run_id {
        changes.push(("+reboot", String::new()));
    }
    if let Some(((before, _), (role, _))) = old.reported_role.zip(new.reported_role)
        && before != role
    {
        let channel = if role == listed_role {
            "+role-change"
        } else {
            "-role-change"
        };
        changes.push((channel, format!(" new reported role is {role}")));
    }
    changes
}

#[cfg(test)]
mod tests {
    use std::time::Instant;

    use super::*;

    fn node(port: u16) -> Node {
        Node::new(format!("h:{port}").parse().unwrap(), Instant::now())
    }

    /// Returns a healthy group `g` with members on the ports 1 to 3.
    fn healthy(primary: u16, failovers: u64) -> SentinelView {
        let replicas = (1..=3).filter(|port| *port != primary);
        let group = SentinelGroup {
            primary: node(primary),
            replicas: replicas.map(node).collect(),
            epoch: 2 * failovers,
            failovers,
            is_failing_over: false,
            agreed_down_since: None,
        };
        SentinelView {
            groups: [("g".into(), group)].into(),
            coordinators: [].into(),
            quorum: 2,
        }
    }

    fn changed(view: &SentinelView, change: impl FnOnce(&mut SentinelGroup)) -> SentinelView {
        let mut view = view.clone();
        change(view.groups.get_mut("g").unwrap());
        view
    }

    fn failing_over(view: &SentinelView) -> SentinelView {
        changed(view, |group| {
            group.epoch += 1;
            group.is_failing_over = true;
            group.primary.down_since = Some(Instant::now());
            group.agreed_down_since = group.primary.down_since;
        })
    }

    fn lines(old: &SentinelView, new: &SentinelView) -> Vec<String> {
        let events = events_between(old, new).into_iter();
        Vec::from_iter(events.map(|event| format!("{} {}", event.channel, event.payload)))
    }

    #[track_caller]
    fn check(old: &SentinelView, new: &SentinelView, expected: &str) {
        let expected = Vec::from_iter(expected.lines().map(str::trim));
        assert_eq!(lines(old, new), expected);
        assert_eq!(lines(new, new), [""; 0]);
    }

    #[test]
    fn a_failover_is_told_as_sentinel_tells_it() {
        let during = failing_over(&healthy(1, 0));
        check(
            &healthy(1, 0),
            &during,
            "+sdown master g h 1
             +odown master g h 1 #quorum 2/2
             +new-epoch 1
             +try-failover master g h 1",
        );
        let after = changed(&healthy(2, 1), |group| {
            group.replicas[0].down_since = Some(Instant::now());
        });
        check(
            &during,
            &after,
            "+new-epoch 2
             +promoted-slave slave h:2 h 2 @ g h 1
             -odown master g h 1
             +failover-end master g h 1
             +switch-master g h 1 h 2
             +slave slave h:1 h 1 @ g h 2
             +sdown slave h:1 h 1 @ g h 2
             +slave slave h:3 h 3 @ g h 2",
        );
    }

    #[test]
    fn a_primary_that_is_promoted_again_is_no_longer_down() {
        check(
            &failing_over(&healthy(1, 0)),
            &healthy(1, 1),
            "+new-epoch 2
             -odown master g h 1
             +failover-end master g h 1
             +switch-master g h 1 h 1
             -sdown master g h 1
             +slave slave h:2 h 2 @ g h 1
             +slave slave h:3 h 3 @ g h 1",
        );
    }

    #[test]
    fn an_old_primary_comes_back_as_a_replica() {
        let before = changed(&healthy(2, 1), |group| {
            let [old_primary, replica] = &mut group.replicas[..] else {
                unreachable!()
            };
            old_primary.run_id = "a".into();
            old_primary.was_primary = true;
            old_primary.reported_role = Some(("master", Instant::now()));
            old_primary.down_since = Some(Instant::now());
            replica.linked_source = Some(node(1).address);
        });
        let after = changed(&healthy(2, 1), |group| {
            for replica in &mut group.replicas {
                replica.run_id = "b".into();
                replica.reported_role = Some(("slave", Instant::now()));
                replica.linked_source = Some(node(2).address);
            }
        });
        check(
            &before,
            &after,
            "-sdown slave h:1 h 1 @ g h 2
             +convert-to-slave slave h:1 h 1 @ g h 2
             +reboot slave h:1 h 1 @ g h 2
             +role-change slave h:1 h 1 @ g h 2 new reported role is slave
             +slave-reconf-done slave h:3 h 3 @ g h 2",
        );
    }

    #[test]
    fn groups_and_coordinators_come_and_go() {
        let mut up = healthy(1, 0);
        up.coordinators.insert(7, node(9));
        up.coordinators.get_mut(&7).unwrap().run_id = "07".into();
        check(
            &SentinelView::default(),
            &up,
            "+monitor master g h 1 quorum 2
             +slave slave h:2 h 2 @ g h 1
             +slave slave h:3 h 3 @ g h 1
             +sentinel sentinel 07 h 9 @ g h 1",
        );
        let mut down = up.clone();
        down.coordinators.get_mut(&7).unwrap().down_since = Some(Instant::now());
        check(&up, &down, "+sdown sentinel 07 h 9 @ g h 1");
        check(&down, &up, "-sdown sentinel 07 h 9 @ g h 1");
        check(&up, &SentinelView::default(), "-monitor master g h 1");
    }

    #[test]
    fn whatever_a_subscriber_skips_it_hears_of_the_latest_primary() {
        let mut history = Vec::new();
        for (failovers, primary) in (0..).zip([1, 2, 1, 1, 3]) {
            let view = healthy(primary, failovers);
            history.extend([view.clone(), failing_over(&view)]);
        }
        for (index, old) in history.iter().enumerate() {
            for new in &history[index..] {
                let [before, after] = [old, new].map(|view| &view.groups["g"]);
                let [from, to] = [before, after].map(|group| group.primary.address.port);
                let has_switched = before.failovers < after.failovers;
                let expected = has_switched.then(|| format!("+switch-master g h {from} h {to}"));
                let mut switches = lines(old, new);
                switches.retain(|line| line.starts_with("+switch-master"));
                assert_eq!(switches, Vec::from_iter(expected));
            }
        }
    }
}
