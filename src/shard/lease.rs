//! The primary's lease: its right to take writes, which a majority of coordinators must renew.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Mutex, MutexGuard};

use crate::commands::Grant;

#[derive(Default)]
pub struct Lease {
    /// By coordinator.
    grants: Mutex<BTreeMap<u64, Grant>>,
    until_ms: AtomicU64,
}

impl Lease {
    fn grants(&self) -> MutexGuard<'_, BTreeMap<u64, Grant>> {
        self.grants.lock().expect("no holder panics")
    }

    #[inline]
    pub fn remaining_ms(&self, now_ms: u64) -> u64 {
        self.until_ms.load(Relaxed).saturating_sub(now_ms)
    }

    pub fn take(&self, grant: &Grant, now_ms: u64) {
        let mut grants = self.grants();
        grants.insert(grant.coordinator, grant.clone());
        grants.retain(|_, grant| grant.until_ms > now_ms);
        // While one is being added or removed they disagree, and the larger majority counts.
        let voters = grants.values().map(|grant| grant.voters).max();
        let mut ends = Vec::from_iter(grants.values().map(|grant| grant.until_ms));
        ends.sort_unstable();
        let until_ms = ends.into_iter().nth_back(voters.unwrap_or(0) / 2);
        self.until_ms.store(until_ms.unwrap_or(0), Relaxed);
    }

    pub fn give_up(&self) {
        let mut grants = self.grants();
        grants.clear();
        self.until_ms.store(0, Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_lasts_as_long_as_a_majority_has_granted_it() {
        let lease = Lease::default();
        for (coordinator, voters, until_ms, remaining_ms) in [
            (1, 3, 900, 0),
            (1, 3, 950, 0),
            (2, 3, 500, 400),
            (3, 3, 700, 600),
            (3, 5, 800, 400),
        ] {
            let grant = Grant {
                coordinator,
                voters,
                epoch: 1,
                run_id: String::new(),
                until_ms,
            };
            lease.take(&grant, 100);
            assert_eq!(lease.remaining_ms(100), remaining_ms);
        }
    }
}
