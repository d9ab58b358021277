//! This module reads format 1 of a coordinator's state, which had the JSON shapes of openraft 0.9.
//!
//! That version ordered votes and log ids by term and then by the coordinator's id, as `LeaderId`
//! does, so both numbers carry over unchanged. The fields `purged` and `snapshot` are not read,
//! because `machine` is never older than either.

use std::collections::{BTreeMap, BTreeSet};

use serde::Deserialize;

use super::stored::{
    FORMAT, StoredEntry, StoredLogId, StoredMembership, StoredPayload, StoredState, StoredVote,
};
use crate::coordinator::cluster_state::ClusterState;
use crate::coordinator::decision::Decision;
use crate::coordinator::group::Groups;

#[derive(Deserialize)]
struct State {
    vote: Option<Vote>,
    log: BTreeMap<u64, Entry>,
    machine: Machine,
}

#[derive(Deserialize)]
struct Vote {
    leader_id: LeaderId,
    committed: bool,
}

#[derive(Deserialize)]
struct LeaderId {
    term: u64,
    node_id: u64,
}

#[derive(Deserialize)]
struct LogId {
    leader_id: LeaderId,
    index: u64,
}

#[derive(Deserialize)]
struct Entry {
    log_id: LogId,
    payload: Payload,
}

#[derive(Deserialize)]
enum Payload {
    Blank,
    Normal(Decision),
    Membership(Membership),
}

#[derive(Deserialize)]
struct Membership {
    configs: Vec<BTreeSet<u64>>,
    nodes: BTreeMap<u64, Node>,
}

#[derive(Deserialize)]
struct Node {
    addr: String,
}

#[derive(Deserialize)]
struct Machine {
    applied: Option<LogId>,
    membership: AppliedMembership,
    groups: Groups,
    cluster: Option<ClusterState>,
}

#[derive(Deserialize)]
struct AppliedMembership {
    log_id: Option<LogId>,
    membership: Membership,
}

/// Reads a state of format 1, and returns it in the current format.
pub fn migrate(json: &str) -> serde_json::Result<StoredState> {
    let State { vote, log, machine } = serde_json::from_str(json)?;
    let applied = machine.applied.map(StoredLogId::from);
    let is_pending = |entry: &StoredEntry| applied.is_none_or(|last| entry.id.index > last.index);
    Ok(StoredState {
        format: FORMAT,
        has_caught_up: true,
        vote: vote.map(|vote| StoredVote {
            term: vote.leader_id.term,
            candidate: vote.leader_id.node_id,
            is_committed: vote.committed,
        }),
        applied,
        membership_log_id: machine.membership.log_id.map(StoredLogId::from),
        membership: machine.membership.membership.into(),
        groups: machine.groups,
        cluster: machine.cluster,
        log: log
            .into_values()
            .map(StoredEntry::from)
            .filter(is_pending)
            .collect(),
    })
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

impl From<Membership> for StoredMembership {
    fn from(membership: Membership) -> Self {
        let nodes = membership.nodes.into_iter();
        Self {
            voters: membership.configs,
            addresses: nodes.map(|(id, node)| (id, node.addr)).collect(),
        }
    }
}

impl From<Entry> for StoredEntry {
    fn from(entry: Entry) -> Self {
        let payload = match entry.payload {
            Payload::Blank => StoredPayload::Blank,
            Payload::Normal(decision) => StoredPayload::Decision(decision),
            Payload::Membership(membership) => StoredPayload::Membership(membership.into()),
        };
        Self {
            id: entry.log_id.into(),
            payload,
        }
    }
}
