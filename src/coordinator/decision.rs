//! A decision is an entry of the coordinators' Raft log.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::cluster_state::ClusterState;
use super::group::{Group, Groups};

/// A decision replaces the whole state of one group, or of the cluster. It is a compare-and-swap:
/// it takes effect only if the `revision` in it is still the revision of the state that it
/// replaces.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Decision {
    /// This is the name of a group, and its new state.
    Group(String, Box<Group>),
    Cluster(Box<ClusterState>),
}

impl Decision {
    /// Returns whether the decision has taken effect.
    pub fn apply(self, groups: &mut Groups, cluster: &mut Option<ClusterState>) -> bool {
        match self {
            Self::Group(name, mut new)
                if groups.get(&name).map_or(0, |old| old.revision) == new.revision =>
            {
                new.revision += 1;
                groups.insert(name, *new);
            }
            Self::Cluster(mut new)
                if cluster.as_ref().map_or(0, |old| old.revision) == new.revision =>
            {
                new.revision += 1;
                *cluster = Some(*new);
            }
            _ => return false,
        }
        true
    }
}

impl fmt::Display for Decision {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Group(name, _) => write!(formatter, "a decision on the group {name}"),
            Self::Cluster(_) => formatter.write_str("a decision on the cluster"),
        }
    }
}

/// Serializes what coordinators store or send.
pub fn to_json(value: &impl Serialize) -> String {
    serde_json::to_string(value).expect("all keys of maps are strings or numbers")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::routing::SlotRange;

    /// An untagged enum reads less than plain JSON does, such as no map whose keys are numbers.
    #[test]
    fn a_decision_on_a_cluster_with_a_slot_history_is_read_back() {
        let mut cluster = ClusterState::default();
        let history = &mut cluster.map.history;
        history.record_arrival("b", 1, 7, SlotRange::ALL, "noon");
        let json = to_json(&Decision::Cluster(cluster.clone().into()));
        let read = serde_json::from_str(&json).unwrap();
        assert!(matches!(read, Decision::Cluster(read) if *read == cluster));
    }
}
