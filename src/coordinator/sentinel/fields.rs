//! This module describes primaries, replicas and coordinators with the fields of Redis Sentinel.
//! The order is Sentinel's too, because some clients read the fields by position.

use std::time::Instant;

use crate::coordinator::reply_fields::ReplyFields;
use crate::coordinator::sentinel_view::{Contacts, Node, SentinelGroup, SentinelView};

/// A describer makes the fields of the nodes in one view.
pub struct Describer<'a> {
    pub view: &'a SentinelView,
    pub contacts: &'a Contacts,
    pub down_after_ms: u128,
}

impl Describer<'_> {
    pub fn primary(&self, name: &str, group: &SentinelGroup) -> ReplyFields {
        let mut fields = self.member(name.into(), &group.primary, "master", Some(group));
        let replicas = group.replicas.len().to_string();
        let coordinators = self.view.coordinators.len();
        fields.extend([
            ("config-epoch", group.epoch.to_string()),
            ("num-slaves", replicas.clone()),
            ("num-other-sentinels", coordinators.to_string()),
            ("quorum", self.view.quorum.to_string()),
            // A failover never gives up, and all replicas follow its new primary at once.
            ("failover-timeout", "0".into()),
            ("parallel-syncs", replicas),
        ]);
        fields
    }

    pub fn replica(&self, node: &Node) -> ReplyFields {
        let mut fields = self.member(node.address.to_string(), node, "slave", None);
        let link_status = node.link_down_since.map_or("ok", |_| "err");
        let source = node.source.as_ref();
        let contact = self.contacts.get(&node.address);
        let offset = contact.map_or(0, |contact| contact.offset);
        fields.extend([
            ("master-link-down-time", age_ms(node.link_down_since)),
            ("master-link-status", link_status.into()),
            ("master-host", source.map_or("?", |it| &it.host).into()),
            ("master-port", source.map_or(0, |it| it.port).to_string()),
            // All replicas have the same priority, which is shown as Sentinel's default.
            ("slave-priority", "100".into()),
            ("slave-repl-offset", offset.to_string()),
            ("replica-announced", "1".into()),
        ]);
        fields
    }

    pub fn coordinator(&self, node: &Node) -> ReplyFields {
        let mut fields = self.node(node.run_id.clone(), node, "sentinel", None);
        fields.extend([
            ("last-hello-message", self.silence_ms(node)),
            // Coordinators hold no election for a failover. These values mean that none is known.
            ("voted-leader", "?".into()),
            ("voted-leader-epoch", "0".into()),
        ]);
        fields
    }

    fn member(
        &self,
        name: String,
        node: &Node,
        role: &'static str,
        led_group: Option<&SentinelGroup>,
    ) -> ReplyFields {
        let mut fields = self.node(name, node, role, led_group);
        let (role, since) = node.reported_role.unwrap_or((role, node.known_since));
        fields.extend([
            ("info-refresh", self.silence_ms(node)),
            ("role-reported", role.into()),
            ("role-reported-time", age_ms(Some(since))),
        ]);
        fields
    }

    /// Returns the fields with which every description begins. `role` is Sentinel's word for the
    /// node's role, and `led_group` is the group of which the node is the primary.
    fn node(
        &self,
        name: String,
        node: &Node,
        role: &'static str,
        led_group: Option<&SentinelGroup>,
    ) -> ReplyFields {
        let agreed_down_since = led_group.and_then(|group| group.agreed_down_since);
        let is_failing_over = led_group.is_some_and(|group| group.is_failing_over);
        let flags = [
            node.down_since.and(Some("s_down")),
            agreed_down_since.and(Some("o_down")),
            Some(role),
            node.disconnected_since.and(Some("disconnected")),
            is_failing_over.then_some("failover_in_progress"),
        ];
        let flags = Vec::from_iter(flags.into_iter().flatten());
        let mut fields = vec![
            ("name", name),
            ("ip", node.address.host.clone()),
            ("port", node.address.port.to_string()),
            ("runid", node.run_id.clone()),
            ("flags", flags.join(",")),
            // A coordinator queues no commands on a link, and shares no link between nodes.
            ("link-pending-commands", "0".into()),
            ("link-refcount", "1".into()),
        ];
        if is_failing_over {
            fields.push(("failover-state", "select_slave".into()));
        }
        fields.extend([
            ("last-ping-sent", age_ms(node.disconnected_since)),
            ("last-ok-ping-reply", self.silence_ms(node)),
            ("last-ping-reply", self.silence_ms(node)),
        ]);
        if node.down_since.is_some() {
            fields.push(("s-down-time", age_ms(node.down_since)));
        }
        if agreed_down_since.is_some() {
            fields.push(("o-down-time", age_ms(agreed_down_since)));
        }
        fields.push(("down-after-milliseconds", self.down_after_ms.to_string()));
        fields
    }

    /// Returns the time since the node's last answer, or since it became known if there was none.
    fn silence_ms(&self, node: &Node) -> String {
        let contact = self.contacts.get(&node.address);
        age_ms(Some(contact.map_or(node.known_since, |it| it.answered_at)))
    }
}

/// Returns the milliseconds since a time, or 0 if there is none.
fn age_ms(since: Option<Instant>) -> String {
    let age = since.map(|since| since.elapsed());
    age.unwrap_or_default().as_millis().to_string()
}
