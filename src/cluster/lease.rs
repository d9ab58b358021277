//! The primary's lease is its right to take writes. A majority of the coordinators must keep
//! renewing it.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Mutex, MutexGuard};

use serde::{Deserialize, Serialize};

/// A grant is one coordinator's vote for the primary's lease.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LeaseGrant {
    pub coordinator: u64,
    /// How many coordinators there are.
    pub voters: usize,
    pub epoch: u64,
    /// The server process on whose clock `until_ms` is measured.
    pub run_id: String,
    /// When the grant ends. It counts from the time of the server's report, so a grant that is
    /// delayed ends no later.
    pub until_ms: u64,
}

/// The lease combines the coordinators' grants, and lasts while a majority of them last.
#[derive(Default)]
pub struct PrimaryLease {
    /// The latest grant of each coordinator, by the coordinator's id.
    grants: Mutex<BTreeMap<u64, LeaseGrant>>,
    /// When the lease ends, on the monotonic clock. Writes read this without taking the lock.
    until_ms: AtomicU64,
}

impl PrimaryLease {
    fn grants(&self) -> MutexGuard<'_, BTreeMap<u64, LeaseGrant>> {
        self.grants.lock().expect("no holder panics")
    }

    #[inline]
    pub fn remaining_ms(&self, now_ms: u64) -> u64 {
        self.until_ms.load(Relaxed).saturating_sub(now_ms)
    }

    pub fn add_grant(&self, grant: &LeaseGrant, now_ms: u64) {
        let mut grants = self.grants();
        grants.insert(grant.coordinator, grant.clone());
        grants.retain(|_, grant| grant.until_ms > now_ms);
        // While a coordinator is being added or removed, the grants disagree on the number of
        // voters. The larger number counts.
        let voters = grants.values().map(|grant| grant.voters).max();
        let mut ends = Vec::from_iter(grants.values().map(|grant| grant.until_ms));
        ends.sort_unstable();
        let until_ms = ends.into_iter().nth_back(voters.unwrap_or(0) / 2);
        self.until_ms.store(until_ms.unwrap_or(0), Relaxed);
    }

    /// Ends the lease at once.
    pub fn release(&self) {
        let mut grants = self.grants();
        grants.clear();
        self.until_ms.store(0, Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_lease_lasts_as_long_as_a_majority_has_granted_it() {
        let lease = PrimaryLease::default();
        for (coordinator, voters, until_ms, remaining_ms) in [
            (1, 3, 900, 0),
            (1, 3, 950, 0),
            (2, 3, 500, 400),
            (3, 3, 700, 600),
            (3, 5, 800, 400),
        ] {
            let grant = LeaseGrant {
                coordinator,
                voters,
                epoch: 1,
                run_id: String::new(),
                until_ms,
            };
            lease.add_grant(&grant, 100);
            assert_eq!(lease.remaining_ms(100), remaining_ms);
        }
    }
}
