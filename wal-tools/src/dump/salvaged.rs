//! With `--skip-damage`, a dump reads the intact parts of a damaged log one after the other.

use std::collections::VecDeque;

use ruvio::log::{Position, ReadEnd, ReadLimit, StoredShard, Tail, VisitResult};
use ruvio::record::Record;

use crate::damage::Damage;
use crate::error::{Error, Result};
use crate::history::{LogChain, StoredHistory, Time};
use crate::salvage::{MissingRecords, RunPart, Salvager};

/// Returns the first damage in a shard's log after `start`, through record `last`. A torn tail is no
/// damage.
pub fn first_damage(
    history: &StoredHistory,
    chain: &LogChain,
    shard: usize,
    start: Position,
    last: u64,
) -> Result<Option<Damage>> {
    let mut tail = Tail::after(start);
    let log = history.log(chain, shard);
    let checked = match tail.read_all(log, ReadLimit::through(last), |_| Ok(Ok(()))) {
        Ok(ReadEnd::AtLimit) => Ok(()),
        Ok(ReadEnd::NoMore(_)) => history.check_strays(shard, tail.sequence()),
        Ok(ReadEnd::Diverged(error)) | Err(error) => Err(error),
    };
    checked.err().map(Damage::of).transpose()
}

/// A salvaged log holds the intact parts of one shard's log that have not been read yet.
pub struct SalvagedLog {
    parts: VecDeque<RunPart>,
    /// Whether the reader's tail stands in the first part.
    is_in_part: bool,
}

impl SalvagedLog {
    /// Finds the intact parts after `start`, and the records that none of them has.
    pub fn after(
        log: StoredShard,
        start: Position,
        trusts_strays: bool,
    ) -> Result<(Self, Vec<MissingRecords>)> {
        let salvager = Salvager::new(log, trusts_strays)?;
        let first = salvager.longest_run(start, 0)?;
        let (later, missing) = salvager.beyond(&first)?;
        let runs = [first].into_iter().chain(later);
        let salvaged = Self {
            parts: runs.flat_map(|run| run.parts).collect(),
            is_in_part: false,
        };
        Ok((salvaged, missing))
    }

    /// Returns the last record that is known to come before `since`, and the last that may be timed
    /// at or before `until`. If the clock was set back, that is the widest such range.
    pub fn between(
        &self,
        log: StoredShard,
        since: Option<Time>,
        until: Option<Time>,
    ) -> Result<(u64, u64)> {
        let mut skipped = 0;
        let mut is_before_since = true;
        let mut first_after_until = None;
        for part in self.parts.iter().filter(|_| since.or(until).is_some()) {
            part.visit(log, |record| -> VisitResult {
                let time = Time(record.time_micros);
                is_before_since &= Some(time) < since;
                if is_before_since {
                    skipped = record.sequence;
                }
                if until.is_some_and(|until| time > until) {
                    first_after_until.get_or_insert(record.sequence);
                } else {
                    first_after_until = None;
                }
                Ok(Ok(()))
            })?;
        }
        Ok((
            skipped,
            first_after_until.map_or(u64::MAX, |first| first - 1),
        ))
    }

    /// Visits the next records up to `limit`. Returns whether it has stopped only because it has read
    /// enough bytes.
    pub fn read(
        &mut self,
        log: StoredShard,
        tail: &mut Tail,
        limit: ReadLimit,
        mut visit: impl FnMut(Record) -> VisitResult<Error>,
    ) -> Result<bool> {
        while let Some(part) = self.parts.front() {
            if !std::mem::replace(&mut self.is_in_part, true) {
                let bytes_read = tail.bytes_read;
                *tail = Tail::after(part.after);
                tail.bytes_read = bytes_read;
            }
            if tail.sequence() >= limit.sequence {
                break;
            }
            match part.read_within(log, tail, limit, &mut visit)? {
                ReadEnd::AtLimit if tail.sequence() < part.last => {
                    return Ok(tail.sequence() < limit.sequence);
                }
                ReadEnd::AtLimit => {}
                ReadEnd::NoMore(fault) | ReadEnd::Diverged(fault) => return Err(fault.into()),
            }
            self.parts.pop_front();
            self.is_in_part = false;
        }
        Ok(false)
    }
}
