//! Turns `--since` and `--until` into records, since times can go back and sequence numbers cannot.

use super::{Dump, Reading};
use crate::catalog::Span;
use crate::moment::places_that_ran;
use crate::place::position_after;
use crate::stored::Stored;
use crate::timeline::{Candidates, Next};
use crate::{Result, Time};
use ruvio::log::Tail;

impl Dump<'_> {
    /// Moves a new reading past the records that came before `--since`.
    pub(super) fn skip_to_since(
        &self,
        stored: &Stored,
        span: &Span,
        reading: &mut Reading,
    ) -> Result {
        if self.selection.since.or(self.selection.until).is_none() {
            return Ok(());
        }
        reading.seek(stored, span)?;
        let Some(before) = self.selection.since.and_then(|it| it.0.checked_sub(1)) else {
            return Ok(());
        };
        let candidates = self.candidates(stored, span, reading, Time(before))?;
        let ran = places_that_ran(span, reading.shard, &candidates);
        if self.selection.is_replayed {
            stored.check_unambiguous(Time(before + 1), &ran)?;
        }
        // Someone who searches is shown each pass of the clock.
        let first = candidates.ran().next().filter(|_| ran.len() > 1);
        if let Some(chosen) = first.or(candidates.last()) {
            reading.skipped = reading.skipped.max(chosen.record.sequence);
            reading.awaits_since = matches!(chosen.next, Next::End);
            reading.seek(stored, span)?;
        }
        Ok(())
    }

    /// The last record to show of those that the log has now.
    pub(super) fn last_to_show(
        &self,
        stored: &Stored,
        span: &Span,
        reading: &mut Reading,
    ) -> Result<u64> {
        let last = self.selection.last_through(reading.last);
        let Some(until) = self.selection.until else {
            return Ok(last);
        };
        let candidates = self.candidates(stored, span, reading, until)?;
        stored.check_unambiguous(until, &places_that_ran(span, reading.shard, &candidates))?;
        let Some(chosen) = candidates.last() else {
            return Ok(reading.tail.sequence());
        };
        match chosen.next {
            // The dump shows what comes before the damage, and then reports it.
            Next::Damage(..) => return Ok(last),
            Next::End if candidates.end < last => {
                stored.check_strays(reading.shard, candidates.end)?
            }
            Next::Ran(_) => reading.last = chosen.record.sequence,
            // After a jump, the clock may be put right while the dump follows.
            Next::End | Next::Skipped(_) => {}
        }
        Ok(chosen.record.sequence)
    }

    fn candidates(
        &self,
        stored: &Stored,
        span: &Span,
        reading: &Reading,
        time: Time,
    ) -> Result<Candidates> {
        let last = self.selection.last_through(reading.last);
        Ok(stored.candidates(span, reading.shard, (reading.tail.clone(), last), time)?)
    }
}

impl Reading {
    /// Goes to the last record that is skipped, so that the tail has its time.
    fn seek(&mut self, stored: &Stored, span: &Span) -> Result {
        let sequence = self.skipped.max(self.tail.sequence());
        if let Some(position) = position_after(stored.log(span, self.shard), sequence)? {
            self.tail = Tail::after(position);
        }
        Ok(())
    }
}
