//! Chooses the record at which each shard stops, for a time or for another shard's record.

use super::catalog::Span;
use super::owners::complete_moves;
use super::place::position_after;
use super::stored::Stored;
use super::timeline::{Candidate, Candidates, Next, Stamp, StepBack, steps_back};
use super::{Error, Place, Result, Time};
use ruvio::log::Position;

impl Stored {
    /// Spans overlap after a restore. The older one has what was really there at the time.
    pub(super) fn locate_time(&self, time: Time) -> Result<Option<(&Span, Vec<Position>)>> {
        for (index, span) in self.spans().iter().enumerate() {
            let chosen = self.shards().map(|shard| self.choose(index, shard, time));
            let Some(chosen) = chosen.collect::<Result<Option<Vec<_>>>>()? else {
                continue;
            };
            let positions = chosen.into_iter().enumerate();
            let positions = positions.map(|(shard, it)| self.position_of(span, shard, it));
            let mut positions = positions.collect::<Result<Vec<_>>>()?;
            if self.was_seen(span, &positions, time)? {
                complete_moves(self, span, &mut positions, None)?;
                return Ok(Some((span, positions)));
            }
        }
        Ok(None)
    }

    /// The last record of a shard that is timed at or before `time`, if the span covers that.
    fn choose(&self, span_index: usize, shard: usize, time: Time) -> Result<Option<Candidate>> {
        let span = &self.spans()[span_index];
        let mut candidates = self.all_candidates(span, shard, time)?;
        let is_unseen = |candidate: &Candidate| match candidate.next {
            _ if time.0 <= span.seen_until_micros => false,
            Next::End => time > candidate.record.time,
            // A record from the future does not show that nothing was written until `time`.
            Next::Skipped(next) => time <= self.now && self.now < next,
            Next::Ran(_) | Next::Damage(..) => false,
        };
        if candidates.all.last().is_some_and(is_unseen) {
            candidates.all.retain(Candidate::ran);
        }
        let Some(chosen) = candidates.last() else {
            return Ok(None);
        };
        let mut ran = places_that_ran(span, shard, &candidates);
        let generation = span.manifest.generation();
        for later in &self.spans()[span_index + 1..] {
            if later.manifest.generation() == generation {
                let mut more = self.all_candidates(later, shard, time)?;
                more.all.retain(|it| it.record.sequence >= candidates.end);
                ran.extend(places_that_ran(later, shard, &more));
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

    /// `ran` has the records after which the clock ran through `time`.
    pub(super) fn check_unambiguous(&self, time: Time, ran: &[Place]) -> Result {
        if ran.len() < 2 {
            return Ok(());
        }
        let places = Vec::from_iter(ran.iter().map(Place::to_string)).join(" and after ");
        let reason = format!(
            "has more than one moment {time}, because the clock was set back: after {places}. \
             Give one of these cursors in place of the time"
        );
        Err(Error::refusing(self.root(), reason))
    }

    fn position_of(&self, span: &Span, shard: usize, chosen: Candidate) -> Result<Position> {
        let sequence = chosen.record.sequence;
        match chosen.next {
            Next::Damage(damage, _) => return Err(damage.into()),
            Next::End => self.check_strays(shard, sequence)?,
            Next::Ran(_) | Next::Skipped(_) => {}
        }
        let position = position_after(self.log(span, shard), sequence)?;
        let gone = || Error::refusing(self.root(), "has changed while it was read. Try again");
        position.ok_or_else(gone)
    }

    /// Says whether the span reaches back to `time`, and fails if a restore has cut that out of it.
    fn was_seen(&self, span: &Span, positions: &[Position], time: Time) -> Result<bool> {
        // A generation's number can be ahead of the clock, so a record of its own also shows that
        // it had begun.
        let sequences = || positions.iter().map(|position| position.point.sequence);
        let has_begun = |start: Time| {
            let mut generations = span.manifest.generations.iter();
            time >= start
                || generations.any(|generation| {
                    generation.number.saturating_mul(1000) >= start.0
                        && sequences()
                            .zip(&generation.forks)
                            .any(|(at, fork)| at > *fork)
                })
        };
        if !has_begun(span.beginning()) {
            return Ok(false);
        }
        let mut refusal = None;
        for (shard, position) in positions.iter().enumerate() {
            let resumed = span.resumed_after(shard, position.point.sequence);
            let Some(resumed) = resumed.filter(|resumed| !has_begun(*resumed)) else {
                continue;
            };
            if position.point.sequence == span.manifest.shards[shard].retained_after {
                return Ok(false);
            }
            if time.0 > position.time_micros {
                let cut = span.place(shard, *position);
                refusal.get_or_insert(format!(
                    "does not cover {time}: its history was cut at {cut}, and resumed at {resumed}"
                ));
            }
        }
        refusal.map_or(Ok(true), |reason| Err(Error::refusing(self.root(), reason)))
    }

    /// Where all shards stood at the `moment` at which shard `named` stood at `position`.
    pub(super) fn positions_beside(
        &self,
        span: &Span,
        named: usize,
        position: Position,
        moment: Time,
    ) -> Result<Option<Vec<Position>>> {
        if self.shards().len() == 1 {
            return Ok(Some(vec![position]));
        }
        let steps = steps_back(self.log(span, named))?;
        // A moment just before the next record comes after a step back to that record.
        let next = position.point.sequence + 1;
        let is_earlier = |step: &StepBack| step.sequence < next + u64::from(step.to > moment);
        let (earlier, later) = steps.split_at(steps.iter().take_while(|it| is_earlier(it)).count());
        let mut positions = Vec::new();
        for shard in self.shards() {
            if shard == named {
                positions.push(position);
                continue;
            }
            let mut chosen = self.choose_beside(span, shard, moment, later)?;
            // A shard that wrote nothing while the clock was wrong does not have the moment. It
            // stops where the clock went wrong, or where it was put right.
            if let Some(step) = later.first()
                && moment > self.now
                && chosen
                    .as_ref()
                    .is_some_and(|it| matches!(it.next, Next::End))
            {
                let before = Time(step.to.0.saturating_sub(1));
                chosen = self.choose_beside(span, shard, before, &later[1..])?;
            } else if let Some(step) = earlier.last()
                && step.from > moment
                && chosen.as_ref().is_none_or(|it| it.record.sequence == 0)
            {
                chosen = self.before_same_step(span, shard, *step, later)?.or(chosen);
            }
            let Some(chosen) = chosen else {
                return Ok(None);
            };
            positions.push(self.position_of(span, shard, chosen)?);
        }
        complete_moves(self, span, &mut positions, Some(named))?;
        Ok(Some(positions))
    }

    /// Where a shard stood when the clock took the `step` back that another shard's log shows.
    fn before_same_step(
        &self,
        span: &Span,
        shard: usize,
        step: StepBack,
        later: &[StepBack],
    ) -> Result<Option<Candidate>> {
        // The time between two records makes a step seem shorter than it was.
        let len = |step: &StepBack| step.from.0 - step.to.0;
        let own_steps = steps_back(self.log(span, shard))?;
        match own_steps
            .iter()
            .find(|own| own.to < step.from && 2 * len(own) >= len(&step))
        {
            Some(own) => Ok(Some(Candidate {
                record: Stamp {
                    sequence: own.sequence - 1,
                    time: own.from,
                },
                next: Next::Skipped(own.to),
            })),
            None if step.from <= self.now => self.choose_beside(span, shard, step.from, later),
            None => Ok(None),
        }
    }

    /// A cursor is the way out of an ambiguous time, so this never refuses. If the cursor's shard
    /// comes to the moment again after its `later` steps back, the others do so as often.
    fn choose_beside(
        &self,
        span: &Span,
        shard: usize,
        moment: Time,
        later: &[StepBack],
    ) -> Result<Option<Candidate>> {
        let candidates = self.all_candidates(span, shard, moment)?;
        let mut passes = Vec::from_iter(candidates.all.iter().chain(&candidates.before_steps_back));
        passes.sort_by_key(|candidate| candidate.record.sequence);
        let chosen = match later.iter().filter(|step| step.to < moment).count() {
            0 => candidates.last(),
            repeats => passes.into_iter().rev().take(repeats + 1).next_back(),
        };
        let is_covered = |it: &&Candidate| {
            let base = &span.manifest.shards[shard];
            let resumed = span.resumed_after(shard, base.retained_after);
            it.record.sequence > base.retained_after
                || resumed.is_none_or(|resumed| resumed <= moment || resumed > self.now)
        };
        Ok(chosen.filter(is_covered).cloned())
    }
}

/// The records after which the clock ran through the moment.
pub fn places_that_ran(span: &Span, shard: usize, candidates: &Candidates) -> Vec<Place> {
    let place = |candidate: &Candidate| Place {
        cursor: span.cursor(shard, candidate.record.sequence),
        time: candidate.record.time,
    };
    candidates.ran().map(place).collect()
}
