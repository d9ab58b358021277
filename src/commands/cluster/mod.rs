//! `CLUSTER`, to which each shard is a node.

mod moves;

use std::fmt::Write;

pub use self::moves::{MoveState, MoveStatus, moveslots};
use super::{Args, Command, CommandError, Control, Result, excerpt};
use crate::resp::Reply;
use crate::routing::{SLOT_COUNT, SlotRange, hash_slot};

/// Redis's nodes talk to each other on a port this much higher. Clients expect to be told one.
const BUS_PORT_OFFSET: usize = 10_000;

pub static COMMANDS: &[Command] = &[
    // Not a container: clients detect a standalone server by the error for any other subcommand.
    Command::control("cluster", -2, cluster).about(
        "With KEYSLOT, returns a key's slot. With SLOTS, SHARDS, NODES, MYID or INFO, describes the shards.",
    ),
];

/// The server, as its clients are told of it.
pub struct Topology {
    pub host: String,
    pub first_port: u16,
    pub own_shard: usize,
    /// For each shard.
    pub last_sequences: Vec<u64>,
    pub runs: Vec<(SlotRange, usize)>,
    /// How many moves there have been.
    pub epoch: u64,
}

impl Topology {
    pub fn port(&self, shard: usize) -> usize {
        usize::from(self.first_port) + shard
    }

    pub fn owner(&self, slot: u16) -> usize {
        let run = self.runs.iter().find(|(slots, _)| slots.contains(slot));
        run.expect("the runs cover all slots").1
    }

    fn id(&self, shard: usize) -> String {
        let address = format!("{}:{}", self.host, self.port(shard));
        sha1_smol::Sha1::from(address).digest().to_string()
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

type Description = fn(&Topology, &mut Reply);

const DESCRIPTIONS: &[(&str, Description)] = &[
    ("SLOTS", slots),
    ("SHARDS", shards),
    ("NODES", nodes),
    ("MYID", |server, reply| {
        reply.bulk(server.id(server.own_shard))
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
        reply.array(3);
        reply.integer(slots.first.into());
        reply.integer(slots.last.into());
        reply.array(3);
        reply.bulk(&server.host);
        reply.count(server.port(shard));
        reply.bulk(server.id(shard));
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
        reply.array(1);
        reply.map(7);
        for word in ["id", &server.id(shard), "port"] {
            reply.bulk(word);
        }
        reply.count(server.port(shard));
        let host = &server.host;
        for word in ["ip", host, "endpoint", host, "role", "master"] {
            reply.bulk(word);
        }
        reply.bulk("replication-offset");
        reply.integer(server.last_sequences[shard] as i64);
        reply.bulk("health");
        reply.bulk("online");
    }
}

fn nodes(server: &Topology, reply: &mut Reply) {
    let mut text = String::new();
    for shard in server.shards() {
        let (id, host, port) = (server.id(shard), &server.host, server.port(shard));
        let (bus_port, epoch) = ((port + BUS_PORT_OFFSET) % (1 << 16), server.config_epoch());
        let myself = if shard == server.own_shard {
            "myself,"
        } else {
            ""
        };
        let slots = server.slots_of(shard).map(|slots| match slots.len() {
            1 => format!(" {}", slots.first),
            _ => format!(" {slots}"),
        });
        let slots = String::from_iter(slots);
        writeln!(
            text,
            "{id} {host}:{port}@{bus_port} {myself}master - 0 0 {epoch} connected{slots}"
        )
        .expect("a string takes every write");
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
        ("known_nodes", server.shards().len() as u64),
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
