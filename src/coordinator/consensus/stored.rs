//! These types are format 2 of a coordinator's state. They are stored as JSON, so the names that
//! serde uses must not change. None of them is openraft's, so a new openraft cannot change the file.

use std::collections::{BTreeMap, BTreeSet};
use std::io;

use openraft::{BasicNode, EntryPayload};
use serde::{Deserialize, Serialize};

use super::types::{Addresses, Entry, LeaderId, LogId, Membership, SnapshotMeta, Vote};
use crate::coordinator::cluster_state::ClusterState;
use crate::coordinator::decision::Decision;
use crate::coordinator::group::Groups;

pub const FORMAT: u32 = 2;

/// This is everything that a coordinator stores.
#[derive(Default, Serialize, Deserialize)]
pub struct StoredState {
    pub format: u32,
    /// Whether the directory has been complete at some time. A new directory is not, because it may
    /// stand in for a lost one.
    pub has_caught_up: bool,
    pub vote: Option<StoredVote>,
    /// The last entry whose effect `membership`, `groups` and `cluster` show.
    pub applied: Option<StoredLogId>,
    pub membership_log_id: Option<StoredLogId>,
    pub membership: StoredMembership,
    pub groups: Groups,
    pub cluster: Option<ClusterState>,
    /// The entries after `applied`, in order.
    pub log: Vec<StoredEntry>,
}

/// This is the highest vote that the coordinator has granted or seen.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct StoredVote {
    pub term: u64,
    pub candidate: u64,
    pub is_committed: bool,
}

/// This identifies an entry of the log.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct StoredLogId {
    pub term: u64,
    pub leader: u64,
    pub index: u64,
}

/// This lists the coordinators.
#[derive(Default, Serialize, Deserialize)]
pub struct StoredMembership {
    /// There is one set of voters, and two while the voters change.
    pub voters: Vec<BTreeSet<u64>>,
    /// This includes the coordinators that are being added, and do not vote yet.
    pub addresses: Addresses,
}

/// This is an entry of the log.
#[derive(Serialize, Deserialize)]
pub struct StoredEntry {
    pub id: StoredLogId,
    pub payload: StoredPayload,
}

/// This is what an entry holds.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum StoredPayload {
    /// Each leader begins with such an entry.
    Blank,
    Decision(Decision),
    Membership(StoredMembership),
}

impl StoredState {
    pub fn snapshot_meta(&self) -> io::Result<SnapshotMeta> {
        Ok(SnapshotMeta {
            last_log_id: self.applied.map(LogId::from),
            last_membership: openraft::StoredMembership::new(
                self.membership_log_id.map(LogId::from),
                (&self.membership).try_into()?,
            ),
        })
    }
}

impl From<Vote> for StoredVote {
    fn from(vote: Vote) -> Self {
        Self {
            term: vote.leader_id.term,
            candidate: vote.leader_id.node_id,
            is_committed: vote.committed,
        }
    }
}

impl From<StoredVote> for Vote {
    fn from(vote: StoredVote) -> Self {
        Self {
            leader_id: LeaderId {
                term: vote.term,
                node_id: vote.candidate,
            },
            committed: vote.is_committed,
        }
    }
}

impl From<LogId> for StoredLogId {
    fn from(id: LogId) -> Self {
        Self {
            term: id.leader_id.term,
            leader: id.leader_id.node_id,
            index: id.index,
        }
    }
}

impl From<StoredLogId> for LogId {
    fn from(id: StoredLogId) -> Self {
        Self::new(
            LeaderId {
                term: id.term,
                node_id: id.leader,
            },
            id.index,
        )
    }
}

impl From<&Membership> for StoredMembership {
    fn from(membership: &Membership) -> Self {
        let nodes = membership.nodes();
        Self {
            voters: membership.get_joint_config().clone(),
            addresses: nodes.map(|(id, node)| (*id, node.addr.clone())).collect(),
        }
    }
}

impl TryFrom<&StoredMembership> for Membership {
    type Error = io::Error;

    fn try_from(stored: &StoredMembership) -> io::Result<Self> {
        let addresses = stored.addresses.iter();
        let nodes =
            BTreeMap::from_iter(addresses.map(|(id, address)| (*id, BasicNode::new(address))));
        Self::new(stored.voters.clone(), nodes).map_err(io::Error::other)
    }
}

impl From<&Entry> for StoredEntry {
    fn from(entry: &Entry) -> Self {
        let payload = match &entry.payload {
            EntryPayload::Blank => StoredPayload::Blank,
            EntryPayload::Normal(decision) => StoredPayload::Decision(decision.clone()),
            EntryPayload::Membership(membership) => StoredPayload::Membership(membership.into()),
        };
        Self {
            id: entry.log_id.into(),
            payload,
        }
    }
}

impl StoredEntry {
    pub fn into_entry(self) -> io::Result<Entry> {
        let payload = match self.payload {
            StoredPayload::Blank => EntryPayload::Blank,
            StoredPayload::Decision(decision) => EntryPayload::Normal(decision),
            StoredPayload::Membership(stored) => EntryPayload::Membership((&stored).try_into()?),
        };
        Ok(Entry {
            log_id: self.id.into(),
            payload,
        })
    }
}
