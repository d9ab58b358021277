//! When the recovery target is one shard's record, these methods choose where the other shards
//! stop. They go by record times, and allow for a clock that was set back or ahead.

use ruvio::log::Position;

use super::chain::LogChain;
use super::migrations::align_with_migrations;
use super::open::StoredHistory;
use super::point::Time;
use super::time_scan::{BackwardStep, Candidate, RecordTime, Successor, backward_steps};
use crate::error::Result;

impl StoredHistory {
    /// Returns where all shards stood at the `moment` at which shard `named` stood at `position`.
    /// `is_before_next` tells that the target is the state just before that shard's next record.
    pub(super) fn align_shards(
        &self,
        chain: &LogChain,
        named: usize,
        position: Position,
        moment: Time,
        is_before_next: bool,
    ) -> Result<Option<Vec<Position>>> {
        if self.shards().len() == 1 {
            return Ok(Some(vec![position]));
        }
        let steps = backward_steps(self.log(chain, named))?;
        // A moment just before the next record comes after a step back to that record.
        let next = position.point.sequence + 1;
        let is_earlier = |step: &BackwardStep| step.sequence < next + u64::from(step.to > moment);
        let (earlier, later) =
            steps.split_at(steps.iter().take_while(|step| is_earlier(step)).count());
        let mut positions = Vec::new();
        for shard in self.shards() {
            if shard == named {
                positions.push(position);
                continue;
            }
            let mut chosen = self.choose_aligned(chain, shard, moment, later)?;
            // A shard that wrote nothing while the clock was wrong has no record near the moment.
            // That shard stops where the clock went wrong, or where the clock was corrected.
            if let Some(step) = later.first()
                && moment > self.now
                && chosen
                    .as_ref()
                    .is_some_and(|candidate| matches!(candidate.next, Successor::End))
            {
                let before = Time(step.to.0.saturating_sub(1));
                chosen = self.choose_aligned(chain, shard, before, &later[1..])?;
            } else if let Some(step) = earlier.last()
                && step.from > moment
                && chosen
                    .as_ref()
                    .is_none_or(|candidate| candidate.record.sequence == 0)
            {
                chosen = self
                    .before_same_step(chain, shard, *step, later)?
                    .or(chosen);
            }
            let Some(chosen) = chosen else {
                return Ok(None);
            };
            positions.push(self.position_of(chain, shard, chosen)?);
        }
        self.align_flushes_with_shard(chain, &mut positions, named, is_before_next)?;
        align_with_migrations(self, chain, &mut positions, Some(named))?;
        Ok(Some(positions))
    }

    /// Returns where a shard stood when the clock took the backward `step` that another shard's log
    /// shows.
    fn before_same_step(
        &self,
        chain: &LogChain,
        shard: usize,
        step: BackwardStep,
        later: &[BackwardStep],
    ) -> Result<Option<Candidate>> {
        // The time between two records makes a step seem shorter than it was.
        let len = |step: &BackwardStep| step.from.0 - step.to.0;
        let own_steps = backward_steps(self.log(chain, shard))?;
        match own_steps
            .iter()
            .find(|own| own.to < step.from && 2 * len(own) >= len(&step))
        {
            Some(own) => Ok(Some(Candidate {
                record: RecordTime {
                    sequence: own.sequence - 1,
                    time: own.from,
                },
                next: Successor::AfterClockBreak(own.to),
            })),
            None if step.from <= self.now => self.choose_aligned(chain, shard, step.from, later),
            None => Ok(None),
        }
    }

    /// Chooses a shard's record for `moment`. A cursor is how users resolve an ambiguous time, so
    /// an ambiguous moment is never refused here. If the cursor's shard passes the moment again
    /// after its `later` backward steps, the other shards are taken to pass the moment as often.
    fn choose_aligned(
        &self,
        chain: &LogChain,
        shard: usize,
        moment: Time,
        later: &[BackwardStep],
    ) -> Result<Option<Candidate>> {
        let candidates = self.all_candidates(chain, shard, moment)?;
        let mut passes = Vec::from_iter(
            candidates
                .all
                .iter()
                .chain(&candidates.before_backward_steps),
        );
        passes.sort_by_key(|candidate| candidate.record.sequence);
        let chosen = match later.iter().filter(|step| step.to < moment).count() {
            0 => candidates.last(),
            repeats => passes.into_iter().rev().take(repeats + 1).next_back(),
        };
        let is_covered = |candidate: &&Candidate| {
            let base = &chain.manifest.shards[shard];
            let resumed = chain.resumed_after(shard, base.retained_after);
            candidate.record.sequence > base.retained_after
                || resumed.is_none_or(|resumed| resumed <= moment || resumed > self.now)
        };
        Ok(chosen.filter(is_covered).cloned())
    }
}
