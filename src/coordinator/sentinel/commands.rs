//! This module runs the command `SENTINEL`, and writes the `Sentinel` section of `INFO`.

use super::fields::Describer;
use crate::config::Endpoint;
use crate::coordinator::group::Group;
use crate::coordinator::reply_fields::{ReplyFields, write_fields};
use crate::coordinator::sentinel_view::{SentinelGroup, SentinelView, sentinel_id};
use crate::coordinator::state::Coordinator;
use crate::resp::{Reply, quotable};

const NO_SUCH_GROUP: &str = "ERR No such master with that name";

/// Each subcommand has its name, whether it takes the name of a group, and its line of help.
const SUBCOMMANDS: [(&str, bool, &str); 11] = [
    (
        "ckquorum",
        true,
        "Check that enough coordinators answer for a failover.",
    ),
    (
        "failover",
        true,
        "Hand the primary's role to a replica, in a switchover.",
    ),
    (
        "get-master-addr-by-name",
        true,
        "Return the host and port of the group's primary.",
    ),
    ("master", true, "Describe the group's primary."),
    ("masters", false, "Describe the primary of every group."),
    (
        "myid",
        false,
        "Return this coordinator's id, padded to 40 digits.",
    ),
    (
        "pending-scripts",
        false,
        "Return an empty list. A coordinator runs no scripts.",
    ),
    ("replicas", true, "Describe the group's replicas."),
    ("sentinels", true, "Describe the other coordinators."),
    ("slaves", true, "Do the same as REPLICAS."),
    ("help", false, "Print this help."),
];

/// With these subcommands an operator changes a Sentinel's configuration.
const CONFIGURING_SUBCOMMANDS: [&str; 6] =
    ["config", "flushconfig", "monitor", "remove", "reset", "set"];

impl Coordinator {
    /// Runs `SENTINEL <subcommand> <args>`. The subcommand is in lower case, and an error begins with
    /// its code.
    pub async fn sentinel_command(
        &self,
        subcommand: &str,
        args: &[&str],
        reply: &mut Reply,
    ) -> Result<(), String> {
        check_usage(subcommand, args)?;
        let name = args.first().copied().unwrap_or_default();
        match subcommand {
            "get-master-addr-by-name" => match self.group(name).as_ref().and_then(Group::primary) {
                Some(Endpoint { host, port }) => {
                    reply.array(2);
                    reply.bulk(host);
                    reply.bulk(port.to_string());
                }
                None => reply.null_array(),
            },
            "failover" => {
                if require_group(&self.refresh_sentinel_view(), name)?.is_failing_over {
                    return Err("INPROG Failover already in progress".into());
                }
                self.coordinator_command("failover", &[name], &mut Reply::default())
                    .await
                    .map_err(|reason| format!("ERR {reason}"))?;
                reply.ok();
            }
            "ckquorum" => reply.simple(&self.check_quorum(name)?),
            "myid" => reply.bulk(sentinel_id(self.settings.id)),
            "pending-scripts" => reply.array(0),
            "help" => write_help(reply),
            _ => self.describe(subcommand, name, reply)?,
        }
        Ok(())
    }

    /// Runs one of the subcommands that describe nodes.
    fn describe(&self, subcommand: &str, name: &str, reply: &mut Reply) -> Result<(), String> {
        let view = self.refresh_sentinel_view();
        let describer = Describer {
            view: &view,
            contacts: &self.sentinel.contacts(),
            down_after_ms: self.down_after().as_millis(),
        };
        let group = require_group(&view, name);
        match subcommand {
            "masters" => {
                let groups = view.groups.iter();
                write_nodes(groups.map(|(name, it)| describer.primary(name, it)), reply);
            }
            "master" => write_fields(&describer.primary(name, group?), reply),
            "replicas" | "slaves" => {
                let replicas = group?.replicas.iter();
                write_nodes(replicas.map(|node| describer.replica(node)), reply);
            }
            "sentinels" => {
                let others = group.and(Ok(view.coordinators.values()))?;
                write_nodes(others.map(|node| describer.coordinator(node)), reply);
            }
            _ => unreachable!("SENTINEL {subcommand} is listed, and has no code"),
        }
        Ok(())
    }

