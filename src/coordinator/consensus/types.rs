//! This module names the types that openraft is used with.

use std::collections::BTreeMap;

use openraft::BasicNode;
use openraft::type_config::alias;
use serde::{Deserialize, Serialize};

use crate::coordinator::cluster_state::ClusterState;
use crate::coordinator::decision::Decision;
use crate::coordinator::group::Groups;

openraft::declare_raft_types!(
    /// These are the types that openraft is used with. The response to a decision says whether the
    /// decision has taken effect.
    pub RaftTypes:
        D = Decision,
        R = bool,
        NodeId = u64,
        Node = BasicNode,
        LeaderId = LeaderId,
);

/// Leaders are ordered by term and then by id, so a term can have several in turn. Stored votes and
/// log ids rely on this order, which is not that of the Raft paper.
pub type LeaderId = openraft::impls::leader_id_adv::LeaderId<u64, u64>;
/// A vote names a candidate, and is committed once a majority has granted it.
pub type Vote = alias::VoteOf<RaftTypes>;
/// A log id is the index of an entry, with the leader that has written it.
pub type LogId = alias::LogIdOf<RaftTypes>;
/// An entry of the log holds a decision, a membership or nothing.
pub type Entry = alias::EntryOf<RaftTypes>;
/// A membership lists the coordinators, and says which of them vote.
pub type Membership = alias::MembershipOf<RaftTypes>;
/// This says which entry was applied last, and which membership was in force then.
pub type SnapshotMeta = alias::SnapshotMetaOf<RaftTypes>;
/// A Raft snapshot is the agreed state as of one log entry.
pub type Snapshot = alias::SnapshotOf<RaftTypes, Agreed>;
/// This map holds the address of each of some coordinators, by its id.
pub type Addresses = BTreeMap<u64, String>;

/// The agreed state of all groups and of the cluster, which is Raft's state machine.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Agreed {
    pub groups: Groups,
    pub cluster: Option<ClusterState>,
}

pub fn voter_addresses(membership: &Membership) -> Addresses {
    let address = |id| Some((id, membership.get_node(&id)?.addr.clone()));
    membership.voter_ids().filter_map(address).collect()
}
