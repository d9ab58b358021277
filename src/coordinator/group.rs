//! A group is a primary and its replicas. This module has what the coordinators agree on about each
//! group. These types are stored as JSON, so the names that serde uses must not change.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::cluster::{InSyncSet, MemberId, MemberReport, Role};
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
    /// This is `None` until the group's history has been found. The JSON name is part of the format
    /// of the coordinator's directory.
    #[serde(rename = "reign")]
    pub term: Option<PrimaryTerm>,
    /// Whether the primary in `term` is deposed, and has no successor yet.
    pub is_failing_over: bool,
    /// How many failovers have ended.
    pub failovers: u64,
    /// How the current failover is to go.
    #[serde(default)]
    pub failover: FailoverPlan,
    /// The id of the disk at each member's address.
    #[serde(default)]
    pub identities: BTreeMap<Endpoint, Identity>,
    /// This is empty in the state of format version 1, whose groups then find their primary anew.
    #[serde(default)]
    pub in_sync: InSyncSet,
    /// What each disk is known to have held.
    #[serde(default)]
    pub watermarks: Vec<Watermark>,
    /// By shard, the last record that a primary without replicas was allowed to show. No member
    /// that lacks it may be promoted.
    #[serde(default)]
    pub shown: Vec<u64>,
}

/// The options of one failover.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct FailoverPlan {
    /// Whether the primary is well, and lets its replicas catch up before they are fenced.
    pub is_switchover: bool,
    /// The member to promote, if it can be.
    pub preferred: Option<Endpoint>,
    /// Whether this installs the first primary of these coordinators.
    pub is_first: bool,
}

/// An identity is the id that the coordinators know a member's disk by.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Identity {
    pub id: MemberId,
    /// The process that was given the id. It alone may have the id without having stored it yet.
    pub issued_to: String,
}

/// A watermark is the length of each shard's log that a member has reported to be on its disk. A disk
/// that later has less has gone back in time.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Watermark {
    pub member: MemberId,
    pub synced: Vec<u64>,
    /// The process that has reported the lengths.
    pub run_id: String,
    /// The group's revision with which the watermark was recorded. An earlier report may be shorter.
    pub revision: u64,
}

/// A primary's term is its time as the primary of a group. It is unrelated to Raft's terms.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PrimaryTerm {
    pub primary: Endpoint,
    /// The group's history, whose last generation is the one that this primary writes.
    pub lineage: Lineage,
    /// The primary's id and process. A process that has restarted does not go on with its term.
    #[serde(default)]
    pub member: Option<MemberId>,
    #[serde(default)]
    pub run_id: String,
    /// The length of the primary's lease, or 0 if it has none.
    #[serde(default)]
    pub lease_ms: u64,
    #[serde(default)]
    pub waits_for_replicas: bool,
    /// How often the coordinators have renewed the lease in place of the replicas.
    #[serde(default)]
    pub lease_grants: u64,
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

    pub fn addresses(&self) -> impl Iterator<Item = &Endpoint> {
        self.members.iter().map(|member| &member.address)
    }

    /// Returns whether `FORGET` has removed the whole group.
    pub fn is_removed(&self) -> bool {
        self.members.is_empty()
    }

    /// Returns whether the disk `id` is known to be at some member's address.
    pub fn has_identity(&self, id: MemberId) -> bool {
        self.identities.values().any(|identity| identity.id == id)
    }

    pub fn id_at(&self, address: &Endpoint) -> Option<MemberId> {
        self.identities.get(address).map(|identity| identity.id)
    }

    /// Returns whether the disk at `address` is in the in-sync set.
    pub fn is_in_sync(&self, address: &Endpoint) -> bool {
        self.id_at(address)
            .is_some_and(|id| self.in_sync.members.contains(&id))
    }

    /// Returns whether the member has carried out this epoch's assignment, and holds a prefix of
    /// the group's history.
    pub fn is_aligned(&self, report: &MemberReport) -> bool {
        report.epoch == self.epoch && Some(&report.lineage) == self.lineage() && !report.is_loading
    }

    /// Returns, by shard, how many of the member's records are in the group's history. Returns
    /// `None` if the member's own history has branched off, as after a restore or a lossy repair.
    pub fn lengths_of(&self, report: &MemberReport) -> Option<Vec<u64>> {
        let lineage = self
            .lineage()
            .filter(|lineage| report.lineage.is_prefix_of(lineage))?;
        let kept = |(shard, synced): (usize, &u64)| {
            Some(report.lineage.shared_with(lineage, shard)?.min(*synced))
        };
        report.synced.iter().enumerate().map(kept).collect()
    }

    pub fn watermark(&self, member: MemberId) -> Option<&Watermark> {
        self.watermarks.iter().find(|mark| mark.member == member)
    }

    /// Sets a member's watermark, in a state that is about to be proposed.
    pub fn set_watermark(&mut self, member: MemberId, synced: Vec<u64>, run_id: &str) {
        if self
            .watermark(member)
            .is_none_or(|old| old.synced != synced)
        {
            self.watermarks.retain(|mark| mark.member != member);
            self.watermarks.push(Watermark {
                member,
                synced,
                run_id: run_id.into(),
                revision: self.revision + 1,
            });
        }
    }

    /// Drops the identities and watermarks that no listed member and no in-sync disk has.
    pub fn drop_unused_identities(&mut self) {
        let members = &self.members;
        self.identities
            .retain(|address, _| members.iter().any(|member| member.address == *address));
        let mut watermarks = std::mem::take(&mut self.watermarks);
        watermarks.retain(|mark| {
            self.has_identity(mark.member) || self.in_sync.members.contains(&mark.member)
        });
        self.watermarks = watermarks;
    }

    /// Deposes the primary.
    pub fn begin_failover(&mut self, plan: FailoverPlan) {
        self.epoch += 1;
        self.is_failing_over = true;
        self.failover = plan;
    }

    /// Forgets the group's history and primary, so that they are found anew among its members.
    pub fn reset(&mut self) {
        *self = Self {
            revision: self.revision,
            members: std::mem::take(&mut self.members),
            forgotten: std::mem::take(&mut self.forgotten),
            epoch: self.epoch,
            failovers: self.failovers,
            ..Self::default()
        };
    }
}
