//! A coordinator answers `SENTINEL` as Redis Sentinel does, so that Sentinel clients can find a
//! group's primary.

use super::group::Group;
use super::state::Coordinator;
use crate::config::Endpoint;
use crate::resp::Reply;

/// These are the names and values of a reply that is a map.
pub type ReplyFields = Vec<(&'static str, String)>;

/// Returns the fields with which the description of every node begins. `kind` is Sentinel's word
/// for the node's role.
fn describe_node(name: String, address: &Endpoint, kind: &str, is_down: bool) -> ReplyFields {
    let down_flag = if is_down { ",s_down" } else { "" };
    vec![
        ("name", name),
        ("ip", address.host.clone()),
        ("port", address.port.to_string()),
        ("flags", format!("{kind}{down_flag}")),
    ]
}

pub fn write_fields(fields: &ReplyFields, reply: &mut Reply) {
    reply.map(fields.len());
    for (name, value) in fields {
        reply.bulk(name);
        reply.bulk(value);
    }
}

fn write_nodes(nodes: Vec<ReplyFields>, reply: &mut Reply) {
    reply.array(nodes.len());
    for fields in &nodes {
        write_fields(fields, reply);
    }
}

impl Coordinator {
    /// Runs `SENTINEL <subcommand> <args>`. The subcommand is in lower case.
    pub fn sentinel_command(
        &self,
        subcommand: &str,
        args: &[&str],
        reply: &mut Reply,
    ) -> Result<(), String> {
        let group = args.first().and_then(|name| self.group(name));
        let group = group.filter(|group| group.term.is_some());
        match (subcommand, args, &group) {
            ("masters", [], _) => {
                let groups = self.groups.borrow().clone();
                let primaries = groups
                    .iter()
                    .filter_map(|(name, group)| self.describe_primary(name, group));
                write_nodes(primaries.collect(), reply);
            }
            ("get-master-addr-by-name", [_], _) => match group.as_ref().and_then(Group::primary) {
                Some(Endpoint { host, port }) => {
                    reply.array(2);
                    reply.bulk(host);
                    reply.bulk(port.to_string());
                }
                None => reply.null_array(),
            },
            ("master", [name], Some(group)) => {
                let primary = self.describe_primary(name, group);
                write_fields(&primary.expect("the group has a primary"), reply);
            }
            ("replicas" | "slaves", [name], Some(group)) => {
                write_nodes(self.describe_replicas(name, group), reply);
            }
            ("sentinels", [_], Some(_)) => write_nodes(self.describe_other_coordinators(), reply),
            ("master" | "replicas" | "slaves" | "sentinels", [_], None) => {
                return Err("No such master with that name".into());
            }
            _ => {
                return Err(
                    "SENTINEL has MASTERS, and for a group GET-MASTER-ADDR-BY-NAME, \
                            MASTER, REPLICAS and SENTINELS"
                        .into(),
                );
            }
        }
        Ok(())
    }

    /// Returns `None` if the group has no primary yet.
    fn describe_primary(&self, name: &str, group: &Group) -> Option<ReplyFields> {
        let is_down = group.is_failing_over || self.opinions().get(name)?.is_down;
        let mut fields = describe_node(name.into(), group.primary()?, "master", is_down);
        let voters = self.voters().len();
        let numbers = [
            ("num-slaves", group.members.len() as u64 - 1),
            ("num-other-sentinels", voters.saturating_sub(1) as u64),
            ("quorum", voters as u64 / 2 + 1),
            ("down-after-milliseconds", self.settings.down_after_ms),
            ("config-epoch", group.epoch),
        ];
        fields.extend(numbers.map(|(name, number)| (name, number.to_string())));
        Some(fields)
    }

    fn describe_replicas(&self, name: &str, group: &Group) -> Vec<ReplyFields> {
        let reports = self.reports(name, group);
        let describe = |address: &Endpoint| {
            let report = reports.iter().find(|(answering, _)| answering == address);
            let report = report.map(|(_, report)| report);
            let serves_reads =
                report.is_some_and(|report| report.role.is_replica() && !report.is_loading);
            let offset = report.and_then(|report| report.synced.first());
            let is_link_up = report.is_some_and(|report| report.is_link_up);
            let link_status = if is_link_up { "ok" } else { "err" };
            let mut fields = describe_node(address.to_string(), address, "slave", !serves_reads);
            fields.push(("slave-repl-offset", offset.unwrap_or(&0).to_string()));
            fields.push(("master-link-status", link_status.into()));
            fields
        };
        let addresses = group.members.iter().map(|member| &member.address);
        let replicas = addresses.filter(|address| Some(*address) != group.primary());
        replicas.map(describe).collect()
    }

    fn describe_other_coordinators(&self) -> Vec<ReplyFields> {
        let mut nodes = Vec::new();
        for (id, address) in self.voters() {
            if id != self.settings.id
                && let Ok(address) = address.parse()
            {
                nodes.push(describe_node(id.to_string(), &address, "sentinel", false));
            }
        }
        nodes
    }
}
