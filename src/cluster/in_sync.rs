//! The in-sync set names the members of a group whose disks count toward commits and failovers.
//!
//! Coordinators store these types as JSON, so the names that serde uses must not change.

use std::collections::BTreeSet;
use std::fmt;

use serde::{Deserialize, Serialize};

/// A member's id stands for one disk that has kept all that it confirmed. Coordinators give a member
/// a new id when its disk has gone back in time, so that it counts as a newcomer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct MemberId(pub u64);

impl fmt::Display for MemberId {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{:016x}", self.0)
    }
}

/// Every committed record is on the disks of `copies` members of the in-sync set. A set with fewer
/// members than that commits nothing, and its members hold all that was committed earlier.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct InSyncSet {
    /// This rises by one with each change.
    pub version: u64,
    pub members: BTreeSet<MemberId>,
    /// The size of a commit quorum, which includes the primary.
    pub copies: usize,
}

impl InSyncSet {
    /// Returns how many members a failover must hear from. Any set of that size shares a member with
    /// every commit quorum.
    pub fn failover_quorum(&self) -> usize {
        (self.members.len() + 1).saturating_sub(self.copies).max(1)
    }

    /// Returns the highest value that enough replicas have reached to form a commit quorum with
    /// `primary`. Returns `None` if too few replicas have a value.
    pub fn reached_by_quorum(
        &self,
        primary: MemberId,
        value_of: impl Fn(MemberId) -> Option<u64>,
    ) -> Option<u64> {
        let needed = self.copies.saturating_sub(1);
        if needed == 0 {
            return Some(u64::MAX);
        }
        let replicas = self.members.iter().filter(|member| **member != primary);
        let values = replicas.filter_map(|member| value_of(*member));
        let is_reached =
            |value: &u64| values.clone().filter(|other| other >= value).count() >= needed;
        values.clone().filter(is_reached).max()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn set(size: u64, copies: usize) -> InSyncSet {
        InSyncSet {
            version: 1,
            members: (0..size).map(MemberId).collect(),
            copies,
        }
    }

    #[test]
    fn only_replicas_in_the_set_count_toward_a_quorum() {
        let value_of = |MemberId(id)| [Some(99), Some(5), Some(7), None, Some(50)][id as usize];
        let reached = |size, copies| set(size, copies).reached_by_quorum(MemberId(0), value_of);
        assert_eq!(reached(1, 1), Some(u64::MAX));
        assert_eq!(reached(1, 2), None);
        assert_eq!(reached(4, 2), Some(7));
        assert_eq!(reached(4, 3), Some(5));
        assert_eq!(reached(4, 4), None);
    }

    #[test]
    fn the_failover_quorum_is_the_smallest_that_overlaps_every_commit_quorum() {
        for size in 1..=7 {
            for copies in 1..=size {
                assert_eq!(
                    set(size as u64, copies).failover_quorum() + copies,
                    size + 1
                );
            }
        }
        assert_eq!(set(1, 2).failover_quorum(), 1);
    }
}
