//! The servers that a shard knows of, as cluster clients are told of them.

use std::sync::atomic::Ordering::Relaxed;

use super::host::Surroundings;
use crate::cluster::{MapGroup, NodeSet, ReplicaStatus, Topology};
use crate::config::Endpoint;

impl Surroundings {
    pub(super) fn describe_nodes(&self) -> Topology {
        let (table, epoch) = self.commons.table();
        let mut own = MapGroup {
            name: self.config.cluster_group.clone().unwrap_or_default(),
            address: (self.standing.primary().cloned()).unwrap_or_else(|| self.own_address()),
            replicas: self.connected_replicas(),
            shards: vec![Vec::new(); self.config.shards],
        };
        let Some(map) = &self.map else {
            for (slots, shard) in table.runs().filter(|_| self.config.cluster_group.is_none()) {
                own.shards[shard].push(slots);
            }
            // As in Redis, it starts at 1.
            return self.describe_groups(&[own], epoch + 1);
        };
        let mut groups = map.groups.clone();
        // A file does not list replicas.
        for group in (groups.iter_mut()).filter(|it| map.identity.is_none() && it.name == own.name)
        {
            group.replicas.append(&mut own.replicas);
        }
        self.describe_groups(&groups, map.version)
    }

    /// The one that the map would list this server under.
    pub(super) fn mapped_address(&self) -> Endpoint {
        let holder = self.map.as_ref().and_then(|map| map.holder.clone());
        holder.unwrap_or_else(|| self.own_address())
    }

    fn connected_replicas(&self) -> Vec<Endpoint> {
        let first_shard = |ReplicaStatus { address, .. }| Endpoint {
            port: address.port.saturating_sub(self.index as u16),
            ..address
        };
        let replicas = self.replicas.status(self.clock.elapsed_ms());
        replicas.into_iter().map(first_shard).collect()
    }

    fn describe_groups(&self, groups: &[MapGroup], epoch: u64) -> Topology {
        let (own_name, mut sets, mut own_set) = (self.config.cluster_group.as_ref(), Vec::new(), 0);
        for group in groups {
            let mut servers = [std::slice::from_ref(&group.address), &group.replicas].concat();
            let own_server = own_name.is_none_or(|name| *name == group.name).then(|| {
                own_set = sets.len() + self.index;
                self.place_among(&mut servers)
            });
            for (shard, slots) in group.shards.iter().enumerate() {
                let last_sequence = || self.commons.seats[shard].last_sequence.load(Relaxed);
                sets.push(NodeSet {
                    slots: slots.clone(),
                    nodes: servers
                        .iter()
                        .map(|server| server.for_shard(shard))
                        .collect(),
                    own_server: own_server.map(|index| (index, last_sequence())),
                });
            }
        }
        Topology {
            sets,
            own_set,
            epoch,
        }
    }

    /// Adds this server to those of its group, unless it is one of them.
    fn place_among(&self, servers: &mut Vec<Endpoint>) -> usize {
        if self.standing.role.takes_writes() {
            return 0;
        }
        let listed = servers.iter().position(|it| *it == self.mapped_address());
        listed.unwrap_or_else(|| {
            servers.insert(1, self.mapped_address());
            1
        })
    }
}
