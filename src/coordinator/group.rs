//! A group is a primary and its replicas. This module has what the coordinators agree on about each
//! group. These types are stored as JSON, so the names that serde uses must not change.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::cluster::{MemberReport, Role};
use crate::config::Endpoint;
use crate::log::Lineage;

/// This map holds every group by its name.
pub type Groups = BTreeMap<String, Group>;

/// A member is one server of a group.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Member {
    /// Where clients and coordinators reach the member.
    pub address: Endpoint,
    /// Where replicas reach the member, if that differs from `address`.
    pub replication: Option<Endpoint>,
}

/// The coordinators agree on each group's members, primary and epoch.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Group {
    /// How many decisions have changed this group.
    pub revision: u64,
    pub members: Vec<Member>,
    /// The members that `FORGET` has removed. They stay out although the settings still list them.
    pub forgotten: BTreeSet<Endpoint>,
    /// The epoch rises when a failover begins, and again when it ends.
    pub epoch: u64,
    /// This is `None` until the first primary has been found. The JSON name is part of the format
    /// of the coordinator's directory.
    #[serde(rename = "reign")]
    pub term: Option<PrimaryTerm>,
    /// Whether the primary in `term` is deposed, and has no successor yet.
    pub is_failing_over: bool,
    /// How many failovers have ended.
    pub failovers: u64,
}

/// A primary's term is its time as the primary of a group. It is unrelated to Raft's terms.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PrimaryTerm {
    pub primary: Endpoint,
    /// The group's history, whose last generation is the one that this primary writes.
    pub lineage: Lineage,
}

impl Group {
    pub fn primary(&self) -> Option<&Endpoint> {
        self.term.as_ref().map(|term| &term.primary)
    }

    pub fn lineage(&self) -> Option<&Lineage> {
        self.term.as_ref().map(|term| &term.lineage)
    }

    /// Returns the role of a replica that follows the member at `address`.
    pub fn replica_of(&self, address: &Endpoint) -> Role {
        let member = self
            .members
            .iter()
            .find(|member| member.address == *address);
        let replication_address = member.and_then(|member| member.replication.as_ref());
        Role::Replica(Some(replication_address.unwrap_or(address).clone()))
    }

    /// Returns whether the member has carried out this epoch's assignment, and holds a prefix of
    /// the group's history.
    pub fn can_count_on(&self, report: &MemberReport) -> bool {
        report.epoch == self.epoch
            && report.lineage.as_ref() == self.lineage()
            && !report.is_loading
            && !report.has_failed_log
    }
}
