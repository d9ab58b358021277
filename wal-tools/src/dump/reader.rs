//! A shard reader tracks a dump's position in one log. It turns `--since` and `--until` into
//! sequence numbers, because times can go back and sequence numbers cannot.

use ruvio::log::{Position, ReadEnd, ReadLimit, Tail, VisitResult};
use ruvio::record::Record;

use super::options::DumpOptions;
use super::salvaged::{SalvagedLog, first_damage};
use crate::error::{Error, Result};
use crate::history::{
    Candidates, LogChain, RecoveryPoint, StoredHistory, Successor, Time, clock_passes,
    position_after,
};
use crate::omission::Omission;
use crate::record_range::RecordRange;

/// A reader knows how far one shard's log has been read, and where the dump of that shard ends.
pub struct ShardReader {
    pub shard: usize,
    pub tail: Tail,
    /// The records up to this sequence number are not wanted, or have been shown.
    pub skipped: u64,
    pub last: u64,
    /// Whether no record has been timed at or after `--since` yet.
    pub awaits_since: bool,
    pub is_done: bool,
    /// The id of the last server-wide flush up to the tail, if a merge has asked for it.
    pub flush_id: Option<u64>,
    /// What is left of a damaged log. If this is set, it is read in place of the log, and the times
    /// have been turned into `skipped` and `last` already.
    pub salvaged: Option<SalvagedLog>,
}

impl ShardReader {
    pub fn new(shard: usize, start: Position, skipped: u64, last: u64) -> Self {
        Self {
            shard,
            tail: Tail::after(start),
            skipped,
            last,
            awaits_since: false,
            is_done: false,
            flush_id: None,
            salvaged: None,
        }
    }

    /// With `--skip-damage`, prepares a new reader to go on after any damage in its log. Returns the
    /// damage, and the records that cannot be read among those that are wanted.
    pub fn salvage_if_damaged(
        &mut self,
        options: &DumpOptions,
        history: &StoredHistory,
        chain: &LogChain,
    ) -> Result<Vec<Omission<'static>>> {
        if !options.skips_damage {
            return Ok(Vec::new());
        }
        let (shard, start) = (self.shard, self.tail.position);
        let last = options.last_through(self.last);
        let Some(damage) = first_damage(history, chain, shard, start, last)? else {
            return Ok(Vec::new());
        };
        let log = history.log(chain, shard);
        let (salvaged, missing) = SalvagedLog::after(log, start, !history.is_backup)?;
        let (skipped, last_in_time) = salvaged.between(log, options.since, options.until)?;
        self.skipped = self.skipped.max(skipped);
        self.last = last.min(last_in_time);
        self.salvaged = Some(salvaged);
        let wanted = missing.into_iter().filter(|records| {
            records.first <= self.last && records.last.is_none_or(|last| last > self.skipped)
        });
        let unreadable =
            wanted.map(|records| Omission::Unreadable(RecordRange::of(chain, shard, records)));
        Ok(Vec::from_iter(
            [Omission::Damage(damage)].into_iter().chain(unreadable),
        ))
    }

    /// Moves a new reader past the records that came before `--since`.
    pub fn skip_to_since(
        &mut self,
        options: &DumpOptions,
        history: &StoredHistory,
        chain: &LogChain,
    ) -> Result {
        if options.since.or(options.until).is_none() || self.salvaged.is_some() {
            return Ok(());
        }
        self.seek(history, chain)?;
        let Some(before) = options.since.and_then(|since| since.0.checked_sub(1)) else {
            return Ok(());
        };
        let candidates = self.candidates(options, history, chain, Time(before))?;
        let ran = clock_passes(chain, self.shard, &candidates);
        if options.for_replay {
            history.check_unambiguous(Time(before + 1), &ran)?;
        }
        // A search starts at the first time that the clock passed `--since`, so it shows every
        // pass.
        let first = candidates.ran().next().filter(|_| ran.len() > 1);
        if let Some(chosen) = first.or(candidates.last()) {
            self.skipped = self.skipped.max(chosen.record.sequence);
            self.awaits_since = matches!(chosen.next, Successor::End);
            self.seek(history, chain)?;
        }
        Ok(())
    }

    /// Visits the wanted records up to `limit`, each with the id of the last flush before it. Returns
    /// whether it has stopped only because it has read enough bytes.
    pub fn read(
        &mut self,
        options: &DumpOptions,
        history: &StoredHistory,
        chain: &LogChain,
        limit: ReadLimit,
        mut visit: impl FnMut(RecoveryPoint, &Record, u64) -> VisitResult<Error>,
    ) -> Result<bool> {
        let log = history.log(chain, self.shard);
        let visit_wanted = |record: Record| {
            let flush_id = self.flush_id.unwrap_or(0);
            self.flush_id = record.flush_id().or(self.flush_id);
            let time = Time(record.time_micros);
            self.awaits_since &= Some(time) < options.since;
            if record.sequence <= self.skipped || self.awaits_since {
                return Ok(Ok(()));
            }
            let cursor = chain.cursor(self.shard, record.sequence);
            visit(RecoveryPoint { cursor, time }, &record, flush_id)
        };
        if let Some(salvaged) = &mut self.salvaged {
            return salvaged.read(log, &mut self.tail, limit, visit_wanted);
        }
        match self.tail.read_all(log, limit, visit_wanted)? {
            ReadEnd::AtLimit if self.tail.sequence() < limit.sequence => return Ok(true),
            ReadEnd::AtLimit => self.is_done = limit.sequence >= options.last_through(self.last),
            ReadEnd::NoMore(_) => history.check_strays(self.shard, self.tail.sequence())?,
            ReadEnd::Diverged(fault) => return Err(fault.into()),
        }
        Ok(false)
    }

    /// Returns the last record to show, of the records that the log has now.
    pub fn last_to_show(
        &mut self,
        options: &DumpOptions,
        history: &StoredHistory,
        chain: &LogChain,
    ) -> Result<u64> {
        let last = options.last_through(self.last);
        let Some(until) = options.until.filter(|_| self.salvaged.is_none()) else {
            return Ok(last);
        };
        let candidates = self.candidates(options, history, chain, until)?;
        history.check_unambiguous(until, &clock_passes(chain, self.shard, &candidates))?;
        let Some(chosen) = candidates.last() else {
            return Ok(self.tail.sequence());
        };
        match chosen.next {
            // The dump shows what comes before the damage, and then reports it.
            Successor::Damage(..) => return Ok(last),
            Successor::End if candidates.end < last => {
                history.check_strays(self.shard, candidates.end)?
            }
            Successor::Continuous(_) => self.last = chosen.record.sequence,
            // After a jump, the clock may be put right while the dump follows.
            Successor::End | Successor::AfterClockBreak(_) => {}
        }
        Ok(chosen.record.sequence)
    }

    fn candidates(
        &self,
        options: &DumpOptions,
        history: &StoredHistory,
        chain: &LogChain,
        time: Time,
    ) -> Result<Candidates> {
        let last = options.last_through(self.last);
        Ok(history.candidates(chain, self.shard, (self.tail.clone(), last), time)?)
    }

    /// Goes to the last record that is skipped, so that the tail has its time.
    fn seek(&mut self, history: &StoredHistory, chain: &LogChain) -> Result {
        let sequence = self.skipped.max(self.tail.sequence());
        if let Some(position) = position_after(history.log(chain, self.shard), sequence)? {
            self.tail = Tail::after(position);
        }
        Ok(())
    }
}
