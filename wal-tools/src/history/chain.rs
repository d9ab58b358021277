//! A log chain is a part of a history that can be replayed without a gap.

use std::ops::Range;

use ruvio::log::{Generation, Manifest, Position, ShardFiles};
use ruvio::record::Cursor;
use serde::{Deserialize, Serialize};

use super::point::{RecoveryPoint, RestorableRange, Time};

/// A log chain is a base and an unbroken log after it, for every shard. A gap in the log, or a new
/// branch, starts the next chain.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct LogChain {
    pub manifest: Manifest,
    /// Where each shard's log ends. This is empty for a data directory, whose manifest does not
    /// say.
    pub ends: Vec<Position>,
    /// The chain holds every record that was written before this time.
    pub seen_until_micros: u64,
    /// For each earlier generation that the chain has gone on from, the times at which that
    /// generation is known to have had no other records than the chain's.
    pub seen_earlier: Vec<Range<u64>>,
    /// The periods, each from one run to a later one, in which every run found the branch's server
    /// running. They include both of their ends.
    pub in_use: Vec<Range<u64>>,
    /// For each shard whose base comes after records that the backup never got, the last record
    /// before those. An entry that names a shard's end says that damage hid the records after it.
    pub gaps: Vec<(usize, u64)>,
}

impl LogChain {
    pub fn new(manifest: Manifest, ends: Vec<Position>) -> Self {
        Self {
            manifest,
            ends,
            seen_until_micros: 0,
            seen_earlier: Vec::new(),
            in_use: Vec::new(),
            gaps: Vec::new(),
        }
    }

    /// Returns whether every shard's log goes as far as `ends`.
    pub fn reaches(&self, ends: &[Position]) -> bool {
        let mut pairs = self.ends.iter().zip(ends);
        pairs.all(|(ours, theirs)| ours.point.sequence >= theirs.point.sequence)
    }

    /// Returns the last time at which a run found the branch's server running, or else 0.
    pub fn last_use_micros(&self) -> u64 {
        self.in_use.last().map_or(0, |period| period.end)
    }

    /// Returns whether the source had records after the shard's end that could not be copied.
    pub fn is_truncated(&self, shard: usize) -> bool {
        let end = self.ends.get(shard);
        end.is_some_and(|end| self.gaps.contains(&(shard, end.point.sequence)))
    }

    /// Returns whether `is_truncated` holds, and none of `chains` gets any further in that log.
    pub fn lacks_latest(&self, chains: &[Self], shard: usize) -> bool {
        let goes_further = |other: &Self| {
            let shared = self.manifest.shared_with(&other.manifest, shard);
            let end = self.ends[shard].point.sequence;
            shared >= Some(end) && other.ends[shard].point.sequence > end
        };
        self.is_truncated(shard) && !chains.iter().any(goes_further)
    }

    /// Returns the last record that this chain holds of the history of `other`.
    fn last_held_of(&self, other: &Self, shard: usize) -> Option<u64> {
        let shared = self.manifest.shared_with(&other.manifest, shard)?;
        let last = shared.min(self.ends[shard].point.sequence);
        Some(last).filter(|last| *last >= self.manifest.shards[shard].retained_after)
    }

    /// Returns whether this chain can be restored to every record that `other` can.
    pub fn contains(&self, other: &Self) -> bool {
        let start = |chain: &Self, shard: usize| chain.manifest.shards[shard].retained_after;
        self.manifest
            .kept_of(other.manifest.generation(), 0)
            .is_some()
            && other.ends.iter().enumerate().all(|(shard, end)| {
                start(self, shard) <= start(other, shard)
                    && self.last_held_of(other, shard) >= Some(end.point.sequence)
            })
    }

