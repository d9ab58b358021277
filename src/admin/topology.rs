//! The topology that cluster clients see lists every server that a shard knows, with each shard as
//! a node.

use std::sync::atomic::Ordering::Relaxed;

use crate::cluster::{MapGroup, NodeSet, Topology};
use crate::config::Endpoint;
use crate::shard::Shard;

/// Returns the topology as `shard` knows it.
pub fn topology(shard: &Shard) -> Topology {
    let config = shard.config();
    let primary = shard.role.state().primary().cloned();
    let mut own = MapGroup {
        name: config.cluster_group.clone().unwrap_or_default(),
        address: primary.unwrap_or_else(|| shard.context.own_address()),
        replicas: connected_replicas(shard),
        shards: vec![Vec::new(); config.shards],
    };
    let Some(map) = shard.routes.map() else {
        let (table, epoch) = shard.server().ownership.table();
        if config.cluster_group.is_none() {
            for (slots, owner) in table.runs() {
                own.shards[owner].push(slots);
            }
        }
        // As in Redis, the epoch starts at 1.
        return describe_groups(shard, &[own], epoch + 1);
    };
    let mut groups = map.groups.clone();
    // A map from a file, which has no identity, does not list replicas.
    if map.identity.is_none()
        && let Some(group) = groups.iter_mut().find(|group| group.name == own.name)
    {
        group.replicas.append(&mut own.replicas);
    }
    describe_groups(shard, &groups, map.version)
}

/// Returns the address of each replica that follows this shard.
fn connected_replicas(shard: &Shard) -> Vec<Endpoint> {
    let replicas = shard.role.replicas().status(shard.context.elapsed_ms());
    replicas
        .into_iter()
        .map(|replica| replica.address)
        .collect()
}

fn describe_groups(shard: &Shard, groups: &[MapGroup], epoch: u64) -> Topology {
    let own_name = shard.config().cluster_group.as_ref();
    let mut sets = Vec::new();
    let mut own_set = 0;
    for group in groups {
        let mut servers = [std::slice::from_ref(&group.address), &group.replicas].concat();
        let mut own_server = None;
        if own_name.is_none_or(|name| *name == group.name) {
            own_set = sets.len() + shard.index();
            own_server = Some(own_position(shard, &mut servers));
        }
        for (index, slots) in group.shards.iter().enumerate() {
            let last_sequence = || shard.server().shards[index].last_sequence.load(Relaxed);
            sets.push(NodeSet {
                slots: slots.clone(),
                nodes: servers
                    .iter()
                    .map(|server| server.for_shard(index, group.shards.len()))
                    .collect(),
                own_server: own_server.map(|position| (position, last_sequence())),
            });
        }
    }
    Topology {
        sets,
        own_set,
        epoch,
    }
}

/// Returns this server's position among the `servers` of its group, and adds it if it is not listed.
fn own_position(shard: &Shard, servers: &mut Vec<Endpoint>) -> usize {
    if shard.role.takes_writes() {
        return 0;
    }
    let own = shard.routes.mapped_address(&shard.context);
    let listed = servers.iter().position(|server| *server == own);
    listed.unwrap_or_else(|| {
        servers.insert(1, own);
        1
    })
}