    /// Runs `SENTINEL CKQUORUM`. Monitoring scripts match the texts, so they are Sentinel's own.
    fn check_quorum(&self, name: &str) -> Result<String, String> {
        let view = self.refresh_sentinel_view();
        require_group(&view, name)?;
        let others = view.coordinators.values();
        let is_voter = self.voters().contains_key(&self.settings.id);
        let usable = others.filter(|node| !node.is_down()).count() + usize::from(is_voter);
        if usable < view.quorum {
            return Err(format!(
                "NOQUORUM {usable} usable Sentinels. Not enough available Sentinels to reach the \
                 majority and authorize a failover"
            ));
        }
        Ok(format!(
            "OK {usable} usable Sentinels. Quorum and failover authorization can be reached"
        ))
    }

    /// Returns the `Sentinel` section of `INFO`, with its heading.
    pub fn sentinel_info(&self) -> String {
        let view = self.refresh_sentinel_view();
        let mut text = format!(
            "# Sentinel\r\nsentinel_masters:{}\r\nsentinel_tilt:0\r\n\
             sentinel_tilt_since_seconds:-1\r\nsentinel_total_tilt:0\r\n\
             sentinel_running_scripts:0\r\nsentinel_scripts_queue_length:0\r\n\
             sentinel_simulate_failure_flags:0\r\n",
            view.groups.len()
        );
        for (index, (name, group)) in view.groups.iter().enumerate() {
            let status = match (group.agreed_down_since, group.primary.down_since) {
                (Some(_), _) => "odown",
                (None, Some(_)) => "sdown",
                (None, None) => "ok",
            };
            let Endpoint { host, port } = &group.primary.address;
            text += &format!(
                "master{index}:name={name},status={status},address={host}:{port},slaves={},\
                 sentinels={}\r\n",
                group.replicas.len(),
                view.coordinators.len() + 1,
            );
        }
        text
    }
}

fn check_usage(subcommand: &str, args: &[&str]) -> Result<(), String> {
    match SUBCOMMANDS.iter().find(|(name, ..)| *name == subcommand) {
        Some((_, takes_group, _)) if args.len() == usize::from(*takes_group) => Ok(()),
        Some(_) => Err(format!(
            "ERR wrong number of arguments for 'sentinel|{subcommand}' command"
        )),
        None if CONFIGURING_SUBCOMMANDS.contains(&subcommand) => Err(format!(
            "ERR a coordinator has no 'sentinel|{subcommand}'. Its settings file and the command \
             COORDINATOR configure it"
        )),
        None => Err(format!(
            "ERR unknown subcommand '{}'. Try SENTINEL HELP.",
            quotable(subcommand.as_bytes())
        )),
    }
}

fn require_group<'a>(view: &'a SentinelView, name: &str) -> Result<&'a SentinelGroup, String> {
    view.groups.get(name).ok_or(NO_SUCH_GROUP.into())
}

fn write_nodes(nodes: impl ExactSizeIterator<Item = ReplyFields>, reply: &mut Reply) {
    reply.array(nodes.len());
    for fields in nodes {
        write_fields(&fields, reply);
    }
}

fn write_help(reply: &mut Reply) {
    reply.array(1 + 2 * SUBCOMMANDS.len());
    reply.simple("SENTINEL <subcommand> [<group>]. Subcommands are:");
    for (name, takes_group, help) in SUBCOMMANDS {
        let argument = if takes_group { " <group>" } else { "" };
        reply.simple(&format!("{}{argument}", name.to_ascii_uppercase()));
        reply.simple(&format!("    {help}"));
    }
}
