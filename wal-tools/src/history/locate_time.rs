//! These methods choose the record at which each shard stops when the recovery target is a time.

use ruvio::log::Position;

use super::branch_times::BranchAt;
use super::chain::LogChain;
use super::migrations::align_with_migrations;
use super::open::StoredHistory;
use super::point::{RecoveryPoint, Time};
use super::seek::position_after;
use super::time_scan::{Candidate, Successor, clock_passes};
use crate::error::{Error, Result};

impl StoredHistory {
    /// Returns the chain that covers `time`, and each shard's position then. Chains overlap after a
    /// restore, and the one that was in use at that time is chosen.
    pub(super) fn locate_time(&self, time: Time) -> Result<Option<(&LogChain, Vec<Position>)>> {
        let mut covering = Vec::<BranchAt>::new();
        for (index, chain) in self.chains().iter().enumerate() {
            let generation = chain.manifest.generation();
            let is_covered = |it: &BranchAt| it.chain.manifest.generation() == generation;
            if covering.iter().any(is_covered)
                || !covering.is_empty() && time < chain.generation_start()
            {
                continue;
            }
            let chosen = self.shards().map(|shard| self.choose(index, shard, time));
            let Some(chosen) = chosen.collect::<Result<Option<Vec<_>>>>()? else {
                continue;
            };
            let next_record = chosen.iter().filter_map(|it| it.next.time()).min();
            let positions = chosen.into_iter().enumerate();
            let positions = positions.map(|(shard, chosen)| self.position_of(chain, shard, chosen));
            let positions = positions.collect::<Result<Vec<_>>>()?;
            if self.covers_time(chain, &positions, time)? {
                covering.push(BranchAt::new(chain, positions, next_record, time));
            }
        }
        let Some(mut branch) = self.branch_in_use(covering, time)? else {
            return Ok(None);
        };
        self.leave_out_running_flush(branch.chain, &mut branch.positions)?;
        align_with_migrations(self, branch.chain, &mut branch.positions, None)?;
        Ok(Some((branch.chain, branch.positions)))
    }

    /// Returns a shard's last record that is timed at or before `time`, if the chain covers that
    /// time.
    fn choose(&self, chain_index: usize, shard: usize, time: Time) -> Result<Option<Candidate>> {
        let chain = &self.chains()[chain_index];
        let mut candidates = self.all_candidates(chain, shard, time)?;
        let is_unobserved = |candidate: &Candidate| match candidate.next {
            _ if time.0 <= chain.seen_until_micros => false,
            Successor::End => time > candidate.record.time,
            // A record from the future does not show that nothing was written until `time`.
            Successor::AfterClockBreak(next) => time <= self.now && self.now < next,
            Successor::Continuous(_) | Successor::Damage(..) => false,
        };
        if candidates.all.last().is_some_and(is_unobserved) {
            candidates.all.retain(Candidate::ran);
        }
        let Some(chosen) = candidates.last() else {
            return Ok(None);
        };
        let mut ran = clock_passes(chain, shard, &candidates);
        let generation = chain.manifest.generation();
        for later in &self.chains()[chain_index + 1..] {
            if later.manifest.generation() == generation {
                let mut more = self.all_candidates(later, shard, time)?;
                more.all
                    .retain(|candidate| candidate.record.sequence >= candidates.end);
                ran.extend(clock_passes(later, shard, &more));
            }
        }
        self.check_unambiguous(time, &ran)?;
        if let [other] = ran[..]
            && !chosen.ran()
        {
            tracing::warn!(
                "the clock was set, and it also showed {time} after {other}. To stop there, use --to"
            );
        }
        Ok(Some(chosen.clone()))
    }

    /// Fails if the clock ran through `time` more than once. `ran` has the records after which it
    /// did.
    pub fn check_unambiguous(&self, time: Time, ran: &[RecoveryPoint]) -> Result {
        if ran.len() < 2 {
            return Ok(());
        }
        let points = Vec::from_iter(ran.iter().map(RecoveryPoint::to_string)).join(" and after ");
        let reason = format!(
            "has more than one moment {time}, because the clock was set back: after {points}. \
             Give one of these cursors in place of the time"
        );
        Err(Error::refusing(self.root(), reason))
    }

    pub(super) fn position_of(
        &self,
        chain: &LogChain,
        shard: usize,
        chosen: Candidate,
    ) -> Result<Position> {
        let sequence = chosen.record.sequence;
        match chosen.next {
            Successor::Damage(damage, _) => return Err(damage.into()),
            Successor::End => self.check_strays(shard, sequence)?,
            Successor::Continuous(_) | Successor::AfterClockBreak(_) => {}
        }
        let position = position_after(self.log(chain, shard), sequence)?;
        let gone = || Error::refusing(self.root(), "has changed while it was read. Try again");
        position.ok_or_else(gone)
    }

    /// Returns whether the chain reaches back to `time`. Fails if a restore has cut that time out
    /// of the chain.
    fn covers_time(&self, chain: &LogChain, positions: &[Position], time: Time) -> Result<bool> {
        // A generation's number can be ahead of the clock, so a record in that generation also
        // shows that the generation had begun.
        let sequences = || positions.iter().map(|position| position.point.sequence);
        let has_begun = |start: Time| {
            let mut generations = chain.manifest.generations.iter();
            time >= start
                || generations.any(|generation| {
                    generation.number.saturating_mul(1000) >= start.0
                        && sequences()
                            .zip(&generation.forks)
                            .any(|(at, fork)| at > *fork)
                })
        };
        if !has_begun(chain.beginning()) {
            return Ok(false);
        }
        if chain
            .seen_earlier
            .iter()
            .any(|period| period.contains(&time.0))
        {
            return Ok(true);
        }
        let mut refusal = None;
        for (shard, position) in positions.iter().enumerate() {
            let resumed = chain.resumed_after(shard, position.point.sequence);
            let Some(resumed) = resumed.filter(|resumed| !has_begun(*resumed)) else {
                continue;
            };
            if position.point.sequence == chain.manifest.shards[shard].retained_after {
                return Ok(false);
            }
            if time.0 > position.time_micros {
                let cut = chain.recovery_point(shard, *position);
                refusal.get_or_insert(format!(
                    "does not cover {time}: its history was cut at {cut}, and resumed at {resumed}"
                ));
            }
        }
        refusal.map_or(Ok(true), |reason| Err(Error::refusing(self.root(), reason)))
    }
}
