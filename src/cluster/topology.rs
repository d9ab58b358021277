//! The topology is the cluster as clients see it, in which each shard is a node.

use crate::config::Endpoint;
use crate::routing::SlotRange;

/// The topology lists every node and its slots, for `CLUSTER` and for redirections.
pub struct Topology {
    pub sets: Vec<NodeSet>,
    /// The index of the set that this shard is in.
    pub own_set: usize,
    pub epoch: u64,
}

/// A node set is the shards that have the same number on the servers of one group.
pub struct NodeSet {
    pub slots: Vec<SlotRange>,
    /// The primary comes first.
    pub nodes: Vec<Endpoint>,
    /// If one of the nodes is on this server, its index and the sequence number of its last record.
    pub own_server: Option<(usize, u64)>,
}

impl NodeSet {
    fn own_node(&self) -> Option<&Endpoint> {
        self.own_server.map(|(index, _)| &self.nodes[index])
    }
}

impl Topology {
    /// Returns the address of this shard.
    pub fn own_node(&self) -> &Endpoint {
        self.sets[self.own_set]
            .own_node()
            .expect("a shard is in its own set")
    }

    /// Returns the address of the shard on this server that has the slot, if there is one.
    pub fn own_node_of(&self, slot: u16) -> Option<&Endpoint> {
        let mut runs = self.runs().into_iter();
        let (_, set) = runs.find(|(slots, _)| slots.contains(slot))?;
        set.own_node()
    }

    /// Returns every range of slots with the nodes that have it, in ascending order.
    pub fn runs(&self) -> Vec<(SlotRange, &NodeSet)> {
        let mut runs = Vec::new();
        for set in &self.sets {
            runs.extend(set.slots.iter().map(|slots| (*slots, set)));
        }
        runs.sort_by_key(|(slots, _)| slots.first);
        runs
    }
}
