//! `CLUSTER`, to which each shard is a node.

mod moves;

use std::fmt::Write;

pub use self::moves::{MoveState, MoveStatus, moveslots};
use super::{Args, Command, CommandError, Control, Result, excerpt};
use crate::config::Endpoint;
use crate::resp::Reply;
use crate::routing::{SLOT_COUNT, SlotRange, hash_slot};

/// Redis's nodes talk to each other on a port this much higher. Clients expect to be told one.
const BUS_PORT_OFFSET: u16 = 10_000;

pub static COMMANDS: &[Command] = &[
    // Not a container: clients detect a standalone server by the error for any other subcommand.
    Command::control("cluster", -2, cluster).about(
        "With KEYSLOT, returns a key's slot. With SLOTS, SHARDS, NODES, MYID or INFO, describes the shards.",
    ),
];

/// The server and the others of its group, as its clients are told of them.
pub struct Topology {
    /// The address of each one's shard 0. The primary is the first.
    pub servers: Vec<Endpoint>,
    pub own_server: usize,
    pub own_shard: usize,
    /// For each of its own shards.
    pub last_sequences: Vec<u64>,
    pub runs: Vec<(SlotRange, usize)>,
    /// How many moves there have been.
    pub epoch: u64,
}

impl Topology {
    pub fn own_address(&self, shard: usize) -> Endpoint {
        self.servers[self.own_server].plus(shard)
    }

    pub fn owner(&self, slot: u16) -> usize {
        let run = self.runs.iter().find(|(slots, _)| slots.contains(slot));
        run.expect("the runs cover all slots").1
    }

    /// The nodes that have a shard's slots, the primary first.
    fn nodes(&self, shard: usize) -> impl Iterator<Item = Endpoint> {
        self.servers.iter().map(move |server| server.plus(shard))
    }

    fn shards(&self) -> std::ops::Range<usize> {
        0..self.last_sequences.len()
    }

    fn slots_of(&self, shard: usize) -> impl Iterator<Item = SlotRange> + Clone {
        let own = self.runs.iter().filter(move |(_, owner)| *owner == shard);
        own.map(|(slots, _)| *slots)
    }

    /// As in Redis, it starts at 1.
    fn config_epoch(&self) -> u64 {
        self.epoch + 1
    }
}

fn id(node: &Endpoint) -> String {
    let address = format!("{}:{}", node.host, node.port);
    sha1_smol::Sha1::from(address).digest().to_string()
}

type Description = fn(&Topology, &mut Reply);

const DESCRIPTIONS: &[(&str, Description)] = &[
    ("SLOTS", slots),
    ("SHARDS", shards),
    ("NODES", nodes),
    ("MYID", |server, reply| {
        reply.bulk(id(&server.own_address(server.own_shard)))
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
    if !cx.host.config().has_several_shards() {
        return Err(CommandError::fixed("ERR cluster mode is disabled"));
    }
    let describe = args.one_of(DESCRIPTIONS).ok_or_else(|| {
        CommandError::new(format!(
            "ERR unknown subcommand '{name}'. CLUSTER has KEYSLOT, SLOTS, SHARDS, NODES, MYID and INFO"
        ))
    })?;
    args.finish().map_err(|_| wrong_arity())?;
    describe(&cx.host.topology(), cx.reply);
    Ok(())
}

fn slots(server: &Topology, reply: &mut Reply) {
    reply.array(server.runs.len());
    for &(slots, shard) in &server.runs {
        reply.array(2 + server.servers.len());
        reply.integer(slots.first.into());
        reply.integer(slots.last.into());
        for node in server.nodes(shard) {
            reply.array(3);
            reply.bulk(&node.host);
            reply.integer(node.port.into());
            reply.bulk(id(&node));
        }
    }
}

fn shards(server: &Topology, reply: &mut Reply) {
    reply.array(server.shards().len());
    for shard in server.shards() {
        reply.map(2);
        reply.bulk("slots");
        reply.array(2 * server.slots_of(shard).count());
        for slots in server.slots_of(shard) {
            reply.integer(slots.first.into());
            reply.integer(slots.last.into());
        }
        reply.bulk("nodes");
        reply.array(server.servers.len());
        for (index, node) in server.nodes(shard).enumerate() {
            reply.map(7);
            for word in ["id", &id(&node), "port"] {
                reply.bulk(word);
            }
            reply.integer(node.port.into());
            let (host, role) = (&node.host, if index == 0 { "master" } else { "replica" });
            for word in ["ip", host, "endpoint", host, "role", role] {
                reply.bulk(word);
            }
            reply.bulk("replication-offset");
            let is_known = index == server.own_server;
            reply.integer(if is_known {
                server.last_sequences[shard] as i64
            } else {
                0
            });
            reply.bulk("health");
            reply.bulk("online");
        }
    }
}

fn nodes(server: &Topology, reply: &mut Reply) {
    let mut text = String::new();
    for shard in server.shards() {
        let primary = id(&server.servers[0].plus(shard));
        for (index, node) in server.nodes(shard).enumerate() {
            let is_own = (index, shard) == (server.own_server, server.own_shard);
            let myself = if is_own { "myself," } else { "" };
            let (role, of) = if index == 0 {
                ("master", "-")
            } else {
                ("slave", &*primary)
            };
            let slots = server
                .slots_of(shard)
                .map(|slots| match (index, slots.len()) {
                    (0, 1) => format!(" {}", slots.first),
                    (0, _) => format!(" {slots}"),
                    _ => String::new(),
                });
            let (id, slots, epoch) = (id(&node), String::from_iter(slots), server.config_epoch());
            let (host, port, bus_port) = (
                node.host,
                node.port,
                node.port.wrapping_add(BUS_PORT_OFFSET),
            );
            writeln!(
                text,
                "{id} {host}:{port}@{bus_port} {myself}{role} {of} 0 0 {epoch} connected{slots}"
            )
            .expect("a string takes every write");
        }
    }
    reply.text(&text);
}

fn info(server: &Topology, reply: &mut Reply) {
    let has_slots = |shard: &usize| server.slots_of(*shard).next().is_some();
    let figures = [
        ("slots_assigned", SLOT_COUNT.into()),
        ("slots_ok", SLOT_COUNT.into()),
        ("slots_pfail", 0),
        ("slots_fail", 0),
        (
            "known_nodes",
            (server.shards().len() * server.servers.len()) as u64,
        ),
        ("size", server.shards().filter(has_slots).count() as u64),
        ("current_epoch", server.config_epoch()),
        ("my_epoch", server.config_epoch()),
    ];
    let lines = figures.map(|(name, figure)| format!("cluster_{name}:{figure}\r\n"));
    reply.text(&format!(
        "cluster_enabled:1\r\ncluster_state:ok\r\n{}",
        lines.concat()
    ));
}
