//! `CLUSTER` describes the server to cluster clients, to which each shard is a node.

use std::fmt::Write;

use super::topology::topology;
use crate::cluster::Topology;
use crate::commands::{Allowed, Args, CommandError, Result};
use crate::config::Endpoint;
use crate::resp::{Reply, excerpt};
use crate::routing::{SLOT_COUNT, hash_slot};
use crate::shard::{Control, ControlCommand};

/// Redis's cluster bus listens this far above the client port. Ruvio has no bus, but clients expect
/// its port in `CLUSTER NODES`.
const BUS_PORT_OFFSET: u16 = 10_000;

pub static COMMANDS: &[ControlCommand] = &[
    // This is not a container, because clients detect a standalone server by the error that it
    // returns for every subcommand but `KEYSLOT`.
    ControlCommand::control("cluster", -2, cluster)
        .allowed(Allowed::WHILE_LOADING.union(Allowed::IN_SCRIPTS))
        .about(
            "With KEYSLOT, returns a key's slot. With SLOTS, SHARDS, NODES, MYID or INFO, \
             describes the shards and groups.",
        ),
];

/// Returns a node's ID, which is the SHA-1 of its address.
fn node_id(node: &Endpoint) -> String {
    let address = format!("{}:{}", node.host, node.port);
    sha1_smol::Sha1::from(address).digest().to_string()
}

/// A function that writes the reply to one subcommand.
type Description = fn(&Topology, &mut Reply);

const DESCRIPTIONS: &[(&str, Description)] = &[
    ("SLOTS", slots),
    ("SHARDS", shards),
    ("NODES", nodes),
    ("MYID", |topology, reply| {
        reply.bulk(node_id(topology.own_node()))
    }),
    ("INFO", info),
];

fn cluster(cx: &mut Control, mut args: Args) -> Result {
    let name = excerpt(args.clone().bytes()?);
    let wrong_arity = || CommandError::wrong_arity(&format!("cluster|{}", name.to_lowercase()));
    if args.keyword("KEYSLOT") {
        if args.len() != 1 {
            return Err(wrong_arity());
        }
        cx.reply.integer(hash_slot(args.bytes()?).into());
        return Ok(());
    }
    if !cx.shard.config().is_cluster() {
        return Err(CommandError::fixed("ERR cluster mode is disabled"));
    }
    let describe = args.one_of(DESCRIPTIONS).ok_or_else(|| {
        CommandError::new(format!(
            "ERR unknown subcommand '{name}'. CLUSTER has KEYSLOT, SLOTS, SHARDS, NODES, MYID and INFO"
        ))
    })?;
    args.finish().map_err(|_| wrong_arity())?;
    describe(&topology(cx.shard), cx.reply);
    Ok(())
}

fn slots(topology: &Topology, reply: &mut Reply) {
    let runs = topology.runs();
    reply.array(runs.len());
    for (slots, set) in runs {
        reply.array(2 + set.nodes.len());
        reply.integer(slots.first.into());
        reply.integer(slots.last.into());
        for node in &set.nodes {
            reply.array(3);
            reply.bulk(&node.host);
            reply.integer(node.port.into());
            reply.bulk(node_id(node));
        }
    }
}

fn shards(topology: &Topology, reply: &mut Reply) {
    reply.array(topology.sets.len());
    for set in &topology.sets {
        reply.map(2);
        reply.bulk("slots");
        reply.array(2 * set.slots.len());
        for slots in &set.slots {
            reply.integer(slots.first.into());
            reply.integer(slots.last.into());
        }
        reply.bulk("nodes");
        reply.array(set.nodes.len());
        for (index, node) in set.nodes.iter().enumerate() {
            reply.map(7);
            for word in ["id", &node_id(node), "port"] {
                reply.bulk(word);
            }
            reply.integer(node.port.into());
            let host = &node.host;
            let role = if index == 0 { "master" } else { "replica" };
            for word in ["ip", host, "endpoint", host, "role", role] {
                reply.bulk(word);
            }
            reply.bulk("replication-offset");
            let known = set.own_server.filter(|(own, _)| *own == index);
            reply.integer(known.map_or(0, |(_, sequence)| sequence as i64));
            reply.bulk("health");
            reply.bulk("online");
        }
    }
}

fn nodes(topology: &Topology, reply: &mut Reply) {
    let mut text = String::new();
    let epoch = topology.epoch;
    for set in &topology.sets {
        let primary = node_id(&set.nodes[0]);
        for (index, node) in set.nodes.iter().enumerate() {
            let is_own = node == topology.own_node();
            let myself = if is_own { "myself," } else { "" };
            let (role, primary_id) = if index == 0 {
                ("master", "-")
            } else {
                ("slave", &*primary)
            };
            let slots = set.slots.iter().map(|slots| match (index, slots.len()) {
                (0, 1) => format!(" {}", slots.first),
                (0, _) => format!(" {slots}"),
                _ => String::new(),
            });
            let slots = String::from_iter(slots);
            let id = node_id(node);
            let Endpoint { host, port } = node;
            let bus_port = port.wrapping_add(BUS_PORT_OFFSET);
            writeln!(
                text,
                "{id} {host}:{port}@{bus_port} {myself}{role} {primary_id} 0 0 {epoch} connected{slots}"
            )
            .expect("a string takes every write");
        }
    }
    reply.text(&text);
}

fn info(topology: &Topology, reply: &mut Reply) {
    let sets = || topology.sets.iter();
    let size = sets().filter(|set| !set.slots.is_empty()).count() as u64;
    let (state, assigned) = match size {
        0 => ("fail", 0),
        _ => ("ok", SLOT_COUNT.into()),
    };
    let figures = [
        ("slots_assigned", assigned),
        ("slots_ok", assigned),
        ("slots_pfail", 0),
        ("slots_fail", 0),
        (
            "known_nodes",
            sets().map(|set| set.nodes.len() as u64).sum(),
        ),
        ("size", size),
        ("current_epoch", topology.epoch),
        ("my_epoch", topology.epoch),
    ];
    let lines = figures.map(|(name, figure)| format!("cluster_{name}:{figure}\r\n"));
    reply.text(&format!(
        "cluster_enabled:1\r\ncluster_state:{state}\r\n{}",
        lines.concat()
    ));
}
