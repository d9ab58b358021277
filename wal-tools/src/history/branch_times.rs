//! Several branches can cover one time, as when a restore was tried and swapped back. A branch's
//! records, and the runs that found its server running, tell when it was the one in use.

use ruvio::log::Position;

use super::chain::LogChain;
use super::open::StoredHistory;
use super::point::Time;
use crate::error::{Error, Result};

/// This is a branch at the time that is asked for.
pub struct BranchAt<'a> {
    pub chain: &'a LogChain,
    /// Each shard's last record by then, or its end if the chain does not cover the time.
    pub positions: Vec<Position>,
    /// The last time by then at which the branch is known to have been in use.
    used_before: u64,
    /// The first such time from then on.
    used_after: u64,
}

impl<'a> BranchAt<'a> {
    /// `next_record` is the time of the first record after `positions`.
    pub fn new(
        chain: &'a LogChain,
        positions: Vec<Position>,
        next_record: Option<Time>,
        Time(time): Time,
    ) -> Self {
        let records = positions.iter().map(|it| it.time_micros);
        let periods = || chain.in_use.iter();
        let before = periods().filter(|it| it.start <= time);
        let before = before.map(|it| it.end.min(time));
        let after = periods().filter(|it| it.end >= time);
        let after = after.map(|it| it.start.max(time));
        Self {
            used_before: (records.filter(|it| *it <= time).chain(before).max()).unwrap_or(0),
            used_after: (after.chain(next_record.map(|it| it.0)).min()).unwrap_or(u64::MAX),
            chain,
            positions,
        }
    }

    /// Returns whether `other` has other data, and was in use at some time between the uses of this
    /// branch that enclose the time. Its uses up to `since` do not count.
    fn is_interrupted_by(&self, other: &Self, since: u64) -> bool {
        let mut pairs = self.positions.iter().zip(&other.positions);
        pairs.any(|(ours, theirs)| ours.point != theirs.point)
            && self.chain.manifest.generation() != other.chain.manifest.generation()
            && (other.used_before > self.used_before.max(since)
                || other.used_after < self.used_after)
    }
}

impl StoredHistory {
    /// Returns the one among the `covering` branches that was in use at `time`. Fails if the backup
    /// cannot tell.
    pub(super) fn branch_in_use<'a>(
        &'a self,
        mut covering: Vec<BranchAt<'a>>,
        time: Time,
    ) -> Result<Option<BranchAt<'a>>> {
        // A branch whose files are missing was in use all the same.
        let listed = self.catalog_fault.iter().flat_map(|it| &it.listed.chains);
        let others = self.chains().iter().chain(listed).filter(|chain| {
            let generation = chain.manifest.generation();
            let covers = |it: &BranchAt| it.chain.manifest.generation() == generation;
            chain.generation_start() <= time && !covering.iter().any(covers)
        });
        let others =
            Vec::from_iter(others.map(|it| BranchAt::new(it, it.ends.clone(), None, time)));
        let is_certain = |branch: &BranchAt| {
            let since = branch.chain.generation_start().0.min(time.0);
            branch.used_before == time.0
                || !covering.iter().any(|it| branch.is_interrupted_by(it, 0))
                    && !others.iter().any(|it| branch.is_interrupted_by(it, since))
        };
        if let Some(index) = covering.iter().position(is_certain) {
            return Ok(Some(covering.swap_remove(index)));
        }
        if covering.is_empty() {
            return Ok(None);
        }
        let last_record = |branch: &BranchAt| {
            let positions = branch.positions.iter().enumerate();
            let (shard, position) = positions.max_by_key(|(_, it)| it.time_micros)?;
            let point = branch.chain.recovery_point(shard, *position);
            Some(format!(
                "{point} on the branch {}",
                branch.chain.manifest.generation()
            ))
        };
        let points = Vec::from_iter(covering.iter().filter_map(last_record)).join(", or ");
        let reason = format!(
            "cannot tell which branch was in use at {time}, which lies close to a swap of data \
             directories. Give another time, or a cursor in its place: {points}"
        );
        Err(Error::refusing(self.root(), reason))
    }
}