    /// Returns how far the chains that start before this one hold a shard's log towards its base.
    pub fn held_before<'a>(
        &self,
        chains: impl IntoIterator<Item = &'a Self>,
        shard: usize,
    ) -> Option<u64> {
        let start = self.manifest.shards[shard].retained_after;
        let chains = chains.into_iter();
        let earlier = chains.filter(|it| it.manifest.shards[shard].retained_after < start);
        let held = earlier.filter_map(|it| it.last_held_of(self, shard)).max();
        held.map(|held| held.min(start))
    }

    /// Returns the gaps between `chains` and this chain's bases, as `gaps` holds them.
    pub fn find_gaps<'a>(
        &self,
        chains: impl IntoIterator<Item = &'a Self> + Clone,
    ) -> Vec<(usize, u64)> {
        let gap = |(shard, files): (usize, &ShardFiles)| {
            // A change in the number of shards uses up a number that no record has.
            let base = files.oldest().point;
            let last_needed = base.sequence.saturating_sub((base.checksum == 0).into());
            let held = self.held_before(chains.clone(), shard)?;
            (held < last_needed).then_some((shard, held))
        };
        self.manifest
            .shards
            .iter()
            .enumerate()
            .filter_map(gap)
            .collect()
    }

    /// Takes the generations of a source that continues this chain.
    pub fn take_generations(&mut self, generations: &[Generation]) {
        let is_new = |last: &Generation| last.number != self.manifest.generation();
        if generations.last().is_some_and(is_new) {
            self.seen_earlier
                .push(self.generation_start().0..self.seen_until_micros + 1);
        } else if generations.len() <= self.manifest.generations.len() {
            return;
        }
        self.manifest.generations = generations.into();
    }

    /// Returns the time at which the chain's last generation began.
    pub fn generation_start(&self) -> Time {
        Time(self.manifest.generation().saturating_mul(1000))
    }

    pub fn cursor(&self, shard: usize, sequence: u64) -> Cursor {
        Cursor {
            generation: Some(self.manifest.generation_of(shard, sequence)),
            shard,
            sequence,
        }
    }

    /// Returns the cursor and the time of a position. Position 0 has no record, and gets the time
    /// at which the history began.
    pub fn recovery_point(&self, shard: usize, position: Position) -> RecoveryPoint {
        let time = match position.point.sequence {
            0 => self.beginning(),
            _ => Time(position.time_micros),
        };
        RecoveryPoint {
            cursor: self.cursor(shard, position.point.sequence),
            time,
        }
    }

    /// Returns the time at which the history began.
    pub fn beginning(&self) -> Time {
        Time(self.manifest.generations[0].number.saturating_mul(1000))
    }

    pub fn restorable_range(&self, shard: usize, end: Position) -> RestorableRange {
        let mut to = self.recovery_point(shard, end);
        let mut from = self.start(shard);
        // The start may be timed by a clock that was ahead. The later positions are covered anyway.
        let snapshots = self.manifest.shards[shard].snapshots.iter();
        let later = snapshots.map(|base| base.position).chain([end]);
        let times = later
            .filter(|later| later.point.sequence > from.cursor.sequence)
            .map(|later| Time(later.time_micros));
        if from.time.0 > self.seen_until_micros {
            from.time = times.fold(from.time, Time::min);
        }
        to.time = to.time.max(Time(self.seen_until_micros));
        to.time = to.time.max(from.time);
        RestorableRange { from, to }
    }

    fn start(&self, shard: usize) -> RecoveryPoint {
        let mut start = self.recovery_point(shard, self.manifest.shards[shard].oldest());
        let resumed = self.resumed_after(shard, start.cursor.sequence);
        start.time = resumed.map_or(start.time, |resumed| resumed.max(start.time));
        start
    }

    /// Returns the start time of the last generation that forks at record `sequence`. Between that
    /// record and that time, the parent generation may have had writes that this chain does not
    /// hold.
    pub fn resumed_after(&self, shard: usize, sequence: u64) -> Option<Time> {
        let mut children = self.manifest.generations[1..].iter();
        let child = children.rfind(|child| child.forks[shard] == sequence)?;
        Some(Time(child.number.saturating_mul(1000)))
    }
}
