//! What Sentinel clients ask, and `INFO`.

use std::fmt::Write;

use super::Coordinator;
use super::groups::Group;
use crate::config::Endpoint;
use crate::resp::{REDIS_VERSION, Reply};

pub type Pairs = Vec<(&'static str, String)>;

fn node(name: String, address: &Endpoint, kind: &str, trouble: &str) -> Pairs {
    vec![
        ("name", name),
        ("ip", address.host.clone()),
        ("port", address.port.to_string()),
        ("flags", format!("{kind}{trouble}")),
    ]
}

pub fn write_pairs(pairs: &Pairs, reply: &mut Reply) {
    reply.map(pairs.len());
    for (name, value) in pairs {
        reply.bulk(name);
        reply.bulk(value);
    }
}

fn write_all(nodes: Vec<Pairs>, reply: &mut Reply) {
    reply.array(nodes.len());
    nodes.iter().for_each(|pairs| write_pairs(pairs, reply));
}

impl Coordinator {
    pub(super) fn sentinel(
        &self,
        verb: &str,
        args: &[&str],
        reply: &mut Reply,
    ) -> Result<(), String> {
        let group = args.first().and_then(|name| self.group(name));
        let group = group.filter(|group| group.reign.is_some());
        match (verb, args, &group) {
            ("masters", [], _) => {
                let groups = self.groups.borrow().clone();
                let masters = groups.iter().filter_map(|(name, it)| self.master(name, it));
                write_all(masters.collect(), reply);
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
                write_pairs(&self.master(name, group).expect("it has a reign"), reply);
            }
            ("replicas" | "slaves", [name], Some(group)) => {
                write_all(self.replicas(name, group), reply)
            }
            ("sentinels", [_], Some(_)) => {
                let others = self
                    .voters()
                    .into_iter()
                    .filter(|(id, _)| *id != self.settings.id);
                let describe = |(id, address): (u64, String)| {
                    Some(node(id.to_string(), &address.parse().ok()?, "sentinel", ""))
                };
                write_all(others.filter_map(describe).collect(), reply);
            }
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

    fn master(&self, name: &str, group: &Group) -> Option<Pairs> {
        let is_down = group.is_failing_over || self.opinions().get(name)?.is_down;
        let trouble = if is_down { ",s_down" } else { "" };
        let (mut pairs, voters) = (
            node(name.into(), group.primary()?, "master", trouble),
            self.voters().len(),
        );
        let figures = [
            ("num-slaves", group.members.len() as u64 - 1),
            ("num-other-sentinels", voters.saturating_sub(1) as u64),
            ("quorum", voters as u64 / 2 + 1),
            ("down-after-milliseconds", self.settings.down_after_ms),
            ("config-epoch", group.epoch),
        ];
        pairs.extend(figures.map(|(name, figure)| (name, figure.to_string())));
        Some(pairs)
    }

    fn replicas(&self, name: &str, group: &Group) -> Vec<Pairs> {
        let reports = self.reports(name, group);
        let describe = |address: &Endpoint| {
            let report = reports.iter().find(|(whose, _)| whose == address);
            let report = report.map(|(_, report)| report);
            let serves = report.is_some_and(|it| it.role.is_replica() && !it.is_loading);
            let trouble = if serves { "" } else { ",s_down" };
            let mut pairs = node(address.to_string(), address, "slave", trouble);
            let offset = report.and_then(|report| report.synced.first());
            let is_link_up = report.is_some_and(|report| report.is_link_up);
            pairs.push(("slave-repl-offset", offset.unwrap_or(&0).to_string()));
            pairs.push((
                "master-link-status",
                if is_link_up { "ok" } else { "err" }.into(),
            ));
            pairs
        };
        let addresses = group.members.iter().map(|member| &member.address);
        (addresses
            .filter(|it| Some(*it) != group.primary())
            .map(describe))
        .collect()
    }

    pub(super) fn info(&self) -> String {
        let groups = self.groups.borrow().clone();
        let leader = self.leader().map(|id| id.to_string()).unwrap_or_default();
        let failovers: u64 = groups.values().map(|group| group.failovers).sum();
        let mut text = format!(
            "# Coordinator\r\nredis_version:{REDIS_VERSION}\r\nredis_mode:sentinel\r\n\
             coordinator_id:{}\r\nleader_id:{leader}\r\nis_leader:{}\r\nfailovers_total:{failovers}\r\n",
            self.settings.id,
            u8::from(self.is_leader()),
        );
        for (name, group) in groups.iter().filter(|(_, it)| !it.members.is_empty()) {
            let state = match (&group.reign, group.is_failing_over && self.is_leader()) {
                (Some(_), true) => self.with_view(name, group, |view| view.obstacle),
                (Some(_), false) if !group.is_failing_over => "ok",
                _ => "waiting",
            };
            let primary = group.primary().map(Endpoint::to_string).unwrap_or_default();
            let (answering, members) = (self.reports(name, group).len(), group.members.len());
            let epoch = group.epoch;
            write!(
                text,
                "group_{name}:primary={primary},epoch={epoch},members_answering={answering}/{members},state={state}\r\n"
            )
            .expect("a string takes every write");
        }
        text
    }
}
