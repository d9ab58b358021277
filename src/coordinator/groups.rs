//! What the coordinators agree on.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::cluster::Cluster;
use crate::cluster::{MemberReport, Role};
use crate::config::Endpoint;
use crate::log::Lineage;

pub type Groups = BTreeMap<String, Group>;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Member {
    pub address: Endpoint,
    /// Where replicas reach it, if not there.
    pub replication: Option<Endpoint>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Group {
    /// Counts the decisions on it.
    pub revision: u64,
    pub members: Vec<Member>,
    /// They stay out although the settings still list them.
    pub forgotten: BTreeSet<Endpoint>,
    /// Rises when a failover begins, and when it ends.
    pub epoch: u64,
    /// `None` until the first primary has been found.
    pub reign: Option<Reign>,
    /// The primary is deposed, and has no successor yet.
    pub is_failing_over: bool,
    pub failovers: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Reign {
    pub primary: Endpoint,
    pub lineage: Lineage,
}

/// What something is to be. It takes effect if its revision is still the one in force.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Decision {
    Group(String, Box<Group>),
    Cluster(Box<Cluster>),
}

impl Decision {
    pub fn apply(self, groups: &mut Groups, cluster: &mut Option<Cluster>) -> bool {
        match self {
            Self::Group(name, mut new)
                if groups.get(&name).map_or(0, |it| it.revision) == new.revision =>
            {
                new.revision += 1;
                groups.insert(name, *new);
            }
            Self::Cluster(mut new)
                if cluster.as_ref().map_or(0, |it| it.revision) == new.revision =>
            {
                new.revision += 1;
                *cluster = Some(*new);
            }
            _ => return false,
        }
        true
    }
}

impl Group {
    pub fn primary(&self) -> Option<&Endpoint> {
        self.reign.as_ref().map(|reign| &reign.primary)
    }

    pub fn lineage(&self) -> Option<&Lineage> {
        self.reign.as_ref().map(|reign| &reign.lineage)
    }

    /// The role of a member that follows this one.
    pub fn replica_of(&self, address: &Endpoint) -> Role {
        let member = self.members.iter().find(|it| it.address == *address);
        let own_ports = member.and_then(|member| member.replication.as_ref());
        Role::Replica(Some(own_ports.unwrap_or(address).clone()))
    }

    /// Whether the member has carried out this epoch's assignment, and holds a beginning of the
    /// group's history.
    pub fn can_count_on(&self, report: &MemberReport) -> bool {
        report.epoch == self.epoch
            && report.lineage.as_ref() == self.lineage()
            && !report.is_loading
            && !report.has_failed_log
    }
}
