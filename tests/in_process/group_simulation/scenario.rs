//! A scenario holds the sizes and settings that a seed has chosen for its run.

use super::executor::{one_in, pick, random};
use super::network::Host;
use crate::config::{Config, Durability, ReplicationRole};
use crate::coordinator::{GroupPolicy, Member};
use crate::runtime::TICK_MS;
use crate::tests::rig::config;

pub const COORDINATORS: usize = 3;

/// Whether a run has one group, or a cluster of two groups that move slots between them.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Layout {
    Group,
    Cluster,
}

/// A safeguard that a negative control removes, without any change to the server.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Safeguard {
    /// The group's policy has a lease of 0.
    Lease,
    /// Members claim to be fenced while they go on as before.
    Fence,
    /// The reply to a read does not wait for the commit of what it shows.
    ReadWait,
}

/// The settings of one run.
#[derive(Debug)]
pub struct Scenario {
    pub layout: Layout,
    pub removed: Option<Safeguard>,
    /// The number of members in each group.
    pub members: usize,
    pub durability_replicas: usize,
    pub shards: usize,
    pub durability: Durability,
    pub retained_bytes: u64,
    pub down_after_ms: u64,
    pub ping_interval_ms: u64,
    pub tick_ms: u64,
    pub latency_micros: u64,
    pub sync_micros: u64,
}

impl Scenario {
    pub fn random(layout: Layout, removed: Option<Safeguard>) -> Self {
        let (members, durability_replicas) = match layout {
            Layout::Group => pick(&[
                (2, 1),
                (2, 1),
                (3, 1),
                (3, 1),
                (3, 1),
                (3, 2),
                (5, 1),
                (5, 2),
            ]),
            Layout::Cluster => pick(&[(2, 1), (3, 1)]),
        };
        // Short timeouts keep the runs short, but the defaults are run too.
        let (down_after_ms, ping_interval_ms) = pick(&[
            (750, 250),
            (750, 250),
            (1000, 250),
            (1000, 500),
            (3000, 500),
        ]);
        Self {
            layout,
            removed,
            members,
            durability_replicas,
            shards: if one_in(3) { 2 } else { 1 },
            durability: pick(&[Durability::Always, Durability::Everysec]),
            retained_bytes: pick(&[0, 0, 1 << 20]),
            down_after_ms,
            ping_interval_ms,
            // A loaded shard ticks late, and idle ticks are much of what a run costs.
            tick_ms: TICK_MS * pick(&[1, 3, 3, 3]),
            latency_micros: pick(&[200, 1000, 3000, random(200..15_000)]),
            sync_micros: pick(&[300, 3000, 10_000]),
        }
    }

    pub fn groups(&self) -> &'static [&'static str] {
        match self.layout {
            Layout::Group => &["a"],
            Layout::Cluster => &["a", "b"],
        }
    }

    pub fn member_hosts(&self, group: usize) -> impl Iterator<Item = Host> + use<> {
        (0..self.members).map(move |member| Host((10 * (group + 1) + member) as u8))
    }

    pub fn coordinator_host(index: usize) -> Host {
        Host(100 + index as u8)
    }

    pub fn client_host(index: usize) -> Host {
        Host(200 + index as u8)
    }

    pub fn config(&self, group: usize, host: Host) -> Config {
        Config {
            shards: self.shards,
            replication_role: ReplicationRole::Managed,
            advertised_host: host.endpoint().host,
            cluster_group: (self.layout == Layout::Cluster).then(|| self.groups()[group].into()),
            wal_segment_bytes: 4096,
            cdc_retain_bytes: self.retained_bytes,
            cdc_max_pinned_bytes: self.retained_bytes + 4096,
            ..config(self.durability)
        }
    }

    pub fn policy(&self, group: usize) -> GroupPolicy {
        let member = |host: Host| Member {
            address: host.endpoint(),
            replication: None,
        };
        GroupPolicy {
            members: self.member_hosts(group).map(member).collect(),
            durability_replicas: self.durability_replicas,
            waits_for_replicas: true,
            lease_ms: match self.removed {
                Some(Safeguard::Lease) => 0,
                // With a lease this long, a failover must wait for its end.
                _ if self.ping_interval_ms * 2 == self.down_after_ms => self.down_after_ms * 2,
                _ => self.down_after_ms * 2 / 3,
            },
            down_after_ms: self.down_after_ms,
            unclean_failover: false,
        }
    }
}
